//! Decodes the encoded words of RFC 2047, which carry non-ASCII text in header fields.
//!
//! mail-parser decodes each word alone, which breaks the characters that JavaMail and .NET cut
//! between two words, so adjacent words are joined here first.

use super::{charset, decoders};

/// Scripts that encode a subject as they would a body leave its question marks as they are.
const STRAY_QUESTION_MARKS: usize = 8;

pub enum Piece<'a> {
    Plain(&'a str),
    /// A run of encoded words.
    Decoded(String),
}

struct Word<'a> {
    label: &'a str,
    bytes: Vec<u8>,
    length: usize,
}

fn word(text: &str) -> Option<Word<'_>> {
    let mut sections = text.strip_prefix("=?")?.splitn(3, '?');
    let (label, encoding, rest) = (sections.next()?, sections.next()?, sections.next()?);
    if label.is_empty() || label.contains(' ') {
        return None;
    }
    let mut marks = rest.match_indices('?').take(1 + STRAY_QUESTION_MARKS);
    let payload = &rest[..marks.find(|(at, _)| rest[*at..].starts_with("?="))?.0];
    let bytes = match encoding {
        "b" | "B" => decoders::base64(payload.as_bytes())?,
        "q" | "Q" => decoders::quoted_printable(payload.replace(['_', ' '], "=20").as_bytes()),
        _ => return None,
    };
    let length = label.len() + payload.len() + "=??Q??=".len();
    // RFC 2231, 5: a language may follow the charset.
    Some(Word { label: label.split('*').next()?, bytes, length })
}

pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let (mut done, mut searched) = (0, 0);
    while let Some(start) = text[searched..].find("=?").map(|at| searched + at) {
        let Some(mut run) = word(&text[start..]) else {
            searched = start + 2;
            continue;
        };
        pieces.push(Piece::Plain(&text[done..start]));
        done = start + run.length;
        let mut decoded = String::new();
        loop {
            let rest = text[done..].trim_ascii_start();
            let Some(next) = word(rest) else { break };
            done = text.len() - rest.len() + next.length;
            // Each ISO-2022 word is whole, and two escapes in a row would be an error.
            if next.label.eq_ignore_ascii_case(run.label) && !next.bytes.starts_with(b"\x1b") {
                run.bytes.extend(next.bytes);
            } else {
                decoded += &charset::labelled(run.label, &run.bytes);
                run = next;
            }
        }
        decoded += &charset::labelled(run.label, &run.bytes);
        pieces.push(Piece::Decoded(decoded));
        searched = done;
    }
    pieces.push(Piece::Plain(&text[done..]));
    pieces
}

pub fn decode(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    for piece in pieces(text) {
        match piece {
            Piece::Plain(text) => decoded += text,
            Piece::Decoded(text) => decoded += &text,
        }
    }
    decoded
}
