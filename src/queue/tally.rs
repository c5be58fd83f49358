//! What the queue holds, in figures that are kept current so that nobody has to count.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::id::{BLOCK, Principal, RequestId};
use super::request::{Cause, Request, State};
use crate::clock::Moment;
use crate::mail::Route;

/// What a receipt counts as towards the spool's limits. Its row is small, but sled's file grows to
/// several times the size of its rows.
const RECEIPT_BYTES: u64 = 1024;

/// The state that a request is listed under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    Waiting,
    /// Waiting, and its client was told 452.
    Held,
    Sending,
    Ambiguous,
    Failed,
    Parked,
    Quarantined,
}

impl Listed {
    pub fn of(request: &Request) -> Self {
        match request.state() {
            State::Waiting { .. } if request.awaits_retry() => Self::Held,
            State::Waiting { .. } => Self::Waiting,
            State::Sending { .. } => Self::Sending,
            State::Ambiguous(_) => Self::Ambiguous,
            State::Failed(failure, _) if failure.cause == Cause::Parked => Self::Parked,
            State::Failed(..) => Self::Failed,
            State::Quarantined { .. } => Self::Quarantined,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    /// Of the messages.
    pub bytes: u64,
    /// Of mail in the queue, and of mail that has left it.
    pub receipts: u64,
}

impl Load {
    pub fn receipt_bytes(self) -> u64 {
        self.receipts * RECEIPT_BYTES
    }

    /// What counts towards a limit on bytes.
    pub fn counted_bytes(self) -> u64 {
        self.bytes + self.receipt_bytes()
    }
}

/// Counts of one upstream's requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct UpstreamTally {
    pub all: u64,
    pub pending: u64,
    /// Of those pending: the upstream will not take them for now.
    pub postponed: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    requests: [u64; 7],
    /// Quarantined requests, by the rule that did it. `None` is the operator.
    pub quarantined: BTreeMap<Option<String>, u64>,
    /// Only those that have mail.
    pub upstreams: BTreeMap<Route, UpstreamTally>,
    /// All mail in the queue, whatever its state.
    pub load: Load,
    principals: HashMap<Principal, Load>,
    /// Rows about requests that have lately left the queue.
    pub finished: u64,
}

fn adjust(figure: &mut u64, by: u64, up: bool) {
    *figure = if up { *figure + by } else { figure.saturating_sub(by) };
}

impl Tally {
    pub fn requests(&self, state: Listed) -> u64 {
        self.requests[state as usize]
    }

    /// Failed and parked requests, which wait for the operator.
    pub fn failed(&self) -> u64 {
        self.requests(Listed::Failed) + self.requests(Listed::Parked)
    }

    pub fn all(&self) -> u64 {
        self.requests.iter().sum()
    }

    /// Requests that will be sent with no help.
    pub fn pending(&self) -> u64 {
        self.all() - self.failed() - self.requests(Listed::Quarantined)
    }

    pub fn load_of(&self, principal: Principal) -> Load {
        self.principals.get(&principal).copied().unwrap_or_default()
    }

    pub(super) fn count_request(&mut self, request: &Request, up: bool) {
        adjust(&mut self.requests[Listed::of(request) as usize], 1, up);
        let own = self.upstreams.entry(request.upstream.clone()).or_default();
        adjust(&mut own.all, 1, up);
        adjust(&mut own.pending, request.is_pending().into(), up);
        adjust(&mut own.postponed, request.postponed.into(), up);
        if own.all == 0 {
            self.upstreams.remove(&request.upstream);
        }
        if let State::Quarantined { rule, .. } = request.state() {
            adjust(self.quarantined.entry(rule.clone()).or_default(), 1, up);
            self.quarantined.retain(|_, count| *count > 0);
        }
    }

    pub(super) fn count_receipt(&mut self, principal: Option<Principal>, up: bool) {
        let own = principal.map(|it| self.principals.entry(it).or_default());
        own.into_iter().chain([&mut self.load]).for_each(|load| adjust(&mut load.receipts, 1, up));
    }

