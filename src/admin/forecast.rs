//! Estimates how long a backlog takes to drain under the quota. Does no I/O.
//!
//! For a given time it is easy to say how many requests the policies allow, singly and in batches.
//! [`Forecast::seconds`] searches for the least time in which that covers the backlog.

use std::time::Duration;

use crate::convert::MAX_REQUEST_BYTES;
use crate::quota::Standing;
use crate::upstream::bird::wire::MAX_BATCH_ITEMS;

const BATCH_POLICY: &str = "email_batch";
/// Batches in a window on the smallest plan. Bird names the true limit only in a batch's reply.
pub const ASSUMED_BATCHES: u64 = 5;
/// Until Bird names that limit, the drain takes a batch to be worth this many single sends.
const ASSUMED_BATCH_WORTH: f64 = 2.0;
const USUAL_PERIOD: Duration = Duration::from_secs(60);
/// Each window loses about this much, since the ledger waits until it has surely reset.
const SLACK: f64 = 1.0;
const CENTURY: u64 = 100 * 365 * 86_400;

/// One policy, in units and seconds.
#[derive(Clone, Copy)]
struct Supply {
    limit: f64,
    period: f64,
    remaining: f64,
    resets_in: f64,
}

impl Supply {
    fn of(standing: &Standing, reserve: u64) -> Option<Self> {
        let unspent = reserve.saturating_add(standing.spare);
        let limit = standing.limit?.saturating_sub(unspent).max(1) as f64;
        // A weighted counter's backlog takes one of its spare units as the window ends.
        let coming = standing.fading + u64::from(standing.spare > 0);
        let usable = |left: u64| (left + coming).saturating_sub(unspent) as f64;
        let period = standing.period.unwrap_or(USUAL_PERIOD).as_secs_f64();
        Some(Self {
            limit,
            period,
            remaining: standing.remaining.map_or(limit, usable),
            resets_in: standing.resets_in.map_or(period, |span| span.as_secs_f64()),
        })
    }

    /// Units spent within `seconds`: evenly if this policy sets the pace, else as soon as it allows.
    fn units(self, seconds: f64, paces: bool) -> f64 {
        let windows = (seconds - self.resets_in - SLACK).max(0.0) / (self.period + SLACK);
        match paces {
            true => {
                let share = (seconds / self.resets_in.max(0.001)).min(1.0);
                self.remaining * share + self.limit * windows
            }
            false => self.remaining + self.limit * windows.ceil(),
        }
    }
}

/// The policies on one endpoint, of which the one with the shortest window sets the pace.
fn units(policies: &[Supply], seconds: u64) -> f64 {
    let shortest = policies.iter().map(|policy| policy.period).fold(f64::MAX, f64::min);
    let each = policies.iter().map(|p| p.units(seconds as f64, p.period == shortest));
    each.reduce(f64::min).unwrap_or(0.0)
}

/// Units in a second, by the slowest of these policies.
fn rate(policies: &[Supply]) -> f64 {
    policies.iter().map(|policy| policy.limit / policy.period).fold(f64::MAX, f64::min)
}

pub struct Forecast {
    sends: Vec<Supply>,
    batches: Vec<Supply>,
    batch_size: f64,
    /// Bird has not named its limit on batches.
    pub assumes_batches: bool,
}

impl Forecast {
    /// `None` until Bird has named a limit on sends.
    pub fn new(standings: &[Standing], reserve: u64, mean_size: u64) -> Option<Self> {
        let supplies = |batch: bool, reserve| -> Vec<_> {
            let chosen = standings.iter().filter(|each| (each.name == BATCH_POLICY) == batch);
            chosen.filter_map(|each| Supply::of(each, reserve)).collect()
        };
        let (sends, mut batches) = (supplies(false, reserve), supplies(true, 0));
        let period = sends.iter().map(|policy| policy.period).reduce(f64::min)?;
        let assumes_batches = batches.is_empty();
        if assumes_batches {
            let (limit, period) = (ASSUMED_BATCHES as f64, period.min(USUAL_PERIOD.as_secs_f64()));
            batches.push(Supply { limit, period, remaining: limit, resets_in: period });
        }
        let fit = MAX_REQUEST_BYTES as u64 / mean_size.max(1);
        let batch_size = fit.clamp(1, MAX_BATCH_ITEMS as u64) as f64;
        Some(Self { sends, batches, batch_size, assumes_batches })
    }

