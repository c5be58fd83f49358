//! Undoes a part's Content-Transfer-Encoding, or refuses a part that cannot be restored.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use mail_parser::decoders::quoted_printable::quoted_printable_decode_char;

use super::header::{Header, is_listed, lines, without_line_end};
use super::mime::Part;
use super::parameters::Parameterised;
use super::{Rejection, quoted, text};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

/// Python's `encode_base64` adds its field after the `7bit` that `MIMEText` has written.
pub fn encoding_of(header: &Header) -> String {
    let named = header.all("Content-Transfer-Encoding");
    let named = named.map(|field| Parameterised::parse(Some(field)).value);
    named
        .reduce(|first, next| if changes_nothing(&first) { next } else { first })
        .unwrap_or_default()
}

/// Hand-written scripts misspell these encodings, or name a charset.
pub fn changes_nothing(encoding: &str) -> bool {
    const NAMES: &str = "7bit 8bit 7-bit 8-bit 7bits 8bits 8bitmime 7 8 none plain utf-8 us-ascii";
    encoding.is_empty() || is_listed(encoding, NAMES)
}

pub fn decode<'a>(part: &Part<'a>) -> Result<Cow<'a, [u8]>, Rejection> {
    let damaged = |how| Rejection::malformed(format!("{} {how}", part.description()));
    // RFC 5545, 3.1: a calendar's lines end in CRLF, even where the message's own do not.
    let as_lines = || match part.media_type() {
        "text/calendar" => Cow::from(text::with_crlf(part.body)),
        _ => part.body.into(),
    };
    match part.transfer_encoding.as_str() {
        "binary" => Ok(part.body.into()),
        "base64" => {
            let digits = || part.body.iter().filter(|byte| !byte.is_ascii_whitespace()).count();
            if part.is_unclosed && !digits().is_multiple_of(4) {
                return Err(damaged("is cut off in the middle of its base64"));
            }
            base64(part.body).map(Cow::from).ok_or_else(|| damaged("is not valid base64"))
        }
        "quoted-printable" => Ok(quoted_printable(&as_lines()).into()),
        "x-uuencode" | "uuencode" | "x-uue" => {
            uuencode(part.body).map(Cow::from).ok_or_else(|| damaged("is not valid uuencode"))
        }
        other if changes_nothing(other) => Ok(as_lines()),
        other => Err(Rejection::unsupported(format!(
            "{} has the unknown Content-Transfer-Encoding {}",
            part.description(),
            quoted(other)
        ))),
    }
}

pub fn base64(encoded: &[u8]) -> Option<Vec<u8>> {
    let mut digits = Vec::with_capacity(encoded.len());
    lines(encoded).for_each(|line| digits.extend_from_slice(line.trim_ascii()));
    if memchr::memchr3(b' ', b'\t', b'\r', &digits).is_some() {
        digits.retain(|byte| !byte.is_ascii_whitespace());
    }
    let mut decoded = Vec::with_capacity(digits.len() / 4 * 3 + 3);
    let mut start = 0;
    // Scripts that encode a file piece by piece leave padding in the middle.
    for end in memchr::memchr_iter(b'=', &digits).chain([digits.len()]) {
        BASE64.decode_vec(&digits[start..end], &mut decoded).ok()?;
        start = end + 1;
    }
    Some(decoded)
}

/// RFC 2045, 6.7. A stray `=` stands for itself, as its note advises; mail-parser gives up there.
pub fn quoted_printable(encoded: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(encoded.len());
    for line in lines(encoded) {
        let (mut text, line_end) = match line.trim_ascii_end() {
            [text @ .., b'='] => (text, &[][..]),
            text => (text, &line[without_line_end(line).len()..]),
        };
        while let Some(at) = memchr::memchr(b'=', text) {
            decoded.extend_from_slice(&text[..at]);
            let pair = text.get(at + 1..at + 3);
            let byte = pair.and_then(|pair| quoted_printable_decode_char(pair[0], pair[1]));
            decoded.push(byte.unwrap_or(b'='));
            text = &text[at + if byte.is_some() { 3 } else { 1 }..];
        }
        decoded.extend_from_slice(text);
        decoded.extend_from_slice(line_end);
    }
    decoded
}

/// What Outlook and old Unix mailers can be set to send.
fn uuencode(encoded: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    let lines = lines(encoded).map(without_line_end);
    for line in lines.skip_while(|line| !line.starts_with(b"begin ")).skip(1) {
        if line == b"end" {
            return Some(decoded);
        }
        // Trailing spaces, which stand for zeros, are often lost on the way.
        let digit = |at: usize| line.get(at).map_or(0, |byte| byte.wrapping_sub(b' ') & 63);
        let length = usize::from(digit(0));
        if line.iter().any(|byte| !(b' '..=b'`').contains(byte)) || decoded.len() > encoded.len() {
            return None;
        }
        decoded.extend((0..length).map(|index| {
            let (at, shift) = (1 + index / 3 * 4 + index % 3, 2 * (index % 3));
            digit(at) << (2 + shift) | digit(at + 1) >> (4 - shift)
        }));
    }
    None
}
