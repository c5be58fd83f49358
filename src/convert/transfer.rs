//! Undoes a part's Content-Transfer-Encoding, or refuses a part that cannot be restored.

use std::borrow::Cow;

use super::decoders::{base64, quoted_printable, uuencode};
use super::header::{Header, is_listed};
use super::line::quoted;
use super::parameters::Parameterised;
use super::part::Part;
use super::rejection::Rejection;
use super::text;

/// The first Content-Transfer-Encoding that changes anything. There can be two, since
/// Python's `encode_base64` adds its field after the `7bit` that `MIMEText` has written.
pub fn encoding_of(header: &Header) -> String {
    let named = header.all("Content-Transfer-Encoding");
    let named = named.map(|field| Parameterised::parse(Some(field)).value);
    named
        .reduce(|first, next| if changes_nothing(&first) { next } else { first })
        .unwrap_or_default()
}

/// Whether the encoding leaves the bytes as they are. Scripts misspell these, or name a charset.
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
