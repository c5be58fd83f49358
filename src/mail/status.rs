//! Where mail stands for one recipient.

use serde::{Deserialize, Serialize};

use super::{Recipient, address};

/// First the states of the queue, then how mail leaves it, and then what Bird says after a send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Waiting,
    Held,
    Sending,
    Ambiguous,
    Failed,
    Parked,
    Quarantined,
    /// It is not in the queue, and how it left was not recorded.
    Unknown,
    Deleted,
    Withdrawn,
    Discarded,
    Sent,
    Deferred,
    Delivered,
    Complained,
    Bounced,
    Rejected,
}

impl Status {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn has_ended(self) -> bool {
        self > Self::Unknown
    }

    pub fn was_sent(self) -> bool {
        self >= Self::Sent
    }

    /// It was sent, and its upstream has not said how that ended.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Sent | Self::Deferred)
    }

    /// It was sent, and did not reach the recipient.
    pub fn is_undelivered(self) -> bool {
        matches!(self, Self::Bounced | Self::Rejected)
    }

    /// Whether `news` can follow this status of sent mail. Bird's reads lag, so they may go back.
    pub fn gives_way_to(self, news: Self) -> bool {
        self.was_sent() && !self.is_undelivered() && news > self
    }
}

/// What an upstream says has become of sent mail for one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryNews {
    pub address: String,
    pub status: Status,
    /// In milliseconds since 1970, if it says when.
    pub at: Option<u64>,
    /// A stranger's text.
    pub reason: Option<String>,
    /// For a failure, the status code of RFC 3463.
    pub code: Option<String>,
}

impl DeliveryNews {
    pub fn is_about(&self, recipient: &Recipient) -> bool {
        address::key(&self.address) == address::key(&recipient.mailbox.email)
    }
}
