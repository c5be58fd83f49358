//! One upstream at one moment: whether its mail is moving, its quota, and when its backlog will be gone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use crate::clock::{Moment, Stamp};
use crate::config::{Api, Config};
use crate::engine::Snapshot;
use crate::mail::Route;
use crate::queue::Tally;
use crate::scheduler::{Fault, LaneSnapshot};

/// Batching is suggested only if it saves at least this many seconds.
const WORTH_SAVING: u64 = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upstream {
    pub name: String,
    /// `bird` or `smtp`.
    pub kind: String,
    /// Requests that will be sent with no help.
    pub pending: u64,
    /// Of those: it takes other mail, but not these for now.
    pub postponed: u64,
    pub drain: Drain,
    pub quota: Vec<Policy>,
    pub batching: Batching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pause {
    Operator,
    /// The key, the wallet or the region is wrong, or a host's login or certificate.
    Account,
    /// It cannot be reached, or gives no clear answers.
    Outage,
    /// A 429 that came with quota left.
    Throttled,
    /// The upstream has left the configuration.
    Removed,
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

impl Upstream {
    /// Those in the configuration, in its order, and then any other that still has mail.
    pub(super) fn all(snapshot: &Snapshot, config: &Config, is_running: bool) -> Vec<Self> {
        let is_connected =
            |route: &Route| snapshot.lanes.get(route).is_some_and(|it| it.is_connected);
        let is_in_use = |route: &Route| match is_running {
            true => is_connected(route),
            false => !route.is_default() || config.uses_api(),
        };
        let in_use = Vec::from_iter(config.routes().filter(is_in_use));
        let others = snapshot.tally.upstreams.keys().filter(|route| !in_use.contains(route));
        let take = |route| Self::take(route, snapshot, config, in_use.contains(route));
        in_use.iter().chain(others).map(take).collect()
    }

    pub(super) fn take(
        route: &Route,
        snapshot: &Snapshot,
        config: &Config,
        is_in_use: bool,
    ) -> Self {
        let Snapshot { now, tally, meta, lanes, .. } = snapshot;
        let lane = lanes.get(route).cloned().unwrap_or_default();
        let own = tally.upstreams.get(route).copied().unwrap_or_default();
        let account = config.accounts().find(|account| account.route == *route).unwrap_or_default();
        let in_line = own.pending.saturating_sub(own.postponed);
        let (drained_in_seconds, batching) = outlook(&lane, in_line, tally, &account, *now);
        let imposed = match meta.is_paused(route) {
            _ if !is_in_use && own.pending > 0 => {
                Some((Pause::Removed, "it is not in the configuration"))
            }
            true => Some((Pause::Operator, "paused by the operator")),
            false => None,
        };
        Self {
            name: route.name().into(),
            kind: route.kind().into(),
            pending: own.pending,
            postponed: own.postponed,
            drain: Drain { drained_in_seconds, ..drain(&lane, imposed, now.running) },
            quota: policies(&lane, now.running),
            batching,
        }
    }

    pub fn route(&self) -> Route {
        Route::of_kind(&self.kind, &self.name)
    }
}

/// By name. Bird may name a policy once for each partition, of which the emptiest counts.
pub(super) fn tightest_policies(quota: &[Policy]) -> BTreeMap<&str, &Policy> {
    let mut policies = Vec::from_iter(quota);
    policies.sort_by_key(|policy| Reverse(policy.remaining.unwrap_or(u64::MAX)));
    policies.into_iter().map(|policy| (policy.policy.as_str(), policy)).collect()
}

fn whole_seconds(span: std::time::Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

/// `imposed` is a pause that is not the upstream's doing, with its reason.
fn drain(lane: &LaneSnapshot, imposed: Option<(Pause, &str)>, now: Moment) -> Drain {
    let paused = |cause, reason: &str, next_try: Option<Moment>| Drain {
        paused: true,
        cause: Some(cause),
        reason: Some(reason.into()),
        next_try_in_seconds: next_try.map(|at| whole_seconds(at.since(now))),
        ..Drain::default()
    };
    if let Some((cause, reason)) = imposed {
        paused(cause, reason, None)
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

/// Seconds until its `own` backlog is gone, and what batches would make of that.
fn outlook(
    lane: &LaneSnapshot,
    own: u64,
    tally: &Tally,
    account: &Api,
    now: Stamp,
) -> (Option<u64>, Batching) {
    let enabled = account.batch;
    // Relays take turns, so each peer sends as many as this one, or all that it has.
    let backlog =
        own + lane.peers.backlogs.iter().map(|it| own.min(it.sizes.iter().sum())).sum::<u64>();
    let forecast = Forecast::new(
        &lane.quota.ledger.standings(now.running),
        account.quota_reserve,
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
