//! The rules for spending Bird's quota. A single relay and a cluster run this same code: the
//! cluster keeps the value in Redis.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fields::Report;
use super::policy::{Policy, ROUNDING};
use crate::clock::Moment;

/// What admission assumes before Bird has named a limit: the smallest plan's.
const ASSUMED_LIMIT: u64 = 10;
/// A probe that takes longer, such as a large upload, stops holding back the next.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
/// By then Bird has counted a request, or the relay that made it is gone.
const TICKET_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    Send,
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Admitted mail.
    AtOnce,
    /// The backlog.
    Spread,
}

/// Leave for one request. Every ticket comes back through [`Ledger::settle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: u64,
    pub endpoint: Endpoint,
    left: Moment,
    probe: bool,
}

/// How a request ended, as far as the quota goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    /// It never reached Bird.
    Unused,
    /// Bird took the mail.
    Accepted(Report),
    /// A 429 of the rate limit.
    Throttled(Report),
    /// Any other answer, or none.
    Other(Report),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Lane {
    /// Mail is being accepted with no readings: Bird's limiter has failed open.
    unmetered: bool,
    /// From a 429 that had no readings.
    refused_until: Option<Moment>,
    /// Rounds of 429s in a row that named no wait.
    strikes: u32,
}

/// A policy as the operator sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub name: String,
    pub limit: Option<u64>,
    pub period: Option<Duration>,
    /// Unknown between a reset and the next request.
    pub remaining: Option<u64>,
    pub resets_in: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    policies: Vec<Policy>,
    lanes: [Lane; 2],
    /// From a 429 that came with quota left.
    paused_until: Option<Moment>,
    in_flight: Vec<Ticket>,
    /// Units of each send window to leave to others. Each relay has its own.
    #[serde(skip)]
    pub reserve: u64,
}

