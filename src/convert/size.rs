//! Keeps every request within Bird's limit, both as JSON and as the message that Bird generates.

use super::content::{Content, MAX_REQUEST_BYTES};
use super::rejection::Rejection;

/// The SIZE to advertise: a message of this size whose bulk is base64 attachments fits.
pub const MAX_MESSAGE_BYTES: u64 = 19_500_000;

/// For all but bodies and files: 76 mailboxes, the subject, 25 headers, 20 file names and the
/// metadata, each at its longest, in four-byte characters, and encoded for a header.
const RESERVED_BYTES: usize = 450_000;
const ROOM: usize = MAX_REQUEST_BYTES - RESERVED_BYTES;

pub fn check_submitted(bytes: usize) -> Result<(), Rejection> {
    if bytes as u64 > MAX_MESSAGE_BYTES {
        let reason = format!("the message exceeds the limit of {MAX_MESSAGE_BYTES} bytes");
        return Err(Rejection::too_large(reason));
    }
    Ok(())
}

/// Refuses text that has grown past any message, before it is copied again.
pub fn check_decoded(bytes: usize) -> Result<(), Rejection> {
    if bytes as u64 > MAX_MESSAGE_BYTES { check_attached(bytes) } else { Ok(()) }
}

/// Refuses content that cannot fit, before memory is spent on encoding it.
pub fn check_attached(bytes: usize) -> Result<(), Rejection> {
    check(with_line_ends(bytes / 3 * 4))
}

pub fn check_converted(content: &Content) -> Result<(), Rejection> {
    let files: usize =
        content.attachments.iter().map(|file| with_line_ends(file.content.len())).sum();
    let bodies = || [&content.text, &content.html].into_iter().flatten();
    // No byte of a body grows to more than 7, so only a message near the limit is counted exactly.
    check(files + bodies().map(|body| 7 * body.len()).sum::<usize>())
        .or_else(|_| check(files + bodies().map(|body| max_encoded_size(body)).sum::<usize>()))
}

/// Base64 digits with a CRLF after every 76.
fn with_line_ends(digits: usize) -> usize {
    digits + 2 * digits.div_ceil(76)
}

/// The most that a body takes as a JSON string, as quoted-printable or as base64.
fn max_encoded_size(body: &str) -> usize {
    let escaped: usize = body
        .bytes()
        .map(|byte| match byte {
            // As CRLF, perhaps after a space that has to be escaped.
            b'\n' => 4,
            b'"' | b'\\' | b'\t' | b'=' | 0x7f.. => 3,
            ..0x20 => 6,
            _ => 1,
        })
        .sum();
    (escaped + escaped.div_ceil(24)).max(with_line_ends(body.len().div_ceil(3) * 4))
}

fn check(bytes: usize) -> Result<(), Rejection> {
    if bytes > ROOM {
        return Err(Rejection::too_large(format!(
            "once encoded, the message takes about {} bytes, past Bird's limit of \
             {MAX_REQUEST_BYTES}",
            bytes + RESERVED_BYTES
        )));
    }
    Ok(())
}
