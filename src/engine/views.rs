//! Questions about the queue, beside those that the reader answers by itself.

use std::collections::BTreeMap;

use super::core::{Engine, Result};
use super::state::State;
use crate::clock::Stamp;
use crate::mail::Route;
use crate::queue::{Meta, Request, RequestId, Tally};
use crate::scheduler::{Lane, LaneSnapshot};

/// The engine at one moment.
pub struct Snapshot {
    pub now: Stamp,
    pub tally: Tally,
    pub meta: Meta,
    pub lanes: BTreeMap<Route, LaneSnapshot>,
    /// The serial numbers of the messages whose clients have not had their reply yet.
    pub unanswered: Vec<u64>,
}

impl Engine {
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.view(&[], |State { queue, scheduler, waiting_clients, .. }| {
            let lane = |lane: &Lane| (lane.route.clone(), lane.snapshot(queue));
            let (tally, meta) = (queue.tally().clone(), queue.meta().clone());
            let (lanes, unanswered) =
                (scheduler.lanes().map(lane), waiting_clients.keys().copied());
            Snapshot {
                now: queue.now,
                tally,
                meta,
                lanes: lanes.collect(),
                unanswered: unanswered.collect(),
            }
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

    /// Up to `limit` failed or parked requests: those `from` an id on, or else the newest first.
    pub fn failed(&self, from: Option<RequestId>, limit: usize) -> Result<Vec<Request>> {
        let ids: Vec<RequestId> = self.view(&[], |State { queue, .. }| match from {
            Some(from) => queue.whereabouts.failed.range(from..).take(limit).copied().collect(),
            None => queue.whereabouts.failed.iter().rev().take(limit).copied().collect(),
        })?;
        self.or_halt(ids.into_iter().filter_map(|id| self.reader.request(id).transpose()).collect())
    }
}
