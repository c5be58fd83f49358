//! Decodes base64, quoted-printable and uuencode, as leniently as mail readers do.

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode_char;

use super::header::{lines, without_line_end};

/// `None` unless it is sound. Scripts that encode a file piece by piece leave padding in the middle.
pub fn base64(encoded: &[u8]) -> Option<Vec<u8>> {
    // mail-parser drops a digit that is left over, and takes a word after the padding for more digits.
    let digits = |run: &[u8]| run.iter().filter(|byte| **byte > b' ').count();
    let mut runs = encoded.split(|byte| *byte == b'=').map(digits);
    let is_whole = runs
        .next_back()
        .is_some_and(|last| last % 4 == 0 || last % 4 != 1 && !encoded.contains(&b'='));
    base64_decode(encoded).filter(|_| is_whole && runs.all(|count| count % 4 != 1))
}

pub fn is_base64_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(byte)
}

/// Ignores foreign characters (RFC 2045, 6.8), unless they are the two digits of base64 for URLs.
pub fn base64_digits(encoded: &[u8]) -> Vec<u8> {
    let is_for_urls = memchr::memchr2(b'+', b'/', encoded).is_none();
    let digits = encoded.iter().map(|byte| match byte {
        b'-' if is_for_urls => b'+',
        b'_' if is_for_urls => b'/',
        _ => *byte,
    });
    base64_decode(&Vec::from_iter(digits.filter(is_base64_digit))).unwrap_or_default()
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

/// The name in a line such as `begin 644 stock.pdf`.
pub fn uuencoded_name(line: &[u8]) -> Option<&[u8]> {
    let mut words = line.strip_prefix(b"begin ")?.trim_ascii().splitn(2, |byte| *byte == b' ');
    words
        .next()
        .filter(|mode| mode.len() >= 3 && mode.iter().all(|it| (b'0'..=b'7').contains(it)))
        .and(words.next())
}

/// Decodes the lines that follow a `begin` line. Also gives their length, with the `end` line. `None`
/// unless each is as long as it says, and only the last ones say less than the first.
pub fn uuencode(encoded: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut decoded, mut length, mut counts) = (Vec::new(), 0, Vec::new());
    // Trailing spaces, which stand for zeros, are often lost on the way. A backtick is used so that they are not.
    let (mut has_short_line, mut has_backtick) = (false, false);
    for whole in lines(encoded) {
        let line = without_line_end(whole);
        length += whole.len();
        if line.trim_ascii_end() == b"end" {
            let is_ended = counts.pop_if(|last| *last == 0).is_some();
            let is_sound =
                matches!(counts[..], [] | [_]) || matches!(counts[..], [full, last] if last < full);
            return (is_sound && (!has_short_line || is_ended && !has_backtick))
                .then_some((decoded, length));
        }
        if line.iter().any(|byte| !(b' '..=b'`').contains(byte))
            || decoded.len() > encoded.len()
            || counts.len() > 3
        {
            return None;
        }
        let digit = |at: usize| line.get(at).map_or(0, |byte| byte.wrapping_sub(b' ') & 63);
        let count = usize::from(digit(0));
        has_short_line |= count > 0 && line.len() <= (count * 4).div_ceil(3);
        has_backtick |= count > 0 && line.contains(&b'`');
        counts.extend((counts.last() != Some(&count)).then_some(count));
        decoded.extend((0..count).map(|index| {
            let (at, shift) = (1 + index / 3 * 4 + index % 3, 2 * (index % 3));
            digit(at) << (2 + shift) | digit(at + 1) >> (4 - shift)
        }));
    }
    None
}
