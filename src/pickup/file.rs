//! The content of a file: a message, with its envelope in the headers that IIS reads it from.

use crate::convert::{LocalMessage, Rejection, addresses_in};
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
        let mail = Self::read(bytes).map_err(|rejection| rejection.reason)?;
        match mail.envelope.rcpt_to.len() {
            0 => Err(format!("there is no recipient in {RECEIVER}, To, Cc or Bcc")),
            1..=MAX_RECIPIENTS => Ok(mail),
            _ => Err(format!("the file has over {MAX_RECIPIENTS} recipients")),
        }
    }

    fn read(bytes: &[u8]) -> Result<Self, Rejection> {
        let mut message = LocalMessage::parse(bytes)?;
        let mail_from = match message.take(SENDER).first() {
            Some(sender) => addresses_in(sender)?.into_iter().next().unwrap_or_default(),
            None => message.author()?,
        };
        let receivers = message.take(RECEIVER);
        let listed = if receivers.is_empty() { message.recipients()? } else { Vec::new() };
        let mut envelope = Envelope::new(mail_from, listed);
        for receiver in &receivers {
            let unreported = receiver.strip_suffix(NEVER);
            for address in addresses_in(unreported.unwrap_or(receiver))? {
                if unreported.is_some() {
                    envelope.report_wishes.insert(address.clone(), ReportWish::NEVER);
                }
                envelope.rcpt_to.push(address);
            }
        }
        Ok(Self { envelope, data: message.to_bytes() })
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