    /// The drain may spend no batch on a backlog that one window of single sends would clear.
    pub fn is_worth_batches(&self, backlog: u64) -> bool {
        self.sends.iter().any(|policy| backlog as f64 > policy.limit)
    }

    /// How many batches the drain would spend on `backlog`. It spends none on requests that the
    /// single sends left in this window cover, nor on fewer than a batch's unit is worth.
    pub fn batches_for(&self, backlog: u64) -> f64 {
        let worth = match self.assumes_batches {
            true => ASSUMED_BATCH_WORTH,
            false => (rate(&self.sends) / rate(&self.batches)).ceil(),
        };
        let left = self.sends.iter().map(|policy| policy.remaining).fold(f64::MAX, f64::min);
        let singly = worth.clamp(1.0, MAX_BATCH_ITEMS as f64 - 1.0).max(left);
        ((backlog as f64 - singly).max(0.0) / self.batch_size).ceil()
    }

    /// Seconds until `backlog` requests have gone.
    pub fn seconds(&self, backlog: u64, batching: bool) -> u64 {
        let most_batches = if batching { self.batches_for(backlog) } else { 0.0 };
        let gone = |seconds| {
            let batches = units(&self.batches, seconds).floor().min(most_batches);
            units(&self.sends, seconds) + batches * self.batch_size
        };
        let (mut early, mut late) = (0, CENTURY);
        while early < late {
            let middle = early.midpoint(late);
            if gone(middle) >= backlog as f64 { late = middle } else { early = middle + 1 }
        }
        late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(name: &str, limit: u64, period: u64, remaining: u64, resets_in: u64) -> Standing {
        Standing {
            name: name.into(),
            limit: Some(limit),
            period: Some(Duration::from_secs(period)),
            remaining: Some(remaining),
            resets_in: Some(Duration::from_secs(resets_in)),
            spare: 0,
            fading: 0,
        }
    }

    #[test]
    fn the_rest_of_this_window_comes_first_and_then_whole_ones() {
        let sends = [policy("email_send", 10, 60, 4, 20)];
        let forecast = Forecast::new(&sends, 0, 1000).unwrap();
        assert_eq!([0, 2, 4, 104].map(|n| forecast.seconds(n, false)), [0, 10, 20, 631]);
        assert_eq!(Forecast::new(&sends, 5, 1000).unwrap().seconds(100, false), 21 + 20 * 61);
        assert!(Forecast::new(&[], 0, 1000).is_none());
    }

    #[test]
    fn a_daily_cap_counts_only_when_the_backlog_reaches_it() {
        let both = [policy("email_send", 10, 60, 0, 9), policy("daily", 1000, 86_400, 50, 7200)];
        let forecast = Forecast::new(&both, 0, 1000).unwrap();
        assert_eq!(forecast.seconds(50, false), 10 + 5 * 61);
        assert_eq!(forecast.seconds(51, false), 7202);
    }

    #[test]
    fn what_is_too_little_for_a_batch_waits_for_single_sends() {
        let both = [policy("email_send", 20, 60, 0, 59), policy("email_batch", 5, 60, 5, 5)];
        let forecast = Forecast::new(&both, 0, 1000).unwrap();
        let seconds = [1, 4, 5, 100, 101, 105].map(|backlog| forecast.seconds(backlog, true));
        assert_eq!(seconds, [64, 73, 1, 1, 64, 2]);
    }

    #[test]
    fn a_batch_holds_a_hundred_small_messages_or_a_few_large_ones() {
        let both = [policy("email_send", 10, 60, 0, 59), policy("email_batch", 5, 60, 0, 59)];
        let seconds = |size, backlog| Forecast::new(&both, 0, size).unwrap().seconds(backlog, true);
        assert_eq!(seconds(4000, 5100), 60 + 10 * 61);
        assert_eq!(seconds(10_000_000, 200), 60 + 10 * 61);
    }
}
