//! Decides which request goes to Bird next, and what its answer means for the spool. Apart from
//! [`Attempt::run`] it does no I/O and is handed the time.

mod attempt;
mod batch;
mod blame;
mod health;
mod outcome;
mod postponed;
mod refusal;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use attempt::{Attempt, Outcome};
pub use health::{Fault, Trouble};
pub use outcome::Heard;
pub use postponed::why_postponed;
pub use refusal::SOME_REFUSED;

use crate::bird::KEY_LOCK;
use crate::clock::{Moment, Stamp};
use crate::config::Config;
use crate::quota::{Demand, Endpoint, Pace, Quota, Ticket};
use crate::spool::{IdempotencyKey, Key, Record, Result, Spool};
use health::Health;

/// No backlog request starts while this many bytes are under way, and no admitted one at twice that.
const BYTES_IN_FLIGHT: u64 = 24 << 20;

/// What the drain works on.
pub struct Scene<'a> {
    pub spool: &'a mut Spool,
    pub quota: &'a mut Quota,
    pub config: &'a Config,
    pub now: Stamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Single(Key),
    Batch(IdempotencyKey),
    /// Waits for Bird's list to catch up. It has a new key, so going sooner could double it.
    LookUp(Key),
}

/// Since the start. Requests to Bird count once, whatever they carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Spool requests, whether they went singly or in a batch.
    pub sent: u64,
    pub failed: u64,
    pub sends: u64,
    pub batches: u64,
    pub throttled: u64,
    pub ambiguous: u64,
}

pub struct Drain {
    pub counts: Counts,
    health: Health,
    /// Backing off. An entry may be out of date, so each is checked when it falls due.
    later: BTreeSet<(Moment, Job)>,
    /// Jobs whose last attempt may still be running at Bird. No flush brings them forward.
    not_before: BTreeMap<Job, Moment>,
    postponed: postponed::Postponed,
    /// Open batches that are due again.
    resends: VecDeque<IdempotencyKey>,
    batching: batch::Batching,
    in_flight: usize,
    bytes_in_flight: u64,
    rng: fastrand::Rng,
    wake: Option<Moment>,
}

