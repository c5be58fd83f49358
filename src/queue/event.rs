//! All that happens to mail, as one stream. Decisions only record events. The engine hands them, in
//! order and outside its lock, to the log, the metrics, the notices and the cluster.

use std::sync::Arc;
use std::time::Duration;

use super::finished::Ending;
use super::id::QueueId;
use super::manifest::Manifest;
use super::receipt::{Receipt, ReceiptKey};
use super::request::Request;
use crate::mail::Route;
use crate::quota::Endpoint;
use crate::rules::Brake;

/// A request, by the name that people see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub id: QueueId,
    pub part: u16,
}

impl From<&Request> for Label {
    fn from(request: &Request) -> Self {
        Self { id: request.message, part: request.part }
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A submission has had its reply. With the name of the verdict.
    Answered(&'static str),
    /// A call to an upstream has ended, whatever it carried.
    Called(Endpoint),
    /// These requests, the first of so many in a call, will be attempted again.
    Deferred { upstream: Route, first: Label, requests: usize, why: Deferral, reason: String },
    /// The request goes again without a part that its upstream refused, or with another.
    Edited { request: Label, edit: Edit },
    /// It goes again, though nothing can show that it was not sent.
    MayDuplicate { upstream: Route, request: Label, why: String },
    /// It is kept for the operator.
    Failed(Box<Request>),
    /// By the operator, after it had failed.
    Retried(Label),
    /// A submission was over a rule's limit.
    Braked(Brake),
    /// By this rule, or else by the operator.
    Quarantined { request: Label, rule: Option<String> },
    /// From quarantine, by the operator.
    Released(Label),
    /// It has left the queue. The manifest is missing if it is damaged.
    Ended { request: Box<Request>, manifest: Option<Arc<Manifest>>, ending: Ending },
    /// So many withheld messages go although the cluster has not said that no peer has them.
    ReleasedUnchecked(usize),
    /// About an upstream as a whole.
    Upstream { upstream: Route, news: UpstreamNews },
    /// A receipt for the message `id` stands as given, or is spent or void.
    Receipt { key: ReceiptKey, id: QueueId, receipt: Option<Receipt> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    /// The attempt did not run.
    NotRun,
    /// Its entry cannot be read just now.
    Unreadable,
    /// The rate limit.
    Throttled,
    /// No clear answer came.
    Ambiguous,
    /// The upstream takes other mail, but not this for now. `capped`: it said so with a rate limit.
    Postponed { wait: Duration, capped: bool },
    /// The upstream had stored a refusal under the key, so it goes under another.
    KeySpent,
    /// A batch was refused, or met a cap, for a member that is not known yet.
    BatchSplit { capped: bool },
    /// A batch never got an answer, and its members go singly.
    BatchBrokenUp,
}

/// Each with the name of what was changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    HeaderDropped(String),
    SettingRenewed(String),
    SenderRenewed(String),
}

/// Each with its reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpstreamNews {
    Unavailable(String),
    /// The account or the set-up is wrong.
    Denied(String),
    Recovered,
    NoBatches(String),
}
