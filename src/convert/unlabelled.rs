//! Turns bytes into text where the message names no charset for them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::header::unfold;
use super::{charset, line, rfc2047};

/// The charsets in which bodies and header fields are read when they name none.
#[derive(Clone, Copy)]
pub struct Unlabelled {
    body: &'static Encoding,
    header: &'static Encoding,
}

impl Default for Unlabelled {
    fn default() -> Self {
        Self { body: UTF_8, header: UTF_8 }
    }
}

impl Unlabelled {
    /// Gives every byte a character of its own, whatever the config says.
    pub const LOSSLESS: Self = Self { body: WINDOWS_1252, header: WINDOWS_1252 };

    /// `first_label` is the charset of the message's first part, and `configured` the listener's.
    pub fn new(first_label: Option<String>, configured: Option<&'static Encoding>) -> Self {
        let body = configured.unwrap_or(UTF_8);
        // PHP's mail() and bsd-mailx write the subject raw, in the charset of the body.
        let declared = first_label.filter(|label| charset::is_known(label));
        let declared = declared.and_then(|label| Encoding::for_label(label.as_bytes()));
        Self { body, header: declared.unwrap_or(body).output_encoding() }
    }

    /// encoding_rs takes a byte order mark for a label: PowerShell writes its logs in UTF-16.
    pub fn body(self, bytes: &[u8]) -> Cow<'_, str> {
        self.body.decode(bytes).0
    }

    /// A header is UTF-8 (RFC 6532) unless it cannot be, or has ISO-2022's escapes.
    pub fn header(self, bytes: &[u8]) -> Cow<'_, str> {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\x1b') => text.into(),
            _ => self.header.decode_without_bom_handling(bytes).0,
        }
    }

    /// An unstructured field as a reader sees it.
    pub fn field(self, raw: &[u8]) -> String {
        line::one_line(&rfc2047::decode(&self.header(&unfold(raw))))
    }
}
