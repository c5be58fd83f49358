//! The scheduler and its lanes: their state, and how others steer and see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::health::{Fault, Health, Trouble};
use super::waiting::{Waiting, Withheld};
use crate::clock::Moment;
use crate::mail::{Priority, Route};
use crate::queue::{Flow, Queue, QueueId, Request};
use crate::quota::{Demand, Ledger, Pace, Quota};
use crate::upstream::{Profile, Upstream};

pub struct Scheduler {
    lanes: BTreeMap<Route, Lane>,
    rng: fastrand::Rng,
    /// Tells this relay's tickets from its peers'.
    instance: u32,
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self { lanes: BTreeMap::new(), instance: rng.u32(..), rng }
    }

    /// Mail for an upstream that is not connected has a lane all the same, and waits there.
    pub fn lane(&mut self, route: &Route) -> &mut Lane {
        if !self.lanes.contains_key(route) {
            let (quota, rng) = (Quota::new(Ledger::default(), self.instance), self.rng.fork());
            let lane = Lane { route: route.clone(), quota, rng, ..Lane::default() };
            self.lanes.insert(route.clone(), lane);
        }
        self.lanes.get_mut(route).expect("it was just added")
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.values()
    }

    pub fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.lanes.values_mut()
    }

    pub fn shares_a_quota(&self) -> bool {
        self.lanes().any(|lane| lane.quota.is_shared())
    }

    /// The withheld requests of a message. A peer's message may have the same serial number.
    pub fn withheld(&self, id: QueueId) -> impl Iterator<Item = Withheld> {
        let same_serial =
            self.lanes().flat_map(move |lane| lane.waiting.withheld.range(id.requests()));
        same_serial.map(|(_, withheld)| *withheld).filter(move |withheld| withheld.message == id)
    }

    /// Lets a pending request that waits nowhere take its turn, with no back-off.
    pub fn enqueue(&mut self, request: &Request, now: Moment) {
        self.lane(&request.upstream).waiting.push(request, Pace::Spread, now, now);
    }

    /// For an idle request that is about to fail or leave the queue.
    pub fn remove(&mut self, request: &Request) {
        self.lane(&request.upstream).waiting.remove(request.into());
    }
}

/// What the other relays of a cluster ask of the same quota.
#[derive(Clone, Debug, Default)]
pub struct PeerLoad {
    pub backlogs: Vec<PeerBacklog>,
    /// Requests that they have admitted, and the ledger has not counted yet.
    pub admitted: u64,
}

/// The mail that waits for the quota at one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerBacklog {
    /// By priority.
    pub sizes: [u64; 3],
    /// The turns that it is owed, since mail of a higher priority has passed it.
    pub turns_owed: u64,
}

impl PeerBacklog {
    /// How much of it would leave while mail of this `priority` has so many `turns` here.
    pub fn ahead(&self, priority: Priority, turns: u64) -> u64 {
        let (higher, rest) = self.sizes.split_at(priority as usize);
        let lower: u64 = rest[1..].iter().sum();
        higher.iter().sum::<u64>() + rest[0].min(turns) + lower.min(self.turns_owed)
    }
}

#[derive(Default)]
pub(super) struct Batching {
    /// Flows whose sender was refused last. Each of their messages would spoil a batch.
    pub barred: Vec<Flow>,
    /// Until when batches are not tried, and why.
    pub unavailable: Option<(Moment, String)>,
    pub gathering: Option<Gathering>,
    pub resends_under_way: usize,
}

/// A backlog that is too small to fill a batch, and may still be growing.
pub(super) struct Gathering {
    pub since: Moment,
    pub grew: Moment,
    pub size: usize,
}

