//! Every place in which a lane's requests wait. Each request is in one of them, or in an attempt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::line::{Line, Queued};
use super::postponed::Postponed;
use crate::clock::Moment;
use crate::queue::{IdempotencyKey, QueueId, Request, RequestId};
use crate::quota::{Ledger, Pace};

#[derive(Default)]
pub(super) struct Waiting {
    /// Mail that the quota had room for, which leaves at once.
    pub admitted: Line,
    /// Mail that leaves at the ledger's pace, singly or in batches.
    pub backlog: Line,
    /// Ambiguous requests, which must not join a batch.
    send_singly: Line,
    /// Members of refused batches. The upstream refuses at least one of each group.
    pub suspects: VecDeque<Group>,
    pub postponed: Postponed,
    /// Batches with no clear answer, and those of them that are due again.
    pub batches: BTreeMap<IdempotencyKey, OpenBatch>,
    pub resends: VecDeque<IdempotencyKey>,
    /// Backing off, by job and by time.
    delays: BTreeMap<Job, Delay>,
    due: BTreeSet<(Moment, Job)>,
    /// New mail that another relay of the cluster may have too.
    pub withheld: BTreeMap<RequestId, Withheld>,
    /// How many of those were admitted, and keep their share of the quota.
    pub reserved: u64,
    backlog_had_turn: bool,
    postponed_had_turn: bool,
}

#[derive(Default)]
pub(super) struct Group {
    pub untried: VecDeque<Queued>,
    /// Gone as single sends.
    tried: Vec<Queued>,
}

#[derive(Default)]
pub(super) struct OpenBatch {
    pub members: BTreeSet<RequestId>,
    /// How often it got no clear answer while other mail did.
    pub strikes: u32,
}

#[derive(Clone, Copy)]
pub struct Withheld {
    pub message: QueueId,
    pub queued: Queued,
    /// When it goes regardless.
    pub until: Moment,
    pub pace: Pace,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Single(Queued),
    Batch(IdempotencyKey),
}

#[derive(Clone, Copy)]
struct Delay {
    until: Moment,
    /// A flush shortens it only to this.
    not_before: Moment,
    is_ambiguous: bool,
    is_postponed: bool,
}

impl Waiting {
    /// Lets a pending request wait in the place that its state calls for, at least `until` then.
    pub fn push(&mut self, request: &Request, pace: Pace, until: Moment, now: Moment) {
        let ambiguity = request.ambiguity();
        let not_before = ambiguity.map_or(now, |ambiguity| ambiguity.not_before);
        let (is_ambiguous, is_postponed) = (ambiguity.is_some(), request.postponed);
        let delay = Delay { until: until.max(not_before), not_before, is_ambiguous, is_postponed };
        if let Some(key) = request.batch() {
            self.batches.entry(key).or_default().members.insert(request.id());
            self.delay(Job::Batch(key), delay);
        } else if now < delay.until {
            self.delay(Job::Single(request.into()), delay);
        } else {
            self.line_up(request.into(), delay, pace);
        }
    }

    fn line_up(&mut self, queued: Queued, why: Delay, pace: Pace) {
        match pace {
            _ if why.is_postponed => self.postponed.push(queued),
            _ if why.is_ambiguous => self.send_singly.push(queued),
            _ => self.line(pace).push(queued),
        }
    }

    pub fn line(&mut self, pace: Pace) -> &mut Line {
        match pace {
            Pace::AtOnce => &mut self.admitted,
            Pace::Spread => &mut self.backlog,
        }
    }

    fn delay(&mut self, job: Job, delay: Delay) {
        if let Some(old) = self.delays.insert(job, delay) {
            self.due.remove(&(old.until, job));
        }
        self.due.insert((delay.until, job));
    }

