//! What each answer from Bird does to the requests that it is about.
//!
//! One rule runs through it: while an attempt may have sent a request, its key, its bytes and its
//! batch do not change. Otherwise a refusal gets a new key, because Bird would replay it.

use std::time::Duration;

use tracing::{debug, error, info, warn};

use super::attempt::{Attempt, Outcome};
use super::blame::LONG_WAIT;
use super::health::{Fault, back_off};
use super::postponed::CAPPED;
use super::{Drain, Job, Scene, line_up, why_postponed};
use crate::bird::{Answer, KEY_LOCK, Response, Target};
use crate::clock::Stamp;
use crate::quota::{Endpoint, Pace, Usage};
use crate::spool::{Cause, Ending, Manifest, QueueId, Record, Result, Unreadable};

/// The time that Bird's list is given to show a send.
const READS_LAG: Duration = Duration::from_secs(600);

/// What a client that is waiting for Bird's verdict needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    /// A request failed, or goes again at once in another form.
    Refusal,
    Throttled,
    Capped,
    /// It was sent, or will not be settled soon.
    Enough,
}

/// What becomes of requests that go again.
#[derive(Clone, Copy)]
struct Again<'a> {
    doubt: Option<Stamp>,
    /// Bird may have cached a refusal under the key.
    spent_key: bool,
    counts: bool,
    error: Option<&'a str>,
    after: Option<Duration>,
}

impl Drain {
    /// Gives the message and what was heard, if the attempt was a single send.
    pub fn settle(
        &mut self,
        scene: &mut Scene,
        mut attempt: Attempt,
        outcome: Outcome,
    ) -> Result<Option<(QueueId, Heard)>> {
        self.in_flight -= 1;
        self.batching.new_under_way -= usize::from(attempt.is_new_batch());
        self.bytes_in_flight -= attempt.bytes();
        self.health.probing &= !attempt.probe;
        for record in &mut attempt.records {
            *record = scene.spool.take_back(record)?;
        }
        let usage = match &outcome {
            Outcome::Answered(response, _) => response.usage.clone(),
            _ => Usage::Unused,
        };
        let single = attempt.ticket.endpoint == Endpoint::Send;
        if usage != Usage::Unused {
            *if single { &mut self.counts.sends } else { &mut self.counts.batches } += 1;
        }
        scene.quota.settle(attempt.ticket, usage, scene.now.running);
        let unchanged = Again {
            doubt: attempt.earlier_doubt,
            spent_key: false,
            counts: false,
            error: None,
            after: None,
        };
        let id = attempt.records[0].id;
        let heard = match outcome {
            Outcome::Answered(response, manifests) => {
                self.answered(scene, &mut attempt, response, manifests, unchanged)?
            }
            Outcome::Found(bird_id) => {
                // That reads work is no sign that sends do, so an outage goes on.
                // It may be there from a send of its own, so it cannot vouch for the rest of a batch.
                let (found, rest) = attempt.records.split_at(1);
                self.sent(scene, found, vec![bird_id], Vec::new())?;
                self.break_up(scene, rest, Duration::ZERO);
                Heard::Enough
            }
            Outcome::LookUpFailed(reason) => {
                // Sends may work all the same, so this is no sign of an outage.
                // A try that a flush or a restart brought forward is not counted.
                let tries = attempt.records[0].failed_look_ups;
                let waited = scene.now.wall.abs_diff(attempt.previous.unwrap_or_default());
                if waited / 1000 >= (1 << tries.min(16)).min(LONG_WAIT / 2) {
                    for record in &mut attempt.records {
                        *record = scene.spool.update(record, |record| record.failed_look_ups += 1);
                    }
                }
                let after = Some(back_off(
                    2,
                    LONG_WAIT,
                    attempt.records[0].failed_look_ups.into(),
                    &mut self.rng,
                ));
                self.again(scene, &attempt, Again { error: Some(&reason), after, ..unchanged });
                Heard::Enough
            }
            Outcome::Unreadable(_, fault @ Unreadable::ForNow(_)) => {
                let reason = fault.to_string();
                warn!(%id, reason, "deferred");
                let after = Some(Duration::from_secs(5));
                self.again(scene, &attempt, Again { error: Some(&reason), after, ..unchanged });
                Heard::Enough
            }
            Outcome::Unreadable(index, fault) => {
                self.damaged(scene, &mut attempt, index, &fault, unchanged)?;
                Heard::Enough
            }
        };
        line_up(scene.spool, attempt.other_half)?;
        Ok(single.then_some((id, heard)))
    }

