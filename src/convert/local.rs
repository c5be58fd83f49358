//! What must be known of a local message in order to give it SMTP's line ends with its meaning unchanged.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;

use super::changes::Changes;
use super::part::Part;
use super::rejection::Rejection;
use super::transfer::Encoding;
use super::{mime, saved};

/// As many bytes as fill a line of base64 (RFC 2045, 6.8).
const BYTES_PER_LINE: usize = 57;

/// A message, split into header and body just where [`convert`](super::convert) would split it.
pub struct SplitMessage<'a> {
    /// Each name with its value: folded, and with its line end.
    pub fields: Vec<(&'a str, Vec<u8>)>,
    pub body: &'a [u8],
}

/// For a message that has been through [`prepared`].
pub fn split_message(data: &[u8]) -> Result<SplitMessage<'_>, Rejection> {
    let (header, body) = mime::top(data)?;
    let fields = header.fields.iter().map(|field| (field.name, field.folded_value())).collect();
    Ok(SplitMessage { fields, body })
}

/// The message as it was before it was saved, with base64 in place of each file that was put in as raw
/// bytes, which a change of line ends would damage. One that cannot be parsed is left for the relay to refuse.
pub fn prepared(data: &[u8]) -> Result<Vec<u8>, Rejection> {
    let (changes, store) = (&mut Changes::default(), mime::Store::new());
    let data = saved::restored(data, changes)?;
    let (root, mut files) = (mime::parse(&data, &store, changes), Vec::new());
    root.iter().for_each(|root| find_raw_files(root, &mut files));
    Ok(with_parts_encoded(&data, &files).into_owned())
}

fn find_raw_files<'p, 'a>(part: &'p Part<'a>, files: &mut Vec<&'p Part<'a>>) {
    part.children
        .iter()
        .filter(|_| !part.is_rewritten)
        .for_each(|child| find_raw_files(child, files));
    files.extend(is_raw_file(part).then_some(part));
}

/// Its bytes are not lines of text, and no transfer encoding guards them.
pub(super) fn is_raw_file(part: &Part) -> bool {
    let is_lines = ["text/", "message/"].iter().any(|kind| part.media_type().starts_with(kind));
    let is_raw = part.encoding == Encoding::Binary || part.encoding == Encoding::None && !is_lines;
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
