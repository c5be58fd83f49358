//! The life of a request.
//!
//! docs/architecture.md has the states as a diagram, and tests/simulation/states.rs as a table.
//!
//! One rule runs through it: while an attempt may have sent a request, its key, its bytes and its
//! batch do not change. The state is private to this file, and [`Request::begin_attempt`] is the
//! only function that gives a request a key. It does so only if the state holds none, and a key is
//! dropped only when the upstream is known not to have taken the mail under it, or in exchange for
//! a look-up ([`Guard::LookUp`]).

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::clues::Clue;
use super::id::{AccountId, Flow, IdempotencyKey, Principal, QueueId, RequestId};
use crate::clock::{Moment, Stamp};
use crate::mail::{Refusal, Route};
use crate::spool::Place;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Surely not sent. It keeps the key of an attempt that did not run.
    Waiting { key: Option<IdempotencyKey> },
    /// An attempt is under way. `ambiguity` is what holds if no clear answer comes.
    Sending { ambiguity: Ambiguity, was_ambiguous: bool },
    /// An attempt may have sent it.
    Ambiguous(Ambiguity),
    /// Kept for the operator.
    Failed(Failure, Option<Ambiguity>),
    /// Not sent until the operator releases it, and never expired. `rule` is the one whose limit it
    /// was over, if the operator did not put it here.
    Quarantined { rule: Option<String>, ambiguity: Option<Ambiguity> },
}