/// All that is scheduled for one upstream.
#[derive(Default)]
pub struct Lane {
    pub route: Route,
    pub quota: Quota,
    pub peers: PeerLoad,
    pub(super) upstream: Option<Arc<dyn Upstream>>,
    /// Its upstream has left the configuration. What is under way still ends.
    pub is_disconnected: bool,
    /// The relay is shutting down.
    pub is_stopped: bool,
    pub(super) waiting: Waiting,
    pub(super) health: Health,
    pub(super) batching: Batching,
    /// Under way.
    pub(super) calls: usize,
    pub(super) bytes: u64,
    /// No call starts before this, if the upstream asks for a gap between them.
    pub(super) next_call: Moment,
    pub(super) rng: fastrand::Rng,
    /// When to pick again, if nothing else happens first.
    pub wake: Option<Moment>,
    pub(super) unmet: Demand,
}

/// A lane at one moment.
#[derive(Clone, Default)]
pub struct LaneSnapshot {
    pub is_connected: bool,
    pub quota: Quota,
    /// The calls that it would have started when it last picked, had it been granted tickets.
    pub unmet: Demand,
    /// Admitted requests, for which its peers should leave room. A stalled lane has no such claim.
    pub admitted: u64,
    /// The admitted requests and the backlog, each by priority.
    pub sizes: [[u64; 3]; 2],
    pub trouble: Option<Trouble>,
    /// Why batches are not being used, though they may be turned on.
    pub batches_unavailable: Option<String>,
    pub peers: PeerLoad,
}

impl Lane {
    /// Starts the lane, or gives it new settings. Either is a reason to try at once.
    pub fn connect(&mut self, upstream: Arc<dyn Upstream>, now: Moment) {
        let Profile { quota_reserve, gap, .. } = *upstream.profile();
        match quota_reserve {
            Some(reserve) => self.quota.ledger.reserve = reserve,
            None => self.quota.ledger = Ledger::unmetered(),
        }
        self.next_call = self.next_call.min(now + gap);
        (self.upstream, self.is_disconnected) = (Some(upstream), false);
        self.flush(now);
    }

    /// `None` while nothing may be sent.
    pub fn profile(&self) -> Option<&Profile> {
        let upstream = self.upstream.as_ref().filter(|_| !self.is_stopped && !self.is_disconnected);
        upstream.map(|upstream| upstream.profile())
    }

    /// Ends every wait but those for the quota, and those that keep mail from going twice.
    pub fn flush(&mut self, now: Moment) {
        self.waiting.flush();
        self.health.probe_now(now);
        self.batching.unavailable = None;
    }

    /// Why new mail would not leave now, whatever the quota says.
    pub fn stalled(&self, queue: &Queue) -> Option<String> {
        let (title, now) = (self.route.title(), queue.now.running);
        let drain =
            if self.route.is_default() { "the drain".into() } else { format!("mail for {title}") };
        let end = if self.route.is_smtp() { "" } else { "'s API" };
        Some(match self.health.blocking(now).map(|trouble| (trouble.fault, &trouble.reason)) {
            _ if queue.meta().is_paused(&self.route) => {
                format!("{drain} is paused by the operator")
            }
            _ if self.is_disconnected => format!("{title} has left the configuration"),
            Some((Fault::Outage, reason)) => format!("{title}{end} is unavailable ({reason})"),
            Some((Fault::Account, reason)) => format!("{drain} is paused ({reason})"),
            None => {
                self.quota.ledger.paused(now).map(|_| format!("{title} has asked for a pause"))?
            }
        })
    }

    pub fn snapshot(&self, queue: &Queue) -> LaneSnapshot {
        let no_batches = self.batching.unavailable.clone().filter(|it| queue.now.running < it.0);
        LaneSnapshot {
            is_connected: self.upstream.is_some() && !self.is_disconnected,
            quota: self.quota.clone(),
            unmet: self.unmet,
            admitted: self.stalled(queue).map_or(self.waiting.admitted.len() as u64, |_| 0),
            sizes: [self.waiting.admitted.sizes(), self.waiting.backlog.sizes()],
            trouble: self.health.trouble.clone(),
            batches_unavailable: no_batches.map(|(_, reason)| reason),
            peers: self.peers.clone(),
        }
    }

    pub(super) fn wake_at(&mut self, moment: Option<Moment>) {
        self.wake = self.wake.into_iter().chain(moment).min();
    }
}
