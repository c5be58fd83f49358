//! The whole configuration, with a field for each table of the file.

use std::path::PathBuf;

use serde::Deserialize;

use super::limits::Limits;
use super::listener::{Listener, User};
use super::pickup::Pickup;
use super::tables::{Api, Bounces, Cluster, Delivery, History, Http, Log, Notices, Spool};
use super::upstream::{SmtpHost, Upstream};
use crate::convert::MailRules;
use crate::mail::Route;
use crate::rules::{RuleSet, SendOptions, When};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// What was left out of the files that it names, each with its place and the reason.
    #[serde(skip)]
    pub left_out: Vec<String>,
    pub api: Api,
    pub spool: Spool,
    pub http: Http,
    pub log: Log,
    pub history: History,
    pub delivery: Delivery,
    pub limits: Limits,
    pub send: SendOptions,
    pub mail: MailRules,
    pub notices: Option<Notices>,
    pub bounces: Option<Bounces>,
    pub cluster: Option<Cluster>,
    pub listener: Vec<Listener>,
    pub pickup: Vec<Pickup>,
    pub user: Vec<User>,
    pub rule: RuleSet,
    pub upstream: Vec<Upstream>,
}

impl Config {
    /// Those of `[api]` and of each `[[upstream]]`.
    pub fn routes(&self) -> impl Iterator<Item = Route> {
        [Route::default()].into_iter().chain(self.upstream.iter().map(Upstream::route))
    }

    /// `[api]`, and then the further Bird accounts.
    pub fn accounts(&self) -> impl Iterator<Item = Api> {
        [self.api.clone()].into_iter().chain(self.upstream.iter().filter_map(Upstream::api))
    }

    pub fn smtp_hosts(&self) -> impl Iterator<Item = SmtpHost> {
        self.upstream.iter().filter_map(Upstream::smtp_host)
    }

    /// The upstream that carries bounces, if any are sent.
    pub fn bounce_route(&self) -> Option<Route> {
        let name = self.bounces.as_ref()?.upstream.as_deref().unwrap_or(Route::DEFAULT_NAME);
        self.routes().find(|route| route.name() == name)
    }

    /// Whether any mail can go to the account in `[api]`. If none can, that needs no key.
    pub fn uses_api(&self) -> bool {
        let routing =
            self.rule.iter().rev().filter_map(|it| Some((it.upstream.as_ref()?, &it.when)));
        let mut decisive = routing
            .filter(|(name, when)| *name == Route::DEFAULT_NAME || **when == When::default());
        self.notices.is_some()
            || self.bounce_route().is_some_and(|route| route.is_default())
            || decisive.next().is_none_or(|(name, _)| name == Route::DEFAULT_NAME)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source: None,
            left_out: Vec::new(),
            api: Api::default(),
            spool: Spool::default(),
            http: Http::default(),
            log: Log::default(),
            history: History::default(),
            delivery: Delivery::default(),
            limits: Limits::default(),
            send: SendOptions::default(),
            mail: MailRules::default(),
            notices: None,
            bounces: None,
            cluster: None,
            listener: vec![Listener::default()],
            pickup: Vec::new(),
            user: Vec::new(),
            rule: RuleSet::default(),
            upstream: Vec::new(),
        }
    }
}
