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
use super::rejection::Rejection;
use super::sender::{self, Choice, Claims};
use super::text::with_crlf;
use super::transfer::Encoding;
use super::unlabelled::Unlabelled;
use super::{address, local, mime};
use crate::mail::{Mailbox, Priority, Recipient, Route};
use crate::rules::{RuleSet, pattern};

/// Fields in which an author means to show an address. In any other, earlier software may have noted
/// the envelope.
const AUTHORS_FIELDS: &str = "from sender reply-to to cc subject message-id in-reply-to references \
    resent-from resent-sender resent-to resent-cc return-path errors-to mail-followup-to \
    disposition-notification-to return-receipt-to dkim-signature autocrypt";
/// Mail readers show these beside the From, or in its place.
const OTHER_SENDERS: &str = "sender resent-from resent-sender";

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

/// Whether the From header can stay as it is written.
pub fn keeps_from(header: &Header, choice: &Choice, rules: &RuleSet) -> bool {
    let is_chosen = |it: &Mailbox| address::usable(&it.email).as_ref() == Some(&choice.from.email);
    choice.from.name.is_none()
        && mailboxes(header, "From").first().is_some_and(is_chosen)
        && !has_unchecked_senders(header, rules)
}

/// Under a restriction, a header must name no sender but the one who was checked, and those allowed.
fn has_unchecked_senders(header: &Header, rules: &RuleSet) -> bool {
    let is_restricted = rules.iter().any(|rule| rule.allowed_from.is_some());
    let is_allowed = |field| {
        let named = mailboxes(header, field);
        (named.len() == header.all(field).count())
            && named.iter().all(|it| rules.forbidding_sender(&it.email).is_none())
    };
    is_restricted
        && (mailboxes(header, "From").len() != 1
            || header.all("From").count() != 1
            || !OTHER_SENDERS.split(' ').all(is_allowed))
}

/// The same for a kept [`Original`].
pub fn names_unchecked_senders(message: &[u8], rules: &RuleSet) -> bool {
    has_unchecked_senders(&Header::split_as_written(message).0, rules)
}

fn mailboxes(header: &Header, field: &str) -> Vec<Mailbox> {
    address::with_whole_names(address::mailboxes(header, field, Unlabelled::default()))
}

/// `data` with lines that SMTP can carry. `root` is its tree of parts, if it has one.
pub fn with_smtp_lines<'a>(
    data: &'a [u8],
    root: Option<&Part>,
    changes: &mut Changes,
) -> Result<Cow<'a, [u8]>, Rejection> {
    if !has_bare_lf(data) {
        return Ok(data.into());
    }
    let mut files = Vec::new();
    root.map_or(Ok(()), |root| find_endangered_files(root, false, &mut files))?;
    changes.note_for_all(match files.is_empty() {
        true => "lines that end in a bare LF end in CRLF",
        false => "a file that came as raw bytes is encoded as base64",
    });
    Ok(with_crlf(&local::with_parts_encoded(data, &files)).into())
}

fn has_bare_lf(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes).any(|at| at == 0 || bytes[at - 1] != b'\r')
}

/// Adds the parts that a CR before each LF would turn into other bytes. Fails if a signature covers
/// one, since encoding it would break that.
fn find_endangered_files<'p, 'a>(
    part: &'p Part<'a>,
    is_signed: bool,
    files: &mut Vec<&'p Part<'a>>,
) -> Result<(), Rejection> {
    for (index, child) in part.children.iter().enumerate().filter(|_| !part.is_rewritten) {
        let is_covered = index == 0 && part.media_type() == "multipart/signed";
        find_endangered_files(child, is_signed || is_covered, files)?;
    }
    if !local::is_raw_file(part) || part.is_message() || !has_bare_lf(part.body) {
        return Ok(());
    }
    let is_binary = part.body.contains(&0)
        || !part.media_type().starts_with("text/")
            && (part.encoding == Encoding::Binary || str::from_utf8(part.body).is_err());
    // In a message that ends all its lines so, the LFs of a readable part are line ends too.
    let differs = part.header.fields.first().is_some_and(|field| field.value.ends_with(b"\r\n"));
    match is_signed {
        true if is_binary => {
            let reason = format!(
                "{} is signed as raw bytes, which SMTP cannot carry; encode it before signing",
                part.description()
            );
            return Err(Rejection { code: 554, status: "5.6.3", reason });
        }
        false if is_binary || differs => files.push(part),
        _ => {}
    }
    Ok(())
}

/// `message` with its header edited, and with no field that would show a blind recipient. Its lines
/// end in CRLF, and it has passed [`mime::top`].
pub fn edited(
    message: &[u8],
    edits: &HeaderEdits,
    unlabelled: Unlabelled,
    changes: &mut Changes,
) -> Vec<u8> {
    let (header, body) = match Header::split_as_written(message) {
        written if written.0.ends_in_empty_line => written,
        _ => Header::split(message),
    };
    let blind = blind_addresses(edits.recipients);
    let signatures = header.all("DKIM-Signature").collect::<Vec<_>>().concat().to_ascii_lowercase();
    let why_left_out = |HeaderField { name, value, .. }: &HeaderField| {
        let lower = name.to_ascii_lowercase();
        let is_authors = is_listed(name, AUTHORS_FIELDS)
            || ["content-", "list-"].iter().any(|it| has_prefix(name, it));
        let is_signed = || memchr::memmem::find(&signatures, lower.as_bytes()).is_some();
        if is_listed(name, "bcc resent-bcc") {
            Some("is left out")
        } else if edits.removed.iter().any(|removed| pattern::fits(removed, &lower)) {
            Some("is removed by a rule")
        } else if edits.sender.is_some() && is_listed(name, OTHER_SENDERS) {
            Some("is left out, as the From is replaced")
        } else if !is_authors && names_any(&unlabelled.field(value), &blind) && !is_signed() {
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
            out.extend_from_slice(&[field.label, &field.folded_value()].concat());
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
