//! Content-Type and Content-Disposition: a value and its parameters (RFC 2045, RFC 2231).
//!
//! Parameters stay bytes until their sections are joined, since a cut may fall inside a character.

use percent_encoding::percent_decode;

use super::header::unfold;
use super::unlabelled::Unlabelled;
use super::{charset, line, rfc2047};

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
            field = rfc2047::decode(&String::from_utf8_lossy(&field)).into_bytes().into();
        }
        let mut rest = &field[..];
        // Hand-written fields have a comma or a colon for the semicolon, or no value at all.
        let value = take_until(&mut rest, b"; \t(,:=");
        if rest.starts_with(b"=") {
            rest = &field;
        }
        let value = String::from_utf8_lossy(value).trim_matches('"').to_ascii_lowercase();
        let mut parameters = Vec::new();
        while !rest.is_empty() {
            let name = take_until(&mut rest, b"=;").trim_ascii();
            if rest.split_off_first() != Some(&b'=') {
                continue;
            }
            // What comes before the last word is a comment.
            let name = name.rsplit(|byte| b" \t),:".contains(byte)).next().unwrap_or(name);
            rest = rest.trim_ascii_start();
            let value = match rest.strip_prefix(b"\"") {
                Some(inside) => {
                    rest = inside;
                    take_quoted(&mut rest)
                }
                // Scanners leave names with spaces unquoted.
                None => take_until(&mut rest, b";").trim_ascii().to_vec(),
            };
            parameters.push((String::from_utf8_lossy(name).to_ascii_lowercase(), value));
        }
        Self { value, parameters }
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

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.token(name).is_some_and(|token| token.eq_ignore_ascii_case(value))
    }

    /// A parameter that is text. Outlook and PHPMailer put encoded words there.
    pub fn text(&self, name: &str, unlabelled: Unlabelled) -> Option<String> {
        let (bytes, label) = self.get(name)?;
        let text = match charset::is_known(&label) {
            true => charset::labelled(&label, &bytes).into_owned(),
            false => rfc2047::decode(&unlabelled.header(&bytes)),
        };
        Some(line::one_line(&text)).filter(|text| !text.is_empty())
    }
}

/// RFC 2045's token, at the length that RFC 6838 allows a name.
pub fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_graphic() && !br#"()<>@,;:\"/[]?="#.contains(&byte);
    (1..=127).contains(&text.len()) && text.bytes().all(allowed)
}

fn take_until<'a>(rest: &mut &'a [u8], stops: &[u8]) -> &'a [u8] {
    let end = rest.iter().position(|byte| stops.contains(byte)).unwrap_or(rest.len());
    rest.split_off(..end).unwrap_or_default()
}

fn take_quoted(rest: &mut &[u8]) -> Vec<u8> {
    let mut value = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest.first()) {
            (b'"', _) => break,
            // Any other backslash is part of a Windows path.
            (b'\\', Some(b'"' | b'\\')) => value.extend(rest.split_off_first()),
            _ => value.push(byte),
        }
    }
    value
}
