//! Chooses what goes next: admitted mail, then a batch, then the backlog, as the quota allows. A
//! backlog that is owed a turn is asked first.

use super::attempt::Pick;
use super::lane::Lane;
use crate::clock::Moment;
use crate::quota::{Demand, Endpoint, Pace, Usage};

/// No backlog request starts while this many bytes are under way, and no admitted one at twice that.
const BYTES_UNDER_WAY: u64 = 24 << 20;

impl Lane {
    pub(super) fn has_room_for_bytes(&self, pace: Pace) -> bool {
        self.bytes < if pace == Pace::AtOnce { 2 * BYTES_UNDER_WAY } else { BYTES_UNDER_WAY }
    }

    /// The calls that could start now, given tickets. `paused` is by the operator.
    fn demand(&mut self, paused: bool, now: Moment) -> Demand {
        if let Some(trouble) = self.health.blocking(now) {
            self.wake_at(Some(trouble.next_probe).filter(|probe| now < *probe));
            return Demand::default();
        }
        if now < self.next_call {
            self.wake_at(Some(self.next_call));
            return Demand::default();
        }
        let Some(profile) = self.profile().filter(|_| !paused) else { return Demand::default() };
        let is_probing = self.health.trouble.is_some();
        let free = if is_probing { 1 } else { profile.concurrency.saturating_sub(self.calls) };
        let slots = |pace| if self.has_room_for_bytes(pace) { free } else { 0 };
        let (admitted, spread) =
            (self.waiting.admitted.len().min(slots(Pace::AtOnce)), slots(Pace::Spread));
        let postponed = self.waiting.postponed.ready_at();
        self.wake_at(postponed.filter(|ready| now < *ready));
        let retries = usize::from(postponed.is_some_and(|ready| ready <= now));
        let backlog = (self.waiting.backlog.len() + self.waiting.set_apart() + retries).min(spread);
        // A probe makes less mail ambiguous if it is a single send.
        let may_batch = spread > 0 && !(is_probing && admitted + backlog > 0);
        let batch = may_batch && (!self.waiting.resends.is_empty() || self.batch_is_due(now));
        Demand { admitted, backlog, batches: usize::from(batch) }
    }

    /// The next call to make. Each must come back through [`Self::begin`].
    pub fn pick(&mut self, paused: bool, now: Moment) -> Option<Pick> {
        loop {
            self.wake = self.waiting.release_due(now);
            let mut demand = self.demand(paused, now);
            self.unmet = demand;
            let backlog_first = self.waiting.backlog.is_owed_a_turn();
            let take = |(_, endpoint, pace): (&mut usize, _, _)| {
                let ticket = self.quota.take(endpoint, pace, now);
                Some((ticket.map_err(|ready| self.wake_at(ready)).ok()?, pace))
            };
            let granted = match backlog_first {
                true => demand.wishes().rev().find_map(take),
                false => demand.wishes().find_map(take),
            };
            let waiting = &mut self.waiting;
            let Some((ticket, pace)) = granted else {
                if waiting.admitted.len() as u64 <= self.quota.ledger.budget(Endpoint::Send, now) {
                    return None;
                }
                // The room that it was admitted to is not there, so it must not go before others.
                waiting.backlog.take_over(&mut waiting.admitted);
                continue;
            };
            let (lane, is_probe) = (self.route.clone(), self.health.trouble.is_some());
            let (ids, other_half) = Default::default();
            let mut pick = Pick { lane, ticket, pace, ids, is_probe, resend: None, other_half };
            match (ticket.endpoint, pace) {
                (Endpoint::Batch, _) => self.fill_batch(&mut pick, now),
                (_, Pace::AtOnce) => pick.ids.extend(waiting.next_admitted().map(|it| it.id)),
                _ => pick
                    .ids
                    .extend(waiting.next_spread(&self.quota.ledger, is_probe, now).map(|it| it.id)),
            }
            self.next_call = now + self.profile().map(|profile| profile.gap).unwrap_or_default();
            self.calls += 1;
            self.health.probing |= is_probe;
            self.batching.resends_under_way += usize::from(pick.resend.is_some());
            return Some(pick);
        }
    }

    /// Undoes what [`Self::pick`] counted, and tells the quota how the call ended.
    pub(super) fn end_pick(&mut self, pick: &Pick, usage: Usage, now: Moment) {
        self.calls -= 1;
        self.health.probing &= !pick.is_probe;
        self.batching.resends_under_way -= usize::from(pick.resend.is_some());
        self.quota.settle(pick.ticket, usage, now);
    }
}
