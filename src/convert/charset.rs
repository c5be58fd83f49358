//! Turns bytes into text by their label: the charset that the message names for them.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use mail_parser::decoders::charsets::DecoderFnc;
use mail_parser::decoders::charsets::map::charset_decoder;

use super::header::is_listed;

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

/// Whether the label names a charset that can be decoded. ASCII counts as no label.
pub fn is_known(label: &str) -> bool {
    is_listed(label, "utf-8 utf8") || decoder(label).is_some()
}

/// Whether the label names a charset that cannot be decoded. False for ASCII.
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
