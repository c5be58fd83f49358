//! What each result of an attempt does to its requests: it says how the attempt ended, and how long
//! they wait. [`Request::end_attempt`] then knows what that means for their keys.

use std::time::Duration;

use super::attempt::{Attempt, AttemptResult, FirstResult};
use super::backoff::Settlement;
use super::health::{Fault, LONG_WAIT, back_off};
use super::lane::Lane;
use super::line::Queued;
use crate::queue::{AttemptEnd, Cause, Deferral, Ending, Event, Queue, Request, UpstreamNews};
use crate::quota::{Endpoint, Pace, Usage};
use crate::spool::Unreadable;
use crate::upstream::{Answer, CallResult, Decision, Outcome};

/// Had an attempt at a batch gone through, so many more would have met the replay of it.
const STRIKES: u32 = 5;
const BATCHES_UNAVAILABLE_FOR: Duration = Duration::from_secs(3600);
/// Seconds before the first retry of postponed mail.
const FIRST_POSTPONEMENT: u64 = 5;
const NOT_RUN: AttemptEnd = AttemptEnd::NotRun { key_spent: false };
const KEY_SPENT: AttemptEnd = AttemptEnd::NotRun { key_spent: true };
const AT_ONCE: Duration = Duration::ZERO;

impl Lane {
    pub fn settle(
        &mut self,
        attempt: Attempt,
        result: AttemptResult,
        queue: &mut Queue,
    ) -> FirstResult {
        let mut usage = Usage::Unused;
        if let AttemptResult::Answered(result) = &result
            && result.usage != usage
        {
            usage = result.usage.clone();
            queue.events.push(Event::Called(attempt.endpoint()));
        }
        self.bytes -= attempt.bytes();
        self.end_pick(&attempt.pick, usage, queue.now.running);
        let mut this = Settlement::new(self, queue, attempt);
        match result {
            AttemptResult::Answered(result) => this.answered(result),
            AttemptResult::Found(id) => this.found(id),
            AttemptResult::LookUpFailed(reason) => this.look_up_failed(reason),
            AttemptResult::Unreadable(index, fault) => this.unreadable(index, &fault),
        }
        this.attempt.pick.other_half.iter().for_each(|it| this.lane.waiting.backlog.push(*it));
        this.first
    }
}

