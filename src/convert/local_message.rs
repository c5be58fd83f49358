//! A message as a local program writes it, for `sendmail` or in a file. The converter says where
//! its header ends, so that text means the same here as it does over SMTP.

use super::implied_envelope;
use super::local::{SplitMessage, prepared, split_message};
use super::rejection::Rejection;

const RECIPIENTS: [&str; 3] = ["To", "Cc", "Bcc"];
const RESENT_RECIPIENTS: [&str; 3] = ["Resent-To", "Resent-Cc", "Resent-Bcc"];

/// Every line ends in CRLF.
pub struct LocalMessage {
    /// Each name with its value, which may be folded.
    fields: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl LocalMessage {
    pub fn parse(input: &[u8]) -> Result<Self, Rejection> {
        let data = prepared(input)?;
        // Of equal length, so the body can be taken from the original.
        let masked = without_inner_crs(&data);
        let SplitMessage { fields, body } = split_message(&masked)?;
        let fields =
            fields.iter().map(|(name, value)| (name.to_string(), with_crlf(value))).collect();
        Ok(Self { fields, body: with_crlf(&data[data.len() - body.len()..]) })
    }

    fn values(&self, names: &[&str]) -> impl Iterator<Item = &[u8]> {
        let named = self.fields.iter().filter(|(name, _)| is_among(name, names));
        named.map(|(_, value)| value.as_slice())
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.values(names).next().is_some()
    }

    /// Removes the fields of this name, and gives their values.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        let taken = self.fields.extract_if(.., |(own, _)| own.eq_ignore_ascii_case(name));
        taken.map(|(_, value)| String::from_utf8_lossy(value.trim_ascii()).into()).collect()
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.fields.push((name.into(), format!(" {value}\r\n").into()));
    }

    /// The address in From. Empty if there is none.
    pub fn author(&self) -> Result<String, Rejection> {
        Ok(address_lists(self.values(&["From"]))?.into_iter().next().unwrap_or_default())
    }

    /// A message that is being sent on goes to its new recipients only (RFC 5322 3.6.6).
    pub fn recipients(&self) -> Result<Vec<String>, Rejection> {
        let names = if self.has(&RESENT_RECIPIENTS) { &RESENT_RECIPIENTS } else { &RECIPIENTS };
        address_lists(self.values(names))
    }

    /// The body's lines, up to an empty one.
    pub fn first_paragraph(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.body.trim_ascii_start().split(|byte| *byte == b'\n');
        lines.take_while(|line| !line.trim_ascii().is_empty())
    }

    /// The bytes to send, with Bcc emptied.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut data = Vec::new();
        for (name, value) in &self.fields {
            // The field itself stays: without it, those before it might be read as text.
            let is_blind = is_among(name, &["Bcc", "Resent-Bcc"]);
            let value = if is_blind || value.is_empty() { b"\r\n" } else { &value[..] };
            data.extend([name.as_bytes(), b":", value].concat());
        }
        data.extend_from_slice(b"\r\n");
        data.extend_from_slice(&self.body);
        data
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub fn without_line_end(line: &[u8]) -> &[u8] {
    &line[..line.iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1)]
}

/// Puts a space for each lone CR within a line. One from a web form must not start another field.
fn without_inner_crs(data: &[u8]) -> Vec<u8> {
    let mut masked = data.to_vec();
    for at in memchr::memchr_iter(b'\r', data).filter(|at| (1..data.len() - 1).contains(at)) {
        if !is_line_end(&data[at - 1]) && !is_line_end(&data[at + 1]) {
            masked[at] = b' ';
        }
    }
    masked
}

/// RFC 5321 2.3.8 forbids a bare LF, and a bare CR, which the output of a progress bar is full of.
fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        for piece in without_line_end(line).split(|&byte| byte == b'\r') {
            out.extend_from_slice(piece);
            out.extend_from_slice(b"\r\n");
        }
    }
    out
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// The addresses in one argument or field, which may be a list and have display names.
pub fn addresses_in(argument: &str) -> Result<Vec<String>, Rejection> {
    match argument.trim() {
        "" | "<>" => Ok(Vec::new()),
        list if list.contains([',', '<', '(']) || list.contains(char::is_control) => {
            address_lists([list.replace(char::is_control, " ").as_bytes()])
        }
        address => Ok(vec![address.to_owned()]),
    }
}

/// Reads the values of address headers as the relay will.
fn address_lists<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<String>, Rejection> {
    let fields = values.into_iter().flat_map(|value| [b"To:", value.trim_ascii_end(), b"\r\n"]);
    let header: Vec<u8> = fields.flatten().chain(b"\r\n").copied().collect();
    let envelope = implied_envelope(&header)?;
    // A local name keeps its comment, as in `root (Cron Daemon)`.
    let bare = |address: String| match address.split_once('(') {
        Some((name, _)) if !name.contains(['@', '"']) => name.trim().to_owned(),
        _ => address,
    };
    Ok(envelope.rcpt_to.into_iter().map(bare).filter(|address| !address.is_empty()).collect())
}
