//! Turns bytes into text by their label, or by the listener's charset where they have none.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use mail_parser::decoders::charsets::DecoderFnc;
use mail_parser::decoders::charsets::map::charset_decoder;

use super::header::{is_listed, unfold};
use super::mime::Part;
use super::{Rules, line, rfc2047};

/// cron and JavaMail put an ASCII label on whatever they are given, so it counts as no label.
const ASCII_LABELS: &str = "us-ascii ascii ansi_x3.4-1968";

fn decoder(label: &str) -> Option<DecoderFnc> {
    if label.is_empty() || is_listed(label, ASCII_LABELS) {
        return None;
    }
    // Windows programs name Japanese and Korean by code page.
    let label = match label.to_ascii_lowercase().as_str() {
        "cp932" => "shift_jis",
        "cp949" => "euc-kr",
        _ => label,
    };
    charset_decoder(label.as_bytes())
}

/// Whether the label settles how bytes are read.
pub fn is_known(label: &str) -> bool {
    is_listed(label, "utf-8 utf8") || decoder(label).is_some()
}

/// Whether the label names a charset that cannot be read, as against ASCII.
pub fn is_unsupported(label: &str) -> bool {
    !is_known(label) && !is_listed(label, ASCII_LABELS)
}

pub fn labelled<'a>(label: &str, bytes: &'a [u8]) -> Cow<'a, str> {
    // PHPMailer labels all mail Latin-1, and mail-parser would decode its ASCII byte by byte.
    let keeps_ascii =
        Encoding::for_label(label.as_bytes()).is_some_and(|e| e.is_ascii_compatible());
    match decoder(label).filter(|_| !(keeps_ascii && bytes.is_ascii())) {
        Some(decode) => decode(bytes).into(),
        None => UTF_8.decode_without_bom_handling(bytes).0,
    }
}

/// How text with no label is read.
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

    pub fn of(root: &Part, rules: &Rules) -> Self {
        let body = rules.charset.unwrap_or(UTF_8);
        // PHP's mail() and bsd-mailx write the subject raw, in the charset of the body.
        let declared = root.first_leaf().content_type.token("charset").filter(|l| is_known(l));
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
