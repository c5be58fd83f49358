//! Gives a running relay a new configuration, or new keys under its present one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tracing::{error, info, warn};

use super::destination;
use super::front::Front;
use super::upstreams::{self, Accounts, Upstreams};
use crate::config::{Config, Listener};
use crate::delivery::Follower;
use crate::engine::Engine;
use crate::mail::Route;
use crate::process::descriptors;
use crate::scheduler::Fault;
use crate::upstream::bird::Account;

/// A hash of the file with each upstream's key or password, if that can be read.
pub type KeyFiles = BTreeMap<Route, blake3::Hash>;

/// To be called before the upstreams are made, so that a change in between is not missed.
pub fn key_files(config: &Config) -> KeyFiles {
    let keys = config.accounts().map(|account| (account.route, account.key_file));
    let passwords = config.smtp_hosts().map(|host| (host.route, host.login.map(|(_, file)| file)));
    let hashed = |(route, file): (_, Option<PathBuf>)| {
        Some((route, blake3::hash(&std::fs::read(file?).ok()?)))
    };
    keys.chain(passwords).filter_map(hashed).collect()
}

pub struct Reloader<'a> {
    pub engine: &'a Engine,
    pub follower: &'a Follower,
    pub front: &'a Front,
    pub spool: PathBuf,
    pub sandbox: Option<Account>,
    /// The accounts that the relay started with.
    pub first: Accounts,
    /// As they were when they were last read.
    pub key_files: KeyFiles,
}

impl Reloader<'_> {
    /// All or nothing.
    pub fn reload(&mut self) -> anyhow::Result<()> {
        let source = self.engine.config.load().source.clone();
        let config = Arc::new(Config::load_from(source.as_deref())?.with_files()?);
        let key_files = key_files(&config);
        let upstreams = self.make_upstreams(&config)?;
        self.front.reload(config.clone())?;
        descriptors::check(&config);
        self.engine.config.store(config);
        self.key_files = key_files;
        self.connect(upstreams)
    }

    /// Reads the keys again if an upstream refuses its own, and that one's file has changed. The
    /// configuration's file is not read: somebody may be editing it.
    pub fn renew_refused_keys(&mut self) {
        let refused = self.refused();
        if refused.is_empty() || self.sandbox.is_some() {
            return;
        }
        let config = self.engine.config.load_full();
        let present = key_files(&config);
        let has_changed = |route: &&Route| {
            present.get(route).is_some_and(|hash| self.key_files.get(route) != Some(hash))
        };
        let Some(upstream) = refused.iter().find(has_changed).map(Route::name) else { return };
        self.key_files = present;
        match self.make_upstreams(&config).and_then(|upstreams| self.connect(upstreams)) {
            Ok(()) => info!(upstream, "the key was refused, and its file has a new one"),
            Err(fault) => {
                error!(upstream, reason = format!("{fault:#}"), "the new key is not used")
            }
        }
    }

    fn refused(&self) -> Vec<Route> {
        let lanes = self.engine.snapshot().map(|snapshot| snapshot.lanes).unwrap_or_default();
        let standings = self.follower.standings();
        let refused = lanes.into_iter().filter(|(route, lane)| {
            lane.trouble.as_ref().is_some_and(|trouble| trouble.fault == Fault::Account)
                || standings.iter().any(|it| it.key_refused && it.upstream == route.name())
        });
        refused.map(|(route, _)| route).collect()
    }

    fn make_upstreams(&self, config: &Arc<Config>) -> anyhow::Result<Upstreams> {
        let made = upstreams::make(config, self.sandbox.as_ref(), &self.first)?;
        destination::check(&self.spool, &made.accounts, &self.engine.snapshot()?.tally)?;
        Ok(made)
    }

    fn connect(&self, Upstreams { all, accounts, readers }: Upstreams) -> anyhow::Result<()> {
        if let Err(error) = destination::note(&self.spool, &accounts) {
            warn!(error = format!("{error:#}"), "the spool's destination is not noted");
        }
        self.follower.connect(readers, true);
        Ok(self.engine.connect(all)?)
    }
}

/// What `loaded` asks for that a relay which started with `started` cannot change while it runs.
pub fn changes_needing_restart(started: &Config, loaded: &Config) -> Vec<String> {
    let mut changes = Vec::new();
    let mut bound = Vec::from_iter(started.listener.iter().map(|listener| listener.address));
    for Listener { address, .. } in &loaded.listener {
        match bound.iter().position(|old| old == address) {
            Some(at) => drop(bound.remove(at)),
            None => changes.push(format!("the new listener on {address}")),
        }
    }
    changes.extend(bound.iter().map(|address| format!("the removed listener on {address}")));
    let fixed = [
        ("spool.path", started.spool.path != loaded.spool.path),
        ("http.address", started.http.address != loaded.http.address),
        ("[log]", started.log != loaded.log),
        ("[[pickup]]", started.pickup != loaded.pickup),
        ("[cluster]", started.cluster != loaded.cluster),
    ];
    changes.extend(fixed.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key.into()));
    changes
}
