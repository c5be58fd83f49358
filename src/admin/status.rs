//! The relay at one moment. `status`, the page and the metrics all show this.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brakes::{self, Deferring, Quarantined};
use super::following::{Delivery, History};
use super::pickups::PickupStatus;
use super::principals::{self, FullPrincipal};
use super::upstreams::{Batching, Drain, Policy, Upstream};
use crate::admission::{below_floor, over_limit};
use crate::clock::{Moment, timestamp};
use crate::cluster::ClusterView;
use crate::engine::{Engine, Halted, Snapshot};
use crate::mail::Route;
use crate::process::streams;
use crate::queue::{Listed, Principal};
use crate::rules::Runaway;
use crate::spool::Purpose;

/// What reloads have left undone.
#[derive(Clone, Default)]
pub struct Reloads {
    /// Why the last one changed nothing.
    pub fault: Option<String>,
    /// The changes since the start that only a restart applies.
    pub restart_for: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub sandbox: bool,
    pub version: String,
    pub uptime_seconds: Option<u64>,
    /// Why the last reload changed nothing.
    pub reload_fault: Option<String>,
    /// The reloaded changes that only a restart applies.
    pub restart_for: Vec<String>,
    /// The file that the asking command was given, for the commands that are suggested to it.
    #[serde(skip)]
    pub config_file: Option<PathBuf>,
    /// For those commands too, if that file does not say where the spool is.
    #[serde(skip)]
    pub spool_path: Option<PathBuf>,
    /// This, `quota` and `batching` are those of the account in `[api]`.
    pub drain: Drain,
    pub quota: Vec<Policy>,
    pub queue: Queue,
    pub batching: Batching,
    pub spool: Spool,
    pub cluster: Option<Cluster>,
    /// Like other late additions, absent from the answer of an older relay that is still running.
    #[serde(default)]
    pub dropped_lines: DroppedLines,
    #[serde(default)]
    pub runaways: Vec<Runaway>,
    #[serde(default)]
    pub quarantine: Vec<Quarantined>,
    #[serde(default)]
    pub deferring: Vec<Deferring>,
    #[serde(default)]
    pub upstreams: Vec<Upstream>,
    #[serde(default)]
    pub history: History,
    #[serde(default)]
    pub delivery: Delivery,
    #[serde(default)]
    pub pickup: Vec<PickupStatus>,
    /// By its configuration, so also while it is stopped.
    #[serde(default)]
    pub clustered: bool,
}

/// What the relay could not print, since its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DroppedLines {
    pub stderr: u64,
    pub stdout: u64,
    pub latest_seconds_ago: Option<u64>,
}

