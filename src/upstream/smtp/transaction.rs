//! One transaction on an open connection, and what each of the host's replies means.

use mail_send::Error;
use smtp_proto::{EXT_8BIT_MIME, EXT_DSN, EXT_SIZE, EXT_SMTP_UTF8, Response};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::connection::{Connection, describe, quote};
use super::data::between_added_dots;
use super::payload::Transaction;
use crate::mail::Refusal;
use crate::upstream::contract::Outcome;

/// Each write of this much is given the whole timeout, so that a slow line is not taken for a dead one.
const WRITE_BYTES: usize = 64 << 10;

/// Why a transaction has no outcomes. The connection is then of no more use.
pub(super) enum Broken {
    /// Before the host had answered MAIL, as when it has closed an idle connection.
    AtStart(String),
    /// Later, but the host surely does not have the message.
    Midway(String),
    /// After the final dot.
    AtEnd(String),
    /// The host wants a login or TLS first.
    Denied(String),
}

impl Connection {
    /// An outcome for each recipient.
    pub async fn transact(&mut self, transaction: &Transaction) -> Result<Vec<Outcome>, Broken> {
        let Transaction { rcpt_to, unreported, .. } = transaction;
        let mail = match self.mail_command(transaction) {
            Ok(command) => command,
            Err(refusal) => return Ok(vec![Outcome::Refused(refusal); rcpt_to.len()]),
        };
        let reply = self.ask(mail, Broken::AtStart).await?;
        if let Some(outcome) = objection(&reply, 200..300, false).map_err(Broken::AtStart)? {
            return Ok(vec![outcome; rcpt_to.len()]);
        }
        // `None` for each recipient whom the host has taken, and who shares the message's outcome.
        let mut outcomes = Vec::new();
        for to in rcpt_to {
            let outcome =
                self.add_recipient(to, unreported.contains(to), outcomes.contains(&None)).await?;
            outcomes.push(outcome);
        }
        if !outcomes.contains(&None) {
            return Ok(outcomes.into_iter().flatten().collect());
        }
        let shared = self.send_message(transaction).await?;
        Ok(outcomes.into_iter().map(|own| own.unwrap_or_else(|| shared.clone())).collect())
    }

    /// Fails if the host has said that it cannot take such a message.
    fn mail_command(&self, transaction: &Transaction) -> Result<String, Refusal> {
        let Transaction { mail_from, rcpt_to, added, message, .. } = transaction;
        let (size, most) = (transaction.size(), self.offer.size);
        let has = |extension| self.offer.has_capability(extension);
        let refusal = |status: &str, reason: String| {
            Err(Refusal { recipient_only: false, status: status.into(), reason })
        };
        let mut command = format!("MAIL FROM:<{mail_from}>");
        if most > 0 && size > most {
            return refusal("5.3.4", format!("it has {size} bytes, and the host takes {most}"));
        } else if has(EXT_SIZE) {
            command += &format!(" SIZE={size}");
        }
        if !message.is_ascii() && !has(EXT_8BIT_MIME) {
            return refusal("5.6.3", "it has 8-bit bytes, and the host lacks 8BITMIME".into());
        } else if !(message.is_ascii() && added.is_ascii()) && has(EXT_8BIT_MIME) {
            command += " BODY=8BITMIME";
        }
        if !mail_from.is_ascii() && !has(EXT_SMTP_UTF8) {
            return refusal("5.6.7", "its sender is not ASCII, and the host lacks SMTPUTF8".into());
        } else if !rcpt_to.iter().chain([mail_from]).all(|it| it.is_ascii()) && has(EXT_SMTP_UTF8) {
            command += " SMTPUTF8";
        }
        Ok(command + "\r\n")
    }

    async fn add_recipient(
        &mut self,
        to: &str,
        is_unreported: bool,
        has_others: bool,
    ) -> Result<Option<Outcome>, Broken> {
        if !to.is_ascii() && !self.offer.has_capability(EXT_SMTP_UTF8) {
            let reason = "the address is not ASCII, and the host lacks SMTPUTF8".into();
            let refusal = Refusal { recipient_only: true, status: "5.6.7".into(), reason };
            return Ok(Some(Outcome::Refused(refusal)));
        }
        let notify =
            if is_unreported && self.offer.has_capability(EXT_DSN) { " NOTIFY=NEVER" } else { "" };
        let reply = self.ask(format!("RCPT TO:<{to}>{notify}\r\n"), Broken::Midway).await?;
        // Too many for one transaction, which old hosts say with 552 (RFC 5321, 4.5.3.1.10).
        if has_others && matches!((reply.code, reply.esc), (452 | 552, [0, 0, 0] | [_, 5, 3])) {
            return Ok(Some(Outcome::Again(None)));
        }
        objection(&reply, 200..300, true).map_err(Broken::Midway)
    }

    async fn send_message(&mut self, transaction: &Transaction) -> Result<Outcome, Broken> {
        let reply = self.ask("DATA\r\n".into(), Broken::Midway).await?;
        if let Some(outcome) = objection(&reply, 354..355, false).map_err(Broken::Midway)? {
            return Ok(outcome);
        }
        self.write(transaction).await.map_err(|error| Broken::Midway(describe(&error)))?;
        let reply = self.client.cmd(".\r\n").await.map_err(|it| Broken::AtEnd(describe(&it)))?;
        let outcome = objection(&reply, 200..300, false).map_err(Broken::AtEnd)?;
        Ok(outcome.unwrap_or_else(|| Outcome::Sent(quote(&reply))))
    }

    async fn write(
        &mut self,
        Transaction { added, message, .. }: &Transaction,
    ) -> Result<(), Error> {
        let timeout = self.client.timeout;
        let mut out = BufWriter::with_capacity(WRITE_BYTES, &mut self.client.stream);
        for (index, piece) in between_added_dots(message).enumerate() {
            let before = if index == 0 { added.as_bytes() } else { b"." };
            for bytes in [before].into_iter().chain(piece.chunks(WRITE_BYTES)) {
                let written = tokio::time::timeout(timeout, out.write_all(bytes)).await;
                written.map_err(|_| Error::Timeout)??;
            }
        }
        Ok(tokio::time::timeout(timeout, out.flush()).await.map_err(|_| Error::Timeout)??)
    }

    /// A command before the message. `broken` says how far the transaction has come.
    async fn ask(
        &mut self,
        command: String,
        broken: fn(String) -> Broken,
    ) -> Result<Response<String>, Broken> {
        match self.client.cmd(command).await {
            Ok(reply @ Response { code: 421, .. }) => Err(broken(quote(&reply))),
            Ok(reply @ Response { code: 530, .. }) => Err(Broken::Denied(quote(&reply))),
            reply => reply.map_err(|error| broken(describe(&error))),
        }
    }
}

/// `None` if the reply is among the `expected`. Fails with it if it is no objection either.
fn objection(
    reply: &Response<String>,
    expected: std::ops::Range<u16>,
    recipient_only: bool,
) -> Result<Option<Outcome>, String> {
    let reason = quote(reply);
    Ok(Some(match (reply.code, reply.esc) {
        (code, _) if expected.contains(&code) => return Ok(None),
        (400..500, _) => Outcome::Postponed(reason),
        (500..600, [5, subject, detail]) => {
            let status = format!("5.{subject}.{detail}");
            Outcome::Refused(Refusal { recipient_only, status, reason })
        }
        (500..600, _) => Outcome::Refused(Refusal::vague(recipient_only, reason)),
        _ => return Err(format!("an unexpected reply: {reason}")),
    }))
}
