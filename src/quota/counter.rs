//! Predicts what a *weighted counter* has left, from its latest reading.
//!
//! Such a counter adds this window's requests to those of the last one, whose weight fades to nothing
//! by the end of this one. After a full window the next starts with `r=0` and a whole window to wait,
//! so full windows would alternate with empty ones. The backlog therefore leaves a few units unspent,
//! and takes each further one as it fades free. The prediction only ever delays a request: the headers
//! must allow it too.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::policy::{ROUNDING, Window};
use crate::clock::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counter {
    pub limit: u64,
    pub period: Duration,
    pub remaining: u64,
    pub read_at: Moment,
    /// How long that reading took to come.
    pub round_trip: Duration,
    /// Of the window, by `t` alone: a 429's `Retry-After` may name an earlier time.
    pub ends: Moment,
    /// The last window's units, which fade over this one.
    pub carried: u64,
    /// The requests that this ledger has seen counted: in the last window, and in this one.
    pub own: [u64; 2],
}

impl Counter {
    /// The units that the backlog leaves unspent, so that neither a late request nor new mail brings
    /// `r` to 0.
    pub fn spare(&self) -> u64 {
        self.limit.div_ceil(20)
    }

    /// What the backlog is expected to leave of each window: the spare units, unless the last window
    /// shows that Bird's rounding gives more.
    pub fn unspent(&self) -> u64 {
        self.spare().min(self.limit.saturating_sub(self.own[0]))
    }

    /// Units a second that come free in this window. `r` is rounded, so `carried` may be one too many.
    fn refill(&self) -> f64 {
        self.carried.saturating_sub(1).max(self.own[0]) as f64 / self.period.as_secs_f64()
    }

    /// The units that come free between the reading and the window's end.
    pub fn still_to_fade(&self) -> u64 {
        (self.left_at_end() as u64).saturating_sub(self.remaining)
    }

    pub fn left_at_end(&self) -> f64 {
        let freed = self.refill() * self.ends.since(self.read_at).as_secs_f64();
        (self.remaining as f64 + freed).min(self.limit as f64)
    }

    /// What is left at `now`, once the window has ended and its units fade in turn. `None` when they
    /// all have.
    pub fn left_after_end(&self, now: Moment) -> Option<u64> {
        let faded = now.since(self.ends + ROUNDING).div_duration_f64(self.period);
        let left = self.left_at_end() + (self.limit as f64 - self.left_at_end()) * faded;
        (faded < 1.0 && left < self.limit as f64).then_some(left as u64)
    }

    /// When so many `units` will be left, if no more is sent meanwhile.
    pub fn has_left(&self, units: u64) -> Moment {
        let (wanted, at_end) = (units.min(self.limit) as f64, self.left_at_end());
        let missing = wanted - self.remaining as f64;
        if missing <= 0.0 {
            self.read_at
        } else if wanted <= at_end {
            self.read_at + Duration::from_secs_f64(missing / self.refill())
        } else {
            // A moment later, so that `left_after_end` agrees despite rounding.
            let share = (wanted - at_end) / (self.limit as f64 - at_end);
            self.ends + ROUNDING + self.period.mul_f64(share) + Duration::from_millis(1)
        }
    }

    /// When the backlog may take one more unit, besides those that are `claimed`. Its caller asks
    /// again each `interval`.
    pub fn lets_backlog_go(
        &self,
        claimed: u64,
        window: Option<&Window>,
        interval: Duration,
        now: Moment,
    ) -> Moment {
        let leaving = |spare: u64| self.has_left(claimed.saturating_add(1 + spare));
        // At the window's end `r=0` costs no wait, so one spare unit can go then.
        let last_chance = window.and_then(|window| {
            let from = leaving(self.spare().saturating_sub(1));
            let from = from.max(window.last_call(interval) - ROUNDING);
            (from.max(now) <= window.last_call(Duration::ZERO)).then_some(from)
        });
        last_chance.into_iter().fold(leaving(self.spare()), Moment::min)
    }

    pub fn moments(&mut self) -> [&mut Moment; 2] {
        [&mut self.read_at, &mut self.ends]
    }
}