impl Ledger {
    fn policies(&self, endpoint: Endpoint) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(move |policy| policy.governs[endpoint as usize])
    }

    /// `units` of `policy`, less the reserve and the requests under way.
    fn spendable(&self, policy: &Policy, units: u64, now: Moment) -> u64 {
        let counts =
            |t: &&Ticket| policy.governs[t.endpoint as usize] && now < t.left + TICKET_LIFE;
        let reserve = if policy.governs[Endpoint::Send as usize] { self.reserve } else { 0 };
        units.saturating_sub(self.in_flight.iter().filter(counts).count() as u64 + reserve)
    }

    fn policy_budget(&self, policy: &Policy, unmetered: bool, now: Moment) -> u64 {
        match policy.window.as_ref().filter(|window| now < window.resets) {
            Some(window) => self.spendable(policy, window.remaining, now),
            None if unmetered => u64::MAX,
            None => {
                // Only a request can show that a limit was raised, so there is always room for one.
                let least = self.reserve.saturating_add(1);
                let assumed = ASSUMED_LIMIT.saturating_add(self.reserve);
                self.spendable(policy, policy.limit.map_or(assumed, |limit| limit.max(least)), now)
            }
        }
    }

    /// How many more requests this window is expected to allow.
    ///
    /// A window counts as reset when its hint runs out, a second before requests resume, so a
    /// client that waits as long as it was told is admitted.
    pub fn budget(&self, endpoint: Endpoint, now: Moment) -> u64 {
        let lane = &self.lanes[endpoint as usize];
        if lane.refused_until.is_some_and(|until| now < until) {
            return 0;
        }
        let budgets = self.policies(endpoint).map(|p| self.policy_budget(p, lane.unmetered, now));
        budgets.min().unwrap_or_else(|| match lane.unmetered {
            true => u64::MAX,
            false => ASSUMED_LIMIT.saturating_sub(self.under_way(endpoint).count() as u64),
        })
    }

    fn under_way(&self, endpoint: Endpoint) -> impl Iterator<Item = &Ticket> {
        self.in_flight.iter().filter(move |ticket| ticket.endpoint == endpoint)
    }

    /// Whole seconds, at least 1, until the tightest policy on sends resets.
    pub fn hint(&self, now: Moment) -> u64 {
        let lane = &self.lanes[Endpoint::Send as usize];
        let tightest = (self.policies(Endpoint::Send))
            .map(|p| (self.policy_budget(p, lane.unmetered, now), p.open(now).map(|w| w.resets)))
            .min_by_key(|(budget, resets)| (*budget, std::cmp::Reverse(*resets)));
        let refused = lane.refused_until.filter(|until| now < *until);
        let until = refused.or(tightest.and_then(|(_, resets)| resets)).max(self.paused(now));
        until.map_or(0, |until| until.since(now).as_micros().div_ceil(1_000_000) as u64).max(1)
    }

    /// When a pause that Bird asked for ends.
    pub fn paused(&self, now: Moment) -> Option<Moment> {
        self.paused_until.filter(|until| now < *until)
    }

    /// The limit and period of the slowest policy on `endpoint`, less the reserve.
    pub fn rate(&self, endpoint: Endpoint) -> Option<(u64, Duration)> {
        let reserve = if endpoint == Endpoint::Send { self.reserve } else { 0 };
        let rates = self.policies(endpoint).filter_map(|policy| {
            let period = policy.period.unwrap_or(Duration::from_secs(60));
            Some((policy.limit?.saturating_sub(reserve).max(1), period))
        });
        rates
            .min_by_key(|(limit, period)| u128::from(*limit) * 1_000_000 / period.as_secs() as u128)
    }

    /// Debits one request, or says when to ask again. A settled ticket may bring that forward.
    pub fn take(
        &mut self,
        id: u64,
        endpoint: Endpoint,
        pace: Pace,
        now: Moment,
    ) -> Result<Ticket, Moment> {
        self.take_after(Duration::ZERO, id, endpoint, pace, now)
    }

    /// As [`Self::take`], for a caller that last had the chance `interval` ago. Its backlog may
    /// make up for that time.
    pub fn take_after(
        &mut self,
        interval: Duration,
        id: u64,
        endpoint: Endpoint,
        pace: Pace,
        now: Moment,
    ) -> Result<Ticket, Moment> {
        self.in_flight.retain(|ticket| now < ticket.left + TICKET_LIFE);
        let lane = &self.lanes[endpoint as usize];
        let mut ready = self.paused_until.max(lane.refused_until.map(|until| until + ROUNDING));
        let mut unread = self.policies(endpoint).next().is_none();
        for policy in self.policies(endpoint) {
            ready = ready.max(match policy.open(now) {
                Some(w) if self.spendable(policy, w.remaining, now) == 0 => Some(w.surely_reset()),
                Some(w) => (pace == Pace::Spread).then_some(w.next_backlog),
                None => {
                    unread = true;
                    None
                }
            });
        }
        let probe = unread && !lane.unmetered;
        if probe {
            let probes = self.under_way(endpoint).filter(|ticket| ticket.probe);
            ready = ready.max(probes.map(|ticket| ticket.left + PROBE_PATIENCE).max());
        }
        if let Some(ready) = ready.filter(|ready| now < *ready) {
            return Err(ready);
        }
        let ticket = Ticket { id, endpoint, left: now, probe };
        self.in_flight.push(ticket);
        if pace == Pace::Spread {
            self.pace(endpoint, interval, now);
        }
        Ok(ticket)
    }

    /// The window that ends first sets the pace: spreading a daily cap over its day would slow mail
    /// that the cap will never touch.
    fn pace(&mut self, endpoint: Endpoint, interval: Duration, now: Moment) {
        let open = self.policies.iter().enumerate().filter_map(|(index, policy)| {
            let window = policy.open(now).filter(|_| policy.governs[endpoint as usize])?;
            Some((window.resets, self.spendable(policy, window.remaining, now), index))
        });
        if let Some((_, budget, index)) = open.min()
            && let Some(window) = &mut self.policies[index].window
        {
            window.pace(budget, interval, now);
        }
    }

    pub fn settle(&mut self, ticket: &Ticket, usage: &Usage, arrived: Moment) {
        self.in_flight.retain(|other| other.id != ticket.id);
        let index = ticket.endpoint as usize;
        let (report, throttled) = match usage {
            Usage::Unused => return,
            Usage::Throttled(report) => (report, true),
            Usage::Accepted(report) | Usage::Other(report) => (report, false),
        };
        let metered = report.readings.iter().any(|reading| reading.remaining.is_some());
        let exhausted = report.readings.iter().any(|reading| reading.remaining == Some(0));
        let lane = &mut self.lanes[index];
        if metered || throttled {
            lane.unmetered = false;
        } else if matches!(usage, Usage::Accepted(_)) {
            lane.unmetered = true;
        }
        if throttled && !exhausted {
            // Nothing leaves during a wait, so this request was under way when the last one began.
            let same_burst = self.paused_until.max(lane.refused_until) > Some(ticket.left);
            let wait = report.retry_after.unwrap_or_else(|| lane.back_off(same_burst));
            let until = Some(arrived + wait);
            match metered {
                true => {
                    self.paused_until = self.paused_until.max(until).max(Some(arrived + ROUNDING))
                }
                false => lane.refused_until = lane.refused_until.max(until),
            }
            return;
        }
        lane.strikes = 0;
        for policy in self.policies.iter_mut().filter(|policy| policy.governs[index]) {
            if !report.readings.iter().any(|reading| reading.id == policy.id) {
                policy.spend_unseen(arrived);
                // A policy that Bird has stopped naming lapses with its window.
                policy.governs[index] = !metered || policy.open(arrived).is_some();
            }
        }
        self.policies.retain(|policy| policy.governs.contains(&true));
        for reading in &report.readings {
            let known = self.policies.iter().position(|policy| policy.id == reading.id);
            if known.is_none() && metered && reading.remaining.is_none() {
                // Advertised but not enforced: waiting for its reading would probe for ever.
                continue;
            }
            let at = known.unwrap_or_else(|| {
                self.policies.push(Policy::new(reading.id.clone()));
                self.policies.len() - 1
            });
            let policy = &mut self.policies[at];
            let refused = throttled && reading.remaining == Some(0);
            let refused_for = report.retry_after.or(reading.reset).filter(|_| refused);
            policy.read(reading, refused_for, ticket.left, arrived);
            policy.governs[index] = !metered || policy.open(arrived).is_some();
        }
    }

    pub fn standings(&self, now: Moment) -> Vec<Standing> {
        let standing = |policy: &Policy| {
            let window = policy.window.as_ref().filter(|window| now < window.resets);
            Standing {
                name: policy.id.name.clone(),
                limit: policy.limit,
                period: policy.period,
                remaining: window.map(|window| window.remaining),
                resets_in: window.map(|window| window.resets.since(now)),
            }
        };
        self.policies.iter().map(standing).collect()
    }

    /// The policies and their limits, with nothing that ages: what is worth keeping over a restart.
    pub fn limits(&self) -> Self {
        let timeless = |policy: &Policy| Policy { window: None, ..policy.clone() };
        Self { policies: self.policies.iter().map(timeless).collect(), ..Self::default() }
    }

    /// Moves every time onto a clock that is `micros` ahead.
    pub fn shift(&mut self, micros: i64) {
        (self.policies.iter_mut().flat_map(Policy::moments))
            .chain(self.lanes.iter_mut().filter_map(|lane| lane.refused_until.as_mut()))
            .chain(self.paused_until.as_mut())
            .chain(self.in_flight.iter_mut().map(|ticket| &mut ticket.left))
            .for_each(|moment| moment.0 = moment.0.saturating_add(micros));
    }

    /// Forgets the requests under way whose ticket ids fail `keep`.
    pub fn retain_tickets(&mut self, keep: impl Fn(u64) -> bool) {
        self.in_flight.retain(|ticket| keep(ticket.id));
    }
}

