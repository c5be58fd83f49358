//! The Bird accounts whose quotas are shared, and where Redis keeps the ledger of each.

use crate::config::Config;
use crate::mail::Route;
use crate::upstream::bird::Account;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct SharedAccount {
    pub route: Route,
    /// The scheme, host and port of its API. Empty if it has no key.
    pub api: String,
}

impl SharedAccount {
    /// Those of a configuration, `[api]` first.
    pub fn all(config: &Config) -> Vec<Self> {
        let shared = |settings: crate::config::Api| {
            let account = Account::find(&settings).ok().flatten();
            let api = account.map(|it| it.base_url.origin().ascii_serialization());
            Self { route: settings.route, api: api.unwrap_or_default() }
        };
        config.accounts().map(shared).collect()
    }

    /// What the names of its keys start with, after the cluster's prefix. Relays that give one name
    /// to accounts in different regions thus share nothing. For `[api]`, the roster sees to that.
    pub fn key_start(&self) -> String {
        let host = self.api.rsplit('/').next().unwrap_or_default();
        if self.route.is_default() {
            String::new()
        } else {
            format!("upstream:{}:{host}:", self.route)
        }
    }
}
