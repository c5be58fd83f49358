//! What a finished submission can be told, and the words for it.

use crate::mail::Refusal;
use crate::queue::QueueId;
use crate::smtp::Reply;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `remark` says why it will not leave at once, or who will not get it.
    Accepted { id: QueueId, remark: Option<String> },
    /// The retry of a message that is kept or sent already.
    Absorbed { id: QueueId, remark: Option<String> },
    /// Told 452, but kept and drained; the client's retry is absorbed by a receipt.
    Held { id: QueueId, retry_after: u64 },
    /// The quota is exhausted, and nothing is kept.
    Deferred { retry_after: u64 },
    /// Under `refuse`, mail would not leave now, so the client had better go elsewhere.
    Stalled(String),
    /// Over the limit of this rule, and nothing is kept.
    OverLimit { rule: String, retry_after: u64 },
    /// A limit of the spool or its disk.
    Full(String),
    /// Another relay holds the message, and has not sent it yet.
    HeldElsewhere,
    /// By the upstream with this title.
    Refused(String, Refusal),
}

impl Verdict {
    pub fn is_250(&self) -> bool {
        matches!(self, Self::Accepted { .. } | Self::Absorbed { .. })
    }

    pub fn id(&self) -> Option<QueueId> {
        match self {
            Self::Accepted { id, .. } | Self::Absorbed { id, .. } | Self::Held { id, .. } => {
                Some(*id)
            }
            _ => None,
        }
    }

    /// For logs and metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Accepted { .. } => "accepted",
            Self::Absorbed { .. } => "absorbed",
            Self::Held { .. } => "held",
            Self::Deferred { .. }
            | Self::OverLimit { .. }
            | Self::Stalled(_)
            | Self::HeldElsewhere => "deferred",
            Self::Full(_) => "spool_full",
            Self::Refused(..) => "refused",
        }
    }

    pub fn reply(&self) -> Reply {
        let exhausted = |wait| format!("email_send quota exhausted, retry after {wait} seconds");
        let aside =
            |remark: &Option<String>| String::from_iter(remark.iter().flat_map(|r| ["; ", r]));
        let elsewhere = "another relay holds this message and will send it";
        let (code, status, text) = match self {
            // Clients such as PHPMailer look for Postfix's very words.
            Self::Accepted { id, remark } => {
                (250, "2.0.0", format!("Ok: queued as {id}{}", aside(remark)))
            }
            Self::Absorbed { id, remark } => {
                (250, "2.0.0", format!("already kept as {id}{}", aside(remark)))
            }
            Self::Held { id, retry_after } => {
                (452, "4.3.1", format!("{}; kept as {id} and will be sent", exhausted(retry_after)))
            }
            Self::Deferred { retry_after } => (452, "4.3.1", exhausted(retry_after) + "; not kept"),
            Self::Stalled(reason) => (451, "4.3.0", format!("{reason}; not kept")),
            Self::OverLimit { rule, retry_after } => {
                let wait = format!("retry after {retry_after} seconds");
                (451, "4.7.1", format!("over the limit of {rule:?}, {wait}; not kept"))
            }
            Self::Full(reason) => (452, "4.3.1", format!("{reason}, try again later; not kept")),
            Self::HeldElsewhere => (451, "4.4.0", format!("{elsewhere}; not kept here")),
            Self::Refused(title, why) => {
                (554, &*why.status, format!("{title} refused the message: {}", why.reason))
            }
        };
        Reply::new(code, status.to_owned(), text)
    }
}
