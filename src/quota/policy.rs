//! What is known of one of Bird's policies, from readings that arrive late and out of order.
//!
//! A reading says that `r` units remain, and that the window resets in `t` whole seconds. Bird
//! wrote it at some time between the request's leaving and the reply's arrival, so it gives only a
//! range for the reset. Several requests are under way at once, so a reply may also be older than
//! one that arrived before it, or belong to a window that has since ended.
//!
//! [`Policy::merge_reading`] therefore asks two things of a reading:
//!
//! - Is it *newer*? It surely is if its request left after the last reply had arrived.
//! - Does its range for the reset *overlap* the known one? Then it may be of the same window.
//!
//! Within one window `r` only falls, so the lowest figure is the latest. Until that window has
//! reset, only a newer reading may raise the budget, so a stale one never does.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::{PolicyId, Reading};
use crate::clock::Moment;

/// `t` is whole seconds, so a window has surely reset only this long after it.
pub(super) const ROUNDING: Duration = Duration::from_secs(1);
/// How long a reading with neither `t` nor `w` is believed.
const UNTIMED_READING_LIFETIME: Duration = Duration::from_secs(5);
/// Timers are coarser than the pace of a large quota, so the backlog may catch up by this much.
const CATCH_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Window {
    /// The units that Bird said were left, less the requests that have ended with no reading.
    pub remaining: u64,
    /// The reset is no earlier than this.
    earliest: Moment,
    /// When the reset is expected: a reply's arrival plus its `t`.
    pub resets: Moment,
    /// When the latest reply arrived.
    read_at: Moment,
    /// The longest that a reading of this window took to come.
    round_trip: Duration,
    /// When the backlog may take its next ticket.
    pub next_backlog: Moment,
    /// No second is added to `resets` for rounding.
    #[serde(default)]
    is_exact: bool,
}

impl Window {
    pub fn surely_reset(&self) -> Moment {
        if self.is_exact { self.resets } else { self.resets + ROUNDING }
    }

    /// For a rolling log with nothing left, whose next unit comes back at `resets`. An earlier
    /// reading was about an earlier unit, and a second added to every wait would cost 2% of the quota.
    pub fn await_unit(&mut self, resets: Moment, is_exact: bool) {
        (self.resets, self.is_exact) = (self.resets.max(resets), is_exact);
    }

    /// When the backlog takes its last ticket: a second early, since `t` may be rounded up.
    ///
    /// That request must get there before the reset or its unit is lost, so two round trips come
    /// off as well, and the `interval` at which the caller asks.
    pub fn last_call(&self, interval: Duration) -> Moment {
        self.resets - ROUNDING - 2 * self.round_trip.min(ROUNDING) - interval
    }

    /// Spreads the `budget` that is left over the rest of the window.
    pub fn pace(&mut self, budget: u64, interval: Duration, now: Moment) {
        let left = self.last_call(interval).since(now);
        let step = left / u32::try_from(budget.max(1)).unwrap_or(u32::MAX);
        self.next_backlog = self.next_backlog.max(now - CATCH_UP.max(interval)) + step;
    }

    /// Other mail has left the backlog one unit. Were that spent at the turn which was planned, the
    /// window would be empty early, and urgent mail would wait longer for the next.
    pub fn put_off_last(&mut self, interval: Duration, now: Moment) {
        if now < self.next_backlog {
            self.next_backlog = self.next_backlog.max(self.last_call(interval));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Policy {
    pub id: PolicyId,
    /// By endpoint: whether its replies name this policy.
    pub governs: [bool; 2],
    pub limit: Option<u64>,
    pub period: Option<Duration>,
    pub window: Option<Window>,
}

impl Policy {
    pub fn new(id: PolicyId) -> Self {
        Self { id, governs: [false; 2], limit: None, period: None, window: None }
    }

    /// The window, until it has surely reset.
    pub fn open_window(&self, now: Moment) -> Option<&Window> {
        self.window.as_ref().filter(|window| now < window.surely_reset())
    }

    /// Takes in the reply to a request that left at `left`. `refused_for` is the wait that came
    /// with a 429 from this policy.
    pub fn merge_reading(
        &mut self,
        reading: &Reading,
        refused_for: Option<Duration>,
        left: Moment,
        arrived: Moment,
    ) {
        self.limit = reading.limit.or(self.limit);
        self.period = reading.period.or(self.period);
        let Some(remaining) = reading.remaining else { return self.debit_without_reading(arrived) };
        let reset = refused_for.or(reading.reset);
        let new = Window {
            remaining,
            earliest: left + reset.unwrap_or_default() - ROUNDING,
            resets: arrived
                + reset
                    .or(self.period.map(|w| w.min(UNTIMED_READING_LIFETIME * 12)))
                    .unwrap_or(UNTIMED_READING_LIFETIME),
            read_at: arrived,
            round_trip: arrived.since(left),
            next_backlog: Moment(i64::MIN / 2),
            is_exact: false,
        };
        let Some(known) = self.window.as_mut().filter(|w| arrived < w.surely_reset()) else {
            self.window = Some(new);
            return;
        };
        let is_newer = left >= known.read_at;
        let of_an_earlier_window = new.surely_reset() <= known.earliest;
        let overlaps = !of_an_earlier_window && new.earliest < known.surely_reset();
        let read_at = known.read_at.max(arrived);
        if of_an_earlier_window && !is_newer {
            // A late reply about a window that has ended.
            return;
        } else if refused_for.is_some() {
            // A 429 says how long to wait, whatever was believed before.
            *known = new;
        } else if overlaps && remaining < known.remaining {
            // The same window, so each reading narrows down when it ends.
            known.remaining = remaining;
            known.resets = known.resets.min(new.resets);
            known.round_trip = known.round_trip.max(new.round_trip);
        } else if is_newer && overlaps && remaining == known.remaining {
            // Perhaps the same window, so the backlog keeps its pace.
            *known = Window { next_backlog: known.next_backlog, ..new };
        } else if is_newer {
            // The window has reset, or the limit was raised.
            *known = new;
        } else if !overlaps && remaining <= known.remaining {
            // A later window has as little left, so the known one's reset will bring nothing.
            *known = new;
        } else {
            // Its age is unknown, so it may only lower the budget.
            known.remaining = known.remaining.min(remaining);
        }
        known.read_at = read_at;
    }

    /// Counts a request that may have cost a unit but brought no reading.
    pub fn debit_without_reading(&mut self, arrived: Moment) {
        if let Some(window) = &mut self.window {
            window.remaining = window.remaining.saturating_sub(1);
            window.read_at = window.read_at.max(arrived);
        }
    }

    /// Every time that is stored here, for moving them all to another clock.
    pub fn moments(&mut self) -> impl Iterator<Item = &mut Moment> {
        (self.window.iter_mut())
            .flat_map(|w| [&mut w.earliest, &mut w.resets, &mut w.read_at, &mut w.next_backlog])
    }
}