impl Settlement<'_> {
    fn answered(&mut self, result: CallResult) {
        let (now, profile) = (self.now, self.attempt.upstream.profile().clone());
        // An outage that fails look-ups and sends alike must not use up the next look-up's tries.
        self.set_failed_look_ups(0);
        // A retry is safe once the upstream has stored its reply. The key's lock does not make it so,
        // since it lapses while the call runs. So the upstream gets what is left of its time.
        let finished = (self.attempt.started + profile.timeout).max(now + profile.key_lock);
        let not_before = if result.may_still_run { finished } else { now };
        match result.answer {
            Answer::Decided(decisions) => self.decided(decisions),
            Answer::BatchRefused(reason) => self.split_batch(AttemptEnd::Refused, &reason),
            Answer::KeySpent => {
                self.first = FirstResult::Refusal(None);
                self.announce(Deferral::KeySpent, "");
                self.retry(AttemptEnd::Refused, AT_ONCE);
            }
            Answer::Throttled(reason) => {
                self.first = FirstResult::Throttled;
                self.upstream_is_well();
                self.defer(Deferral::Throttled, reason).retry(NOT_RUN, AT_ONCE);
            }
            Answer::Capped(reason, at_least) => self.capped(reason, at_least),
            Answer::Unreached(reason) => {
                self.stall(Fault::Outage, &reason);
                self.defer(Deferral::NotRun, reason).counted().retry(NOT_RUN, AT_ONCE);
            }
            Answer::Ambiguous(reason) if self.batch_is_hopeless(STRIKES) => {
                let end = AttemptEnd::KeyLost { not_before: now + profile.list_lag };
                self.defer(Deferral::BatchBrokenUp, reason).counted().retry(end, AT_ONCE);
            }
            Answer::Ambiguous(reason) => {
                let (end, wait) =
                    (AttemptEnd::NoAnswer { not_before }, self.after_no_answer(&reason));
                self.defer(Deferral::Ambiguous, reason).counted().retry(end, wait);
            }
            Answer::Locked(reason, wait) => self
                .defer(Deferral::NotRun, reason)
                .retry(AttemptEnd::NoAnswer { not_before }, wait),
            Answer::Conflict(reason) => {
                self.upstream_is_well();
                // That key is lost to it, so the operator's retry must take a new one.
                let reason = format!("something else was sent under its key: {reason}");
                self.park_all(AttemptEnd::Refused, &reason);
            }
            Answer::Denied(reason) => {
                let wait = self.after_denial(&reason);
                self.defer(Deferral::NotRun, reason).counted().retry(KEY_SPENT, wait);
            }
            Answer::NoBatches(reason) => {
                self.lane.batching.unavailable =
                    Some((now + BATCHES_UNAVAILABLE_FOR, reason.clone()));
                self.tell(UpstreamNews::NoBatches(reason.clone()));
                self.error = Some(reason);
                self.retry_batch(self.attempt.earlier.map_or(AT_ONCE, |_| Duration::from_secs(60)));
            }
        }
    }

    fn decided(&mut self, decisions: Vec<Option<Decision>>) {
        self.upstream_is_well();
        let (mut all_sent, mut innocent) = (true, Vec::new());
        let decisions = decisions.into_iter().chain(std::iter::repeat(None));
        for (request, decision) in self.attempt.requests.clone().into_iter().zip(decisions) {
            match decision {
                Some(ref it) if let [(_, Outcome::Sent(id))] = &it.shares[..] => {
                    self.sent(&request, id.clone());
                    continue;
                }
                Some(decision) => self.split_refused(&request, decision),
                None => innocent.push(request),
            }
            all_sent = false;
        }
        if all_sent {
            self.lane.waiting.suspect(std::mem::take(&mut self.attempt.pick.other_half));
        }
        self.attempt.requests = innocent;
        self.retry(AttemptEnd::Refused, AT_ONCE);
    }

    /// Makes a request of each share of one that was not sent whole, and gives each its outcome.
    fn split_refused(&mut self, request: &Request, decision: Decision) {
        self.first = FirstResult::Refusal(None);
        self.lane.waiting.clear_group(request.into());
        if decision.blames_sender {
            self.lane.bar(request.flow);
        }
        if let [(_, Outcome::Refused(why))] = &decision.shares[..] {
            // An earlier success would have been replayed, unless the key was forgotten.
            let lost = self.attempt.key_is_forgotten().then_some(self.key_lost());
            let end = lost.unwrap_or(AttemptEnd::Refused);
            return self.fail(request, end, Cause::Refused(why.clone()), &why.reason);
        }
        let (edits, changes) = decision.edits.unwrap_or_else(|| (request.edits().into(), vec![]));
        let edited = |edit| Event::Edited { request: request.into(), edit };
        self.queue.events.extend(changes.into_iter().map(edited));
        self.queue.update(request.id(), |whole| whole.end_attempt(AttemptEnd::Refused));
        let (shares, outcomes): (Vec<_>, Vec<_>) =
            decision.shares.into_iter().filter(|(share, _)| !share.is_empty()).unzip();
        for (part, outcome) in self.queue.divide(request.id(), &shares, &edits).iter().zip(outcomes)
        {
            match outcome {
                Outcome::Sent(id) => self.sent(part, id),
                Outcome::Refused(why) => {
                    self.queue.fail(part.id(), Cause::Refused(why.clone()), why.reason, AT_ONCE)
                }
                Outcome::Postponed(reason) => self.postpone(part, reason, None),
                Outcome::Again(reason) => {
                    if reason.is_some() {
                        self.first = FirstResult::Refusal(reason.clone());
                    }
                    // Whatever had postponed it has passed.
                    self.lane.waiting.postponed.note_success(part);
                    self.queue.update(part.id(), |part| {
                        (part.error, part.postponed) = (reason, false);
                        self.lane.waiting.push(part, self.attempt.pick.pace, self.now, self.now);
                    });
                }
            }
        }
    }

    /// A cap's answer may be replayed, so the next attempt takes a new key. But a cap may also be
    /// met before the key is looked at, so it does not say how an earlier attempt ended.
    fn capped(&mut self, reason: String, at_least: Duration) {
        self.upstream_is_well();
        if self.attempt.endpoint() == Endpoint::Send {
            let request = self.attempt.requests[0].clone();
            self.lane.waiting.clear_group((&request).into());
            self.queue.update(request.id(), |request| request.end_attempt(KEY_SPENT));
            self.postpone(&request, reason, Some(at_least));
        } else if self.attempt.earlier.is_none() {
            self.split_batch(KEY_SPENT, &reason);
        } else {
            let wait = self.growing_wait(1, LONG_WAIT).max(at_least);
            self.defer(Deferral::Throttled, reason).counted().retry_batch(wait);
        }
    }

    /// For a single request whose attempt has ended. `cap` is the least wait that a cap asked for.
    fn postpone(&mut self, request: &Request, reason: String, cap: Option<Duration>) {
        self.first = cap.map_or(FirstResult::StopWaiting, |_| FirstResult::Capped);
        if !request.postponed {
            // Its flow's untried mail is likely to meet the same answer, and to spoil a batch.
            self.lane.bar(request.flow);
        }
        let wait = self.growing_wait(FIRST_POSTPONEMENT, LONG_WAIT).max(cap.unwrap_or_default());
        let why = Deferral::Postponed { wait, capped: cap.is_some() };
        let upstream = request.upstream.clone();
        self.queue.events.push(Event::Deferred {
            upstream,
            requests: vec![self.queue.affected(request.clone())],
            why,
            reason: reason.clone(),
        });
        self.queue.update(request.id(), |request| {
            (request.error, request.postponed) = (Some(reason), true);
            self.lane.waiting.push(request, Pace::Spread, self.now + wait, self.now);
        });
    }

    /// That reads work is no sign that sends do, so an outage goes on. The request may be there from
    /// a send of its own, so it cannot vouch for the rest of a batch.
    fn found(&mut self, upstream_id: String) {
        let request = self.attempt.requests.remove(0);
        self.sent(&request, upstream_id);
        self.counts_as_attempt = true;
        self.retry(self.key_lost(), AT_ONCE);
    }

    /// Sends may work all the same, so this is no sign of an outage.
    fn look_up_failed(&mut self, reason: String) {
        let mut tries = self.attempt.requests[0].failed_look_ups;
        let waited = self.queue.now.wall.abs_diff(self.attempt.previous.unwrap_or_default());
        // A try that a flush or a restart brought forward is not counted.
        if waited / 1000 >= (1 << tries.min(16)).min(LONG_WAIT / 2) {
            tries += 1;
        }
        self.set_failed_look_ups(tries);
        self.error = Some(reason);
        let wait = back_off(2, LONG_WAIT, tries.into(), &mut self.lane.rng);
        self.retry(NOT_RUN, wait);
    }

    fn set_failed_look_ups(&mut self, tries: u8) {
        for request in self.attempt.requests.iter().filter(|it| it.failed_look_ups != tries) {
            self.queue.update(request.id(), |request| request.failed_look_ups = tries);
        }
    }

    fn unreadable(&mut self, index: usize, fault: &Unreadable) {
        let (request, reason) = (self.attempt.requests[index].clone(), fault.to_string());
        if self.queue.request(request.id()).is_some_and(|current| current.place != request.place) {
            // Its entry was moved meanwhile, and the old segment has gone.
            return self.retry(NOT_RUN, AT_ONCE);
        } else if matches!(fault, Unreadable::ForNow(_)) {
            return self.defer(Deferral::Unreadable, reason).retry(NOT_RUN, Duration::from_secs(5));
        }
        self.attempt.requests.remove(index);
        self.fail(&request, NOT_RUN, Cause::Damaged, &reason);
        if self.attempt.earlier.is_none() {
            return self.retry(NOT_RUN, AT_ONCE);
        }
        self.park_all(NOT_RUN, "its batch may have been sent, and cannot be put together again");
    }

    fn sent(&mut self, request: &Request, upstream_id: String) {
        self.lane.readmit(request.flow);
        self.lane.waiting.postponed.note_success(request);
        self.queue.finish(request.id(), Ending::Sent(upstream_id));
    }

    fn fail(&mut self, request: &Request, end: AttemptEnd, cause: Cause, reason: &str) {
        let list_lag = self.attempt.upstream.profile().list_lag;
        self.queue.update(request.id(), |request| request.end_attempt(end));
        self.queue.fail(request.id(), cause, reason.into(), list_lag);
    }

    fn park_all(&mut self, end: AttemptEnd, reason: &str) {
        let requests = std::mem::take(&mut self.attempt.requests);
        requests.iter().for_each(|request| self.fail(request, end, Cause::Parked, reason));
    }

    /// The members of a batch that sent nothing become suspects, among whom the one at fault is sought.
    fn split_batch(&mut self, end: AttemptEnd, reason: &str) {
        self.upstream_is_well();
        self.announce(Deferral::BatchSplit { capped: end == KEY_SPENT }, reason);
        self.retry(end, AT_ONCE);
        let members: Vec<Queued> = self.attempt.requests.iter().map(Queued::from).collect();
        members.iter().for_each(|member| self.lane.waiting.remove(*member));
        self.lane.waiting.suspect(members);
    }

    /// Once a batch's key is forgotten, holding it together protects nothing.
    fn retry_batch(&mut self, wait: Duration) {
        match self.attempt.key_is_forgotten() {
            true => self.retry(self.key_lost(), AT_ONCE),
            false => self.retry(NOT_RUN, wait),
        }
    }

    /// Each request is then looked for, once the list can show the attempt before this one, and else
    /// goes on its own.
    fn key_lost(&self) -> AttemptEnd {
        let passed = self.queue.now.wall.saturating_sub(self.attempt.previous.unwrap_or_default());
        let lag = self.attempt.upstream.profile().list_lag;
        AttemptEnd::KeyLost {
            not_before: self.now + lag.saturating_sub(Duration::from_millis(passed)),
        }
    }

    fn announce(&mut self, why: Deferral, reason: &str) {
        let requests =
            self.attempt.requests.iter().map(|it| self.queue.affected(it.clone())).collect();
        let (upstream, reason) = (self.lane.route.clone(), reason.into());
        self.queue.events.push(Event::Deferred { upstream, requests, why, reason });
    }

    /// Announces a retry, and makes `reason` the requests' error.
    fn defer(&mut self, why: Deferral, reason: String) -> &mut Self {
        self.announce(why, &reason);
        self.error = Some(reason);
        self
    }

    /// The attempt counts, and so lengthens the next back-off.
    fn counted(&mut self) -> &mut Self {
        self.counts_as_attempt = true;
        self
    }

    /// Ends the attempt for all its requests, and lets them wait again.
    fn retry(&mut self, end: AttemptEnd, wait: Duration) {
        // Mail that is not getting through must not keep its claim on the quota.
        let pace = if self.error.is_some() { Pace::Spread } else { self.attempt.pick.pace };
        for request in &self.attempt.requests {
            self.queue.update(request.id(), |request| {
                request.end_attempt(end);
                request.attempts -= if self.counts_as_attempt { 0 } else { 1 };
                request.error = self.error.clone().or(request.error.take());
                self.lane.waiting.push(request, pace, self.now + wait, self.now);
            });
        }
        if let Some(open) = self.lane.waiting.batches.get_mut(&self.attempt.key) {
            open.strikes = self.attempt.pick.resend.unwrap_or_default();
        }
    }
}
