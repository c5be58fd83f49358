//! Turns an envelope and its MIME message into what Bird takes, or refuses it with the cause.
//! Does no I/O.
//!
//! [`convert`] takes these steps, each in the file of that name:
//!
//! 1. `mime` divides the message into a tree of parts.
//! 2. `recipients`, `sender` and `forwarded_headers` read the envelope and the top header.
//! 3. `layout` decides which parts are bodies and which are files.
//! 4. `digest` hashes what a reader would see, so that a client's retry can be recognised.
//! 5. `body` makes one text, one HTML and the attachments, and `size` checks that they fit.

mod address;
mod attachment;
mod body;
mod changes;
mod charset;
mod content;
mod decoders;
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
mod part;
mod pattern;
mod recipients;
mod rejection;
mod rfc2047;
mod rules;
mod sender;
mod size;
mod text;
mod transfer;
mod unlabelled;
mod validate;

pub use self::address::is_address;
use self::changes::Changes;
pub use self::content::{Address, Attachment, Category, Content, MAX_REQUEST_BYTES, Tag};
pub use self::digest::Identity;
use self::header::Header;
use self::layout::Layout;
pub use self::local::{SplitMessage, split_message, with_raw_files_encoded};
pub use self::pattern::{check_address_pattern, matches as matches_pattern};
pub use self::recipients::{MAX_ENVELOPE_RECIPIENTS, resolve_recipient};
pub use self::rejection::Rejection;
pub use self::rules::{MailRules, Rules, SendOptions, SenderRule, SignedMail};
pub use self::sender::configured_sender;
pub use self::size::MAX_MESSAGE_BYTES;
use self::unlabelled::Unlabelled;
use crate::mail::{Envelope, Recipient};

const MAX_SUBJECT_CHARS: usize = 998;
/// A message that has passed more servers than this is going in circles (RFC 5321, 6.3).
const MAX_RECEIVED: usize = 50;

/// A message in the form that Bird takes, and what is needed to recognise a retry of it.
#[derive(Clone, Debug)]
pub struct Converted {
    /// The envelope's recipients, resolved, each once.
    pub recipients: Vec<Recipient>,
    /// At most 25, the important ones first.
    pub headers: Vec<(String, String)>,
    pub content: Content,
    /// The From as it was submitted, if that of `content` is another.
    pub original_from: Option<String>,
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

pub fn convert(envelope: &Envelope, data: &[u8], rules: &Rules) -> Result<Converted, Rejection> {
    let mut changes = Changes::default();
    let root = mime::parse(data, &mut changes)?;
    let header = &root.header;
    if header.all("Received").count() > MAX_RECEIVED {
        let reason = format!("a mail loop: the message has over {MAX_RECEIVED} Received headers");
        return Err(Rejection { code: 554, status: "5.4.6", reason });
    }
    let unlabelled =
        Unlabelled::new(root.first_leaf().content_type.token("charset"), rules.charset);

    let recipients = recipients::sort(envelope, header, unlabelled, rules.mail, &mut changes)?;
    let sender::Sender { from, original_from, reply_to } =
        sender::choose(envelope, header, unlabelled, rules, &mut changes)?;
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
        original_from,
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
