//! What the spool keeps for an SMTP host, and how a transaction is made from it.
//!
//! A payload is its [`Senders`] as a line of JSON, and then the message with a zero after each byte
//! 0xFF. That keeps a message from passing for frames of the log.

use std::borrow::Cow;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::clock::timestamp;
use crate::config::Config;
use crate::convert::{
    Choice, Original, decoded_headers, envelope_sender, names_unchecked_senders, with_sender,
};
use crate::mail::{Recipient, Route};
use crate::queue::{Manifest, NewPayload};
use crate::spool::frame::{Frame, Kind, MAGIC};
use crate::upstream::contract::{Item, Renewed};
use crate::upstream::present_rules::PresentRules;
use crate::upstream::stand_ins::{original_to, set_apart};

/// In one transaction. RFC 5321 asks a host to take 100, and a request holds fewer.
const MAX_RECIPIENTS: usize = 50;

/// A request's edits are one of these too, which replaces that of its payload.
#[derive(Serialize, Deserialize)]
struct Senders {
    mail_from: String,
    from: String,
    /// What the message's From header is to become.
    new_header: Option<Choice>,
}

/// What an SMTP host is given for one request.
#[derive(Clone, Debug)]
pub struct Transaction {
    /// Empty for the null sender.
    pub mail_from: String,
    pub rcpt_to: Vec<String>,
    /// Those of `rcpt_to` of whose failure the sender is not to be told.
    pub unreported: Vec<String>,
    /// Header fields that go in front of the message.
    pub added: String,
    /// Its lines end in CRLF.
    pub message: Bytes,
}

fn group(recipients: Vec<Recipient>) -> Vec<Vec<Recipient>> {
    let (others, stand_ins) = set_apart(recipients, MAX_RECIPIENTS);
    others.chunks(MAX_RECIPIENTS).map(<[_]>::to_vec).chain(stand_ins).collect()
}

pub fn new_payload(original: Original) -> NewPayload {
    let Original { route, priority, recipients, mail_from, from, bytes } = original;
    let mut payload = Senders { mail_from, from, new_header: None }.encode();
    payload.reserve_exact(1 + bytes.len() + memchr::memchr_iter(MAGIC[0], &bytes).count());
    payload.push(b'\n');
    let mut done = 0;
    for at in memchr::memchr_iter(MAGIC[0], &bytes) {
        payload.extend_from_slice(&bytes[done..=at]);
        payload.push(0);
        done = at + 1;
    }
    payload.extend_from_slice(&bytes[done..]);
    let frame = Frame::new(Kind::PAYLOAD, payload);
    NewPayload { upstream: route, priority, recipients, group, frame }
}

impl Senders {
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings serialise to memory")
    }
}

/// A request's senders, and its message as it was kept.
fn parts(Item { request, payload, .. }: &Item) -> (Senders, Bytes) {
    let line_end = memchr::memchr(b'\n', payload).expect("it passed its checksum");
    let senders = if request.edits().is_empty() { &payload[..line_end] } else { request.edits() };
    let mut message = payload.slice(line_end + 1..);
    if message.contains(&MAGIC[0]) {
        let (mut plain, mut done) = (Vec::with_capacity(message.len()), 0);
        for at in memchr::memchr_iter(MAGIC[0], &message) {
            plain.extend_from_slice(&message[done..=at]);
            done = at + 2;
        }
        plain.extend_from_slice(&message[done..]);
        message = plain.into();
    }
    (serde_json::from_slice(senders).expect("it passed its checksum"), message)
}

impl Transaction {
    /// For one of the [`group`]s of a message's recipients.
    fn new(mail_from: String, group: &[&Recipient], message: Bytes) -> Self {
        let original_to = original_to(group);
        // The stand-ins of a group are all one address.
        let group = if original_to.is_some() { &group[..1] } else { group };
        let folded = |(name, value): (String, String)| {
            format!("{name}: {}\r\n", value.replace(", ", ",\r\n "))
        };
        let address = |recipient: &&Recipient| recipient.mailbox.email.clone();
        Self {
            mail_from,
            rcpt_to: group.iter().map(address).collect(),
            unreported: group.iter().filter(|it| it.report.never).map(address).collect(),
            added: original_to.map(folded).unwrap_or_default(),
            message,
        }
    }

    /// Those that a message would make, each with the form of it that it carries.
    pub fn all_of(originals: &[Original]) -> impl Iterator<Item = (&Original, Self)> {
        originals.iter().flat_map(|original| {
            let message = Bytes::from(original.bytes.clone());
            group(original.recipients.clone()).into_iter().map(move |group| {
                let mail_from = original.mail_from.clone();
                (original, Self::new(mail_from, &Vec::from_iter(&group), message.clone()))
            })
        })
    }

    pub(super) fn of(item: &Item) -> Self {
        let (Senders { mail_from, new_header, .. }, message) = parts(item);
        let edited = new_header.map(|sender| with_sender(&message, &sender).into());
        Self::new(mail_from, &item.manifest.recipients_of(&item.request), edited.unwrap_or(message))
    }

    /// Adds the line that traces its way through the relay `hostname`. That names no recipient, since
    /// one may be blind.
    pub(super) fn add_received(&mut self, Manifest { id, summary, .. }: &Manifest, hostname: &str) {
        let client: Cow<str> = match summary.origin.client.map(|ip| ip.to_canonical()) {
            Some(IpAddr::V4(ip)) => format!("[{ip}]").into(),
            Some(IpAddr::V6(ip)) => format!("[IPv6:{ip}]").into(),
            None => "[127.0.0.1]".into(),
        };
        let protocol = if summary.origin.user.is_some() { "ESMTPA" } else { "ESMTP" };
        let date = timestamp(id.accepted()).strftime("%a, %d %b %Y %T +0000");
        let line = format!(
            "Received: from {client} ({client})\r\n\tby {hostname} (bird-relay) with {protocol} \
             id {id};\r\n\t{date}\r\n"
        );
        self.added.insert_str(0, &line);
    }

    pub fn size(&self) -> usize {
        self.added.len() + self.message.len()
    }

    /// With the message in base64, since it need not be text.
    pub fn json(&self, route: &Route) -> serde_json::Value {
        serde_json::json!({
            "upstream": route.name(),
            "mail_from": self.mail_from,
            "rcpt_to": self.rcpt_to,
            "data": BASE64_STANDARD.encode([self.added.as_bytes(), &self.message].concat()),
        })
    }
}

pub fn export(item: &Item) -> Vec<u8> {
    Transaction::of(item).json(&item.request.upstream).to_string().into()
}

/// The edits that give a request the senders which the rules now say.
pub fn under_present_rules(item: &Item, config: &Config) -> Result<Option<Renewed>, String> {
    let (Item { request, manifest, .. }, (old, message)) = (item, parts(item));
    let present = PresentRules::new(&manifest.summary, &decoded_headers(&message), config);
    let Some((choice, rules)) = present.judge(request, manifest, &old.from)? else {
        return Ok(None);
    };
    let from = choice.from.email.clone();
    let mail_from = envelope_sender(present.claims(), &from, &rules);
    let keeps_header = from == old.from
        && (old.new_header.is_some() || !names_unchecked_senders(&message, &rules));
    if keeps_header && mail_from == old.mail_from {
        return Ok(None);
    }
    let new_header = if keeps_header { old.new_header } else { Some(choice) };
    Ok(Some(Renewed {
        edits: Senders { mail_from, from: from.clone(), new_header }.encode(),
        from,
    }))
}
