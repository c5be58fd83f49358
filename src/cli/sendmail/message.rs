//! Reads a message as local programs write it, and makes it fit for SMTP.

use std::io::{BufRead, Read};

use super::{Failure, Status};
use crate::convert::{MAX_MESSAGE_BYTES, implied_envelope};

const RECIPIENTS: [&str; 3] = ["To", "Cc", "Bcc"];
const RESENT_RECIPIENTS: [&str; 3] = ["Resent-To", "Resent-Cc", "Resent-Bcc"];

/// Every line ends in CRLF.
pub struct Message {
    /// Each with its continuation lines.
    headers: Vec<Vec<u8>>,
    body: Vec<u8>,
}

impl Message {
    pub fn read(input: impl BufRead, dot_ends: bool) -> Result<Self, Failure> {
        let max = MAX_MESSAGE_BYTES;
        let mut input = input.take(max + 1);
        let mut message = Self { headers: Vec::new(), body: Vec::new() };
        let mut in_headers = true;
        for (number, line) in input.by_ref().split(b'\n').enumerate() {
            let line = line.map_err(|error| Status::IoError.because(error))?;
            let mut line = &line[..line.iter().rposition(|&b| b != b'\r').map_or(0, |at| at + 1)];
            if number == 0 {
                line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            }
            if dot_ends && line == b"." {
                break;
            }
            if in_headers {
                if (number == 0 && is_mbox_separator(line)) || message.add_header_line(line) {
                    continue;
                }
                in_headers = false;
                if line.is_empty() {
                    continue;
                }
            }
            // RFC 5321 2.3.8 forbids a bare CR, which the output of a progress bar is full of.
            for piece in line.split(|&byte| byte == b'\r') {
                message.body.extend_from_slice(piece);
                message.body.extend_from_slice(b"\r\n");
            }
        }
        if input.limit() == 0 {
            return Err(Status::DataError.because(format!("the message is over {max} bytes")));
        }
        Ok(message)
    }

    /// False if `line` is not part of a header.
    fn add_header_line(&mut self, line: &[u8]) -> bool {
        if name(line).is_some() {
            self.headers.push(Vec::new());
        } else if !line.starts_with(b" ") && !line.starts_with(b"\t") {
            return false;
        }
        let Some(header) = self.headers.last_mut() else { return false };
        // A bare CR from a web form must not become the start of another header.
        header.extend(line.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }));
        header.extend_from_slice(b"\r\n");
        true
    }

    fn values(&self, names: &[&str]) -> impl Iterator<Item = &[u8]> {
        let named = self.headers.iter().filter(|header| is_named(header, names));
        named.filter_map(|header| header.splitn(2, |&byte| byte == b':').nth(1))
    }

    fn has(&self, names: &[&str]) -> bool {
        self.values(names).next().is_some()
    }

    /// A message that is being sent on goes to its new recipients only (RFC 5322 3.6.6).
    pub fn recipients(&self) -> Result<Vec<String>, Failure> {
        let names = if self.has(&RESENT_RECIPIENTS) { &RESENT_RECIPIENTS } else { &RECIPIENTS };
        address_lists(self.values(names))
    }

    /// The bytes to send: without Bcc, and with the headers that local programs leave out.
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
        let kept = self.headers.iter().filter(|header| !is_named(header, &["Bcc", "Resent-Bcc"]));
        let mut data: Vec<u8> = kept.flatten().copied().collect();
        data.extend_from_slice(added.as_bytes());
        data.extend_from_slice(b"\r\n");
        data.extend_from_slice(&self.body);
        data
    }
}

/// The name of the header that `line` opens (RFC 5322 2.2).
fn name(line: &[u8]) -> Option<&[u8]> {
    let name = line[..memchr::memchr(b':', line)?].trim_ascii_end();
    (!name.is_empty() && name.iter().all(u8::is_ascii_graphic)).then_some(name)
}

fn is_named(header: &[u8], names: &[&str]) -> bool {
    name(header).is_some_and(|name| names.iter().any(|n| n.as_bytes().eq_ignore_ascii_case(name)))
}

/// `From SENDER DATE`, as git format-patch and procmail leave it, but not text that opens so.
fn is_mbox_separator(line: &[u8]) -> bool {
    let words: Vec<_> = line.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect();
    let is_day = |word: &[u8]| {
        [b"Mon", b"Tue", b"Wed", b"Thu", b"Fri", b"Sat", b"Sun"].iter().any(|day| *day == word)
    };
    matches!(words[..], [b"From", _, day, _, _, _, _, ..] if is_day(day))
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
    let envelope = implied_envelope(&header).map_err(|e| Status::DataError.because(e.reason))?;
    // A local name keeps its comment, as in `root (Cron Daemon)`.
    let bare = |address: String| match address.split_once('(') {
        Some((name, _)) if !name.contains(['@', '"']) => name.trim().to_owned(),
        _ => address,
    };
    Ok(envelope.rcpt_to.into_iter().map(bare).filter(|address| !address.is_empty()).collect())
}
