//! The rules for spending Bird's quota. A single relay and a cluster run this same code: the
//! cluster keeps the value in Redis, so its serialised form may only gain fields that have a default.
//!
//! Bird limits each endpoint by one or more *policies*, such as 100 sends in a *window* of a
//! minute. Each reply carries a *reading* for each policy: how many units are left, and when the
//! window resets. The ledger remembers those readings, and subtracts the requests that are still
//! under way.
//!
//! A request needs a [`Ticket`] from [`Ledger::take`], and gives it back with its reply through
//! [`Ledger::settle`]. While a policy has no reading, as at the start or after a reset, one
//! request goes ahead as a *probe*, and the others wait for its reply.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counter::Counter;
use super::fields::Report;
use super::policy::{Policy, ROUNDING};
use super::shape::{Belief, Reply, Shape};
use crate::clock::Moment;

/// What admission assumes before Bird has named a limit: the smallest plan's.
const ASSUMED_LIMIT: u64 = 10;
/// A probe that takes longer, such as a large upload, stops holding back the next.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long an unsettled ticket no longer counts against the budget: either Bird has
/// counted its request, or the relay that took it is gone.
const TICKET_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    Send,
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// As soon as there is budget: for mail that was admitted within the quota.
    AtOnce,
    /// Evenly over the rest of the window: for the backlog.
    Spread,
}

/// Permission to make one request, already debited from the budget. Every ticket comes back
/// through [`Ledger::settle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: u64,
    pub endpoint: Endpoint,
    #[serde(rename = "left")]
    issued: Moment,
    /// The request is to find out how much is left, so others wait for its reply.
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

/// What is known of one endpoint, apart from its policies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct EndpointState {
    /// Mail is being accepted with no readings: Bird's limiter has failed open.
    unmetered: bool,
    /// No request goes to this endpoint before then, because of a 429 that had no readings.
    refused_until: Option<Moment>,
    /// Rounds of 429s in a row that named no wait.
    #[serde(rename = "strikes")]
    refusals: u32,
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
    /// Of a weighted counter: what the backlog leaves of each window.
    pub spare: u64,
    /// Of a weighted counter: what will still come free in this window.
    pub fading: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    policies: Vec<Policy>,
    /// Indexed by [`Endpoint`].
    #[serde(rename = "lanes")]
    endpoints: [EndpointState; 2],
    /// No request goes to any endpoint before then, because of a 429 that came with quota left.
    paused_until: Option<Moment>,
    in_flight: Vec<Ticket>,
    #[serde(default)]
    beliefs: Vec<Belief>,
    /// Units of each send window to leave to others. Each relay has its own.
    #[serde(skip)]
    pub reserve: u64,
}

impl Ledger {
    /// For an upstream that has no quota.
    pub fn unmetered() -> Self {
        let endpoint = EndpointState { unmetered: true, ..EndpointState::default() };
        Self { endpoints: [endpoint.clone(), endpoint], ..Self::default() }
    }

