//! Turns bytes into text by their label, or by the listener's charset where they have none.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use mail_parser::decoders::charsets::DecoderFnc;
use mail_parser::decoders::charsets::map::charset_decoder;

use super::header::{is_listed, unfold};
use super::mime::Part;
use super::{Rules, words};

/// cron and JavaMail put an ASCII label on whatever they are given, so it counts as no label.
const ASCII_LABELS: &str = "us-ascii ascii ansi_x3.4-1968";

/// Labels that Windows, Java, Python and Exchange write, and the charsets that they mean.
const ALIASES: [(&str, &str); 9] = [
    ("utf_8 cp65001", "utf-8"),
    ("latin-1 latin_1 8859_1", "iso-8859-1"),
    ("win-1251", "windows-1251"),
    ("cp932", "shift_jis"),
    ("eucjp euc_jp", "euc-jp"),
    ("iso-2022-jp-1 iso-2022-jp-2 iso-2022-jp-ms iso2022jp cp50220 cp50221", "iso-2022-jp"),
    ("cp949 ms949 euckr", "euc-kr"),
    ("cp950 ms950", "big5"),
    ("ms936", "gbk"),
];

/// The charset as browsers and mail readers take it: each ISO one with Windows' additions.
fn encoding(label: &str) -> Option<&'static Encoding> {
    let alias = ALIASES.iter().find(|(aliases, _)| is_listed(label, aliases));
    let label = alias.map_or(label, |(_, name)| name);
    let encoding = Encoding::for_label_no_replacement(label.as_bytes());
    encoding.filter(|_| !is_listed(label, ASCII_LABELS))
}

fn decoder(label: &str) -> Option<DecoderFnc> {
    if is_listed(label, "utf-7 unicode-1-1-utf-7") {
        return Some(utf7);
    }
    charset_decoder(label.as_bytes()).filter(|_| !is_listed(label, ASCII_LABELS))
}

/// RFC 2152. mail-parser loses the character that ends a run, so it is given each run alone.
fn utf7(mut bytes: &[u8]) -> String {
    let decode = charset_decoder(b"utf-7").expect("mail-parser has UTF-7");
    let is_digit = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let mut text = String::with_capacity(bytes.len());
    while let Some(plus) = memchr::memchr(b'+', bytes) {
        text += &String::from_utf8_lossy(&bytes[..plus]);
        let length = bytes[plus..].iter().take_while(is_digit).count();
        let (run, rest) = bytes[plus..].split_at(length);
        match run {
            b"+" => text.push('+'),
            _ => text += &decode(&[run, b"-"].concat()),
        }
        bytes = rest.strip_prefix(b"-").unwrap_or(rest);
    }
    text + &String::from_utf8_lossy(bytes)
}

/// Whether the label settles how bytes are read.
pub fn is_known(label: &str) -> bool {
    encoding(label).is_some() || decoder(label).is_some()
}

pub fn labelled<'a>(label: &str, bytes: &'a [u8]) -> Cow<'a, str> {
    // A byte order mark wins over the label.
    match (encoding(label), decoder(label)) {
        (Some(encoding), _) => encoding.decode(bytes).0,
        (None, Some(decode)) => decode(bytes).into(),
        (None, None) => UTF_8.decode_with_bom_removal(bytes).0,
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
        let declared = root.first_leaf().content_type.token("charset");
        let declared = declared.and_then(|label| encoding(&label));
        Self { body, header: declared.unwrap_or(body).output_encoding() }
    }

    /// A byte order mark is a label too: PowerShell writes its logs in UTF-16.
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
        words::one_line(&words::decode(&self.header(&unfold(raw))))
    }
}
