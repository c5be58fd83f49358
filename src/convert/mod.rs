//! Turns an envelope and its MIME message into what its upstreams take, or refuses it with the
//! cause. Does no I/O.
//!
//! [`convert`] takes these steps, each in the file of that name:
//!
//! 1. `saved` undoes what a file does to a message. `screen` checks the limits, and `mime` has mail-parser
//!    divide it into a tree of parts.
//! 2. `recipients` reads the envelope. `versions` applies the rules to each recipient, and with
//!    `sender` and `forwarded_headers` reads the top header.
//! 3. `layout` decides which parts are bodies and which are files.
//! 4. `digest` hashes what a reader would see, so that a client's retry can be recognised.
//! 5. `body` makes one text, one HTML and the attachments, and `size` checks that they fit.
//! 6. If Bird cannot carry that, `versions` is asked again, for the rules about such mail.
//! 7. `original` edits the header of what goes to an SMTP host.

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
mod links;
mod local;
mod local_message;
mod locations;
mod mime;
mod original;
mod parameters;
mod part;
mod recipients;
mod rejection;
mod rfc2047;
mod rules;
mod saved;
mod screen;
mod sender;
mod size;
mod text;
mod transfer;
mod unlabelled;
mod validate;
mod versions;

pub use self::address::is_address;
use self::changes::Changes;
pub use self::charset::Charset;
pub use self::content::{Address, Attachment, Content, MAX_REQUEST_BYTES, Tag};
pub use self::digest::Identity;
pub use self::forwarded_headers::{MAX_HEADERS, MAX_VALUE_CHARS, is_converted};
use self::header::Header;
use self::layout::Layout;
pub use self::local_message::{LocalMessage, addresses_in, without_line_end};
pub use self::original::{
    Original, decoded_headers, envelope_sender, names_unchecked_senders, with_sender,
};
use self::part::Part;
pub use self::recipients::{MAX_ENVELOPE_RECIPIENTS, accept_recipient, resolve_recipient};
pub use self::rejection::Rejection;
pub use self::rules::{MailRules, Rules, SenderRule};
pub use self::sender::{Choice, Claims, check_allowed_from, configured_sender};
pub use self::size::MAX_MESSAGE_BYTES;
use self::unlabelled::Unlabelled;
pub use self::validate::{check_sender, unsupported_target};
pub use self::versions::Version;
use crate::mail::{Envelope, line};
use crate::rules::Rulings;
pub use crate::rules::{Category, SendOptions, SignedMail};

const MAX_SUBJECT_CHARS: usize = 998;
/// A message that has passed more servers than this is going in circles (RFC 5321, 6.3).
const MAX_RECEIVED: usize = 50;
const WAY_OUT: &str = "; a rule with when.unconvertible can send it through an SMTP host";

/// A message in the forms that its upstreams take, and what is needed to recognise a retry of it.
#[derive(Clone, Debug)]
pub struct Converted {
    /// For Bird. With the `originals` they have the envelope's recipients, resolved, each once.
    pub versions: Vec<Version>,
    /// That of the first version. [`Version::apply_to`] makes it that of another. With no version
    /// it has only the subject.
    pub content: Content,
    /// For SMTP hosts.
    pub originals: Vec<Original>,
    /// It is sound, and Bird cannot carry it.
    pub is_unconvertible: bool,
    pub rulings: Rulings,
    /// The From as it was submitted.
    pub submitted_from: String,
    pub message_id: Option<String>,
    pub identity: Identity,
    /// By which a later message with the same Message-ID and content differs from a retry. `None` if
    /// it has neither a Date nor a Received header.
    pub date: Option<i64>,
    /// Of the decoded content: not of MIME boundaries, trace headers, the envelope or the config.
    pub digest: [u8; 32],
    /// What was changed or dropped, in words. Never quotes a body.
    pub changes: Vec<String>,
}