    /// `request` is any one of the message's.
    pub(super) fn count_message(&mut self, request: &Request, up: bool) {
        for load in [&mut self.load, self.principals.entry(request.principal).or_default()] {
            adjust(&mut load.messages, 1, up);
            adjust(&mut load.bytes, request.place.len, up);
        }
    }
}

struct Block {
    pending: u64,
    /// How many of those each of its messages has.
    pending_by_message: [u16; BLOCK as usize],
    failed: u64,
    /// No pending request was queued, and no failed one failed, before these.
    earliest_queued: Option<Moment>,
    earliest_failed: Option<Moment>,
}

impl Default for Block {
    fn default() -> Self {
        let (pending, failed, earliest_queued, earliest_failed) = Default::default();
        Self { pending, pending_by_message: [0; _], failed, earliest_queued, earliest_failed }
    }
}

/// Where to find failed mail and old mail, without a walk through the whole queue.
#[derive(Default)]
pub struct Whereabouts {
    pub failed: BTreeSet<RequestId>,
    blocks: BTreeMap<u64, Block>,
}

impl Whereabouts {
    pub(super) fn count(&mut self, request: &Request, up: bool) {
        if request.is_quarantined() {
            return;
        }
        let (id, has_failed) = (request.id(), request.has_failed());
        let block = self.blocks.entry(id.block()).or_default();
        adjust(if has_failed { &mut block.failed } else { &mut block.pending }, 1, up);
        let own = &mut block.pending_by_message[(id.serial() % BLOCK) as usize];
        *own = own.saturating_add_signed(i16::from(!has_failed) * if up { 1 } else { -1 });
        if block.failed + block.pending == 0 {
            self.blocks.remove(&id.block());
        }
        if !up {
            self.failed.remove(&id);
            return;
        }
        self.failed.extend(has_failed.then_some(id));
        self.watch(request);
    }

    pub fn watch(&mut self, request: &Request) {
        let Some(block) = self.blocks.get_mut(&request.id().block()) else { return };
        let (earliest, at) = match request.failure() {
            Some(failure) => (&mut block.earliest_failed, failure.at.running),
            None if request.is_quarantined() => return,
            None => (&mut block.earliest_queued, request.queued),
        };
        *earliest = Some(earliest.map_or(at, |earliest| earliest.min(at)));
    }

    /// The ids of the first `limit` messages that have pending requests.
    pub fn pending(&self, limit: usize) -> Vec<Range<RequestId>> {
        let blocks = self.blocks.iter().filter(|(_, block)| block.pending > 0);
        let messages =
            blocks.flat_map(|(number, it)| (number * BLOCK..).zip(&it.pending_by_message));
        let with_pending = messages.filter(|(_, pending)| **pending > 0);
        with_pending.map(|(serial, _)| RequestId::of_message(serial)).take(limit).collect()
    }

    /// The stretches that may hold a request which was queued, or has failed, by these times. They
    /// are watched no longer, so pass each request that stays in them to [`Self::watch`].
    pub fn take_old(&mut self, queued_by: Moment, failed_by: Moment) -> Vec<Range<RequestId>> {
        let is_old = |block: &Block| {
            block.earliest_queued.is_some_and(|at| at <= queued_by)
                || block.earliest_failed.is_some_and(|at| at <= failed_by)
        };
        let old = self.blocks.iter_mut().filter(|(_, block)| is_old(block));
        let forget = |(number, block): (&u64, &mut Block)| {
            (block.earliest_queued, block.earliest_failed) = (None, None);
            RequestId::of_block(*number)
        };
        old.map(forget).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::clock::Stamp;
    use crate::queue::QueueId;

    #[test]
    fn the_way_to_pending_mail_leads_past_failed_and_quarantined_mail() {
        let mut requests =
            [0, 1, 2, 700].map(|serial| Request::new(QueueId::new(0, 0, serial), &[0]));
        requests[0].fail(Cause::Expired, String::new(), Stamp::default(), Duration::ZERO);
        requests[1].quarantine(None);
        let mut whereabouts = Whereabouts::default();
        requests.iter().for_each(|request| whereabouts.count(request, true));
        assert_eq!(whereabouts.pending(9), [2, 700].map(RequestId::of_message));
        whereabouts.count(&requests[2], false);
        assert_eq!(whereabouts.pending(1), [RequestId::of_message(700)]);
    }
}