    fn answered(
        &mut self,
        scene: &mut Scene,
        attempt: &mut Attempt,
        response: Response,
        manifests: Vec<Manifest>,
        unchanged: Again,
    ) -> Result<Heard> {
        let now = scene.now.running;
        // An outage that fails look-ups and sends alike must not use up the next look-up's tries.
        for record in attempt.records.iter_mut().filter(|record| record.failed_look_ups > 0) {
            *record = scene.spool.update(record, |record| record.failed_look_ups = 0);
        }
        let Record { id, part, .. } = attempt.records[0];
        let requests = attempt.records.len();
        let cleared = Again { doubt: None, spent_key: true, ..unchanged };
        // A replayed refusal tells how the first attempt under this key ended, but not how one would
        // end now. For a batch's bad item that is close enough, and saves a scarce unit.
        if response.stale_refusal
            && !(requests > 1 && matches!(response.answer, Answer::Refused(_)))
        {
            debug!(%id, part, "Bird replayed a refusal; sending under a new key");
            self.again(scene, attempt, cleared);
            return Ok(Heard::Refusal);
        }
        if response.may_still_run {
            self.let_bird_finish(scene, attempt);
        }
        let answer = match response.answer {
            // It never met Bird's memory of the key, so it cannot say how the earlier attempt ended.
            Answer::Refused(refusal)
                if refusal.in_transit && attempt.earlier_doubt.is_some() && !attempt.look_up =>
            {
                Answer::Ambiguous(refusal.reason)
            }
            answer => answer,
        };
        match answer {
            Answer::Accepted(ids) => {
                self.bird_is_well(scene);
                self.batching.suspect(std::mem::take(&mut attempt.other_half));
                self.sent(scene, &attempt.records, ids, manifests)?;
            }
            Answer::Refused(refusal) => {
                self.bird_is_well(scene);
                self.refused(scene, attempt, &refusal, &manifests)?;
                self.again(scene, attempt, cleared);
                let postponed = refusal.targets.iter().any(|(_, about)| *about == Target::Setting);
                return Ok(if postponed { Heard::Enough } else { Heard::Refusal });
            }
            Answer::Capped(reason, retry_after) => {
                self.bird_is_well(scene);
                self.counts.throttled += 1;
                self.capped(scene, attempt, &reason, retry_after, unchanged)?;
                return Ok(Heard::Capped);
            }
            Answer::Throttled(reason) => {
                self.bird_is_well(scene);
                self.counts.throttled += 1;
                info!(%id, part, requests, reason, "throttled; waiting for the quota");
                self.again(scene, attempt, Again { error: Some(&reason), ..unchanged });
                return Ok(Heard::Throttled);
            }
            Answer::Unreached(reason) => {
                self.health.stall(Fault::Outage, &reason, now, &mut self.rng);
                info!(%id, part, requests, reason, "deferred");
                self.again(
                    scene,
                    attempt,
                    Again { counts: true, error: Some(&reason), ..unchanged },
                );
            }
            Answer::Ambiguous(reason) => {
                self.counts.ambiguous += 1;
                warn!(%id, part, requests, reason, "no clear answer; will try again under the same key");
                if self.batch_is_hopeless(scene, attempt) {
                    warn!(%id, requests, "this batch alone gets no answer; its messages go singly");
                    self.not_before.remove(&Job::Batch(attempt.records[0].idempotency_key));
                    self.break_up(scene, &attempt.records, READS_LAG);
                    return Ok(Heard::Enough);
                }
                let after = Some(self.unclear(scene, attempt, &reason));
                let doubt = attempt.records[0].doubt;
                self.again(
                    scene,
                    attempt,
                    Again { doubt, counts: true, error: Some(&reason), after, ..unchanged },
                );
            }
            Answer::Locked(wait) => {
                let reason = "Bird is still working on an earlier attempt";
                info!(%id, part, requests, reason, "deferred");
                let (doubt, after) = (attempt.records[0].doubt, Some(wait));
                self.again(
                    scene,
                    attempt,
                    Again { doubt, error: Some(reason), after, ..unchanged },
                );
            }
            Answer::Conflict(reason) => {
                self.bird_is_well(scene);
                for record in &attempt.records {
                    // That key is lost to it, so the operator's retry must take a new one.
                    let record = scene.spool.update(record, |record| record.doubt = None);
                    let reason = format!("something else was sent under its key: {reason}");
                    self.fail(scene, &record, Cause::Parked, reason)?;
                }
            }
            Answer::Account(reason) => {
                let (after, error) = (self.denied(scene, attempt, &reason), Some(&*reason));
                info!(%id, part, requests, reason, "deferred");
                let again = Again { spent_key: true, counts: true, error, after, ..unchanged };
                self.again(scene, attempt, again);
            }
            Answer::NoBatches(reason) => {
                self.batching.give_up(reason.clone(), now);
                if attempt.look_up {
                    // Bird has forgotten the key, so holding the batch together protects nothing.
                    self.break_up(scene, &attempt.records, Duration::ZERO);
                } else {
                    let after = attempt.earlier_doubt.map(|_| Duration::from_secs(60));
                    self.again(scene, attempt, Again { error: Some(&reason), after, ..unchanged });
                }
            }
        }
        Ok(Heard::Enough)
    }

