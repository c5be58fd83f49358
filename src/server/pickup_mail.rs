//! Puts the mail of one file through the rules and admission, as a client's would be.

use std::collections::HashSet;
use std::sync::Arc;

use super::front::{Intake as _, PickedUp, Submission};
use super::intake::Intake;
use crate::config::{Config, Pickup};
use crate::convert::accept_recipient;
use crate::mail::{Envelope, Origin};
use crate::pickup::{MailFile, Taken};
use crate::smtp::Reply;

/// What is to become of a file.
pub enum Outcome {
    /// The spool has it, for every recipient.
    Kept,
    /// To be offered again. Receipts absorb whatever part of it was kept.
    Deferred(String),
    Refused(String),
    /// It is kept for some recipients. This is a file for the others, and why they were refused.
    PartlyRefused(Vec<u8>, String),
}

pub async fn offer(intake: &Intake, pickup: &Pickup, file: &Taken, mut mail: MailFile) -> Outcome {
    let config = intake.engine.config.load_full();
    let (peer, listener) = (config.client_of(pickup), config.local_listener());
    let origin = config.origin_of(pickup);
    let Sorted { messages, refused } = sort_recipients(&mail.envelope, &origin, &config);
    let envelope_for = |rcpt_to| Envelope { rcpt_to, ..mail.envelope.clone() };

    let (mut is_any_kept, mut rest, mut reasons) = (false, Vec::new(), Vec::new());
    for recipients in messages {
        let submission = Submission {
            envelope: envelope_for(recipients.clone()),
            data: mail.data.clone(),
            peer,
            config: config.clone(),
            listener: listener.cloned().map(Arc::new),
            user: None,
            file: Some(PickedUp { name: file.0.clone(), charset: pickup.charset.clone() }),
        };
        match intake.submit(submission).await {
            reply if reply.is_permanent() => {
                rest.extend(recipients);
                reasons.push(reply.to_string());
            }
            reply if reply.code == 250 => is_any_kept = true,
            reply => return Outcome::Deferred(reply.to_string()),
        }
    }
    for (address, reply) in refused {
        let envelope = Envelope::new(mail.envelope.mail_from.clone(), vec![address.clone()]);
        intake.note_refusal(origin.clone(), envelope, &reply);
        rest.push(address);
        reasons.push(reply.to_string());
    }
    match (rest.is_empty(), is_any_kept) {
        (true, _) => Outcome::Kept,
        (false, false) => Outcome::Refused(reasons.join("\n")),
        (false, true) => {
            mail.envelope.rcpt_to = rest;
            reasons.push("The other recipients have the mail. This file names only these.".into());
            Outcome::PartlyRefused(mail.to_bytes(), reasons.join("\n"))
        }
    }
}

#[derive(Default)]
struct Sorted {
    /// The recipients of each message that is needed.
    messages: Vec<Vec<String>>,
    refused: Vec<(String, Reply)>,
}

/// Judges each recipient as RCPT does, and starts another message at the limit as a client does.
fn sort_recipients(envelope: &Envelope, origin: &Origin, config: &Config) -> Sorted {
    let (rules, limit) = (config.rule.for_origin(origin), config.limits.max_recipients);
    let (mut sorted, mut count, mut seen) = (Sorted::default(), 0, HashSet::new());
    for address in envelope.rcpt_to.iter().filter(|address| seen.insert(address.to_lowercase())) {
        match (accept_recipient(address, &config.mail, &rules), sorted.messages.last_mut()) {
            (Ok(resolved), Some(last)) if count + resolved.len() <= limit => {
                count += resolved.len();
                last.push(address.clone());
            }
            (Ok(resolved), _) => {
                count = resolved.len();
                sorted.messages.push(vec![address.clone()]);
            }
            (Err(why), _) => {
                sorted
                    .refused
                    .push((address.clone(), Reply::new(why.code, why.status, why.reason)));
            }
        }
    }
    sorted
}