/// Counts of requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queue {
    /// The next four together: what will be sent with no help.
    pub pending: u64,
    pub waiting: u64,
    pub held: u64,
    pub sending: u64,
    pub ambiguous: u64,
    pub failed: u64,
    pub parked: u64,
    #[serde(default)]
    pub quarantined: u64,
    /// Of those pending: their upstream takes other mail, but not these for now.
    #[serde(default)]
    pub postponed: u64,
    /// Of those pending.
    pub oldest: Option<Oldest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Oldest {
    pub id: String,
    pub accepted: Timestamp,
    pub age_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spool {
    pub path: String,
    pub messages: u64,
    pub max_messages: u64,
    /// Of the messages. The limit is on these and the receipts' together.
    pub bytes: u64,
    #[serde(default)]
    pub receipts: u64,
    #[serde(default)]
    pub receipt_bytes: u64,
    pub max_bytes: u64,
    pub free_bytes: u64,
    pub min_free_bytes: u64,
    pub expire_after_seconds: u64,
    /// Why new mail is refused.
    pub full: Option<String>,
    /// Those who are refused for a limit of their own.
    #[serde(default)]
    pub full_principals: Vec<FullPrincipal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub redis_up: bool,
    pub fault: Option<String>,
    /// This relay too.
    pub peers: Vec<Peer>,
    /// Relays that are gone with mail waiting. Each stays until it is back, or for a day.
    #[serde(default)]
    pub absent: Vec<Peer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub is_self: bool,
    pub backlog: u64,
    pub seen_seconds_ago: u64,
}

impl Queue {
    pub fn by_state(&self) -> [(&'static str, u64); 7] {
        [
            ("waiting", self.waiting),
            ("held", self.held),
            ("sending", self.sending),
            ("ambiguous", self.ambiguous),
            ("failed", self.failed),
            ("parked", self.parked),
            ("quarantined", self.quarantined),
        ]
    }
}

impl Status {
    /// An older relay that is still running lists no upstream, and has only the one.
    pub fn with_upstreams(mut self) -> Self {
        if self.upstreams.is_empty() {
            let route = Route::default();
            self.upstreams.push(Upstream {
                name: route.name().into(),
                kind: route.kind().into(),
                pending: self.queue.pending,
                postponed: self.queue.postponed,
                drain: self.drain.clone(),
                quota: self.quota.clone(),
                batching: self.batching.clone(),
            });
        }
        self
    }

    /// The account in `[api]`, if there is no other upstream, and so no need to name it.
    pub fn sole_upstream(&self) -> Option<&Upstream> {
        self.upstreams.first().filter(|it| self.upstreams.len() == 1 && it.route().is_default())
    }

    pub(super) fn take(
        engine: &Engine,
        path: &Path,
        purpose: Purpose,
        started: Option<Moment>,
        reloads: Reloads,
        view: Option<ClusterView>,
    ) -> Result<Self, Halted> {
        let Reloads { fault: reload_fault, restart_for } = reloads;
        let (config, free_bytes) = (engine.config.load(), engine.free_bytes());
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let dropped_lines = dropped_lines();
        let snapshot = engine.snapshot()?;
        let Snapshot { now, tally, .. } = &snapshot;
        // A relay that is starting has connected none yet.
        let is_running = snapshot.lanes.values().any(|lane| lane.is_connected);
        let upstreams = Upstream::all(&snapshot, &config, is_running);
        let api = upstreams.iter().find(|upstream| upstream.route().is_default()).cloned();
        let api =
            api.unwrap_or_else(|| Upstream::take(&Route::default(), &snapshot, &config, false));
        let oldest = engine.oldest_pending(1)?.first().map(|request| Oldest {
            id: request.message.to_string(),
            accepted: timestamp(request.message.accepted()),
            age_seconds: now.wall.saturating_sub(request.message.accepted()) / 1000,
        });
        let limits = &config.spool;
        Ok(Self {
            running: started.is_some(),
            sandbox: purpose == Purpose::Sandbox,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: started.map(|started| now.running.since(started).as_secs()),
            reload_fault,
            restart_for,
            config_file: None,
            spool_path: None,
            drain: api.drain,
            quota: api.quota,
            queue: Queue {
                pending: tally.pending(),
                waiting: tally.requests(Listed::Waiting),
                held: tally.requests(Listed::Held),
                sending: tally.requests(Listed::Sending),
                ambiguous: tally.requests(Listed::Ambiguous),
                failed: tally.requests(Listed::Failed),
                parked: tally.requests(Listed::Parked),
                quarantined: tally.requests(Listed::Quarantined),
                postponed: upstreams.iter().map(|upstream| upstream.postponed).sum(),
                oldest,
            },
            batching: api.batching,
            spool: Spool {
                path: path.display().to_string(),
                messages: tally.load.messages,
                max_messages: limits.max_messages,
                bytes: tally.load.bytes,
                receipts: tally.load.receipts,
                receipt_bytes: tally.load.receipt_bytes(),
                max_bytes: limits.max_bytes.as_u64(),
                free_bytes,
                min_free_bytes: limits.min_free.as_u64(),
                expire_after_seconds: limits.expire_after.as_secs(),
                // No user has an empty name, so only the limits on all of them apply.
                full: below_floor(limits, free_bytes, 0)
                    .or_else(|| over_limit(limits, tally, Principal::of(Some("")), 0)),
                full_principals: principals::full(&config, tally),
            },
            cluster: view.map(|view| cluster(view, now.running)),
            dropped_lines,
            runaways: Vec::new(),
            quarantine: brakes::quarantined(tally),
            deferring: Vec::new(),
            upstreams,
            history: History::default(),
            delivery: Delivery::default(),
            pickup: Vec::new(),
            clustered: config.cluster.is_some(),
        })
    }
}

fn dropped_lines() -> DroppedLines {
    let (stderr, stdout) = (streams::STDERR.dropped(), streams::STDOUT.dropped());
    let latest_seconds_ago = stderr.latest.max(stdout.latest).map(|at| at.elapsed().as_secs());
    DroppedLines { stderr: stderr.lines, stdout: stdout.lines, latest_seconds_ago }
}

fn cluster(view: ClusterView, now: Moment) -> Cluster {
    let absent = view.absent.iter().map(|peer| Peer {
        name: peer.name.clone(),
        is_self: false,
        backlog: peer.backlog,
        seen_seconds_ago: now.since(peer.seen).as_secs(),
    });
    let peers = view.peers.iter().map(|peer| Peer {
        name: peer.name.clone(),
        is_self: peer.is_self,
        backlog: peer.backlog,
        seen_seconds_ago: now.since(peer.seen).as_secs(),
    });
    let mut peers: Vec<_> = peers.collect();
    peers.sort_by(|a, b| a.name.cmp(&b.name));
    Cluster {
        redis_up: view.fault.is_none(),
        fault: view.fault.clone(),
        peers,
        absent: absent.collect(),
    }
}