    /// A retry is safe once Bird has stored the reply to the earlier attempt. The lock does not make
    /// it so, since it lapses while that attempt runs. So Bird is given what is left of
    /// `api.timeout`, as if the connection had held, and at least the life of a lock.
    fn let_bird_finish(&mut self, scene: &Scene, attempt: &Attempt) {
        let first = &attempt.records[0];
        let job = match first.batched {
            true => Job::Batch(first.idempotency_key),
            false => Job::Single(first.key()),
        };
        let until = (attempt.started + scene.config.api.timeout).max(scene.now.running + KEY_LOCK);
        self.not_before.insert(job, until);
    }

    /// Bird may replay a cap's 429, so the next attempt takes a new key. But a cap may also be met
    /// before Bird looks at the key, so it does not say how an earlier attempt ended.
    fn capped(
        &mut self,
        scene: &mut Scene,
        attempt: &Attempt,
        reason: &str,
        retry_after: Duration,
        unchanged: Again,
    ) -> Result<()> {
        let (first, requests) = (&attempt.records[0], attempt.records.len());
        if attempt.ticket.endpoint == Endpoint::Send {
            self.batching.acquit(scene.spool, first.key())?;
            let key = match attempt.earlier_doubt {
                Some(_) => first.idempotency_key,
                None => scene.spool.new_key(),
            };
            let record = scene.spool.update(first, |record| {
                (record.doubt, record.idempotency_key) = (attempt.earlier_doubt, key);
            });
            self.postpone(scene, &record, format!("{CAPPED}: {reason}"), retry_after);
        } else if attempt.earlier_doubt.is_none() {
            info!(requests, reason, "a batch met a cap; splitting it");
            self.batching.suspect(attempt.records.iter().map(Record::key).collect());
            self.again(scene, attempt, unchanged);
        } else if attempt.look_up {
            // Bird has forgotten the key, so holding the batch together protects nothing.
            self.break_up(scene, &attempt.records, Duration::ZERO);
        } else {
            info!(id = %first.id, requests, reason, "deferred");
            let after = Some(self.wait(attempt, LONG_WAIT).max(retry_after));
            self.again(
                scene,
                attempt,
                Again { counts: true, error: Some(reason), after, ..unchanged },
            );
        }
        Ok(())
    }

