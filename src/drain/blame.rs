//! Tells trouble with Bird from trouble with one request. Otherwise a few messages that always draw
//! a 500 or a 403 would pass for an outage, and be all of its probes.

use std::time::Duration;

use super::attempt::Attempt;
use super::health::{Fault, back_off};
use super::{Drain, Scene};

/// Seconds between a request's unclear attempts, at most.
const USUAL_WAIT: u64 = 120;
/// The same for a request that may itself be the cause, and so must make way for others.
pub(super) const LONG_WAIT: u64 = 1800;
/// Had an attempt gone through, so many more would have met Bird's replay of it.
const STRIKES: u32 = 5;

impl Drain {
    pub(super) fn bird_is_well(&mut self, scene: &Scene) {
        if self.health.answered(scene.now) {
            self.flush(scene.now.running);
        }
    }

    /// Gives the wait of a request that got no clear answer.
    pub(super) fn unclear(&mut self, scene: &Scene, attempt: &Attempt, reason: &str) -> Duration {
        if attempt.earlier_doubt.is_some_and(|doubt| self.health.well_since(doubt.running)) {
            return self.wait(attempt, LONG_WAIT);
        }
        self.health.unclear(reason, scene.now.running, &mut self.rng);
        self.make_way(scene, attempt).unwrap_or_else(|| self.wait(attempt, USUAL_WAIT))
    }

    /// Gives the wait, if any, of a request whose answer points at the account or the set-up.
    pub(super) fn denied(
        &mut self,
        scene: &Scene,
        attempt: &Attempt,
        reason: &str,
    ) -> Option<Duration> {
        if self.health.singles_out(attempt.previous) {
            return Some(self.wait(attempt, LONG_WAIT));
        }
        self.health.stall(Fault::Account, reason, scene.now.running, &mut self.rng);
        // With nothing else waiting, it lets a probe pass, which leaves that one to new mail.
        let trouble = self.health.trouble.as_ref().filter(|_| attempt.probe);
        let next_probe = trouble.map(|trouble| trouble.next_probe.since(scene.now.running));
        self.make_way(scene, attempt).or(next_probe.map(|wait| 2 * wait))
    }

    /// Whether a batch that got no clear answer again has had none for hours, while other mail went.
    pub(super) fn batch_is_hopeless(&mut self, scene: &Scene, attempt: &Attempt) -> bool {
        let strikes = &mut self.batching.strikes;
        strikes.retain(|key, _| scene.spool.open_batches().any(|open| open == *key));
        if !attempt.records[0].batched || !self.health.singles_out(attempt.previous) {
            return false;
        }
        let count = strikes.entry(attempt.records[0].idempotency_key).or_default();
        *count += 1;
        attempt.look_up && *count >= STRIKES
    }

    pub(super) fn wait(&mut self, attempt: &Attempt, longest: u64) -> Duration {
        back_off(1, longest, attempt.records[0].attempts.saturating_sub(1), &mut self.rng)
    }

    /// Lets another request be the next probe. The end of the trouble cuts this wait short.
    fn make_way(&mut self, scene: &Scene, attempt: &Attempt) -> Option<Duration> {
        let failed_probe = attempt.probe && self.health.trouble.is_some();
        let others_wait = !scene.spool.backlog.is_empty() || !self.resends.is_empty();
        (failed_probe && others_wait).then(|| back_off(LONG_WAIT, LONG_WAIT, 0, &mut self.rng))
    }
}
