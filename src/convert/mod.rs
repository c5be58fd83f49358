//! Turns an envelope and its MIME message into what Bird takes, or refuses it with the cause.
//! Does no I/O.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::bird::wire::{Category, Content, Recipient};

/// What the client said before DATA, without angle brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// Empty for the null sender.
    pub mail_from: String,
    pub rcpt_to: Vec<String>,
}

/// Bird's options for a send. Set globally, per listener and per user; the narrowest wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SendOptions {
    pub category: Option<Category>,
    pub track_opens: Option<bool>,
    pub track_clicks: Option<bool>,
    pub ip_pool_id: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignedMail {
    #[default]
    Refuse,
    /// Send the content without its signature.
    Strip,
}

/// Replaces a sender that Bird would refuse.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SenderRule {
    /// An address, compared without case, in which `*` stands for any text.
    #[serde(rename = "match")]
    pub pattern: String,
    pub from: String,
}

/// The `[mail]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MailRules {
    /// The sender of mail that names none that can be used.
    pub default_from: Option<String>,
    /// Completes a recipient that has no domain.
    pub default_domain: Option<String>,
    pub signed: SignedMail,
    pub aliases: BTreeMap<String, Vec<String>>,
    pub sender_rule: Vec<SenderRule>,
}

/// Everything from the config that bears on one submission.
#[derive(Clone, Debug)]
pub struct Rules<'a> {
    pub mail: &'a MailRules,
    /// Global, then listener, then user.
    pub send: [Option<&'a SendOptions>; 3],
    /// The charset of text that names none.
    pub charset: Option<&'static encoding_rs::Encoding>,
    /// Patterns, as in [`SenderRule`], of the From addresses that the user may use. Empty: any.
    pub allowed_from: &'a [String],
}

/// What tells a retry from a new message with equal content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// `X-Bird-Idempotency-Key`.
    Key(String),
    /// Message-ID, else the top Received, else Date, with the header's name in front.
    Header(String),
    None,
}

#[derive(Clone, Debug)]
pub struct Converted {
    /// The envelope's recipients, resolved, each once.
    pub recipients: Vec<Recipient>,
    /// At most 25, the important ones first.
    pub headers: Vec<(String, String)>,
    pub content: Content,
    pub message_id: Option<String>,
    pub identity: Identity,
    /// Of the decoded content: not of MIME boundaries, trace headers, the envelope or the config.
    pub digest: [u8; 32],
    /// What was changed or dropped, in words. Never quotes a body.
    pub changes: Vec<String>,
}

/// Why a message cannot be sent as its author meant it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} {status} {reason}")]
pub struct Rejection {
    pub code: u16,
    /// The enhanced status code of RFC 3463.
    pub status: &'static str,
    pub reason: String,
}

/// The addresses that one RCPT stands for.
pub fn resolve_recipient(address: &str, _mail: &MailRules) -> Result<Vec<String>, Rejection> {
    Ok(vec![address.to_owned()])
}

pub fn convert(_envelope: &Envelope, _data: &[u8], _rules: &Rules) -> Result<Converted, Rejection> {
    Err(Rejection { code: 451, status: "4.3.0", reason: "conversion is not built yet".into() })
}
