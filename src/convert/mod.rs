//! Turns an envelope and its MIME message into what Bird takes, or refuses it with the cause.
//! Does no I/O.

mod address;
mod attachment;
mod body;
mod charset;
mod content;
mod digest;
mod forwarded_headers;
mod header;
mod layout;
mod line;
mod links;
mod local;
mod locations;
mod mime;
mod parameters;
mod pattern;
mod recipients;
mod rfc2047;
mod rules;
mod sender;
mod size;
mod text;
mod transfer;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::address::is_address;
use self::charset::Unlabelled;
pub use self::content::{Address, Attachment, Category, Content, MAX_REQUEST_BYTES, Tag};
use self::header::Header;
use self::layout::Layout;
pub use self::local::{Divided, divide, with_raw_files_encoded};
pub use self::pattern::{check_address_pattern, matches as matches_pattern};
pub use self::recipients::{MAX_ENVELOPE_RECIPIENTS, resolve_recipient};
pub use self::rules::configured_sender;
pub use self::size::MAX_MESSAGE_BYTES;
use crate::mail::{Envelope, Recipient};

const MAX_SUBJECT_CHARS: usize = 998;
/// A message that has passed more servers than this is going in circles (RFC 5321, 6.3).
const MAX_RECEIVED: usize = 50;
/// Changes that are listed for one message, so that its log line stays short.
const MAX_CHANGES: usize = 50;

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
    /// A `*` before its `@` stands for the local part of the sender that matched.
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
    /// From `notices.postmaster`: who gets mail for a bare `postmaster` if nothing else says.
    #[serde(skip)]
    pub postmaster: Option<String>,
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
    /// The Date header in seconds since 1970. `None` if it is absent or unreadable.
    pub date: Option<i64>,
    /// Whether the message has a Date or a Received header, by which a later message with the
    /// same Message-ID and content can differ from a retry.
    pub stamped: bool,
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

impl Rejection {
    fn malformed(reason: impl Into<String>) -> Self {
        Self { code: 554, status: "5.6.0", reason: reason.into() }
    }

    /// For sound mail of a kind that Bird cannot carry.
    fn unsupported(reason: impl Into<String>) -> Self {
        Self { code: 554, status: "5.6.1", reason: reason.into() }
    }

    fn too_large(reason: impl Into<String>) -> Self {
        Self { code: 552, status: "5.3.4", reason: reason.into() }
    }
}

#[derive(Default)]
struct Changes(Vec<String>);

impl Changes {
    fn note(&mut self, change: impl Into<String>) {
        let change = change.into();
        if self.0.len() == MAX_CHANGES {
            self.0.push("further changes are not listed".into());
        } else if self.0.len() < MAX_CHANGES && !self.0.contains(&change) {
            self.0.push(change);
        }
    }
}

/// A user's text as a reason or a change may quote it: short, and on one line.
fn quoted(text: &str) -> String {
    let short = line::cut(text, 80);
    format!("\"{}{}\"", line::one_line(short), if short.len() < text.len() { "..." } else { "" })
}

pub fn convert(envelope: &Envelope, data: &[u8], rules: &Rules) -> Result<Converted, Rejection> {
    let mut changes = Changes::default();
    let root = mime::parse(data, &mut changes)?;
    let header = &root.header;
    if header.all("Received").count() > MAX_RECEIVED {
        let reason = format!("a mail loop: the message has over {MAX_RECEIVED} Received headers");
        return Err(Rejection { code: 554, status: "5.4.6", reason });
    }
    let unlabelled = Unlabelled::of(&root, rules);

    let recipients = recipients::sort(envelope, header, unlabelled, rules.mail, &mut changes)?;
    let (from, reply_to) = sender::choose(envelope, header, unlabelled, rules, &mut changes)?;
    let subject = subject(header, unlabelled, &mut changes);
    let send = rules.send_options(&mut changes);
    let category = send.category.unwrap_or_default();
    let headers =
        forwarded_headers::select(header, unlabelled, category, &recipients, &mut changes);

    let layout = Layout::of(&root, unlabelled, rules.mail.signed, &mut changes)?;
    let digest = digest::of(envelope, header, &layout);
    let body = body::compose(layout, &mut changes)?;
    let content = Content {
        from: from.into(),
        reply_to: reply_to.into_iter().map(Into::into).collect(),
        subject,
        category,
        track_opens: send.track_opens.unwrap_or(false),
        track_clicks: send.track_clicks.unwrap_or(false),
        tags: send.tags.into_iter().map(|(name, value)| Tag { name, value }).collect(),
        ip_pool_id: send.ip_pool_id,
        text: body.text,
        html: body.html,
        attachments: body.attachments,
    };
    size::check_converted(&content)?;
    Ok(Converted {
        recipients,
        headers,
        content,
        message_id: header.token("Message-ID").map(|id| line::cut(&id, 998).to_owned()),
        identity: digest::identity(header),
        date: header.date(),
        stamped: header.token("Date").is_some() || header.token("Received").is_some(),
        digest,
        changes: changes.0,
    })
}

/// The envelope that a message implies, as `sendmail -t` reads it: From, and To, Cc and Bcc.
pub fn implied_envelope(data: &[u8]) -> Result<Envelope, Rejection> {
    let root = mime::parse(data, &mut Changes::default())?;
    let named = |field| address::mailboxes(&root.header, field, Unlabelled::default());
    let recipients = ["To", "Cc", "Bcc"].into_iter().flat_map(named);
    Ok(Envelope {
        mail_from: named("From").into_iter().next().map(|from| from.email).unwrap_or_default(),
        rcpt_to: recipients.map(|mailbox| mailbox.email).collect(),
    })
}

fn subject(header: &Header, unlabelled: Unlabelled, changes: &mut Changes) -> String {
    let subjects: Vec<_> = header.all("Subject").map(|raw| unlabelled.field(raw)).collect();
    let Some(subject) = subjects.iter().find(|subject| !subject.is_empty()) else {
        changes.note("there is no subject, and Bird needs one: it is \"(no subject)\"");
        return "(no subject)".into();
    };
    if subjects.iter().any(|other| !other.is_empty() && other != subject) {
        changes.note("only the first of several Subject headers is used");
    }
    if subject.contains(char::REPLACEMENT_CHARACTER) {
        changes.note("the subject has bytes that are not in its charset; they are replaced");
    }
    let short = line::cut(subject, MAX_SUBJECT_CHARS);
    if short.len() < subject.len() {
        changes.note(format!("the subject is cut to Bird's {MAX_SUBJECT_CHARS} characters"));
    }
    short.to_owned()
}
