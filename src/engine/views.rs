//! Questions about the queue, beside those that the reader answers by itself.

use std::collections::BTreeMap;

use super::core::{Engine, Result};
use super::state::State;
use crate::clock::Stamp;
use crate::mail::Route;
use crate::queue::{Clue, Meta, Request, RequestId, Tally};
use crate::scheduler::{Lane, LaneSnapshot};

/// The engine at one moment.
pub struct Snapshot {
    pub now: Stamp,
    pub tally: Tally,
    pub meta: Meta,
    pub lanes: BTreeMap<Route, LaneSnapshot>,
}

/// How far the queue has come.
#[derive(Clone, Copy)]
pub struct Progress {
    pub now: Stamp,
    /// That of the next message to be kept.
    pub next_serial: u64,
    pub has_history: bool,
}

impl Engine {
    /// When this returns, the listeners have had every event up to the moment that it gives.
    pub fn progress(&self) -> Result<Progress> {
        let progress = self.view(&[], |State { queue, .. }| {
            let Meta { next_serial, has_history, .. } = *queue.meta();
            Progress { now: queue.now, next_serial, has_history }
        })?;
        self.deliver_events();
        Ok(progress)
    }

    /// The serial numbers of the messages whose clients have not had their reply yet.
    pub fn unanswered(&self) -> Result<Vec<u64>> {
        self.view(&[], |state| state.waiting_clients.keys().copied().collect())
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        self.view(&[], |State { queue, scheduler, .. }| {
            let lane = |lane: &Lane| (lane.route.clone(), lane.snapshot(queue));
            let (tally, meta) = (queue.tally().clone(), queue.meta().clone());
            Snapshot { now: queue.now, tally, meta, lanes: scheduler.lanes().map(lane).collect() }
        })
    }

    pub fn free_bytes(&self) -> u64 {
        // A volume that cannot say must not stop the mail.
        self.reader.0.store().free_bytes().unwrap_or(u64::MAX)
    }

    /// Up to `limit` of the oldest pending requests. Costs the same however long the queue is.
    pub fn oldest_pending(&self, limit: usize) -> Result<Vec<Request>> {
        let stretches = self.view(&[], |state| state.queue.whereabouts.pending(limit))?;
        let requests = stretches.into_iter().flat_map(|ids| self.reader.each_request(ids, 64));
        let pending = requests.filter(|it| it.as_ref().map_or(true, Request::is_pending));
        self.or_halt(pending.take(limit).collect())
    }

    /// No request between `from` and this has the clue. `None` if no later one has it.
    pub fn skip_to(&self, clue: Clue, from: RequestId) -> Result<Option<RequestId>> {
        self.view(&[], |state| state.queue.clues.skip_to(clue, from))
    }

    /// Up to `limit` failed or parked requests: those `from` an id on, or else the newest first.
    pub fn failed(&self, from: Option<RequestId>, limit: usize) -> Result<Vec<Request>> {
        let ids: Vec<RequestId> = self.view(&[], |State { queue, .. }| match from {
            Some(from) => queue.whereabouts.failed.range(from..).take(limit).copied().collect(),
            None => queue.whereabouts.failed.iter().rev().take(limit).copied().collect(),
        })?;
        self.or_halt(ids.into_iter().filter_map(|id| self.reader.request(id).transpose()).collect())
    }
}
