//! What a finished submission can be told, and the words for it.

use crate::smtp::Reply;
use crate::spool::QueueId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `remark` says why it will not leave at once, or who will not get it.
    Accepted {
        id: QueueId,
        remark: Option<String>,
    },
    /// The retry of a message that is kept or sent already.
    Absorbed {
        id: QueueId,
        remark: Option<String>,
    },
    /// Told 452, but kept and drained; the client's retry is absorbed by a receipt.
    Held {
        id: QueueId,
        retry_after: u64,
    },
    /// The quota is exhausted, and nothing is kept.
    Deferred {
        retry_after: u64,
    },
    /// Under `refuse`, mail would not leave now, so the client had better go elsewhere.
    Stalled(String),
    Full(String),
    /// Another relay holds the message, and has not sent it yet.
    HeldElsewhere,
    /// By Bird.
    Refused(String),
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
            Self::Deferred { .. } | Self::Stalled(_) | Self::HeldElsewhere => "deferred",
            Self::Full(_) => "spool_full",
            Self::Refused(_) => "refused",
        }
    }

    pub fn reply(&self) -> Reply {
        let exhausted =
            |seconds: &u64| format!("email_send quota exhausted, retry after {seconds} seconds");
        let aside =
            |remark: &Option<String>| remark.as_ref().map(|r| format!("; {r}")).unwrap_or_default();
        let (code, status, text) = match self {
            Self::Accepted { id, remark } => {
                (250, "2.0.0", format!("queued as {id}{}", aside(remark)))
            }
            Self::Absorbed { id, remark } => {
                (250, "2.0.0", format!("already kept as {id}{}", aside(remark)))
            }
            Self::Held { id, retry_after } => {
                (452, "4.3.1", format!("{}; kept as {id} and will be sent", exhausted(retry_after)))
            }
            Self::Deferred { retry_after } => {
                (452, "4.3.1", format!("{}; not kept", exhausted(retry_after)))
            }
            Self::Stalled(reason) => (451, "4.3.0", format!("{reason}; not kept")),
            Self::Full(reason) => (452, "4.3.1", format!("{reason}, try again later; not kept")),
            Self::HeldElsewhere => (
                451,
                "4.3.0",
                "another relay holds this message and will send it; not kept here".into(),
            ),
            Self::Refused(reason) => (554, "5.7.1", format!("Bird refused the message: {reason}")),
        };
        Reply::new(code, status, text)
    }
}