impl Drain {
    pub fn new(spool: &Spool, seed: u64) -> Self {
        Self {
            counts: Counts::default(),
            health: Health::default(),
            later: BTreeSet::new(),
            not_before: BTreeMap::new(),
            postponed: postponed::Postponed::default(),
            resends: spool.open_batches().collect(),
            batching: batch::Batching::default(),
            in_flight: 0,
            bytes_in_flight: 0,
            rng: fastrand::Rng::with_seed(seed),
            wake: None,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.health.trouble.as_ref()
    }

    /// Why new mail would not leave now, whatever the quota says.
    pub fn stalled(&self, spool: &Spool, quota: &Quota, now: Moment) -> Option<String> {
        if spool.paused() {
            return Some("the drain is paused by the operator".into());
        }
        let trouble = self.health.blocking(now).map(|Trouble { fault, reason, .. }| match fault {
            Fault::Outage => format!("Bird's API is unavailable ({reason})"),
            Fault::Account => format!("the drain is paused ({reason})"),
        });
        trouble.or_else(|| quota.ledger.paused(now).map(|_| "Bird has asked for a pause".into()))
    }

    /// Ends every wait but those for the quota, for Bird's list and for Bird to finish.
    pub fn flush(&mut self, now: Moment) {
        let hasten = |(due, job)| (if matches!(job, Job::LookUp(_)) { due } else { now }, job);
        self.later = std::mem::take(&mut self.later).into_iter().map(hasten).collect();
        self.health.probe_now(now);
        self.batching.try_again();
        self.postponed.flush();
    }

    /// When to call [`Self::next`] again, if nothing else happens first.
    pub fn wake(&self) -> Option<Moment> {
        self.wake
    }

    fn wake_at(&mut self, moment: Option<Moment>) {
        self.wake = self.wake.into_iter().chain(moment).min();
    }

    /// The requests that could start now, given tickets.
    pub fn demand(&mut self, scene: &mut Scene) -> Demand {
        let now = scene.now.running;
        if let Some(trouble) = self.health.blocking(now) {
            self.wake_at(Some(trouble.next_probe).filter(|probe| now < *probe));
            return Demand::default();
        }
        if scene.spool.paused() || self.bytes_in_flight >= 2 * BYTES_IN_FLIGHT {
            return Demand::default();
        }
        let mut slots = match self.health.trouble {
            Some(_) => 1,
            None => scene.config.api.concurrency.saturating_sub(self.in_flight),
        };
        let admitted = scene.spool.admitted.len().min(slots);
        if self.bytes_in_flight >= BYTES_IN_FLIGHT {
            slots = 0;
        }
        let retry = self.postponed.ready_at();
        self.wake_at(retry.filter(|ready| now < *ready));
        let retries = usize::from(retry.is_some_and(|ready| ready <= now));
        let backlog = (scene.spool.backlog.len() + self.batching.set_apart() + retries).min(slots);
        // A probe puts less mail in doubt if it is a single send.
        let single_probe = self.health.trouble.is_some() && admitted + backlog > 0;
        let batch =
            slots > 0 && !single_probe && (!self.resends.is_empty() || self.batch_is_due(scene));
        Demand { admitted, backlog, batches: batch.into() }
    }

    /// The next request to make. Each must come back through [`Self::settle`].
    pub fn next(&mut self, scene: &mut Scene) -> Result<Option<Attempt>> {
        loop {
            self.wake = None;
            self.release(scene)?;
            let granted = self.demand(scene).wishes().find_map(|(_, endpoint, pace)| {
                let ticket = scene.quota.take(endpoint, pace, scene.now.running);
                Some((ticket.map_err(|ready| self.wake_at(ready)).ok()?, pace))
            });
            let Some((ticket, pace)) = granted else {
                let budget = scene.quota.ledger.budget(Endpoint::Send, scene.now.running);
                if scene.spool.admitted.len() as u64 <= budget {
                    return Ok(None);
                }
                // The room that it was admitted to is not there, so it must not go before others.
                scene.spool.backlog.take_over(&mut scene.spool.admitted);
                continue;
            };
            let (records, other_half) = match ticket.endpoint {
                Endpoint::Send => (Vec::from_iter(self.next_single(scene, pace)?), Vec::new()),
                Endpoint::Batch => self.next_batch(scene)?,
            };
            if !records.is_empty() {
                return Ok(Some(self.start(scene, ticket, pace, &records, other_half)));
            }
            scene.quota.settle(ticket, crate::quota::Usage::Unused, scene.now.running);
        }
    }

    /// Lines up what has backed off for long enough.
    fn release(&mut self, scene: &mut Scene) -> Result<()> {
        while let Some((due, job)) = self.later.first().copied() {
            if scene.now.running < due {
                self.wake_at(Some(due));
                break;
            }
            self.later.pop_first();
            if let Some(until) = self.not_before.get(&job).filter(|at| scene.now.running < **at) {
                self.later.insert((*until, job));
                continue;
            }
            self.not_before.remove(&job);
            match job {
                Job::Single(key) | Job::LookUp(key) => {
                    if let Some(record) = self.unless_postponed(scene.spool, key)? {
                        scene.spool.backlog.push(record.flow, key);
                    }
                }
                Job::Batch(key) => self.resends.push_back(key),
            }
        }
        Ok(())
    }

    /// As [`sendable`], but puts a postponed request in its own line instead. A restart or the
    /// operator's retry leaves such requests in the backlog.
    fn unless_postponed(&mut self, spool: &Spool, key: Key) -> Result<Option<Record>> {
        let mut record = sendable(spool, key)?;
        if let Some(postponed) = record.take_if(|record| why_postponed(record).is_some()) {
            self.postponed.push(&postponed);
        }
        Ok(record)
    }

    /// At the backlog's pace, postponed mail gets every other turn at most while other mail waits.
    fn next_single(&mut self, scene: &mut Scene, pace: Pace) -> Result<Option<Record>> {
        if pace == Pace::AtOnce {
            return self.next_in_line(scene.spool, pace);
        }
        if std::mem::take(&mut self.postponed.went_last)
            && let Some(record) = self.next_in_line(scene.spool, pace)?
        {
            return Ok(Some(record));
        }
        while let Some(key) = self.postponed.pop(scene.now.running) {
            if let Some(record) = sendable(scene.spool, key)? {
                self.postponed.count_try(&scene.quota.ledger, scene.now.running);
                self.postponed.went_last = true;
                return Ok(Some(record));
            }
        }
        self.next_in_line(scene.spool, pace)
    }

    fn next_in_line(&mut self, spool: &mut Spool, pace: Pace) -> Result<Option<Record>> {
        loop {
            let key = match pace {
                Pace::AtOnce => spool.admitted.pop(),
                Pace::Spread => self.batching.next_single(&mut spool.backlog),
            };
            let Some(key) = key else { return Ok(None) };
            if let Some(record) = self.unless_postponed(spool, key)? {
                return Ok(Some(record));
            }
        }
    }

    fn start(
        &mut self,
        scene: &mut Scene,
        ticket: Ticket,
        pace: Pace,
        records: &[Record],
        other_half: Vec<Key>,
    ) -> Attempt {
        let earlier_doubt = records[0].doubt;
        let in_doubt_for = earlier_doubt.map(|since| scene.now.at_most_since(since));
        let attempt = Attempt {
            started: scene.now.running,
            ticket,
            pace,
            records: records.iter().map(|record| scene.spool.lend(record, scene.now)).collect(),
            earlier_doubt,
            previous: records[0].last_attempt,
            look_up: in_doubt_for >= Some(attempt::KEY_TRUSTED_FOR),
            lock_lapsed: in_doubt_for >= Some(KEY_LOCK),
            probe: self.health.trouble.is_some(),
            other_half,
        };
        self.health.probing |= attempt.probe;
        self.in_flight += 1;
        self.batching.new_under_way += usize::from(attempt.is_new_batch());
        self.bytes_in_flight += attempt.bytes();
        attempt
    }
}

/// The record, unless it has gone, failed or set off since its key was put aside.
fn sendable(spool: &Spool, key: Key) -> Result<Option<Record>> {
    Ok(spool.idle(key)?.ok().filter(|record| record.failure.is_none()))
}

fn line_up(spool: &mut Spool, keys: impl IntoIterator<Item = Key>) -> Result<()> {
    for key in keys {
        if let Some(record) = sendable(spool, key)? {
            spool.backlog.push(record.flow, key);
        }
    }
    Ok(())
}
