//! When a batch is worth its unit, what goes into it, and how the bad item in a refused one is found.

use std::time::Duration;

use super::attempt::Pick;
use super::lane::{Gathering, Lane};
use crate::clock::Moment;
use crate::mail::Priority;
use crate::queue::Flow;
use crate::quota::Endpoint;

/// A batch that is not full waits until the backlog has stopped growing for this long,
const QUIET: Duration = Duration::from_millis(500);
/// but no longer than this.
const LINGER: Duration = Duration::from_secs(5);
/// No new batch starts while so many are ambiguous, which bounds the mail that a broken endpoint holds.
const AMBIGUOUS_BATCHES: usize = 2;
const BARRED_FLOWS: usize = 64;

impl Lane {
    /// How many single sends a batch's unit is worth, by the two limits that the upstream reports.
    fn exchange_rate(&self, full: usize) -> usize {
        let per_hour = |(limit, span): (u64, Duration)| limit as f64 * 3600.0 / span.as_secs_f64();
        let ledger = &self.quota.ledger;
        let rates = ledger.rate(Endpoint::Send).zip(ledger.rate(Endpoint::Batch));
        let rate = rates.map_or(2.0, |(sends, batches)| per_hour(sends) / per_hour(batches));
        (rate.ceil() as usize).min(full - 1).max(1)
    }

    /// A group of suspects that is cheaper to halve than to send singly.
    fn group_to_halve(&self, full: usize) -> Option<usize> {
        let crowded = self.waiting.suspect_count() > full;
        let few = if crowded { 3 } else { (2 * self.exchange_rate(full)).max(3) };
        self.waiting.suspects.iter().position(|group| group.untried.len() > few)
    }

    pub(super) fn batch_is_due(&mut self, now: Moment) -> bool {
        let Some((full, _)) = self.profile().and_then(|it| it.batch) else { return false };
        if self.batching.unavailable.as_ref().is_some_and(|(until, _)| now < *until)
            || self.waiting.batches.len() + self.batching.resends_under_way >= AMBIGUOUS_BATCHES
        {
            return false;
        }
        if self.group_to_halve(full).is_some() {
            return true;
        }
        let size = self.waiting.backlog.len() - self.barred_count();
        let singles_suffice = size as u64 <= self.quota.ledger.budget(Endpoint::Send, now);
        if singles_suffice || size <= self.exchange_rate(full) {
            self.batching.gathering = None;
            return false;
        }
        let gathering =
            self.batching.gathering.get_or_insert(Gathering { since: now, grew: now, size });
        if size > gathering.size {
            gathering.grew = now;
        }
        gathering.size = size;
        let ready = (gathering.grew + QUIET).min(gathering.since + LINGER);
        let is_due = size >= full || now >= ready;
        self.wake_at((!is_due).then_some(ready));
        is_due
    }

    /// Mail of a higher priority than this stays out of a batch, since single sends will clear it, and
    /// the batch may be refused or get no answer for another member's sake.
    fn highest_batched(&self, full: usize, now: Moment) -> Priority {
        let (backlog, singles) =
            (&self.waiting.backlog, self.quota.ledger.budget(Endpoint::Send, now));
        let will_do = |priority: &Priority| {
            let spared = backlog.above(*priority);
            let rest = backlog.len().saturating_sub(spared as usize + self.barred_count());
            spared <= singles && rest > self.exchange_rate(full)
        };
        Priority::ALL.into_iter().rfind(will_do).unwrap_or(Priority::Urgent)
    }

    fn barred_count(&self) -> usize {
        self.batching.barred.iter().map(|flow| self.waiting.backlog.waiting(*flow) as usize).sum()
    }

    /// With an open batch that is due again, else half of a group of suspects, else the backlog.
    pub(super) fn fill_batch(&mut self, pick: &mut Pick, now: Moment) {
        let due = self.waiting.resends.pop_front();
        if let Some(open) = due.and_then(|key| self.waiting.batches.remove(&key)) {
            (pick.ids, pick.resend) = (open.members.into_iter().collect(), Some(open.strikes));
            return;
        }
        let Some((full, _)) = self.profile().and_then(|profile| profile.batch) else { return };
        self.batching.gathering = None;
        if let Some(index) = self.group_to_halve(full) {
            let mut group = self.waiting.suspects.remove(index).unwrap_or_default().untried;
            pick.other_half = group.split_off(group.len() / 2).into();
            pick.ids.extend(group.iter().map(|queued| queued.id));
        } else {
            let highest = self.highest_batched(full, now);
            let next = || self.waiting.backlog.pop_except(highest, &self.batching.barred);
            pick.ids.extend(std::iter::from_fn(next).take(full).map(|queued| queued.id));
        }
    }

    /// Keeps a flow out of batches, until [`Self::readmit`].
    pub(super) fn bar(&mut self, flow: Flow) {
        self.readmit(flow);
        self.batching.barred.insert(0, flow);
        self.batching.barred.truncate(BARRED_FLOWS);
    }

    pub(super) fn readmit(&mut self, flow: Flow) {
        self.batching.barred.retain(|barred| *barred != flow);
    }
}
