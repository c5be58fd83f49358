//! What is left of Bird's quota, and when the next request may go. Does no I/O and is handed the
//! time.
//!
//! `fields` parses what a reply says of the quota, `policy` merges that with what was known,
//! `shape` learns how the quota comes back, `counter` predicts one that does so gradually, and
//! `ledger` hands out tickets. [`Quota`] hides whether the ledger is this relay's own, or one that a
//! cluster shares through Redis.

mod counter;
mod fields;
mod ledger;
mod policy;
mod shape;

pub use fields::Report;
pub use ledger::{Endpoint, Ledger, Pace, Standing, Ticket, Usage};

use crate::clock::Moment;

/// How a request ended, kept until the shared ledger has been told.
#[derive(Clone, Debug)]
pub struct Settlement {
    pub ticket: Ticket,
    pub usage: Usage,
    pub arrived: Moment,
}

/// The requests that the drain would make now if it had tickets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub admitted: usize,
    pub backlog: usize,
    pub batches: usize,
}

impl Demand {
    /// Each count that is not zero, with the kind of ticket that it needs, in the order in which
    /// they are served.
    pub fn wishes(&mut self) -> impl DoubleEndedIterator<Item = (&mut usize, Endpoint, Pace)> {
        let wishes = [
            (&mut self.admitted, Endpoint::Send, Pace::AtOnce),
            (&mut self.batches, Endpoint::Batch, Pace::Spread),
            (&mut self.backlog, Endpoint::Send, Pace::Spread),
        ];
        wishes.into_iter().filter(|wish| *wish.0 > 0)
    }
}

/// Where the drain gets its tickets: from its own ledger, or as grants from a shared one.
#[derive(Clone, Default)]
pub struct Quota {
    /// While shared, a recent copy, which admission reads without waiting for Redis.
    pub ledger: Ledger,
    /// The high half is this relay's, so that ids differ across a cluster.
    next_ticket: u64,
    /// Present while the ledger is shared.
    shared: Option<Shared>,
    /// In a cluster, the last answer from each endpoint.
    latest: Option<[Option<Settlement>; 2]>,
}

#[derive(Clone, Default)]
struct Shared {
    granted: Vec<Ticket>,
    unreported: Vec<Settlement>,
}

impl Quota {
    pub fn new(ledger: Ledger, instance: u32) -> Self {
        Self { ledger, next_ticket: u64::from(instance) << 32, shared: None, latest: None }
    }

    pub fn instance(&self) -> u32 {
        instance_of(self.next_ticket)
    }

    pub fn ticket_id(&mut self) -> u64 {
        let serial = (self.next_ticket as u32).wrapping_add(1);
        self.next_ticket = self.next_ticket >> 32 << 32 | u64::from(serial);
        self.next_ticket
    }

    /// A ticket, or when to ask again. While shared there is no such time: a grant will come.
    pub fn take(
        &mut self,
        endpoint: Endpoint,
        pace: Pace,
        now: Moment,
    ) -> Result<Ticket, Option<Moment>> {
        if let Some(Shared { granted, .. }) = &mut self.shared {
            let index = granted.iter().position(|ticket| ticket.endpoint == endpoint);
            return index.map(|index| granted.remove(index)).ok_or(None);
        }
        let id = self.ticket_id();
        self.ledger.take(id, endpoint, pace, now).map_err(Some)
    }

    pub fn settle(&mut self, ticket: Ticket, usage: Usage, arrived: Moment) {
        self.ledger.settle(&ticket, &usage, arrived);
        if let Some(latest) = self.latest.as_mut().filter(|_| usage != Usage::Unused) {
            latest[ticket.endpoint as usize] =
                Some(Settlement { ticket, usage: usage.clone(), arrived });
        }
        if let Some(shared) = &mut self.shared {
            shared.unreported.push(Settlement { ticket, usage, arrived });
        }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn unreported(&self) -> &[Settlement] {
        self.shared.as_ref().map_or(&[], |shared| &shared.unreported)
    }

    /// Applies this relay's reserve and its unreported settlements to a copy of the shared ledger.
    pub fn report_to(&self, ledger: &mut Ledger) {
        ledger.reserve = self.ledger.reserve;
        for Settlement { ticket, usage, arrived } in self.unreported() {
            ledger.settle(ticket, usage, *arrived);
        }
    }

    /// Tells a shared ledger, which may be older than this relay's own, what Bird said last.
    pub fn catch_up(&self, ledger: &mut Ledger) {
        for Settlement { ticket, usage, arrived } in self.latest.iter().flatten().flatten() {
            ledger.settle(ticket, usage, *arrived);
        }
    }

    /// Takes over the shared ledger, which has heard the first `reported` settlements and granted
    /// these tickets.
    pub fn share(&mut self, mut ledger: Ledger, reported: usize, granted: Vec<Ticket>) {
        self.latest.get_or_insert_default();
        let shared = self.shared.get_or_insert_default();
        shared.unreported.drain(..reported.min(shared.unreported.len()));
        shared.granted.extend(granted);
        self.report_to(&mut ledger);
        self.ledger = ledger;
    }

    /// Gives back the grants that the drain did not need after all.
    pub fn return_grants(&mut self, now: Moment) {
        let granted = self.shared.as_mut().map(|shared| std::mem::take(&mut shared.granted));
        for ticket in granted.into_iter().flatten() {
            self.settle(ticket, Usage::Unused, now);
        }
    }

    /// Goes on alone from the last copy of the shared ledger.
    pub fn unshare(&mut self, now: Moment) {
        self.return_grants(now);
        self.shared = None;
        self.latest.get_or_insert_default();
        let instance = self.instance();
        self.ledger.retain_tickets(|id| instance_of(id) == instance);
    }
}

/// The relay that holds a ticket.
pub fn instance_of(ticket_id: u64) -> u32 {
    (ticket_id >> 32) as u32
}
