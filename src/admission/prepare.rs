//! Turns a converted message into what admission judges and the spool keeps.

use crate::convert::{Converted, Identity};
use crate::spool::{Dating, Fingerprint, Known, NewMessage, Principal, Recognition};

/// A converted message as the spool takes it.
pub fn prepare(converted: Converted, mail_from: String, user: Option<&str>) -> NewMessage {
    let (known, identity) = match &converted.identity {
        Identity::Key(key) => (Known::ByKey, key.as_str()),
        Identity::Header(header) => (Known::ByHeader, header.as_str()),
        Identity::None => (Known::ByContentAlone, ""),
    };
    let fingerprint = Fingerprint::new(Principal::of(user), known, identity, &converted.digest);
    let dating = match converted.date {
        // The key is the sender's own word that this is the same message.
        _ if known == Known::ByKey => Dating::Unknown,
        Some(seconds) => Dating::At(seconds),
        None => Dating::Unknown,
    };
    let content = converted.content;
    // Sized up front, since growing would double a large message's memory.
    let text: usize = [&content.text, &content.html].into_iter().flatten().map(String::len).sum();
    let files: usize = content.attachments.iter().map(|file| file.content.len() + 512).sum();
    let mut json = Vec::with_capacity(text + text / 8 + files + 512);
    serde_json::to_writer(&mut json, &content).expect("strings serialise to memory");
    NewMessage {
        fingerprint: Some(Recognition { fingerprint, dating, withhold_until: None }),
        user: user.map(str::to_owned),
        mail_from,
        from: content.from.email,
        subject: content.subject,
        message_id: converted.message_id,
        recipients: converted.recipients,
        headers: converted.headers,
        content: json,
        notice: false,
    }
}