impl Lane {
    /// For a 429 that does not say when it ends: 2 s, doubling to 256 s. Requests
    /// that were refused together count once.
    fn back_off(&mut self, same_burst: bool) -> Duration {
        self.strikes = (self.strikes + u32::from(!same_burst)).clamp(1, 8);
        Duration::from_secs(1 << self.strikes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_after_a_429_that_names_none_doubles_by_rounds_and_not_by_requests() {
        let report = |state: &'static str| {
            Report::parse([], [state.as_bytes()], None, std::time::UNIX_EPOCH)
        };
        // With no readings, and with quota left.
        for state in ["", r#""email_send";r=900;t=3000"#] {
            let (mut ledger, mut now) = (Ledger::default(), Moment(0));
            let first = ledger.take(0, Endpoint::Send, Pace::AtOnce, now).unwrap();
            ledger.settle(&first, &Usage::Accepted(report(state)), now);
            for (seconds, requests) in [(2, 16), (4, 1), (8, 1)] {
                let take = |id| ledger.take(id, Endpoint::Send, Pace::AtOnce, now).unwrap();
                for ticket in Vec::from_iter((0..requests).map(take)) {
                    ledger.settle(&ticket, &Usage::Throttled(report(state)), now);
                }
                let ready = ledger.take(0, Endpoint::Send, Pace::AtOnce, now).unwrap_err();
                let wait = ready.since(now).as_secs();
                assert!((seconds..=seconds + 1).contains(&wait), "{wait} s, not {seconds}");
                now = ready;
            }
        }
    }
}
