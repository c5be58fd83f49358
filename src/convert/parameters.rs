//! Content-Type and Content-Disposition: a value and its parameters (RFC 2045, RFC 2231).
//!
//! mail-parser finds the parameters. They stay bytes until their sections are joined, since a cut may
//! fall inside a character.

use mail_parser::parsers::MessageStream;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_decode_str, percent_encode};

use super::charset::Charset;
use super::header::unfold;
use super::unlabelled::Unlabelled;
use super::{line, rfc2047};

/// Kept from mail-parser, like all that is not ASCII: it would decode by its own table of charsets, take
/// the `(1)` of a scanner's file name for a comment, and drop the backslashes of a Windows path.
const HIDDEN: &AsciiSet =
    &CONTROLS.remove(b'\t').add(b'%').add(b'*').add(b'?').add(b'(').add(b')').add(b'\\');

#[derive(Default)]
pub struct Parameterised {
    /// In lower case; empty if the field is missing.
    pub value: String,
    parameters: Vec<(String, Vec<u8>)>,
}

impl Parameterised {
    pub fn parse(raw: Option<&[u8]>) -> Self {
        let Some(raw) = raw else { return Self::default() };
        let mut field = unfold(raw);
        // Python's old API encodes the whole field if a file name in it is not ASCII.
        if field.starts_with(b"=?") {
            field = rfc2047::decode(&field, Unlabelled::default()).into_bytes().into();
        }
        // Hand-written fields have a comma or a colon for the semicolon, or no value at all.
        let (value, rest) = field.split_at(
            field.iter().position(|byte| b"; \t(,:=".contains(byte)).unwrap_or(field.len()),
        );
        let rest =
            percent_encode(if rest.starts_with(b"=") { &field } else { rest }, HIDDEN).to_string();
        let rest = format!("x;{}\n", rest.replace("%5C%5C", "%5c").replace("%5C\"", "%22"));
        let parsed = MessageStream::new(rest.as_bytes()).parse_content_type();
        let parameters = parsed
            .as_content_type()
            .and_then(|it| it.attributes())
            .unwrap_or_default()
            .iter()
            .map(|it| {
                // What comes before the last word of a name is a comment.
                let name = percent_decode_str(&it.name).decode_utf8_lossy();
                (
                    name.rsplit([' ', '\t', ')', ',', ':']).next().unwrap_or_default().to_owned(),
                    percent_decode_str(&it.value).collect(),
                )
            });
        Self {
            value: String::from_utf8_lossy(value).trim_matches('"').to_ascii_lowercase(),
            parameters: parameters.collect(),
        }
    }

    /// A parameter's bytes, and the charset that RFC 2231 gives them.
    fn get(&self, name: &str) -> Option<(Vec<u8>, String)> {
        let mut plain = None;
        let mut sections = Vec::new();
        for (key, value) in &self.parameters {
            match key.strip_prefix(name) {
                Some("") => plain = plain.or(Some(value)),
                Some("*") => sections.push((0, true, value)),
                Some(suffix) if suffix.starts_with('*') => {
                    let number = suffix.trim_matches('*').parse::<u32>();
                    sections.extend(number.map(|number| (number, suffix.ends_with('*'), value)));
                }
                _ => {}
            }
        }
        if sections.is_empty() {
            return plain.map(|value| (value.clone(), String::new()));
        }
        sections.sort_by_key(|(number, ..)| *number);
        sections.dedup_by_key(|(number, ..)| *number);
        let (mut bytes, mut label) = (Vec::new(), String::new());
        for (index, (_, is_encoded, value)) in sections.into_iter().enumerate() {
            let tagged: Vec<_> = value.splitn(3, |byte| *byte == b'\'').collect();
            match tagged[..] {
                _ if !is_encoded => bytes.extend(value),
                [charset, _language, text] if index == 0 => {
                    label = String::from_utf8_lossy(charset).into_owned();
                    bytes.extend(percent_decode(text));
                }
                _ => bytes.extend(percent_decode(value)),
            }
        }
        Some((bytes, label))
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.get(name).map(|(bytes, _)| bytes).filter(|bytes| !bytes.is_empty())
    }

    /// A parameter that is one word, such as a charset, without any comment after it.
    pub fn token(&self, name: &str) -> Option<String> {
        let bytes = self.bytes(name)?;
        let word = str::from_utf8(&bytes).ok()?.trim().split([' ', '\t', '(']).next()?;
        Some(word.trim_matches('\'').to_owned()).filter(|word| is_token(word))
    }

    pub fn charset(&self) -> Option<Charset> {
        Charset::labelled(&self.token("charset")?)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.token(name).is_some_and(|token| token.eq_ignore_ascii_case(value))
    }

    /// A parameter that is text. Outlook and PHPMailer put encoded words there.
    pub fn text(&self, name: &str, unlabelled: Unlabelled) -> Option<String> {
        let (bytes, label) = self.get(name)?;
        let text = Charset::labelled(&label)
            .map_or_else(|| rfc2047::decode(&bytes, unlabelled), |it| it.decode(&bytes).into());
        Some(line::one_line(&text)).filter(|text| !text.is_empty())
    }
}

/// RFC 2045's token, at the length that RFC 6838 allows a name.
pub fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !br#"()<>@,;:\"/[]?="#.contains(&byte);
    (1..=127).contains(&text.len()) && text.bytes().all(allowed)
}
