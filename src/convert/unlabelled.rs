//! Turns bytes into text where the message names no charset for them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::charset::Charset;
use super::header::unfold;
use super::{line, rfc2047};

/// The charsets in which bodies and header fields are read when they name none.
#[derive(Clone, Copy)]
pub struct Unlabelled {
    body: Charset,
    header: Charset,
}

impl Default for Unlabelled {
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl Unlabelled {
    /// Gives every byte a character of its own, whatever the config says.
    pub fn lossless() -> Self {
        Self::new(None, Some(Charset::of(WINDOWS_1252)))
    }

    /// `first` is the charset of the message's first part, and `configured` the listener's.
    pub fn new(first: Option<Charset>, configured: Option<Charset>) -> Self {
        // PHP's mail() and bsd-mailx write the subject raw, in the charset of the body.
        let header = first.into_iter().chain(configured).find(Charset::can_hold_ascii);
        Self {
            body: configured.unwrap_or(Charset::of(UTF_8)),
            header: header.unwrap_or(Charset::of(UTF_8)),
        }
    }

    /// A byte order mark is a label: PowerShell writes its logs in UTF-16. After it comes the text's `own`.
    pub fn body(self, bytes: &[u8], own: Option<Charset>) -> Cow<'_, str> {
        let marked = Encoding::for_bom(bytes).map(|(encoding, _)| Charset::of(encoding));
        marked.or(own).unwrap_or(self.body).decode(bytes)
    }

    /// A header is UTF-8 (RFC 6532) unless it cannot be, or has ISO-2022's escapes.
    pub fn charset_of(self, field: &[u8]) -> Charset {
        match str::from_utf8(field) {
            Ok(text) if !text.contains('\x1b') => Charset::of(UTF_8),
            _ => self.header,
        }
    }

    /// An unstructured field as a reader sees it.
    pub fn field(self, raw: &[u8]) -> String {
        line::one_line(&rfc2047::decode(&unfold(raw), self))
    }
}
