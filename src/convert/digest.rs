//! What tells a retry from a new message: its identity, and a digest of what a reader sees.
//!
//! Receipts store the digest, so whatever changes its value needs a new [`VERSION`].

use mail_parser::DateTime;

use super::header::{Header, unfold};
use super::layout::Layout;
use super::links::Targets;
use super::unlabelled::Unlabelled;
use crate::mail::Envelope;

const VERSION: &[u8] = b"bird-relay content 1";

/// What tells a retry from a new message with equal content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// `X-Bird-Idempotency-Key`.
    Key(String),
    /// The name that the relay gave its file in a pickup folder.
    File(String),
    /// The key of a message that is in such a file.
    KeyInFile(String),
    /// Message-ID, else the top Received, else Date, with the header's name in front.
    Header(String),
    None,
}

pub fn identity(header: &Header) -> Identity {
    if let Some(key) = header.token("X-Bird-Idempotency-Key") {
        return Identity::Key(key);
    }
    let named = |name| header.token(name).map(|value| format!("{name}: {value}"));
    let found = ["Message-ID", "Received", "Date"].into_iter().find_map(named);
    found.map_or(Identity::None, Identity::Header)
}

/// When the message was written, in seconds since 1970: by its Date, else by its oldest Received.
///
/// A time that cannot be read gets a number made from its text, so that it is near no other. The
/// number is small enough for Redis's scripts to print exactly.
pub fn date(header: &Header) -> Option<i64> {
    let received = || Some(String::from_utf8_lossy(&unfold(header.all("Received").last()?)).into());
    let field: String = header.token("Date").or_else(received)?;
    let text = field.rsplit(';').next().unwrap_or_default().trim();
    let read = |end| DateTime::parse_rfc822(&format!("{text}{end}")).filter(DateTime::is_valid);
    let hash = blake3::hash(field.as_bytes());
    let stand_in = u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])) >> 19;
    Some(read("\n").or_else(|| read(" +0000\n")).map_or(stand_in as i64, |it| it.to_timestamp()))
}

struct Digest(blake3::Hasher);

impl Digest {
    /// The tag and the length keep one item from passing for two.
    fn put(&mut self, tag: u8, bytes: &[u8]) {
        self.0.update(&[tag]).update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    }

    fn put_index(&mut self, tag: u8, index: usize) {
        self.put(tag, &(index as u64).to_le_bytes());
    }
}

fn of_header(envelope: &Envelope, header: &Header) -> Digest {
    let mut digest = Digest(blake3::Hasher::new());
    digest.put(b'v', VERSION);
    for (tag, name) in [(b'f', "From"), (b'r', "Reply-To"), (b's', "Subject")] {
        for value in header.all(name) {
            digest.put(tag, Unlabelled::lossless().field(value).as_bytes());
        }
    }
    if header.token("From").is_none() {
        digest.put(b'f', envelope.mail_from.as_bytes());
    }
    digest
}

/// For a message whose parts cannot be read, and whose `body` goes to an SMTP host as it is.
pub fn of_raw(envelope: &Envelope, header: &Header, body: &[u8]) -> [u8; 32] {
    let mut digest = of_header(envelope, header);
    digest.put(b'w', body);
    digest.0.finalize().into()
}

pub fn of(envelope: &Envelope, header: &Header, layout: &Layout) -> [u8; 32] {
    let mut digest = of_header(envelope, header);
    // A link counts as the file that it points at: clients make up new ids each time they send.
    let targets = Targets::of(&layout.files);
    for text in &layout.texts {
        let (tag, bytes) = (if text.is_html { b'h' } else { b't' }, text.canonical());
        let mut done = 0;
        for link in targets.links(if targets.is_empty() { &[] } else { bytes }) {
            if let Some(file) = link.file {
                digest.put(tag, &bytes[done..link.range.start]);
                digest.put_index(b'l', file);
                done = link.range.end;
            }
        }
        digest.put(tag, &bytes[done..]);
    }
    layout.views.plain.iter().for_each(|index| digest.put_index(b'P', *index));
    layout.views.rich.iter().for_each(|index| digest.put_index(b'R', *index));
    for file in &layout.files {
        let name = file.canonical_name.as_ref().filter(|name| Some(*name) != file.id.as_ref());
        digest.put(b'n', name.map_or(&[], |name| name.as_bytes()));
        digest.put(b'y', file.content_type.as_bytes());
        digest.put(b'b', &file.bytes);
    }
    layout.unread.iter().for_each(|file| digest.put(b'u', &file.bytes));
    digest.0.finalize().into()
}
