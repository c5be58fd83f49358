//! Reads a message as local programs write it, and makes it fit for SMTP. The converter says
//! where the header ends, so that text means the same here as it does over SMTP.

use std::io::BufRead;

use super::failure::{ExitStatus, Failure};
use crate::convert::{self, MAX_MESSAGE_BYTES, SplitMessage, implied_envelope};

const RECIPIENTS: [&str; 3] = ["To", "Cc", "Bcc"];
const RESENT_RECIPIENTS: [&str; 3] = ["Resent-To", "Resent-Cc", "Resent-Bcc"];

/// Every line ends in CRLF.
pub struct Message {
    /// Each name with its value, which may be folded.
    fields: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
}

impl Message {
    pub fn read(input: impl BufRead, dot_ends: bool) -> Result<Self, Failure> {
        let input = read_input(input, dot_ends)?;
        let unfit = |refusal: convert::Rejection| ExitStatus::DataError.because(refusal.reason);
        let data = convert::prepared(&input).map_err(unfit)?;
        // Of equal length, so the body can be taken from the original.
        let masked = without_inner_crs(&data);
        let SplitMessage { fields, body } = convert::split_message(&masked).map_err(unfit)?;
        let fields =
            fields.iter().map(|(name, value)| (name.to_string(), with_crlf(value))).collect();
        Ok(Self { fields, body: with_crlf(&data[data.len() - body.len()..]) })
    }

    fn values(&self, names: &[&str]) -> impl Iterator<Item = &[u8]> {
        let named = self.fields.iter().filter(|(name, _)| is_among(name, names));
        named.map(|(_, value)| value.as_slice())
    }

    fn has(&self, names: &[&str]) -> bool {
        self.values(names).next().is_some()
    }

    /// A message that is being sent on goes to its new recipients only (RFC 5322 3.6.6).
    pub fn recipients(&self) -> Result<Vec<String>, Failure> {
        let names = if self.has(&RESENT_RECIPIENTS) { &RESENT_RECIPIENTS } else { &RECIPIENTS };
        address_lists(self.values(names))
    }

    /// The bytes to send: with Bcc emptied, and with the headers that local programs leave out.
    pub fn complete(self, sender: &str, full_name: Option<&str>, host: &str) -> Vec<u8> {
        let mut added = String::new();
        // Without it, the relay could take a second, equal cron mail for a retry of the first.
        if !self.has(&["Message-ID"]) {
            added += &format!("Message-ID: <{}@{host}>\r\n", ulid::Ulid::generate());
        }
        if let Some(name) = full_name.filter(|_| !sender.is_empty() && !self.has(&["From"])) {
            let name =
                name.replace(char::is_control, " ").replace('\\', r"\\").replace('"', "\\\"");
            added += &format!("From: \"{name}\" <{sender}>\r\n");
        }
        let mut data = Vec::new();
        for (name, value) in &self.fields {
            // The field itself stays: without it, those before it might be read as text.
            let is_blind = is_among(name, &["Bcc", "Resent-Bcc"]);
            let value = if is_blind || value.is_empty() { b"\r\n" } else { &value[..] };
            data.extend([name.as_bytes(), b":", value].concat());
        }
        data.extend_from_slice(added.as_bytes());
        data.extend_from_slice(b"\r\n");
        data.extend_from_slice(&self.body);
        data
    }
}

fn read_input(input: impl BufRead, dot_ends: bool) -> Result<Vec<u8>, Failure> {
    let max = MAX_MESSAGE_BYTES;
    let (mut input, mut data) = (input.take(max + 1), Vec::new());
    loop {
        let start = data.len();
        let read =
            input.read_until(b'\n', &mut data).map_err(|e| ExitStatus::IoError.because(e))?;
        if read == 0 || dot_ends && without_line_end(&data[start..]) == b"." {
            data.truncate(start);
            break;
        }
    }
    if input.limit() == 0 {
        return Err(ExitStatus::DataError.because(format!("the message is over {max} bytes")));
    }
    Ok(data)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

fn without_line_end(line: &[u8]) -> &[u8] {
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

/// The addresses in one argument, which may be a list and have display names.
pub fn addresses(argument: &str) -> Result<Vec<String>, Failure> {
    match argument.trim() {
        "" | "<>" => Ok(Vec::new()),
        list if list.contains([',', '<', '(']) || list.contains(char::is_control) => {
            address_lists([list.replace(char::is_control, " ").as_bytes()])
        }
        address => Ok(vec![address.to_owned()]),
    }
}

/// Reads the values of address headers as the relay will.
fn address_lists<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<String>, Failure> {
    let fields = values.into_iter().flat_map(|value| [b"To:", value.trim_ascii_end(), b"\r\n"]);
    let header: Vec<u8> = fields.flatten().chain(b"\r\n").copied().collect();
    let envelope =
        implied_envelope(&header).map_err(|e| ExitStatus::DataError.because(e.reason))?;
    // A local name keeps its comment, as in `root (Cron Daemon)`.
    let bare = |address: String| match address.split_once('(') {
        Some((name, _)) if !name.contains(['@', '"']) => name.trim().to_owned(),
        _ => address,
    };
    Ok(envelope.rcpt_to.into_iter().map(bare).filter(|address| !address.is_empty()).collect())
}