    fn sent(
        &mut self,
        scene: &mut Scene,
        records: &[Record],
        ids: Vec<String>,
        manifests: Vec<Manifest>,
    ) -> Result<()> {
        let (mut ids, mut manifests) = (ids.into_iter(), manifests.into_iter());
        for record in records {
            let bird_id =
                ids.next().filter(|id| !id.is_empty()).unwrap_or_else(|| "unknown".into());
            let Record { id, part, attempts, batched, .. } = record;
            info!(%id, part, bird_id = %bird_id, attempts, batched, "sent");
            self.counts.sent += 1;
            self.batching.readmit(record.flow);
            if why_postponed(record).is_some() {
                self.postponed.succeeded();
            }
            scene.spool.finish(record, manifests.next(), Ending::Sent { bird_id }, scene.now)?;
        }
        Ok(())
    }

    pub(super) fn fail(
        &mut self,
        scene: &mut Scene,
        record: &Record,
        cause: Cause,
        reason: String,
    ) -> Result<()> {
        let Record { id, part, .. } = record;
        match cause {
            Cause::Parked => error!(%id, part, reason, "parked for the operator"),
            Cause::Damaged => error!(%id, part, reason, "damaged; set aside"),
            _ => warn!(%id, part, reason, "failed"),
        }
        self.counts.failed += 1;
        scene.spool.fail(record, cause, reason, scene.now)
    }

    fn damaged(
        &mut self,
        scene: &mut Scene,
        attempt: &mut Attempt,
        index: usize,
        fault: &Unreadable,
        unchanged: Again,
    ) -> Result<()> {
        let record = attempt.records.remove(index);
        let record = scene.spool.update(&record, |record| record.doubt = unchanged.doubt);
        self.fail(scene, &record, Cause::Damaged, fault.to_string())?;
        if unchanged.doubt.is_some() {
            for record in std::mem::take(&mut attempt.records) {
                let reason = "its batch may have been sent, and cannot be put together again";
                self.fail(scene, &record, Cause::Parked, reason.into())?;
            }
        }
        self.again(scene, attempt, unchanged);
        Ok(())
    }

    /// Each member of a batch in doubt is looked for `after` a while, and else goes on its own.
    fn break_up(&mut self, scene: &mut Scene, members: &[Record], after: Duration) {
        for record in members {
            let key = scene.spool.new_key();
            scene.spool.update(record, |record| record.leave_batch(key));
            self.later.insert((scene.now.running + after, Job::LookUp(record.key())));
        }
    }

    /// Sends the attempt's records again, and breaks up their batch unless it is in doubt.
    fn again(&mut self, scene: &mut Scene, attempt: &Attempt, again: Again) {
        let mut open_batch = None;
        for old in &attempt.records {
            let new_key = again.doubt.is_none() && (again.spent_key || old.batched);
            let new_key = new_key.then(|| scene.spool.new_key());
            let record = scene.spool.update(old, |record| {
                record.doubt = again.doubt;
                record.attempts = record.attempts.saturating_sub((!again.counts).into());
                record.error = again.error.map(str::to_owned).or(record.error.take());
                if let Some(key) = new_key {
                    record.leave_batch(key);
                }
            });
            match (record.batched, again.after) {
                (true, _) => open_batch = Some(record.idempotency_key),
                (false, Some(after)) => {
                    self.later.insert((scene.now.running + after, Job::Single(record.key())));
                }
                (false, None) if self.batching.is_suspect(record.key()) => {}
                // Mail that is not reaching Bird must not keep its claim on the budget.
                (false, None) if attempt.pace == Pace::AtOnce && again.error.is_none() => {
                    scene.spool.admitted.push(record.flow, record.key());
                }
                (false, None) => scene.spool.backlog.push(record.flow, record.key()),
            }
        }
        if let Some(key) = open_batch {
            self.later
                .insert((scene.now.running + again.after.unwrap_or_default(), Job::Batch(key)));
        }
    }
}