    /// For a request that is in no batch.
    pub fn remove(&mut self, queued: Queued) {
        for line in [&mut self.admitted, &mut self.backlog, &mut self.send_singly] {
            line.remove(queued);
        }
        self.postponed.remove(queued);
        self.take_withheld(queued.id);
        if let Some(delay) = self.delays.remove(&Job::Single(queued)) {
            self.due.remove(&(delay.until, Job::Single(queued)));
        }
        self.suspects.iter_mut().for_each(|group| group.untried.retain(|other| *other != queued));
        self.suspects.retain(|group| !group.untried.is_empty());
    }

    /// Lines up what has backed off for long enough. Gives when the next will have.
    pub fn release_due(&mut self, now: Moment) -> Option<Moment> {
        while let Some((_, job)) = self.due.first().copied().filter(|(until, _)| *until <= now) {
            self.due.pop_first();
            match (job, self.delays.remove(&job)?) {
                (Job::Single(queued), delay) => self.line_up(queued, delay, Pace::Spread),
                (Job::Batch(key), _) => self.resends.push_back(key),
            }
        }
        self.due.first().map(|(until, _)| *until)
    }

    /// Ends every back-off, as far as that can double nothing.
    pub fn flush(&mut self) {
        self.delays.values_mut().for_each(|delay| delay.until = delay.not_before);
        self.due = self.delays.iter().map(|(job, delay)| (delay.until, *job)).collect();
        self.postponed.flush();
    }

    pub fn withhold(&mut self, withheld: Withheld) {
        self.reserved += u64::from(withheld.pace == Pace::AtOnce);
        self.withheld.insert(withheld.queued.id, withheld);
    }

    pub fn take_withheld(&mut self, id: RequestId) -> Option<Withheld> {
        let withheld = self.withheld.remove(&id)?;
        self.reserved -= u64::from(withheld.pace == Pace::AtOnce);
        Some(withheld)
    }

    /// How many requests are ready to go singly, beside the backlog and postponed mail.
    pub fn set_apart(&self) -> usize {
        self.send_singly.len() + self.suspect_count()
    }

    pub fn suspect_count(&self) -> usize {
        self.suspects.iter().map(|group| group.untried.len()).sum()
    }

    pub fn next_admitted(&mut self) -> Option<Queued> {
        self.admitted.pop().inspect(|queued| self.backlog.note_turn(queued.flow.priority()))
    }

    /// The next single send at the ledger's pace. While other mail waits, postponed mail gets every
    /// other turn at most, and what is set apart gets every other turn of the rest.
    pub fn next_spread(&mut self, ledger: &Ledger, is_probe: bool, now: Moment) -> Option<Queued> {
        // A probe that fails then makes no more mail ambiguous.
        if is_probe && let Some(queued) = self.send_singly.pop() {
            return Some(queued);
        }
        let others_wait = !self.backlog.is_empty() || self.set_apart() > 0;
        if !(std::mem::take(&mut self.postponed_had_turn) && others_wait)
            && let Some(queued) = self.postponed.pop(ledger, now)
        {
            self.postponed_had_turn = true;
            return Some(queued);
        }
        self.backlog_had_turn = !self.backlog_had_turn;
        if self.backlog_had_turn && !self.backlog.is_empty() {
            return self.backlog.pop();
        }
        self.send_singly.pop().or_else(|| self.next_suspect()).or_else(|| self.backlog.pop())
    }

    fn next_suspect(&mut self) -> Option<Queued> {
        let smallest = self.suspects.iter_mut().min_by_key(|group| group.untried.len())?;
        let queued = smallest.untried.pop_front()?;
        smallest.tried.push(queued);
        self.suspects.retain(|group| !group.untried.is_empty());
        Some(queued)
    }

    pub fn suspect(&mut self, group: Vec<Queued>) {
        if !group.is_empty() {
            self.suspects.push_back(Group { untried: group.into(), tried: Vec::new() });
        }
    }

    /// The upstream refused `culprit` when it went singly, which clears the rest of its group.
    pub fn clear_group(&mut self, culprit: Queued) {
        let index = self.suspects.iter().position(|group| group.tried.contains(&culprit));
        let group = index.and_then(|index| self.suspects.remove(index)).unwrap_or_default();
        group.untried.into_iter().for_each(|queued| self.backlog.push(queued));
    }
}
