//! Learns from a policy's readings how its quota comes back. The headers do not say, and Bird's own
//! documents disagree.
//!
//! | Shape | Units come back | It shows when |
//! |---|---|---|
//! | Fixed windows | All at once | A new window starts empty |
//! | A rolling log | Each a window after it was spent | The time of the reset creeps on |
//! | A weighted counter | Evenly over the next window | A new window starts as full as the last one ended |

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::fields::PolicyId;
use super::policy::{Policy, ROUNDING};
use crate::clock::Moment;

/// In a shorter window, the rounding of `t` hides whether one window follows another. In a longer
/// one, a wrong belief would hold mail up for too long.
const PERIODS: RangeInclusive<Duration> = Duration::from_secs(5)..=Duration::from_secs(600);
/// A window that used fewer units says nothing about the next.
const LEAST_EVIDENCE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Shape {
    /// Assumed until another shows.
    Fixed,
    Log,
    Weighted,
}

/// What is believed of one policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Belief {
    pub policy: PolicyId,
    pub shape: Shape,
    /// A 429 or a `t` of 0 has shown that a wait of just `t` may be too short.
    pub rounds_down: bool,
    /// The latest reading, taken as that of a weighted counter whatever the shape.
    pub counter: Option<Counter>,
}

#[derive(Clone, Copy)]
pub(super) struct Reply {
    /// Its `t`.
    pub reset: Duration,
    /// It is a 429 from this policy.
    pub is_refused: bool,
    /// When its request left.
    pub left: Moment,
    pub arrived: Moment,
}

impl Belief {
    pub fn new(policy: PolicyId) -> Self {
        Self { policy, shape: Shape::Fixed, rounds_down: false, counter: None }
    }

    /// Learns from a reply that `policy` has just merged, and corrects the wait of a rolling log.
    pub fn learn(&mut self, policy: &mut Policy, reply: Reply) {
        self.observe(policy, reply);
        if self.shape == Shape::Log {
            self.rounds_down |= reply.is_refused || reply.reset.is_zero();
            if let Some(window) = policy.window.as_mut().filter(|window| window.remaining == 0) {
                window.await_unit(reply.arrived + reply.reset, !self.rounds_down);
            }
        }
    }

    fn observe(&mut self, policy: &Policy, Reply { reset, is_refused, left, arrived }: Reply) {
        let period = policy.period.filter(|period| PERIODS.contains(period));
        let (Some(limit), Some(period), Some(window)) = (policy.limit, period, &policy.window)
        else {
            return *self = Self::new(policy.id.clone());
        };
        let (remaining, ends) = (window.remaining.min(limit), arrived + reset);
        let (used, weight) = ((limit - remaining) as f64, reset.div_duration_f64(period));
        // If all that was used before this request is the last window's.
        let carried = (((used - 1.0) / weight).ceil() as u64).min(limit);
        let (read_at, round_trip) = (arrived, arrived.since(left));
        let own = [0, u64::from(!is_refused)];
        let mut new = Counter { limit, period, remaining, read_at, round_trip, ends, carried, own };

        if let Some(old) = self.counter.filter(|it| (it.limit, it.period) == (limit, period)) {
            let doubt = (2 * ROUNDING + round_trip.max(old.round_trip)).min(period / 3);
            let is_near = |end: Moment| end - doubt <= ends && ends <= end + doubt;
            if is_near(old.ends) {
                (new.ends, new.carried) = (old.ends.min(ends), old.carried);
                new.own = [old.own[0], old.own[1] + own[1]];
            } else if is_near(old.ends + period) {
                let last_used = limit as f64 - old.left_at_end();
                let expected = last_used * reset.saturating_sub(ROUNDING).div_duration_f64(period);
                if expected >= LEAST_EVIDENCE && used < expected - 1.0 {
                    self.shape = Shape::Fixed;
                } else if expected >= LEAST_EVIDENCE && 2.0 * last_used >= limit as f64 {
                    // Other senders could explain a little, but hardly half the quota at once.
                    self.shape = Shape::Weighted;
                }
                (new.carried, new.own[0]) = (carried.min(last_used as u64), old.own[1].min(limit));
            } else if ends > old.ends + period {
                new.carried = 0;
                // A counter's windows have no gap between them. This one began at its first request.
                if self.shape == Shape::Weighted && arrived + doubt < old.ends + period {
                    self.shape = Shape::Fixed;
                }
            } else if left < old.read_at && ends < old.ends {
                // A late reply about a window that has ended.
                return;
            } else if ends > old.ends && ends < old.ends + period / 2 {
                self.shape = Shape::Log;
            }
        }
        self.counter = Some(new);
    }
}
