//! Mail that Bird will not take for now, though nothing is wrong with the message: it has met a cap,
//! or Bird refuses the pool or the tags that it was configured with.
//!
//! Such a request first backs off by itself. It then joins a line apart from the backlog, so that
//! it spoils no batch and counts against no new mail of its sender. Thousands may wait, so while
//! their retries fail, that line gets only a small share of the quota. Each success lets the next
//! request go at once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use tracing::warn;

use super::blame::LONG_WAIT;
use super::health::back_off;
use super::{Drain, Job, Scene};
use crate::clock::Moment;
use crate::quota::{Endpoint, Ledger};
use crate::spool::{Flow, Key, Record};

/// A postponed request's stored error starts with one of these, which marks it across a restart.
pub(super) const CAPPED: &str = "Bird has capped this mail";
pub(super) const SETTING_REFUSED: &str = "Bird refuses its ip_pool_id or tags";

/// Seconds before the first retry.
const FIRST_WAIT: u64 = 5;
/// Retries that fail spend at most one unit of the quota in so many.
const QUOTA_SHARE: u32 = 10;
/// The time between such retries while Bird has named no limit.
const UNMETERED_GAP: Duration = Duration::from_secs(1);
/// After a flush, so many retries go whatever that share allows.
const TRIES_PER_FLUSH: u32 = 10;

/// Why a request is postponed, if it is.
pub fn why_postponed(record: &Record) -> Option<&str> {
    let error = record.error.as_deref().filter(|_| record.failure.is_none());
    error.filter(|error| error.starts_with(CAPPED) || error.starts_with(SETTING_REFUSED))
}

/// The postponed requests that have backed off for long enough.
#[derive(Default)]
pub(super) struct Postponed {
    /// In the order in which they fell due, so that those that never succeed cannot keep the front.
    waiting: BTreeMap<Flow, VecDeque<Key>>,
    last_turn: Option<Flow>,
    next_try: Moment,
    /// Retries that need not wait for `next_try`.
    spare_tries: u32,
    /// The last single send from the backlog's share was one of these.
    pub went_last: bool,
}

impl Postponed {
    pub fn push(&mut self, record: &Record) {
        self.waiting.entry(record.flow).or_default().push_back(record.key());
    }

    /// When the next may go, if any is waiting.
    pub fn ready_at(&self) -> Option<Moment> {
        let ready = if self.spare_tries > 0 { Moment::default() } else { self.next_try };
        (!self.waiting.is_empty()).then_some(ready)
    }

    /// The first request of the flow whose turn it is, if one may go now.
    pub fn pop(&mut self, now: Moment) -> Option<Key> {
        self.ready_at().filter(|ready| *ready <= now)?;
        let after = self.last_turn.map_or(Bound::Unbounded, Bound::Excluded);
        let later_flows = self.waiting.range((after, Bound::Unbounded));
        let flow = *later_flows.chain(&self.waiting).next()?.0;
        self.last_turn = Some(flow);
        let keys = self.waiting.get_mut(&flow)?;
        let key = keys.pop_front();
        if keys.is_empty() {
            self.waiting.remove(&flow);
        }
        key
    }

    /// Counts a retry as one that fails, until [`Self::succeeded`] says otherwise.
    pub fn count_try(&mut self, ledger: &Ledger, now: Moment) {
        let gap = ledger.rate(Endpoint::Send).map_or(UNMETERED_GAP, |(limit, period)| {
            period.mul_f64(f64::from(QUOTA_SHARE) / limit as f64)
        });
        self.next_try = now + gap.min(Duration::from_secs(LONG_WAIT));
        self.spare_tries = self.spare_tries.saturating_sub(1);
    }

    pub fn succeeded(&mut self) {
        self.spare_tries = (self.spare_tries + 1).min(TRIES_PER_FLUSH);
    }

    pub fn flush(&mut self) {
        self.spare_tries = TRIES_PER_FLUSH;
    }
}

impl Drain {
    /// Has a single request wait for `at_least` so long. It must have the key of its next attempt.
    pub(super) fn postpone(
        &mut self,
        scene: &mut Scene,
        record: &Record,
        reason: String,
        at_least: Duration,
    ) {
        if why_postponed(record).is_none() {
            // Its flow's untried mail is likely to meet the same answer, and to spoil a batch.
            self.batching.bar(record.flow);
        }
        let tries = record.attempts.saturating_sub(1);
        let wait = back_off(FIRST_WAIT, LONG_WAIT, tries, &mut self.rng).max(at_least);
        let Record { id, part, .. } = record;
        warn!(%id, part, reason, seconds = wait.as_secs(), "postponed; other mail goes on");
        scene.spool.update(record, |record| record.error = Some(reason));
        self.later.insert((scene.now.running + wait, Job::Single(record.key())));
    }
}
