//! The content of a file: a message, with its envelope in the headers that IIS reads it from.

use std::borrow::Cow;

use super::envelope_line::EnvelopeLine;
use crate::convert::LocalMessage;
use crate::mail::{Envelope, ReportWish};

const SENDER: &str = "X-Sender";
const RECEIVER: &str = "X-Receiver";
/// After a receiver, as after RCPT: no bounce is wanted.
const NEVER: &str = " NOTIFY=NEVER";
/// Of one file. They go in as many messages as `limits.max_recipients` makes necessary.
const MAX_RECIPIENTS: usize = 10_000;

pub struct MailFile {
    pub envelope: Envelope,
    /// Without the envelope's headers, which name the blind recipients.
    pub data: Vec<u8>,
}

impl MailFile {
    /// Drops any envelope that the message names itself: its writer may have been a web form.
    pub fn new(envelope: Envelope, mut message: LocalMessage) -> Self {
        message.take(SENDER);
        message.take(RECEIVER);
        Self { envelope, data: message.to_bytes() }
    }

    /// Fails with the reason.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.iter().take(2).any(|byte| *byte == 0) {
            return Err("it seems to be UTF-16 with no byte order mark; save it as UTF-8".into());
        }
        let mut message =
            LocalMessage::parse(&without_inner_mark(bytes)).map_err(|it| it.reason)?;
        // A stray empty line may have cut the envelope in two. After a real header it is only quoted.
        let is_cut = message.first_paragraph().any(|line| is_field(line, RECEIVER));
        if is_cut && !message.has(&["Message-ID"]) {
            return Err(format!("an {RECEIVER} line is in the body, where all would see it"));
        }
        let mail_from = match message.take(SENDER).first() {
            Some(sender) => EnvelopeLine::parse(SENDER, sender)?.addresses.into_iter().next(),
            None => Some(message.author().map_err(|it| it.reason)?),
        };
        let mut envelope = Envelope::new(mail_from.unwrap_or_default(), Vec::new());
        let receivers = message.take(RECEIVER);
        for receiver in &receivers {
            let EnvelopeLine { addresses, is_unreported } =
                EnvelopeLine::parse(RECEIVER, receiver)?;
            let unreported = addresses.iter().filter(|_| is_unreported);
            envelope.report_wishes.extend(unreported.map(|to| (to.clone(), ReportWish::NEVER)));
            envelope.rcpt_to.extend(addresses);
        }
        if receivers.is_empty() {
            envelope.rcpt_to = message.recipients().map_err(|it| it.reason)?;
        }
        match envelope.rcpt_to.len() {
            0 if receivers.is_empty() => {
                Err(format!("there is no recipient in {RECEIVER}, To, Cc or Bcc"))
            }
            0 => Err(format!("{RECEIVER} is empty; without that line, To, Cc and Bcc would count")),
            1..=MAX_RECIPIENTS => Ok(Self { envelope, data: message.to_bytes() }),
            _ => Err(format!("the file has over {MAX_RECIPIENTS} recipients")),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Envelope { mail_from, rcpt_to, report_wishes } = &self.envelope;
        let sender = if mail_from.is_empty() { "<>" } else { mail_from };
        let mut head = format!("{SENDER}: {sender}\r\n");
        for address in rcpt_to {
            let is_unreported = report_wishes.get(address).is_some_and(|wish| wish.never);
            head += &format!("{RECEIVER}: {address}{}\r\n", if is_unreported { NEVER } else { "" });
        }
        [head.as_bytes(), &self.data].concat()
    }
}

fn is_field(line: &[u8], name: &str) -> bool {
    let label = line.split(|byte| *byte == b':').next().unwrap_or_default();
    label.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
}

/// A script may put the envelope in front of a message that was saved with a byte order mark.
fn without_inner_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let envelope = lines.take_while(|line| is_field(line, SENDER) || is_field(line, RECEIVER));
    let (envelope, message) = bytes.split_at(envelope.map(<[u8]>::len).sum());
    match message.strip_prefix("\u{feff}".as_bytes()) {
        Some(message) => [envelope, message].concat().into(),
        None => bytes.into(),
    }
}