    fn policies(&self, endpoint: Endpoint) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(move |policy| policy.governs[endpoint as usize])
    }

    /// The units of `policy` that are spoken for: the reserve, and the requests under way.
    fn claimed(&self, policy: &Policy, now: Moment) -> u64 {
        let counts =
            |t: &&Ticket| policy.governs[t.endpoint as usize] && now < t.issued + TICKET_LIFETIME;
        let reserve = if policy.governs[Endpoint::Send as usize] { self.reserve } else { 0 };
        reserve.saturating_add(self.in_flight.iter().filter(counts).count() as u64)
    }

    fn spendable(&self, policy: &Policy, units: u64, now: Moment) -> u64 {
        units.saturating_sub(self.claimed(policy, now))
    }

    /// `None` unless `policy` has shown itself to be a weighted counter.
    fn counter(&self, policy: &Policy) -> Option<&Counter> {
        let belief = self.beliefs.iter().find(|it| it.policy == policy.id)?;
        belief.counter.as_ref().filter(|_| belief.shape == Shape::Weighted)
    }

    /// When a weighted counter will have room for one more request.
    fn has_faded(
        &self,
        policy: &Policy,
        pace: Pace,
        interval: Duration,
        now: Moment,
    ) -> Option<Moment> {
        let (counter, claimed) = (self.counter(policy)?, self.claimed(policy, now));
        Some(match pace {
            Pace::AtOnce => counter.has_left(claimed.saturating_add(1)),
            Pace::Spread => counter.lets_backlog_go(claimed, policy.window.as_ref(), interval, now),
        })
    }

    fn policy_budget(&self, policy: &Policy, unmetered: bool, now: Moment) -> u64 {
        match policy.window.as_ref().filter(|window| now < window.resets) {
            Some(window) => self.spendable(policy, window.remaining, now),
            None if unmetered => u64::MAX,
            None => {
                // Only a request can show that a limit was raised, so there is always room for one.
                let least = self.reserve.saturating_add(1);
                let assumed = ASSUMED_LIMIT.saturating_add(self.reserve);
                let whole = policy.limit.map_or(assumed, |limit| limit.max(least));
                let faded = self.counter(policy).and_then(|it| it.left_after_end(now));
                self.spendable(policy, faded.unwrap_or(whole), now)
            }
        }
    }

    /// How many more requests this window is expected to allow.
    ///
    /// A window counts as reset when its hint runs out, a second before requests resume, so a
    /// client that waits as long as it was told is admitted.
    pub fn budget(&self, endpoint: Endpoint, now: Moment) -> u64 {
        let state = &self.endpoints[endpoint as usize];
        if state.refused_until.is_some_and(|until| now < until) {
            return 0;
        }
        let budgets = self.policies(endpoint).map(|p| self.policy_budget(p, state.unmetered, now));
        budgets.min().unwrap_or_else(|| match state.unmetered {
            true => u64::MAX,
            false => ASSUMED_LIMIT.saturating_sub(self.under_way(endpoint).count() as u64),
        })
    }

    fn under_way(&self, endpoint: Endpoint) -> impl Iterator<Item = &Ticket> {
        self.in_flight.iter().filter(move |ticket| ticket.endpoint == endpoint)
    }

    /// Whole seconds, at least 1, until the tightest policy on sends resets.
    pub fn hint(&self, now: Moment) -> u64 {
        let state = &self.endpoints[Endpoint::Send as usize];
        let tightest = (self.policies(Endpoint::Send))
            .map(|p| {
                let faded = self.has_faded(p, Pace::AtOnce, Duration::ZERO, now);
                let resets = p.open_window(now).map(|w| w.resets).max(faded);
                (self.policy_budget(p, state.unmetered, now), resets)
            })
            .min_by_key(|(budget, resets)| (*budget, std::cmp::Reverse(*resets)));
        let refused = state.refused_until.filter(|until| now < *until);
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

    /// Whether the even pace lets a single send go now.
    pub fn allows_backlog(&self, now: Moment) -> bool {
        self.policies(Endpoint::Send).all(|policy| {
            let faded = self.has_faded(policy, Pace::Spread, Duration::ZERO, now);
            policy.open_window(now).map(|window| window.next_backlog).max(faded) <= Some(now)
        })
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
        self.in_flight.retain(|ticket| now < ticket.issued + TICKET_LIFETIME);
        let state = &self.endpoints[endpoint as usize];
        let mut ready = self.paused_until.max(state.refused_until.map(|until| until + ROUNDING));
        let mut lacks_reading = self.policies(endpoint).next().is_none();
        for policy in self.policies(endpoint) {
            ready = ready.max(match policy.open_window(now) {
                Some(w) if self.spendable(policy, w.remaining, now) == 0 => Some(w.surely_reset()),
                Some(w) => (pace == Pace::Spread).then_some(w.next_backlog),
                None => {
                    lacks_reading = true;
                    None
                }
            });
            ready = ready.max(self.has_faded(policy, pace, interval, now));
        }
        let probe = lacks_reading && !state.unmetered;
        if probe {
            let probes = self.under_way(endpoint).filter(|ticket| ticket.probe);
            ready = ready.max(probes.map(|ticket| ticket.issued + PROBE_TIMEOUT).max());
        }
        if let Some(ready) = ready.filter(|ready| now < *ready) {
            return Err(ready);
        }
        let ticket = Ticket { id, endpoint, issued: now, probe };
        self.in_flight.push(ticket);
        self.pace(endpoint, pace, interval, now);
        Ok(ticket)
    }

    /// Sets when the backlog may take its next ticket.
    ///
    /// The window that ends first sets the pace: spreading a daily cap over its day would slow mail
    /// that the cap will never touch.
    fn pace(&mut self, endpoint: Endpoint, taken: Pace, interval: Duration, now: Moment) {
        let open = self.policies.iter().enumerate().filter_map(|(index, policy)| {
            let window = policy.open_window(now).filter(|_| policy.governs[endpoint as usize])?;
            let units = self.counter(policy).map_or(window.remaining, |counter| {
                (window.remaining + counter.still_to_fade() + 1).saturating_sub(counter.spare())
            });
            Some((window.resets, self.spendable(policy, units, now), index))
        });
        let Some((_, budget, index)) = open.min() else { return };
        // A weighted counter's last units must be due while `has_faded` still lets them go.
        let interval =
            self.counter(&self.policies[index]).map_or(interval, |_| interval + ROUNDING);
        if let Some(window) = &mut self.policies[index].window {
            match taken {
                Pace::Spread => window.pace(budget, interval, now),
                Pace::AtOnce if budget == 1 => window.put_off_last(interval, now),
                Pace::AtOnce => {}
            }
        }
    }

    /// Takes back a ticket, and learns from the reply to its request, which came at `arrived`.
    ///
    /// A 429 that no exhausted policy explains only starts a wait. After any other reply, each
    /// policy that it names merges its reading, and each that it leaves out is debited one unit.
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
        let state = &mut self.endpoints[index];
        if metered || throttled {
            state.unmetered = false;
        } else if matches!(usage, Usage::Accepted(_)) {
            state.unmetered = true;
        }
        if throttled && !exhausted {
            // No ticket is issued during a wait. One from before the end of the last wait was thus
            // refused in the same burst as the request that caused that wait.
            let same_burst = self.paused_until.max(state.refused_until) > Some(ticket.issued);
            let wait = report.retry_after.unwrap_or_else(|| state.back_off(same_burst));
            let until = Some(arrived + wait);
            if metered {
                self.paused_until = self.paused_until.max(until).max(Some(arrived + ROUNDING));
            } else {
                state.refused_until = state.refused_until.max(until);
            }
            return;
        }
        state.refusals = 0;
        for policy in self.policies.iter_mut().filter(|policy| policy.governs[index]) {
            if !report.readings.iter().any(|reading| reading.id == policy.id) {
                policy.debit_without_reading(arrived);
                // A policy that Bird has stopped naming lapses with its window.
                policy.governs[index] = !metered || policy.open_window(arrived).is_some();
            }
        }
        self.policies.retain(|policy| policy.governs.contains(&true));
        self.beliefs.retain(|it| self.policies.iter().any(|policy| policy.id == it.policy));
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
            policy.merge_reading(reading, refused_for, ticket.issued, arrived);
            policy.governs[index] = !metered || policy.open_window(arrived).is_some();
            if let Some(reset) = reading.remaining.and(reading.reset) {
                let known = self.beliefs.iter().position(|belief| belief.policy == policy.id);
                let at = known.unwrap_or(self.beliefs.len());
                self.beliefs.extend(known.is_none().then(|| Belief::new(policy.id.clone())));
                let reply = Reply { reset, is_refused: refused, left: ticket.issued, arrived };
                self.beliefs[at].learn(policy, reply);
            }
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
                spare: self.counter(policy).map_or(0, Counter::unspent),
                fading: self.counter(policy).map_or(0, Counter::still_to_fade),
            }
        };
        self.policies.iter().map(standing).collect()
    }

    /// A copy with only the policies, their limits and their shapes, to keep over a restart. Readings,
    /// waits and tickets would be stale by then.
    pub fn limits(&self) -> Self {
        let timeless = |policy: &Policy| Policy { window: None, ..policy.clone() };
        let learned = self.beliefs.iter().filter(|belief| belief.shape != Shape::Fixed);
        let beliefs = learned.map(|it| Belief { counter: None, ..it.clone() }).collect();
        Self { policies: self.policies.iter().map(timeless).collect(), beliefs, ..Self::default() }
    }

    pub fn forget_readings(&mut self) {
        *self = Self { reserve: self.reserve, ..self.limits() };
    }

    /// Moves every time onto a clock that is `micros` ahead.
    pub fn shift(&mut self, micros: i64) {
        (self.policies.iter_mut().flat_map(Policy::moments))
            .chain(self.endpoints.iter_mut().filter_map(|state| state.refused_until.as_mut()))
            .chain(
                self.beliefs.iter_mut().flat_map(|it| &mut it.counter).flat_map(Counter::moments),
            )
            .chain(self.paused_until.as_mut())
            .chain(self.in_flight.iter_mut().map(|ticket| &mut ticket.issued))
            .for_each(|moment| moment.0 = moment.0.saturating_add(micros));
    }

    /// Forgets the requests under way whose ticket ids fail `keep`.
    pub fn retain_tickets(&mut self, keep: impl Fn(u64) -> bool) {
        self.in_flight.retain(|ticket| keep(ticket.id));
    }
}

impl EndpointState {
    /// For a 429 that does not say when it ends: 2 s, doubling to 256 s. Requests
    /// that were refused together count once.
    fn back_off(&mut self, same_burst: bool) -> Duration {
        if !same_burst {
            self.refusals += 1;
        }
        self.refusals = self.refusals.clamp(1, 8);
        Duration::from_secs(1 << self.refusals)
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