pub fn convert(envelope: &Envelope, data: &[u8], rules: &Rules) -> Result<Converted, Rejection> {
    let mut changes = Changes::default();
    let (data, store) = (&saved::restored(data, &mut changes)?, mime::Store::new());
    let (header, body) = mime::top(data)?;
    let header = &header;
    // An SMTP host may be given a message whose parts cannot be read.
    let root = mime::parse(data, &store, &mut changes);
    if header.all("Received").count() > MAX_RECEIVED {
        let reason = format!("a mail loop: the message has over {MAX_RECEIVED} Received headers");
        return Err(Rejection { code: 554, status: "5.4.6", reason });
    }
    let label = root.as_ref().ok().and_then(|root| root.first_leaf().content_type.charset());
    let unlabelled = Unlabelled::new(label, rules.charset);

    let recipients = recipients::sort(envelope, header, unlabelled, rules.mail, &mut changes)?;
    let author = sender::author(header, unlabelled, &mut changes);
    let from = author.as_ref().map_or(&envelope.mail_from, |author| &author.email);
    let message = versions::Message {
        header,
        unlabelled,
        author: author.as_ref(),
        claims: Claims { from, mail_from: &envelope.mail_from },
        recipients: &recipients,
    };
    let draft = |is_unconvertible| {
        let mut changes = changes.clone();
        let plan = versions::plan(&message, rules, is_unconvertible, &mut changes)?;
        Ok::<_, Rejection>(Draft::new(envelope, &message, root.as_ref(), plan, changes))
    };
    let mut chosen = draft(false)?;
    let is_unconvertible = root.is_ok() && chosen.body.is_err();
    if is_unconvertible && rules.set.iter().any(|rule| rule.when.unconvertible.is_some()) {
        chosen = draft(true)?;
    }

    let Draft { plan, versions, subject, digest, body: content, mut changes } = chosen;
    let content = match content {
        _ if !plan.goes_to_bird() => Content::default(),
        Err(Rejection { code, status, reason }) if is_unconvertible => {
            return Err(Rejection { code, status, reason: reason + WAY_OUT });
        }
        content => content?,
    };
    let mut originals = Vec::new();
    if plan.goes_by_smtp() {
        let bytes = original::with_smtp_lines(data, root.as_ref().ok(), &mut changes)?;
        originals = plan.originals(&message, &bytes, &mut changes);
    }
    Ok(Converted {
        versions,
        content: Content { subject, ..content },
        originals,
        is_unconvertible,
        changes: changes.into_list(plan.goes_to_bird()),
        rulings: plan.rulings,
        submitted_from: from.clone(),
        message_id: message_id(header),
        identity: digest::identity(header),
        date: digest::date(header),
        digest: digest.unwrap_or_else(|| digest::of_raw(envelope, header, body)),
    })
}

/// What Bird would get under one plan.
struct Draft {
    plan: versions::Plan,
    versions: Vec<Version>,
    subject: String,
    /// `None` if the parts cannot be read.
    digest: Option<[u8; 32]>,
    /// All of the content but its subject.
    body: Result<Content, Rejection>,
    changes: Changes,
}

impl Draft {
    fn new(
        envelope: &Envelope,
        message: &versions::Message,
        root: Result<&Part, &Rejection>,
        plan: versions::Plan,
        mut changes: Changes,
    ) -> Self {
        let versions::Message { header, unlabelled, .. } = *message;
        let versions = plan.versions(message, &mut changes);
        let subject = subject(header, unlabelled, &mut changes);
        let root = root.map_err(Rejection::clone);
        let layout = root.and_then(|root| Layout::of(root, unlabelled, plan.signed, &mut changes));
        let digest = layout.as_ref().ok().map(|layout| digest::of(envelope, header, layout));
        let body = layout.and_then(|layout| {
            let body::Body { text, html, attachments } = body::compose(layout, &mut changes)?;
            let mut content = Content { text, html, attachments, ..Content::default() };
            versions.first().inspect(|first| first.apply_to(&mut content));
            size::check_converted(&content).map(|()| content)
        });
        Self { plan, versions, subject, digest, body, changes }
    }
}

/// The envelope that a message implies, as `sendmail -t` reads it: From, and To, Cc and Bcc.
pub fn implied_envelope(data: &[u8]) -> Result<Envelope, Rejection> {
    let data = saved::restored(data, &mut Changes::default())?;
    let (header, _) = mime::top(&data)?;
    let named = |field| address::mailboxes(&header, field, Unlabelled::default());
    let recipients = ["To", "Cc", "Bcc"].into_iter().flat_map(named);
    let from = named("From").into_iter().next().map(|from| from.email).unwrap_or_default();
    Ok(Envelope::new(from, recipients.map(|mailbox| mailbox.email).collect()))
}

/// The From, the subject and the Message-ID of a message that is refused, as far as they can be read.
pub fn heading(data: &[u8]) -> (String, String, Option<String>) {
    let (unlabelled, changes) = (Unlabelled::default(), &mut Changes::default());
    let data = saved::restored(data, changes).unwrap_or_default();
    let header = mime::top(&data).map(|(header, _)| header).unwrap_or_default();
    let from = sender::author(&header, unlabelled, changes).map(|author| author.email);
    (from.unwrap_or_default(), subject(&header, unlabelled, changes), message_id(&header))
}

fn message_id(header: &Header) -> Option<String> {
    header.token("Message-ID").map(|id| line::cut(&id, 998).to_owned())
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
