//! The relay at one moment. `status`, the page and the metrics all show this.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::brakes::{self, Deferring, Quarantined};
use super::forecast::Forecast;
use super::principals::{self, FullPrincipal};
use crate::admission::{below_floor, over_limit};
use crate::clock::{Moment, Stamp, timestamp};
use crate::cluster::ClusterView;
use crate::config::Config;
use crate::engine::{Engine, Halted, Snapshot};
use crate::process::streams;
use crate::queue::{Listed, Principal, Tally};
use crate::rules::Runaway;
use crate::scheduler::{Fault, LaneSnapshot};
use crate::spool::Purpose;
use crate::upstream::bird;

/// Batching is suggested only if it saves at least this many seconds.
const WORTH_SAVING: u64 = 10;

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
    /// Why the last SIGHUP changed nothing.
    pub reload_fault: Option<String>,
    /// The reloaded changes that only a restart applies.
    pub restart_for: Vec<String>,
    /// The file that the asking command was given, for the commands that are suggested to it.
    #[serde(skip)]
    pub config_file: Option<PathBuf>,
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
}

/// What the relay could not print, since its start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DroppedLines {
    pub stderr: u64,
    pub stdout: u64,
    pub latest_seconds_ago: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pause {
    Operator,
    /// The key, the wallet or the region is wrong.
    Account,
    /// Bird cannot be reached, or gives no clear answers.
    Outage,
    /// A 429 that came with quota left.
    Throttled,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Drain {
    pub paused: bool,
    pub cause: Option<Pause>,
    pub reason: Option<String>,
    pub paused_for_seconds: Option<u64>,
    pub next_try_in_seconds: Option<u64>,
    /// By the quota alone, from when the drain runs. Unknown until Bird has named a limit.
    pub drained_in_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub policy: String,
    pub limit: Option<u64>,
    pub window_seconds: Option<u64>,
    /// Unknown between a reset and the next request.
    pub remaining: Option<u64>,
    pub resets_in_seconds: Option<u64>,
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
    /// Of those pending: Bird takes other mail, but not these for now.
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
pub struct Batching {
    pub enabled: bool,
    /// Why batches are not in use, though they are enabled.
    pub unavailable: Option<String>,
    /// The backlog is large enough for batches, and the time to drain counts on them.
    #[serde(default)]
    pub in_use: bool,
    /// Only while batching is off and would help.
    pub would_drain_in_seconds: Option<u64>,
    /// Bird has not named its limit on batches, so forecasts take the smallest plan's.
    pub limit_assumed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spool {
    pub path: String,
    pub messages: u64,
    pub max_messages: u64,
    pub bytes: u64,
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
    /// By name. Bird may name a policy once for each partition, of which the emptiest counts.
    pub(super) fn tightest_policies(&self) -> BTreeMap<&str, &Policy> {
        let mut policies = Vec::from_iter(&self.quota);
        policies.sort_by_key(|policy| Reverse(policy.remaining.unwrap_or(u64::MAX)));
        policies.into_iter().map(|policy| (policy.policy.as_str(), policy)).collect()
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
        let Snapshot { now, tally, meta, mut lanes, .. } = engine.snapshot()?;
        let (tally, lane) = (&tally, lanes.remove(bird::NAME).unwrap_or_default());
        let oldest = engine.oldest_pending(1)?.first().map(|request| Oldest {
            id: request.message.to_string(),
            accepted: timestamp(request.message.accepted()),
            age_seconds: now.wall.saturating_sub(request.message.accepted()) / 1000,
        });
        let (drained_in_seconds, batching) = outlook(&lane, tally, &config, now);
        let limits = &config.spool;
        Ok(Self {
            running: started.is_some(),
            sandbox: purpose == Purpose::Sandbox,
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: started.map(|started| now.running.since(started).as_secs()),
            reload_fault,
            restart_for,
            config_file: None,
            drain: Drain { drained_in_seconds, ..drain(&lane, meta.paused, now.running) },
            quota: policies(&lane, now.running),
            queue: Queue {
                pending: tally.pending(),
                waiting: tally.requests(Listed::Waiting),
                held: tally.requests(Listed::Held),
                sending: tally.requests(Listed::Sending),
                ambiguous: tally.requests(Listed::Ambiguous),
                failed: tally.requests(Listed::Failed),
                parked: tally.requests(Listed::Parked),
                quarantined: tally.requests(Listed::Quarantined),
                postponed: tally.postponed,
                oldest,
            },
            batching,
            spool: Spool {
                path: path.display().to_string(),
                messages: tally.load.messages,
                max_messages: limits.max_messages,
                bytes: tally.load.bytes,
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
        })
    }
}

fn dropped_lines() -> DroppedLines {
    let (stderr, stdout) = (streams::STDERR.dropped(), streams::STDOUT.dropped());
    let latest_seconds_ago = stderr.latest.max(stdout.latest).map(|at| at.elapsed().as_secs());
    DroppedLines { stderr: stderr.lines, stdout: stdout.lines, latest_seconds_ago }
}

fn whole_seconds(span: std::time::Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

fn drain(lane: &LaneSnapshot, by_operator: bool, now: Moment) -> Drain {
    let paused = |cause, reason: &str, next_try: Option<Moment>| Drain {
        paused: true,
        cause: Some(cause),
        reason: Some(reason.into()),
        next_try_in_seconds: next_try.map(|at| whole_seconds(at.since(now))),
        ..Drain::default()
    };
    if by_operator {
        paused(Pause::Operator, "paused by the operator", None)
    } else if let Some(trouble) = &lane.trouble {
        let cause = if trouble.fault == Fault::Account { Pause::Account } else { Pause::Outage };
        Drain {
            paused_for_seconds: Some(now.since(trouble.since).as_secs()),
            ..paused(cause, &trouble.reason, Some(trouble.next_probe))
        }
    } else if let Some(until) = lane.quota.ledger.paused(now) {
        paused(Pause::Throttled, "Bird has asked for a pause", Some(until))
    } else {
        Drain::default()
    }
}

fn policies(lane: &LaneSnapshot, now: Moment) -> Vec<Policy> {
    let standings = lane.quota.ledger.standings(now).into_iter();
    let policies = standings.map(|standing| Policy {
        policy: standing.name,
        limit: standing.limit,
        window_seconds: standing.period.map(whole_seconds),
        remaining: standing.remaining,
        resets_in_seconds: standing.resets_in.map(whole_seconds),
    });
    policies.collect()
}

/// Seconds until the backlog is gone, and what batches would make of that.
fn outlook(
    lane: &LaneSnapshot,
    tally: &Tally,
    config: &Config,
    now: Stamp,
) -> (Option<u64>, Batching) {
    let (own, enabled) = (tally.pending().saturating_sub(tally.postponed), config.api.batch);
    // Relays take turns, so each peer sends as many as this one, or all that it has.
    let backlog =
        own + lane.peers.backlogs.iter().map(|it| own.min(it.sizes.iter().sum())).sum::<u64>();
    let forecast = Forecast::new(
        &lane.quota.ledger.standings(now.running),
        config.api.quota_reserve,
        tally.load.bytes / tally.load.messages.max(1),
    );
    let unavailable = lane.batches_unavailable.as_deref().filter(|_| enabled);
    let seconds = |batching| forecast.as_ref().map(|forecast| forecast.seconds(backlog, batching));
    let fills_batch = forecast.as_ref().is_some_and(|forecast| forecast.batches_for(own) > 0.0);
    let in_use = enabled && unavailable.is_none() && fills_batch;
    let as_it_is = seconds(in_use).or((own == 0).then_some(0));
    let helps = |batched: &u64| {
        forecast.as_ref().is_some_and(|forecast| forecast.is_worth_batches(own))
            && as_it_is >= Some((2 * batched).max(batched + WORTH_SAVING))
    };
    let batching = Batching {
        enabled,
        unavailable: unavailable.map(Into::into),
        in_use,
        would_drain_in_seconds: seconds(true).filter(|batched| !enabled && helps(batched)),
        limit_assumed: forecast.as_ref().is_none_or(|forecast| forecast.assumes_batches),
    };
    (as_it_is, batching)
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
