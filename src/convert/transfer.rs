//! Undoes a part's Content-Transfer-Encoding, as far as that can be done.

use std::borrow::Cow;

use super::decoders::{
    base64, base64_digits, is_base64_digit, quoted_printable, uuencode, uuencoded_name,
};
use super::header::{Header, field_line, is_listed, lines};
use super::parameters::Parameterised;
use super::part::Part;
use super::text;

const FIELD: &str = "Content-Transfer-Encoding";
/// So many foreign characters in base64 are a slip, such as a byte order mark, and no sign of damage.
const HARMLESS_STRAYS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Lines of text, as they are.
    None,
    Binary,
    Base64,
    QuotedPrintable,
    Uuencode,
    Unknown,
}

/// What has come of a part's body. The texts say what is wrong with it.
pub enum Decoded<'a> {
    Sound(Cow<'a, [u8]>),
    /// The best reading, which may not be what was meant.
    Doubtful(Vec<u8>, &'static str),
    Unreadable(&'static str),
}

impl Encoding {
    /// The first that changes anything. There can be two, since Python's `encode_base64` adds its field
    /// after the `7bit` that `MIMEText` has written.
    pub fn of(header: &Header) -> Self {
        // Some write it on the line of the Content-Type.
        let parameters =
            header.first("Content-Type").unwrap_or_default().split(|byte| *byte == b';');
        let misplaced = parameters
            .filter_map(|it| field_line(it.trim_ascii()))
            .filter(|(name, _)| is_listed(name, FIELD));
        let values = header.all(FIELD).chain(misplaced.map(|(_, value)| value));
        values
            .map(|it| Self::named(&Parameterised::parse(Some(it)).value))
            .find(|it| *it != Self::None)
            .unwrap_or(Self::None)
    }

    /// Scripts misspell these, or name a charset.
    fn named(name: &str) -> Self {
        match name
            .trim_start_matches("x-")
            .replace(|c: char| !c.is_ascii_alphanumeric(), "")
            .as_str()
        {
            "binary" => Self::Binary,
            "base64" | "base" => Self::Base64,
            name if name.starts_with("quot") || name == "qp" => Self::QuotedPrintable,
            name if name.starts_with("uu") => Self::Uuencode,
            name if name.is_empty()
                || is_listed(
                    name,
                    "7bit 8bit 7bits 8bits 8bitmime 7 8 none plain utf8 usascii",
                ) =>
            {
                Self::None
            }
            _ => Self::Unknown,
        }
    }
}

pub fn decode<'a>(part: &Part<'a>) -> Decoded<'a> {
    // RFC 5545, 3.1: a calendar's lines end in CRLF, even where the message's own do not.
    let as_lines = || match part.media_type() {
        "text/calendar" => Cow::from(text::with_crlf(part.body)),
        _ => part.body.into(),
    };
    match part.encoding {
        Encoding::None => Decoded::Sound(as_lines()),
        Encoding::Binary => Decoded::Sound(part.body.into()),
        Encoding::QuotedPrintable => Decoded::Sound(quoted_printable(&as_lines()).into()),
        Encoding::Base64 => from_base64(part),
        Encoding::Uuencode => {
            let before = lines(part.body).take_while(|line| uuencoded_name(line).is_none());
            let start = lines(part.body).take(before.count() + 1).map(<[u8]>::len).sum();
            let decoded =
                uuencode(&part.body[start..]).map(|(bytes, _)| Decoded::Sound(bytes.into()));
            decoded.unwrap_or(Decoded::Unreadable("is not valid uuencode"))
        }
        Encoding::Unknown => Decoded::Unreadable("has an unknown Content-Transfer-Encoding"),
    }
}

fn from_base64<'a>(part: &Part<'a>) -> Decoded<'a> {
    let count =
        |bytes: &[u8], test: fn(&u8) -> bool| bytes.iter().filter(|byte| test(byte)).count();
    let is_foreign = |byte: &u8| !is_base64_digit(byte) && !byte.is_ascii_whitespace();
    let is_whole = || count(part.body, is_base64_digit).is_multiple_of(4);
    match base64(part.body) {
        Some(bytes) if part.is_unclosed && !is_whole() => {
            return Decoded::Doubtful(bytes, "is cut off in the middle of its base64");
        }
        Some(bytes) => return Decoded::Sound(bytes.into()),
        None => {}
    }
    // A footer may have been put after it, or it may never have been encoded.
    let is_prose = |line: &[u8]| {
        let foreign = count(line, is_foreign);
        line.trim_ascii().contains(&b' ')
            || foreign > HARMLESS_STRAYS.max(line.len() / 8)
            || line.starts_with(b"--")
    };
    let is_padded = |text: &[u8]| text.trim_ascii_end().ends_with(b"=");
    let mut length = 0;
    for line in lines(part.body).take_while(|line| !is_prose(line)) {
        length += line.len();
        if is_padded(line) {
            break;
        }
    }
    let (encoded, rest) = part.body.split_at(length);
    let has_rest = rest.iter().any(is_base64_digit);
    if has_rest && !is_padded(encoded) && length < 60 {
        return Decoded::Unreadable("is not base64, as it claims");
    }
    let is_slip = !has_rest && is_whole() && count(encoded, is_foreign) <= HARMLESS_STRAYS;
    let mended = || base64(&Vec::from_iter(encoded.iter().copied().filter(is_base64_digit)));
    match is_slip.then(mended).flatten() {
        Some(bytes) => Decoded::Sound(bytes.into()),
        None => Decoded::Doubtful(base64_digits(encoded), "is not valid base64"),
    }
}
