//! Decodes the encoded words of RFC 2047, which carry non-ASCII text in header fields.
//!
//! mail-parser decodes each word alone, which breaks the characters that JavaMail and .NET cut between
//! two words, and by a table of charsets of its own.

use std::borrow::Cow;

use memchr::{memchr_iter, memmem};

use super::charset::Charset;
use super::decoders;
use super::header::is_listed;
use super::unlabelled::Unlabelled;

/// Scripts that encode a subject as they would a body leave its question marks as they are.
const STRAY_QUESTION_MARKS: usize = 8;

pub enum Piece<'a> {
    Plain(Cow<'a, str>),
    /// A run of encoded words.
    Decoded(String),
}

struct Word<'a> {
    label: &'a str,
    bytes: Vec<u8>,
}

/// The word at the start of `text`, and what follows it.
fn word(text: &[u8]) -> Option<(Word<'_>, &[u8])> {
    let mut sections = text.strip_prefix(b"=?")?.splitn(3, |byte| *byte == b'?');
    let (label, encoding, rest) = (sections.next()?, sections.next()?, sections.next()?);
    // RFC 2231, 5: a language may follow the charset.
    let label =
        str::from_utf8(label).ok()?.trim().split('*').next().filter(|it| !it.contains(' '))?;
    let mut marks = memchr_iter(b'?', rest).take(1 + STRAY_QUESTION_MARKS);
    let is_end = |at: &usize| rest[*at..].starts_with(b"?=");
    let starts_next = |at: &usize| rest[..*at].ends_with(b" =") || rest[..*at].ends_with(b"\t=");
    let (payload, after) = match marks.find(|at| is_end(at) || starts_next(at)).filter(is_end) {
        Some(at) => (&rest[..at], &rest[at + 2..]),
        // A word that was cut short, or never closed.
        None => {
            Charset::named(label)?;
            let (payload, after) = rest.split_at(
                rest.iter().position(|byte| b" \t?".contains(byte)).unwrap_or(rest.len()),
            );
            (payload, after.strip_prefix(b"?").unwrap_or(after))
        }
    };
    let bytes = match encoding {
        b"b" | b"B" => decoders::base64_digits(payload),
        b"q" | b"Q" => {
            let spaced = Vec::from_iter(payload.split(|byte| b"_ ".contains(byte)));
            decoders::quoted_printable(&spaced.join(&b"=20"[..]))
        }
        _ => return None,
    };
    Some((Word { label, bytes }, after))
}

pub fn pieces(field: &[u8], unlabelled: Unlabelled) -> Vec<Piece<'_>> {
    let (raw, mut pieces, mut done) = (unlabelled.charset_of(field), Vec::new(), 0);
    for start in memmem::find_iter(field, b"=?") {
        let Some((first, mut rest)) = (start >= done).then(|| word(&field[start..])).flatten()
        else {
            continue;
        };
        let mut run = vec![first];
        while let Some((next, after)) = word(rest.trim_ascii_start()) {
            let last = run.last_mut().expect("it has the first");
            // Each word in ISO-2022 or UTF-7 is whole, and starts anew.
            let is_whole =
                next.bytes.starts_with(b"\x1b") || next.label.to_lowercase().contains("utf-7");
            match next.label.eq_ignore_ascii_case(last.label) && !is_whole {
                true => last.bytes.extend(next.bytes),
                false => run.push(next),
            }
            rest = after;
        }
        // Bytes that stand raw in a word are in its charset. But for UTF-8, that is the rule for raw bytes.
        let has_raw_bytes = !field[start..field.len() - rest.len()].is_ascii();
        let text = |Word { label, bytes }: &Word| {
            let labelled =
                Charset::labelled(label).filter(|_| !(has_raw_bytes && is_listed(label, "utf-8")));
            labelled.unwrap_or_else(|| unlabelled.charset_of(bytes)).decode(bytes).into_owned()
        };
        pieces.extend([
            Piece::Plain(raw.decode(&field[done..start])),
            Piece::Decoded(run.iter().map(text).collect()),
        ]);
        done = field.len() - rest.len();
    }
    pieces.push(Piece::Plain(raw.decode(&field[done..])));
    pieces
}

pub fn decode(field: &[u8], unlabelled: Unlabelled) -> String {
    let text = |piece| match piece {
        Piece::Plain(text) => text,
        Piece::Decoded(text) => Cow::from(text),
    };
    pieces(field, unlabelled).into_iter().map(text).collect()
}
