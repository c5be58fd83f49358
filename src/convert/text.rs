//! One text part as its reader sees it: decoded, with LF line ends and flowed lines joined.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::charset::Charset;
use super::header::{lines, without_line_end};
use super::part::Part;
use super::rejection::Rejection;
use super::size;
use super::unlabelled::Unlabelled;

/// Word puts a long list of namespaces before the charset.
const HEAD_BYTES: usize = 4096;
const BOM: &[u8] = b"\xef\xbb\xbf";

pub struct Text {
    pub is_html: bool,
    pub shown: String,
    /// Some bytes were not in the charset.
    pub is_damaged: bool,
    /// Only white space. Kept, since each level of alternatives asks again.
    is_blank: bool,
    /// The text before decoding, where `shown` depends on the config or has lost something.
    undecoded: Option<Vec<u8>>,
}

impl Text {
    pub fn read(part: &Part, bytes: &[u8], unlabelled: Unlabelled) -> Result<Self, Rejection> {
        let (label, is_html) = (part.content_type.charset(), part.media_type() == "text/html");
        let decoded = match label {
            Some(charset) => charset.decode(bytes),
            None => unlabelled.body(bytes, is_html.then(|| own_charset(bytes)).flatten()),
        };
        size::check_decoded(decoded.len())?;
        let is_changed = decoded.as_bytes() != bytes.strip_prefix(BOM).unwrap_or(bytes);
        let is_damaged = is_changed && decoded.contains(char::REPLACEMENT_CHARACTER);
        let shown = String::from_utf8(normalised(part, decoded.as_bytes()))
            .expect("normalising moves only ASCII and whole characters");
        let undecoded =
            (is_damaged || is_changed && label.is_none()).then(|| normalised(part, bytes));
        let is_blank = shown.trim_start().is_empty();
        Ok(Self { is_html, shown, is_damaged, is_blank, undecoded })
    }

    /// What the digest covers.
    pub fn canonical(&self) -> &[u8] {
        self.undecoded.as_deref().unwrap_or(self.shown.as_bytes())
    }

    pub fn is_blank(&self) -> bool {
        self.is_blank
    }
}

/// Where an HTML's `<meta>` names its charset.
pub fn meta_charset(html: &str) -> Option<Range<usize>> {
    static META: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?is)<!--.*?-->|<meta\s[^<>]*?charset\s*=\s*["']?([\w.:-]+)"#)
            .expect("a constant pattern")
    });
    META.captures_iter(&html[..html.floor_char_boundary(HEAD_BYTES)])
        .find_map(|it| Some(it.get(1)?.range()))
}

fn own_charset(html: &[u8]) -> Option<Charset> {
    let head = String::from_utf8_lossy(&html[..html.len().min(HEAD_BYTES)]);
    Charset::labelled(&head[meta_charset(&head)?]).filter(Charset::can_hold_ascii)
}

fn normalised(part: &Part, text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix(BOM).unwrap_or(text);
    // An inline PGP signature covers the lines as they were sent (RFC 3676, 4.6).
    if part.media_type() == "text/plain"
        && part.content_type.is("format", "flowed")
        && memchr::memmem::find(text, b"-----BEGIN PGP ").is_none()
    {
        return unflow(text, part.content_type.is("delsp", "yes"));
    }
    with_lf(text)
}

pub fn with_lf(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut start = 0;
    for at in memchr::memchr_iter(b'\r', text) {
        if text.get(at + 1) == Some(&b'\n') {
            out.extend_from_slice(&text[start..at]);
            start = at + 1;
        }
    }
    out.extend_from_slice(&text[start..]);
    out
}

pub fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for line in lines(text) {
        match line.ends_with(b"\n") {
            true => out.extend(without_line_end(line).iter().chain(b"\r\n")),
            false => out.extend(line),
        }
    }
    out
}

/// RFC 3676, 4.2. Bird cannot label text as flowed, so each paragraph becomes one line.
fn unflow(text: &[u8], delete_space: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut open_depth = None;
    for whole in lines(text) {
        let line = without_line_end(whole);
        let depth = line.iter().take_while(|byte| **byte == b'>').count();
        let (quotes, content) = line.split_at(depth);
        let content = content.strip_prefix(b" ").unwrap_or(content);
        let is_signature = content == b"-- ";
        if open_depth != Some(depth) || is_signature {
            if open_depth.is_some() {
                out.push(b'\n');
            }
            out.extend_from_slice(quotes);
            if depth > 0 && !content.is_empty() {
                out.push(b' ');
            }
        }
        let is_soft_break = content.ends_with(b" ") && !is_signature;
        let kept =
            if is_soft_break && delete_space { &content[..content.len() - 1] } else { content };
        out.extend_from_slice(kept);
        open_depth = is_soft_break.then_some(depth);
        if !is_soft_break && whole.ends_with(b"\n") {
            out.push(b'\n');
        }
    }
    out
}