impl Default for State {
    fn default() -> Self {
        Self::Waiting { key: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ambiguity {
    /// When the first attempt that may have sent it began.
    pub since: Stamp,
    /// Where that attempt went. `None` if that is not known, or the operator has said to go on.
    pub account: Option<AccountId>,
    pub guard: Guard,
    /// An attempt before this could double it, so neither a flush, a retry nor a restart ends this wait.
    pub not_before: Moment,
}

impl Ambiguity {
    fn new(guard: Guard, now: Stamp) -> Self {
        Self { since: now, account: None, guard, not_before: now.running }
    }
}

/// What keeps the next attempt from making a duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guard {
    OwnKey(IdempotencyKey),
    /// It travels with every request that has this key, in the order of their ids.
    BatchKey(IdempotencyKey),
    /// The key that it may have gone under is of no more use, so the upstream is asked first. Holds
    /// the key of the attempts since.
    LookUp(Option<IdempotencyKey>),
}

/// How an attempt ended, unless it sent the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptEnd {
    /// It sent nothing, and says nothing of an earlier attempt. `key_spent`: the upstream may replay
    /// this answer to whatever comes under the same key.
    NotRun {
        key_spent: bool,
    },
    /// The upstream's own refusal under this key, which no earlier attempt can have got past.
    Refused,
    NoAnswer {
        not_before: Moment,
    },
    /// It may have been sent, and its key can no longer prevent a duplicate.
    KeyLost {
        not_before: Moment,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Refused(Refusal),
    Expired,
    /// Its entry cannot be read.
    Damaged,
    /// It may have been sent, and sending it again is the operator's choice.
    Parked,
}

impl Cause {
    /// The status code of RFC 3463. Parked mail has none, since it may not have failed.
    pub fn status_code(&self) -> Option<&str> {
        match self {
            Self::Refused(refusal) => Some(&refusal.status),
            Self::Expired => Some("4.4.7"),
            Self::Damaged => Some("5.3.0"),
            Self::Parked => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub at: Stamp,
    pub awaiting_notice: bool,
}

/// Whether the envelope's sender is to be told that a request has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bounce {
    #[default]
    None,
    /// It failed while `[bounces]` was set.
    Due,
    /// This outlasts a retry, so that mail which fails again is not reported again.
    Made,
}

/// Some of a message's recipients, on their way to one upstream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub message: QueueId,
    /// The index, in the manifest, of its first recipient.
    pub part: u16,
    /// Bit `n` stands for the recipient at `part + n`.
    members: u64,
    pub upstream: Route,
    /// Which of its message's payloads it carries.
    pub payload: u8,
    /// How the upstream wants it to differ from that payload. Only the upstream can read this.
    #[serde(with = "serde_bytes")]
    edits: Vec<u8>,
    state: State,
    pub principal: Principal,
    pub flow: Flow,
    pub place: Place,
    /// Expiry counts from here.
    pub queued: Moment,
    pub attempts: u32,
    /// Milliseconds since 1970.
    pub last_attempt: Option<u64>,
    pub failed_look_ups: u8,
    /// Why it has failed, or why the last attempt did.
    pub error: Option<String>,
    /// The upstream takes other mail, but will not take this for now.
    pub postponed: bool,
    /// Its client was told 452.
    pub held: bool,
    /// A retry was told 250 on the strength of this copy.
    pub absorbed: bool,
    /// The address that it is sent from, if its `edits` have changed that.
    pub new_from: Option<String>,
    /// When an attempt began that was still under way as the relay stopped, by the wall clock.
    pub interrupted: Option<u64>,
    pub bounce: Bounce,
    /// Of its recipients and its Message-ID.
    pub clues: Vec<Clue>,
}

impl Request {
    /// The most recipients that one request can have, whatever its upstream allows.
    pub const MAX_RECIPIENTS: usize = u64::BITS as usize;

    /// One that has never been attempted. `indexes` rise, and span no more than the maximum.
    pub fn new(message: QueueId, indexes: &[u16]) -> Self {
        let members = indexes.iter().map(|index| 1 << (index - indexes[0])).sum();
        Self { message, part: indexes[0], members, ..Self::default() }
    }

    /// A request that an older format of the spool held, as it stood there.
    pub fn migrated(self, state: State, edits: Vec<u8>) -> Self {
        Self { state, edits, ..self }
    }

    pub fn id(&self) -> RequestId {
        self.message.request(self.part)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn edits(&self) -> &[u8] {
        &self.edits
    }

    /// Its recipients' indexes in the manifest.
    pub fn indexes(&self) -> impl Iterator<Item = u16> + use<> {
        let (part, members) = (self.part, self.members);
        (0..u64::BITS as u16).filter(move |bit| members >> bit & 1 == 1).map(move |bit| part + bit)
    }

    pub fn recipient_count(&self) -> usize {
        self.members.count_ones() as usize
    }

    /// Present if it may have been sent.
    pub fn ambiguity(&self) -> Option<&Ambiguity> {
        match &self.state {
            State::Waiting { .. } => None,
            State::Sending { ambiguity, .. } | State::Ambiguous(ambiguity) => Some(ambiguity),
            State::Failed(_, ambiguity) | State::Quarantined { ambiguity, .. } => {
                ambiguity.as_ref()
            }
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let State::Failed(failure, _) = &self.state { Some(failure) } else { None }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        if let Cause::Refused(refusal) = &self.failure()?.cause { Some(refusal) } else { None }
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    pub fn is_quarantined(&self) -> bool {
        matches!(self.state, State::Quarantined { .. })
    }

    /// The rule that has quarantined it.
    pub fn quarantined_by(&self) -> Option<&str> {
        if let State::Quarantined { rule, .. } = &self.state { rule.as_deref() } else { None }
    }

    /// It will be sent with no help.
    pub fn is_pending(&self) -> bool {
        !self.has_failed() && !self.is_quarantined()
    }

    /// It is pending, and no attempt can have sent it.
    pub fn is_unsent(&self) -> bool {
        matches!(self.state, State::Waiting { .. })
    }

    /// The key of the batch that it is in, until that batch has a clear answer.
    pub fn batch(&self) -> Option<IdempotencyKey> {
        if let Guard::BatchKey(key) = self.ambiguity()?.guard { Some(key) } else { None }
    }

    /// Whether it can be failed, retried or deleted by itself just now.
    pub fn is_idle(&self) -> bool {
        !matches!(self.state, State::Sending { .. }) && self.batch().is_none()
    }

    /// Its client was told 452, and has not had a 250 since.
    pub fn awaits_retry(&self) -> bool {
        self.held && !self.absorbed && !self.has_failed()
    }

    /// Gives the key that the attempt goes under: the one that the request has, else `fresh`. A
    /// waiting request gives up its own to join a new batch. This must be durable before the attempt
    /// leaves, so that a crash leaves the request ambiguous.
    pub fn begin_attempt(
        &mut self,
        fresh: IdempotencyKey,
        in_batch: bool,
        account: AccountId,
        now: Stamp,
    ) -> IdempotencyKey {
        let first = |guard| Ambiguity::new(guard, now);
        let (mut ambiguity, was_ambiguous) = match self.state {
            State::Waiting { .. } if in_batch => (first(Guard::BatchKey(fresh)), false),
            State::Waiting { key } => (first(Guard::OwnKey(key.unwrap_or(fresh))), false),
            State::Ambiguous(ambiguity) if in_batch == self.batch().is_some() => (ambiguity, true),
            _ => self.forbid("begin an attempt"),
        };
        let key = match &mut ambiguity.guard {
            Guard::OwnKey(key) | Guard::BatchKey(key) => *key,
            Guard::LookUp(key) => *key.get_or_insert(fresh),
        };
        ambiguity.account = Some(account);
        self.state = State::Sending { ambiguity, was_ambiguous };
        self.attempts += 1;
        self.last_attempt = Some(now.wall);
        key
    }

    pub fn end_attempt(&mut self, end: AttemptEnd) {
        let State::Sending { ambiguity, was_ambiguous } = self.state else {
            self.forbid("end an attempt")
        };
        self.state = match (end, ambiguity.guard) {
            (AttemptEnd::NotRun { .. }, _) if was_ambiguous => State::Ambiguous(ambiguity),
            (AttemptEnd::NotRun { key_spent: false }, Guard::OwnKey(key)) => {
                State::Waiting { key: Some(key) }
            }
            (AttemptEnd::NotRun { .. } | AttemptEnd::Refused, _) => State::Waiting { key: None },
            (AttemptEnd::NoAnswer { not_before }, _) => {
                State::Ambiguous(Ambiguity { not_before, ..ambiguity })
            }
            (AttemptEnd::KeyLost { not_before }, _) => {
                State::Ambiguous(Ambiguity { guard: Guard::LookUp(None), not_before, ..ambiguity })
            }
        };
    }

    /// A request for some of this one's recipients. Other bytes need another key, so it has none.
    pub fn narrowed(&self, indexes: &[u16], edits: Vec<u8>) -> Self {
        assert!(self.is_unsent(), "the recipients and bytes of {self:?} must not change");
        let Self { part, members, state, .. } = Self::new(self.message, indexes);
        Self { part, members, state, edits, ..self.clone() }
    }

    /// A member of a batch leaves it, and so can only be looked for, once `list_lag` has passed.
    pub fn fail(&mut self, cause: Cause, reason: String, now: Stamp, list_lag: Duration) {
        let ambiguity = match self.state {
            State::Waiting { .. } => None,
            State::Ambiguous(old @ Ambiguity { guard: Guard::BatchKey(_), .. }) => {
                let not_before = old.not_before.max(now.running + list_lag);
                Some(Ambiguity { guard: Guard::LookUp(None), not_before, ..old })
            }
            State::Ambiguous(ambiguity) => Some(ambiguity),
            _ => self.forbid("fail"),
        };
        self.state = State::Failed(Failure { cause, at: now, awaiting_notice: true }, ambiguity);
        (self.error, self.postponed) = (Some(reason), false);
    }

    pub fn quarantine(&mut self, rule: Option<String>) {
        if !self.is_pending() || !self.is_idle() {
            self.forbid("be quarantined");
        }
        self.state = State::Quarantined { rule, ambiguity: self.ambiguity().copied() };
        self.postponed = false;
    }

    /// The operator starts the life of a failed or quarantined request again. A failed one goes to
    /// whatever account its upstream has now.
    pub fn retry(&mut self, now: Moment) {
        self.state = match self.state {
            State::Failed(_, None) | State::Quarantined { ambiguity: None, .. } => {
                State::Waiting { key: None }
            }
            State::Failed(_, Some(old)) => State::Ambiguous(Ambiguity { account: None, ..old }),
            State::Quarantined { ambiguity: Some(old), .. } => State::Ambiguous(old),
            _ => self.forbid("be retried"),
        };
        self.queued = now;
    }

    /// Parked mail may have been delivered, so it is not said to have failed.
    pub fn awaits_bounce(&self) -> bool {
        self.bounce == Bounce::Due && self.failure().is_some_and(|it| it.cause != Cause::Parked)
    }

    pub fn mark_as_reported(&mut self) {
        if let State::Failed(failure, _) = &mut self.state {
            failure.awaiting_notice = false;
        }
    }

    /// After the index was lost: the running clock starts again, and with it the request's life. If
    /// it may have been sent, as its state says or `regardless` of that, it is parked and looked for.
    pub fn recover(&mut self, regardless: bool, now: Stamp) {
        let guard = match self.ambiguity().map(|ambiguity| ambiguity.guard) {
            Some(Guard::OwnKey(key) | Guard::LookUp(Some(key))) => Some(Guard::LookUp(Some(key))),
            guard => (regardless || guard.is_some()).then_some(Guard::LookUp(None)),
        };
        let ambiguity = guard.map(|guard| Ambiguity::new(guard, now));
        self.queued = now.running;
        if let State::Failed(failure, old) = &mut self.state {
            (failure.at.running, *old) = (now.running, ambiguity);
        } else if let State::Quarantined { ambiguity: old, .. } = &mut self.state {
            *old = ambiguity;
        } else if let Some(ambiguity) = ambiguity {
            self.state = State::Ambiguous(ambiguity);
            let reason = "it may have been sent before the spool's index was lost";
            self.fail(Cause::Parked, reason.into(), now, Duration::ZERO);
        }
    }

    /// Stops the relay before anything is committed: such a step could double mail.
    fn forbid(&self, step: &str) -> ! {
        panic!("a request that is {:?} cannot {step}", self.state)
    }
}
