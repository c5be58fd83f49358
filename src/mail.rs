//! The words of mail that every other module shares: envelope, mailbox and recipient.

pub mod address;
pub mod line;
mod route;
mod status;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

pub use self::route::Route;
pub use self::status::{DeliveryNews, Status};

/// What the client said before DATA, without angle brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Empty for the null sender.
    pub mail_from: String,
    pub rcpt_to: Vec<String>,
    /// For those of `rcpt_to` that came with a wish.
    pub report_wishes: BTreeMap<String, ReportWish>,
}

impl Envelope {
    pub fn new(mail_from: String, rcpt_to: Vec<String>) -> Self {
        Self { mail_from, rcpt_to, report_wishes: BTreeMap::new() }
    }
}

/// What is to be reported to the sender if the mail does not reach one recipient (RFC 3461).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportWish {
    /// Nothing is.
    pub never: bool,
    /// The address by which the sender knows the recipient, from `ORCPT`.
    pub known_as: Option<String>,
}

impl ReportWish {
    pub const NEVER: Self = Self { never: true, known_as: None };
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
    #[serde(default)]
    pub role: Role,
    #[serde(default)]
    pub report: ReportWish,
}

/// Why a recipient gets the mail.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The envelope names it, or an alias of it.
    #[default]
    Addressed,
    /// A rule's `redirect_to`, in place of this address. There is one for each replaced address.
    StandIn(String),
    /// A rule's `bcc`, of which the client knows nothing.
    Copy,
}

impl Recipient {
    pub fn new(mailbox: Mailbox, field: Field) -> Self {
        Self {
            mailbox,
            field,
            original: None,
            role: Role::Addressed,
            report: ReportWish::default(),
        }
    }

    /// The address after aliases and before any redirection.
    pub fn intended(&self) -> &str {
        match &self.role {
            Role::StandIn(replaced) => replaced,
            Role::Addressed | Role::Copy => &self.mailbox.email,
        }
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self.role, Role::StandIn(_))
    }

    pub fn is_copy(&self) -> bool {
        self.role == Role::Copy
    }
}

/// Which mail leaves first. The most pressing sorts first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Urgent,
    #[default]
    Normal,
    Bulk,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::Urgent, Self::Normal, Self::Bulk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Urgent => "urgent",
            Self::Normal => "normal",
            Self::Bulk => "bulk",
        }
    }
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

/// A Message-ID as it is compared: people copy one with its brackets or without.
pub fn bare_message_id(id: &str) -> &str {
    id.trim().trim_matches(['<', '>'])
}
