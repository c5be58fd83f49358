//! A message as an SMTP host gets it: the bytes that came, so that signatures still verify.
//!
//! Only whole header fields are taken out or replaced. In the body, only a line that ends in a bare
//! LF changes: it gets the CR that SMTP requires, which is also the form that signatures cover.

use std::borrow::Cow;

use mail_builder::headers::Header as _;
use mail_builder::headers::address::Address;

use super::changes::Changes;
use super::forwarded_headers::{blind_addresses, names_any};
use super::header::{Header, HeaderField, has_prefix, is_listed};
use super::line::quoted;
use super::part::Part;
use super::sender::{self, Choice, Claims};
use super::text::with_crlf;
use super::unlabelled::Unlabelled;
use super::{address, local, mime};
use crate::mail::{Mailbox, Priority, Recipient, Route};
use crate::rules::{RuleSet, pattern};

/// Beside `X-` headers, those in which earlier software may have noted the envelope.
const ENVELOPE_HEADERS: &str = "apparently-to delivered-to envelope-to";

/// The message as some of its recipients get it through one SMTP host.
#[derive(Clone, Debug)]
pub struct Original {
    pub route: Route,
    pub priority: Priority,
    pub recipients: Vec<Recipient>,
    /// Empty for the null sender.
    pub mail_from: String,
    /// The address in its From header.
    pub from: String,
    pub bytes: Vec<u8>,
}

/// What the rules want changed in the header.
pub struct HeaderEdits<'a> {
    /// `None` leaves the From as it is.
    pub sender: Option<&'a Choice>,
    /// Patterns in lower case.
    pub removed: &'a [String],
    /// All of the message's, so that no header gives away the blind ones.
    pub recipients: &'a [Recipient],
}

/// The envelope's sender goes along, unless it cannot be used, is not allowed, or was the From that
/// a rule has replaced. Then it is `from`, the From that leaves.
pub fn envelope_sender(claims: Claims, from: &str, rules: &RuleSet) -> String {
    let is_same = |one, other| address::key(one) == address::key(other);
    let is_replaced = is_same(claims.mail_from, claims.from) && !is_same(claims.from, from);
    match address::usable(claims.mail_from) {
        _ if claims.mail_from.is_empty() => String::new(),
        Some(own) if !is_replaced && rules.forbidding_sender(&own).is_none() => own,
        _ => from.into(),
    }
}

/// Whether the From header can stay as it is written. Under a restriction it must name nobody but
/// the sender who was checked.
pub fn keeps_from(header: &Header, choice: &Choice, rules: &RuleSet) -> bool {
    let named =
        address::with_whole_names(address::mailboxes(header, "From", Unlabelled::default()));
    let is_chosen = |it: &Mailbox| address::usable(&it.email).as_ref() == Some(&choice.from.email);
    let is_restricted = rules.iter().any(|rule| rule.allowed_from.is_some());
    choice.from.name.is_none()
        && named.first().is_some_and(is_chosen)
        && (!is_restricted || (named.len() == 1 && header.all("From").count() == 1))
}

/// `data` with lines that SMTP can carry. `root` is its tree of parts, if it has one.
pub fn with_smtp_lines<'a>(
    data: &'a [u8],
    root: Option<&Part>,
    changes: &mut Changes,
) -> Cow<'a, [u8]> {
    fn has_bare_lf(bytes: &[u8]) -> bool {
        memchr::memchr_iter(b'\n', bytes).any(|at| at == 0 || bytes[at - 1] != b'\r')
    }
    fn has_raw_lf(part: &Part) -> bool {
        let is_raw_file =
            part.transfer_encoding == "binary" && !part.media_type().starts_with("text/");
        let is_leaf = part.children.is_empty() && !part.is_message();
        (is_raw_file && is_leaf && has_bare_lf(part.body)) || part.children.iter().any(has_raw_lf)
    }
    if !has_bare_lf(data) {
        return data.into();
    }
    if root.is_some_and(has_raw_lf) {
        changes.note_for_all("a file that came as raw bytes is encoded as base64");
        return with_crlf(&local::with_raw_files_encoded(data)).into();
    }
    changes.note_for_all("lines that end in a bare LF end in CRLF");
    with_crlf(data).into()
}

/// `message` with its header edited, and with no field that would show a blind recipient. Its lines
/// end in CRLF, and it has passed [`mime::top`].
pub fn edited(
    message: &[u8],
    edits: &HeaderEdits,
    unlabelled: Unlabelled,
    changes: &mut Changes,
) -> Vec<u8> {
    let (header, body) = mime::top(message).unwrap_or((Header::default(), message));
    let blind = blind_addresses(edits.recipients);
    let signatures = header.all("DKIM-Signature").collect::<Vec<_>>().concat().to_ascii_lowercase();
    let why_left_out = |HeaderField { name, value, .. }: &HeaderField| {
        let lower = name.to_ascii_lowercase();
        let may_list_envelope = has_prefix(name, "x-") || is_listed(name, ENVELOPE_HEADERS);
        let is_signed = || memchr::memmem::find(&signatures, lower.as_bytes()).is_some();
        if is_listed(name, "bcc resent-bcc") {
            Some("is left out")
        } else if edits.removed.iter().any(|removed| pattern::fits(removed, &lower)) {
            Some("is removed by a rule")
        } else if may_list_envelope && names_any(&unlabelled.field(value), &blind) && !is_signed() {
            Some("is left out, as it names a blind recipient")
        } else {
            None
        }
    };
    let mut out = Vec::with_capacity(message.len() + 512);
    for field in &header.fields {
        if let Some(why) = why_left_out(field) {
            changes.note_for_all(format!("the header {} {why}", quoted(field.name)));
        } else if edits.sender.is_none() || !is_listed(field.name, "from") {
            out.extend_from_slice(&[field.name.as_bytes(), b":", field.value].concat());
            end_line(&mut out);
        }
    }
    if let Some(choice) = edits.sender {
        let author = sender::author(&header, unlabelled, changes);
        let (from, reply_to) =
            sender::mailboxes(choice.clone(), author.as_ref(), &header, unlabelled, changes);
        write_mailbox(&mut out, "From: ", &from);
        if let Some(original) = reply_to.first().filter(|_| header.first("Reply-To").is_none()) {
            write_mailbox(&mut out, "Reply-To: ", original);
        }
    }
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(body);
    end_line(&mut out);
    out
}

/// A kept [`Original`] with another sender.
pub fn with_sender(message: &[u8], sender: &Choice) -> Vec<u8> {
    let edits = HeaderEdits { sender: Some(sender), removed: &[], recipients: &[] };
    edited(message, &edits, Unlabelled::default(), &mut Changes::default())
}

/// The name and the decoded value of each field of a kept [`Original`].
pub fn decoded_headers(message: &[u8]) -> Vec<(String, String)> {
    let fields = mime::top(message).map(|(header, _)| header.fields).unwrap_or_default();
    fields.iter().map(|it| (it.name.into(), Unlabelled::default().field(it.value))).collect()
}

fn write_mailbox(out: &mut Vec<u8>, start: &str, Mailbox { email, name }: &Mailbox) {
    out.extend_from_slice(start.as_bytes());
    Address::new_address(name.as_deref(), email).write_header(out, start.len());
}

fn end_line(out: &mut Vec<u8>) {
    if !out.ends_with(b"\r\n") {
        out.extend_from_slice(b"\r\n");
    }
}
