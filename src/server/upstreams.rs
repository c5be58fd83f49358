//! Makes the upstreams that a configuration names, with their keys and files read.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};

use super::sandboxed::PrintingHost;
use crate::config::Config;
use crate::mail::Route;
use crate::upstream::Upstream;
use crate::upstream::bird::{self, Account, Bird};
use crate::upstream::smtp::{self, Smtp};

pub type Accounts = BTreeMap<Route, Account>;

pub struct Upstreams {
    pub all: Vec<Arc<dyn Upstream>>,
    /// The Bird accounts among them, and a client for each one's reads.
    pub accounts: Accounts,
    pub readers: BTreeMap<Route, bird::Client>,
}

/// `first` are the accounts that the relay started with. With a `sandbox`, no real upstream is used.
pub fn make(
    config: &Arc<Config>,
    sandbox: Option<&Account>,
    first: &Accounts,
) -> anyhow::Result<Upstreams> {
    let mut readers = BTreeMap::new();
    let (mut upstreams, mut accounts) = (Vec::<Arc<dyn Upstream>>::new(), Accounts::new());
    for settings in config.accounts() {
        let account = match sandbox {
            Some(account) => account.clone(),
            None => match Account::find(&settings)? {
                Some(account) => account,
                None if !config.uses_api() => continue,
                None => bail!(
                    "no API key. Set BIRD_API_KEY (or api.key_file) to send through Bird, \
                     or run `bird-relay serve --sandbox` to try the relay without an account"
                ),
            },
        };
        let client = bird::Client::new(&account, settings.timeout)?;
        let id = account.id(first.get(&settings.route).unwrap_or(&account));
        readers.insert(settings.route.clone(), client.clone());
        upstreams.push(Bird::new(client, id, &settings, config.clone()));
        accounts.insert(settings.route, account);
    }
    for settings in config.smtp_hosts() {
        upstreams.push(match sandbox {
            Some(_) => Smtp::new(PrintingHost(settings.route.clone()), &settings),
            None => {
                let client = smtp::Client::new(&settings, config);
                Smtp::new(client.with_context(|| settings.route.title())?, &settings)
            }
        });
    }
    Ok(Upstreams { all: upstreams, accounts, readers })
}
