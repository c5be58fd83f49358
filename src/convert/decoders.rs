//! Decodes base64, quoted-printable and uuencode, as leniently as mail readers do.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use mail_parser::decoders::quoted_printable::quoted_printable_decode_char;

use super::header::{lines, without_line_end};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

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
pub fn uuencode(encoded: &[u8]) -> Option<Vec<u8>> {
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
