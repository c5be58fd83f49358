//! The words of mail that every other module shares: envelope, mailbox and recipient.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// What the client said before DATA, without angle brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Empty for the null sender.
    pub mail_from: String,
    pub rcpt_to: Vec<String>,
}

/// Who handed a message to the relay. All `None` for mail that the relay wrote itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The login.
    pub user: Option<String>,
    pub client: Option<IpAddr>,
    /// The listener's address, as it is configured.
    pub listener: Option<SocketAddr>,
}

/// An address and its display name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mailbox {
    pub email: String,
    pub name: Option<String>,
}

/// The header that lists a recipient. `Bcc` is any recipient that no header shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Field {
    To,
    Cc,
    Bcc,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipient {
    pub mailbox: Mailbox,
    pub field: Field,
    /// The address in RCPT, if an alias or a default domain changed it.
    pub original: Option<String>,
}

/// A refusal for good by an upstream, of a whole message or of one recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub recipient_only: bool,
    /// The enhanced status code of RFC 3463, such as `5.1.1`.
    pub status: String,
    pub reason: String,
}

impl Refusal {
    /// For one whose cause is known no better than by whom it is about.
    pub fn vague(recipient_only: bool, reason: String) -> Self {
        let status = if recipient_only { "5.1.0" } else { "5.0.0" };
        Self { recipient_only, status: status.into(), reason }
    }
}
