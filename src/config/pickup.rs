//! The `[[pickup]]` tables: folders in which programs leave mail as files.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::listener::Listener;
use super::root::Config;
use crate::mail::Origin;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pickup {
    pub path: PathBuf,
    /// How long a file must stay unchanged to count as finished.
    #[serde(default = "Pickup::default_settle", with = "humantime_serde")]
    pub settle: Duration,
    /// The address that rules, limits and the history see.
    pub client: Option<IpAddr>,
    pub charset: Option<String>,
}

impl Pickup {
    fn default_settle() -> Duration {
        Duration::from_secs(5)
    }
}

impl Config {
    /// The listener that `sendmail` uses. A pickup folder's mail counts as this one's too, so that
    /// the same rules hold for it whether the relay was up or down.
    pub fn local_listener(&self) -> Option<&Listener> {
        self.listener.iter().find(|listener| listener.local_address().is_some())
    }

    /// Unless the folder names another, the address that `sendmail` would have come from.
    pub fn client_of(&self, pickup: &Pickup) -> IpAddr {
        let local = || Some(self.local_listener()?.local_address()?.ip());
        pickup.client.or_else(local).unwrap_or(Ipv4Addr::LOCALHOST.into()).to_canonical()
    }

    pub fn origin_of(&self, pickup: &Pickup) -> Origin {
        let listener = self.local_listener().map(|listener| listener.address);
        Origin { user: None, client: Some(self.client_of(pickup)), listener }
    }
}
