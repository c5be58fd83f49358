//! What `sendmail` must know of a message in order to pass it over SMTP with its meaning unchanged.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;

use super::changes::Changes;
use super::header::{Header, MAX_HEADER_BYTES};
use super::part::Part;
use super::rejection::Rejection;
use super::{mime, transfer};

/// As many bytes as fill a line of base64 (RFC 2045, 6.8).
const BYTES_PER_LINE: usize = 57;

/// A message, split into header and body just where [`convert`](super::convert) would split it.
pub struct SplitMessage<'a> {
    /// Each name with its value as written: folded, and with its line end.
    pub fields: Vec<(&'a str, &'a [u8])>,
    pub body: &'a [u8],
}

pub fn split_message(data: &[u8]) -> Result<SplitMessage<'_>, Rejection> {
    let mut room = MAX_HEADER_BYTES;
    let (header, body) = Header::split(mime::without_file_marks(data)?, &mut room)?;
    header.check_hides_bcc(body)?;
    let fields = header.fields.iter().map(|field| (field.name, field.value)).collect();
    Ok(SplitMessage { fields, body })
}

/// The message with base64 in place of each file that was put in as raw bytes, which a change of
/// line ends would damage. A message that cannot be parsed is left for the relay to refuse.
pub fn with_raw_files_encoded(data: &[u8]) -> Cow<'_, [u8]> {
    let root = mime::top(data).and_then(|_| mime::parse(data, &mut Changes::default()));
    let Ok(root) = root else { return data.into() };
    let mut files = Vec::new();
    find_raw_files(&root, &mut files);
    with_parts_encoded(data, &files)
}

fn find_raw_files<'p, 'a>(part: &'p Part<'a>, files: &mut Vec<&'p Part<'a>>) {
    part.children.iter().for_each(|child| find_raw_files(child, files));
    files.extend(is_raw_file(part).then_some(part));
}

/// Its bytes are not lines of text, and no transfer encoding guards them.
pub(super) fn is_raw_file(part: &Part) -> bool {
    let is_lines = ["text/", "message/"].iter().any(|kind| part.media_type().starts_with(kind));
    let encoding = &part.transfer_encoding;
    let is_raw = encoding == "binary" || transfer::changes_nothing(encoding) && !is_lines;
    is_raw && !part.is_multipart() && !part.body.is_empty()
}

/// `data` with base64 for the bodies of these `parts`, which lie in it in this order.
pub(super) fn with_parts_encoded<'a>(data: &'a [u8], parts: &[&Part]) -> Cow<'a, [u8]> {
    let mut edits = Vec::new();
    parts.iter().for_each(|part| encode(part, data, &mut edits));
    if edits.is_empty() {
        return data.into();
    }
    let (mut out, mut done) = (Vec::new(), 0);
    for (range, replacement) in edits {
        out.extend_from_slice(&data[done..range.start]);
        out.extend_from_slice(replacement.as_bytes());
        done = range.end;
    }
    out.extend_from_slice(&data[done..]);
    out.into()
}

/// Adds to `edits`, in order, the ranges of `data` to replace and the text for each.
fn encode(part: &Part, data: &[u8], edits: &mut Vec<(Range<usize>, String)>) {
    let Some(first_field) = part.header.fields.first() else { return };
    let range = |piece: &[u8]| {
        let start = piece.as_ptr().addr() - data.as_ptr().addr();
        start..start + piece.len()
    };
    const FIELD: &str = "Content-Transfer-Encoding";
    if part.header.first(FIELD).is_none() {
        let start = range(first_field.name.as_bytes()).start;
        edits.push((start..start, format!("{FIELD}: base64\r\n")));
    }
    edits.extend(part.header.all(FIELD).map(|value| (range(value), " base64\r\n".into())));
    let encode = |bytes| base64::engine::general_purpose::STANDARD.encode(bytes) + "\r\n";
    edits.push((range(part.body), part.body.chunks(BYTES_PER_LINE).map(encode).collect()));
}
