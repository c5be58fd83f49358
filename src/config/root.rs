//! The whole configuration, with a field for each table of the file.

use std::path::PathBuf;

use serde::Deserialize;

use super::limits::Limits;
use super::listener::{Listener, User};
use super::tables::{Api, Cluster, Http, Log, Notices, Spool};
use crate::convert::MailRules;
use crate::rules::{RuleSet, SendOptions};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    pub api: Api,
    pub spool: Spool,
    pub http: Http,
    pub log: Log,
    pub limits: Limits,
    pub send: SendOptions,
    pub mail: MailRules,
    pub notices: Option<Notices>,
    pub cluster: Option<Cluster>,
    pub listener: Vec<Listener>,
    pub user: Vec<User>,
    pub rule: RuleSet,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source: None,
            api: Api::default(),
            spool: Spool::default(),
            http: Http::default(),
            log: Log::default(),
            limits: Limits::default(),
            send: SendOptions::default(),
            mail: MailRules::default(),
            notices: None,
            cluster: None,
            listener: vec![Listener::default()],
            user: Vec::new(),
            rule: RuleSet::default(),
        }
    }
}
