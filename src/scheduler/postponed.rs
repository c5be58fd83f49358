//! Mail that an upstream will not take for now, though it takes other mail and nothing is wrong
//! with the message: it has met a cap, or a setting that it carries is refused.
//!
//! Such a request first backs off by itself. It then joins this line, apart from the backlog, so
//! that it spoils no batch and counts against no new mail of its sender. Thousands may wait, so
//! while their retries fail, the line gets only a small share of the quota. Each success lets the
//! next request go at once.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::health::LONG_WAIT;
use super::line::Queued;
use crate::clock::Moment;
use crate::queue::{Flow, Request, RequestId};
use crate::quota::{Endpoint, Ledger};

/// Retries that fail spend at most one unit of the quota in so many.
const QUOTA_SHARE: u32 = 10;
/// The time between such retries while no limit is known.
const UNMETERED_GAP: Duration = Duration::from_secs(1);
/// After a flush, so many retries go whatever that share allows.
const TRIES_PER_FLUSH: u32 = 10;

#[derive(Default)]
pub(super) struct Postponed {
    /// Numbered as they fell due, so that those that never succeed cannot keep the front.
    waiting: BTreeMap<(Flow, u64), RequestId>,
    numbers: HashMap<RequestId, u64>,
    last_number: u64,
    last_turn: Option<Flow>,
    next_try: Moment,
    /// Retries that need not wait for `next_try`.
    spare_tries: u32,
}

impl Postponed {
    pub fn push(&mut self, queued: Queued) {
        self.remove(queued);
        self.last_number += 1;
        self.numbers.insert(queued.id, self.last_number);
        self.waiting.insert((queued.flow, self.last_number), queued.id);
    }

    pub fn remove(&mut self, queued: Queued) {
        if let Some(number) = self.numbers.remove(&queued.id) {
            self.waiting.remove(&(queued.flow, number));
        }
    }

    /// When the next may go, if any is waiting.
    pub fn ready_at(&self) -> Option<Moment> {
        let ready = if self.spare_tries > 0 { Moment::default() } else { self.next_try };
        (!self.waiting.is_empty()).then_some(ready)
    }

    /// The first request of the flow whose turn it is, if one may go now. It counts as a retry that
    /// fails, until [`Self::note_success`] says otherwise.
    pub fn pop(&mut self, ledger: &Ledger, now: Moment) -> Option<Queued> {
        self.ready_at().filter(|ready| *ready <= now)?;
        let later_flows =
            self.last_turn.into_iter().flat_map(|f| self.waiting.range((f, u64::MAX)..));
        let (&(flow, _), &id) = later_flows.chain(&self.waiting).next()?;
        self.remove(Queued { flow, id });
        let gap = ledger.rate(Endpoint::Send).map_or(UNMETERED_GAP, |(limit, period)| {
            period.mul_f64(f64::from(QUOTA_SHARE) / limit as f64)
        });
        self.next_try = now + gap.min(Duration::from_secs(LONG_WAIT));
        (self.last_turn, self.spare_tries) = (Some(flow), self.spare_tries.saturating_sub(1));
        Some(Queued { flow, id })
    }

    pub fn note_success(&mut self, request: &Request) {
        if request.postponed {
            self.spare_tries = (self.spare_tries + 1).min(TRIES_PER_FLUSH);
        }
    }

    pub fn flush(&mut self) {
        self.spare_tries = TRIES_PER_FLUSH;
    }
}
