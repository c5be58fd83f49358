//! Tells trouble with an upstream from trouble with one request, and chooses the wait. Otherwise a
//! few messages that always draw an error would pass for an outage, and be all of its probes.

use std::time::Duration;

use super::attempt::{Attempt, FirstResult};
use super::health::{Fault, LONG_WAIT, back_off};
use super::lane::Lane;
use crate::clock::Moment;
use crate::queue::{Event, Queue, UpstreamNews};

/// Seconds between a request's unanswered attempts, at most.
const USUAL_WAIT: u64 = 120;

/// An attempt that has ended, while its result is being applied.
pub(super) struct Settlement<'a> {
    pub lane: &'a mut Lane,
    pub queue: &'a mut Queue,
    pub attempt: Attempt,
    pub now: Moment,
    pub first: FirstResult,
    /// For the requests that go again.
    pub error: Option<String>,
    pub counts_as_attempt: bool,
}

impl<'a> Settlement<'a> {
    pub fn new(lane: &'a mut Lane, queue: &'a mut Queue, attempt: Attempt) -> Self {
        let (now, first) = (queue.now.running, FirstResult::StopWaiting);
        Self { lane, queue, attempt, now, first, error: None, counts_as_attempt: false }
    }

    pub fn tell(&mut self, news: UpstreamNews) {
        self.queue.events.push(Event::Upstream { upstream: self.lane.route.clone(), news });
    }

    pub fn upstream_is_well(&mut self) {
        if self.lane.health.answered(self.queue.now) {
            self.lane.flush(self.now);
            self.tell(UpstreamNews::Recovered);
        }
    }

    pub fn stall(&mut self, fault: Fault, reason: &str) {
        match (self.lane.health.stall(fault, reason, self.now, &mut self.lane.rng), fault) {
            (true, Fault::Outage) => self.tell(UpstreamNews::Unavailable(reason.into())),
            (true, Fault::Account) => self.tell(UpstreamNews::Denied(reason.into())),
            (false, _) => {}
        }
    }

    /// Whether the upstream has taken other mail since the attempt before this one.
    fn fails_alone(&self) -> bool {
        let times = self.lane.health.well_at().zip(self.attempt.previous);
        times.is_some_and(|(well, previous)| well.wall > previous)
    }

    /// Counts a strike against an open batch that got no answer while other mail did. Gives whether
    /// it has had `enough`, and its key is forgotten.
    pub fn batch_is_hopeless(&mut self, enough: u32) -> bool {
        let (fails_alone, is_forgotten) = (self.fails_alone(), self.attempt.key_is_forgotten());
        let Some(strikes) = self.attempt.pick.resend.as_mut().filter(|_| fails_alone) else {
            return false;
        };
        *strikes += 1;
        *strikes >= enough && is_forgotten
    }

    /// The wait of a request that got no clear answer.
    pub fn after_no_answer(&mut self, reason: &str) -> Duration {
        let times = self.lane.health.well_at().zip(self.attempt.earlier);
        if times.is_some_and(|(well, earlier)| well.running > earlier.since.running) {
            return self.growing_wait(1, LONG_WAIT);
        }
        if self.lane.health.count_unanswered() {
            self.stall(Fault::Outage, reason);
        }
        self.make_way().unwrap_or_else(|| self.growing_wait(1, USUAL_WAIT))
    }

    /// The wait of a request whose answer points at the account or the set-up.
    pub fn after_denial(&mut self, reason: &str) -> Duration {
        if self.fails_alone() {
            return self.growing_wait(1, LONG_WAIT);
        }
        self.stall(Fault::Account, reason);
        // With nothing else waiting, it lets a probe pass, which leaves that one to new mail.
        let trouble = self.lane.health.trouble.as_ref().filter(|_| self.attempt.pick.is_probe);
        let two_probes = trouble.map(|trouble| 2 * trouble.next_probe.since(self.now));
        self.make_way().or(two_probes).unwrap_or_default()
    }

    /// Doubles with each attempt, from `first` seconds to `longest`.
    pub fn growing_wait(&mut self, first: u64, longest: u64) -> Duration {
        let earlier_attempts = self.attempt.requests[0].attempts.saturating_sub(1);
        back_off(first, longest, earlier_attempts, &mut self.lane.rng)
    }

    /// Lets another request be the next probe. The end of the trouble cuts this wait short.
    fn make_way(&mut self) -> Option<Duration> {
        let Lane { waiting, health, rng, .. } = &mut *self.lane;
        let probe_failed = self.attempt.pick.is_probe && health.trouble.is_some();
        let others_wait = waiting.backlog.len() + waiting.set_apart() + waiting.resends.len() > 0;
        (probe_failed && others_wait).then(|| back_off(LONG_WAIT, LONG_WAIT, 0, rng))
    }
}
