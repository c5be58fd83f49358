//! Finds the API key, and from it the address of Bird.

use anyhow::{Context, bail, ensure};
use url::{Host, Url};

use crate::config::{self, Secret};
use crate::queue::AccountId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub key: Secret,
    pub base_url: Url,
}

impl Account {
    /// `None` if no key is given anywhere.
    pub fn find(api: &config::Api) -> anyhow::Result<Option<Self>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let in_variable = variable("BIRD_API_KEY").filter(|_| api.route.is_default());
        let table =
            if api.route.is_default() { "api.".into() } else { format!("{}'s ", api.route) };
        let (text, source) = match (in_variable, &api.key_file) {
            (Some(key), _) => (key, "BIRD_API_KEY".to_owned()),
            (None, Some(path)) => {
                let source = format!("{table}key_file {}", path.display());
                let bytes = std::fs::read(path).with_context(|| format!("cannot read {source}"))?;
                (encoding_rs::UTF_8.decode(&bytes).0.into_owned(), source)
            }
            (None, None) => return Ok(None),
        };
        let key = text.trim();
        ensure!(!key.is_empty(), "{source} is empty: put the API key there");
        ensure!(
            key.bytes().all(|byte| byte.is_ascii_graphic()),
            "{source} must hold the API key alone, but has spaces, several lines or non-ASCII text"
        );
        let base_url =
            match (api.base_url.clone().or_else(|| variable("BIRD_BASE_URL")), region(key)) {
                (Some(url), _) => url,
                (None, Some(region)) => format!("https://{region}.platform.bird.com"),
                (None, None) => bail!(
                    "{source} names no region: a key starts like bk_us1_ or bk_eu1_. \
                 Check the key, or set {table}base_url"
                ),
            };
        let base_url = Url::parse(base_url.trim()).context("the API's base URL is not a URL")?;
        let account = Self { key: Secret(key.to_owned()), base_url };
        let scheme = account.base_url.scheme();
        ensure!(
            scheme == "https" || (scheme == "http" && account.is_local()),
            "the API's base URL must be https, or http on loopback: the key and the mail travel on it"
        );
        Ok(Some(account))
    }

    /// An account is known by its key and its host. The port is left out, since a sandbox gets a new
    /// one at each start, unless a reload has changed nothing else since the `first` account.
    pub fn id(&self, first: &Self) -> AccountId {
        let host = self.base_url.host_str().unwrap_or_default();
        let is_twin =
            self != first && self.key == first.key && first.base_url.host_str() == Some(host);
        let address = if is_twin { self.base_url.as_str() } else { host };
        AccountId::of(&[self.key.0.as_bytes(), address.as_bytes()])
    }

    pub(super) fn is_local(&self) -> bool {
        match self.base_url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }
}

/// Two letters and digits, after `bk_` or `bm_`.
fn region(key: &str) -> Option<&str> {
    let rest = key.strip_prefix("bk_").or_else(|| key.strip_prefix("bm_"))?;
    let (region, _) = rest.split_once('_')?;
    let (letters, digits) = region.split_at_checked(2)?;
    let well_formed = letters.bytes().all(|byte| byte.is_ascii_lowercase())
        && !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit());
    well_formed.then_some(region)
}
