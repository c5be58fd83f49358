//! What the core asks of an upstream, and what it can be told.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::mail::{Refusal, Route};
use crate::queue::{AccountId, Edit, IdempotencyKey, Manifest, Request};
use crate::quota::{Endpoint, Report, Usage};

pub trait Upstream: Send + Sync {
    fn profile(&self) -> &Profile;

    /// The same key and items must give the same bytes, in every release.
    fn send(&self, call: Call) -> BoxFuture<'_, CallResult>;

    /// The upstream's id for a request that it has. Its list may lag, so a miss proves nothing.
    fn find<'a>(&'a self, item: &'a Item) -> BoxFuture<'a, Result<Option<String>, LookUpError>>;
}

/// An upstream's limits and habits, and the settings by which it is scheduled.
#[derive(Clone, Debug)]
pub struct Profile {
    pub route: Route,
    pub account: AccountId,
    /// Calls under way at once.
    pub concurrency: usize,
    /// How long it is given to answer.
    pub timeout: Duration,
    /// How long a client's reply waits for that.
    pub verdict_wait: Duration,
    /// The least time from the start of one call to that of the next.
    pub gap: Duration,
    /// Units of each window to leave to other senders. `None` if it has no quota.
    pub quota_reserve: Option<u64>,
    /// The most requests and bytes in a batch. `None`: start no new batch.
    pub batch: Option<(usize, u64)>,
    /// For how long the key alone keeps a second attempt from making a duplicate. Zero if it
    /// knows no keys.
    pub key_trusted_for: Duration,
    /// For how long a running attempt keeps out another under its key.
    pub key_lock: Duration,
    /// The time that its list is given to show a send.
    pub list_lag: Duration,
}

/// A request, with all that the spool holds for it.
pub struct Item {
    pub request: Request,
    pub manifest: Manifest,
    pub payload: Bytes,
}

/// A request with another sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Renewed {
    /// Replaces [`Request::edits`].
    pub edits: Vec<u8>,
    pub from: String,
}

/// What one attempt sends: one request, or the members of a batch.
pub struct Call {
    pub endpoint: Endpoint,
    pub key: IdempotencyKey,
    /// An earlier attempt under this key may have sent them, and the upstream still knows the key.
    pub repeats_key: bool,
    pub items: Vec<Item>,
}

pub struct CallResult {
    pub answer: Answer,
    pub usage: Usage,
    /// The upstream may still be working on a call under this key.
    pub may_still_run: bool,
}

impl CallResult {
    /// The call left, and no answer came.
    pub fn lost(reason: String) -> Self {
        let usage = Usage::Other(Report::default());
        Self { answer: Answer::Ambiguous(reason), usage, may_still_run: true }
    }
}

/// Sorted by what the scheduler must do about it. The texts are reasons, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A clear answer, for each item. `None` is a member of a refused batch that was not at fault.
    Decided(Vec<Option<Decision>>),
    /// A batch was refused for a member that was not named. It sent nothing.
    BatchRefused(String),
    /// A refusal was replayed. It tells how the first attempt under the key ended, but not how one
    /// would end now.
    KeySpent,
    /// The rate limit, for all mail. No work was done.
    Throttled(String),
    /// A cap, which may be on this sender alone. With the least time to wait.
    Capped(String, Duration),
    /// The call surely did not run.
    Unreached(String),
    /// The mail may or may not have been taken.
    Ambiguous(String),
    /// An earlier call under this key is still running. With the least time to wait.
    Locked(String, Duration),
    /// Something else was sent under this key.
    Conflict(String),
    /// The account or the set-up is at fault, not the message.
    Denied(String),
    /// This account cannot use batches.
    NoBatches(String),
}

/// What becomes of each recipient of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// Divides the recipients' indexes, each in rising order. Each share becomes a request.
    pub shares: Vec<(Vec<u16>, Outcome)>,
    /// Replaces [`Request::edits`], with what has changed.
    pub edits: Option<(Vec<u8>, Vec<Edit>)>,
    /// Other mail from the same sender is likely to be refused too.
    pub blames_sender: bool,
}

impl Decision {
    /// One outcome for all of a request's recipients.
    pub fn whole(request: &Request, outcome: Outcome) -> Self {
        Self { shares: vec![(request.indexes().collect(), outcome)], ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the upstream's id for it.
    Sent(String),
    Refused(Refusal),
    /// Not sent, and worth sending at once in its new form. With a reason if somebody among these
    /// recipients may be the one who was refused.
    Again(Option<String>),
    /// Not sent, for a reason that will pass or that the operator can mend.
    Postponed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookUpError {
    pub reason: String,
    /// Asking again later may help.
    pub is_temporary: bool,
}
