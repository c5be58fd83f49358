//! All that happens to mail, as one stream. Decisions only record events. The engine hands them, in
//! order and outside its lock, to the log, the history, the metrics, the reports and the cluster.

use std::time::Duration;

use super::finished::Ending;
use super::id::QueueId;
use super::manifest::Summary;
use super::outline::Affected;
use super::receipt::{Receipt, ReceiptKey};
use super::request::Request;
use crate::clock::Stamp;
use crate::mail::{Route, Status};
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
    /// Mail was turned away, and has no queue id.
    NotKept(Box<NotKept>),
    /// It is new in the queue.
    Kept(Box<Affected>),
    /// A call to an upstream has ended, whatever it carried.
    Called(Endpoint),
    /// The requests of one call will be attempted again.
    Deferred { upstream: Route, requests: Vec<Affected>, why: Deferral, reason: String },
    /// The request goes again without a part that its upstream refused, or with another.
    Edited { request: Label, edit: Edit },
    /// It goes again, though nothing can show that it was not sent.
    MayDuplicate { upstream: Route, request: Label, why: String },
    /// It is kept for the operator.
    Failed(Box<Affected>),
    /// By the operator, after it had failed.
    Retried(Box<Affected>),
    /// A submission was over a rule's limit.
    Braked(Brake),
    /// By the rule that its state names, or else by the operator.
    Quarantined(Box<Affected>),
    /// From quarantine, by the operator.
    Released(Box<Affected>),
    /// It has left the queue.
    Ended(Box<Affected>, Ending),
    /// Its upstream has said what became of sent mail.
    Learned(Box<Delivery>),
    /// So many withheld messages go although the cluster has not said that no peer has them.
    ReleasedUnchecked(usize),
    /// About an upstream as a whole.
    Upstream { upstream: Route, news: UpstreamNews },
    /// A receipt for the message `id` stands as given, or is spent or void.
    Receipt { key: ReceiptKey, id: QueueId, receipt: Option<Receipt> },
}

#[derive(Clone, Debug)]
pub struct NotKept {
    /// As much as was known when it was turned away.
    pub summary: Summary,
    pub rcpt_to: Vec<String>,
    pub reply: String,
    pub at: Stamp,
}

/// The fate of one recipient after the send.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub request: Label,
    pub upstream: Route,
    pub upstream_id: String,
    pub summary: Summary,
    pub recipient: String,
    pub status: Status,
    pub reason: Option<String>,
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
