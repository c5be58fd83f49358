//! What the spool keeps for Bird, and how a request's bytes are made from it.
//!
//! A payload is the message's headers in postcard, and then a serialised [`Content`]. Bird matches
//! an idempotency key on exact bytes, so all of this is part of the spool's format.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::wire::{self, Metadata};
use crate::config::Config;
use crate::convert::{Address, Choice, Content, Version};
use crate::mail::{Priority, Recipient, Route};
use crate::queue::{NewPayload, Request};
use crate::spool::frame::{Frame, Kind};
use crate::upstream::contract::{Item, Renewed};
use crate::upstream::present_rules::PresentRules;

pub(super) type Headers = Vec<(String, String)>;

/// How a request differs from its payload, since Bird refused it as it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Edits {
    /// Bit `n` leaves out the header `n`.
    pub dropped_headers: u32,
    /// Fields of the content with another value. `null` leaves the field out.
    pub fields: BTreeMap<String, Value>,
}

impl Edits {
    pub fn of(request: &Request) -> Self {
        serde_json::from_slice(request.edits()).unwrap_or_default()
    }

    /// The value that a request with these edits has for a field of `content`. `null` if none.
    pub(super) fn field(&self, content: &[u8], name: &str) -> Value {
        let stored = || serde_json::from_str(fields_of(content).get(name)?.get()).ok();
        self.fields.get(name).cloned().or_else(stored).unwrap_or_default()
    }

    pub fn encode(&self) -> Vec<u8> {
        match *self == Self::default() {
            true => Vec::new(),
            false => serde_json::to_vec(self).expect("numbers and JSON serialise to memory"),
        }
    }
}

pub fn new_payloads(versions: Vec<Version>, mut content: Content) -> Vec<NewPayload> {
    let payload = |version: Version| {
        version.apply_to(&mut content);
        let write = |out: &mut _| write_content(out, &content);
        NewPayload {
            upstream: version.route,
            priority: version.priority,
            ..new_payload(version.recipients, &version.headers, write)
        }
    };
    versions.into_iter().map(payload).collect()
}

pub fn write_content(out: &mut Vec<u8>, content: &Content) {
    // Sized up front, since growing would double a large message's memory.
    let text: usize = [&content.text, &content.html].into_iter().flatten().map(String::len).sum();
    let files: usize = content.attachments.iter().map(|file| file.content.len() + 512).sum();
    out.reserve_exact(text + text / 8 + files + 512);
    serde_json::to_writer(out, content).expect("strings serialise to memory");
}

/// For the account in `[api]`. `write` adds the serialised content.
pub fn new_payload(
    recipients: Vec<Recipient>,
    headers: &Headers,
    write: impl FnOnce(&mut Vec<u8>),
) -> NewPayload {
    let mut bytes = postcard::to_stdvec(headers).expect("all lengths are known");
    write(&mut bytes);
    let frame = Frame::new(Kind::PAYLOAD, bytes);
    NewPayload {
        upstream: Route::default(),
        priority: Priority::Normal,
        recipients,
        group: wire::group,
        frame,
    }
}

/// The headers and the content.
pub(super) fn parts(payload: &[u8]) -> (Headers, &[u8]) {
    postcard::take_from_bytes(payload).expect("it passed its checksum")
}

pub(super) fn metadata(request: &Request) -> Metadata {
    Metadata { queue_id: request.message.to_string(), part: request.part }
}

/// The bytes that go to Bird for one request.
pub fn request_bytes(Item { request, manifest, payload }: &Item) -> Vec<u8> {
    let ((headers, content), edits) = (parts(payload), Edits::of(request));
    let numbered = headers.iter().take(u32::BITS as usize).enumerate();
    let kept = numbered.filter(|(index, _)| edits.dropped_headers >> index & 1 == 0);
    let headers: Vec<_> = kept.map(|(_, header)| header).collect();
    let edited = (!edits.fields.is_empty()).then(|| with_fields(content, &edits.fields));
    let content = edited.as_deref().unwrap_or(content);
    wire::request(&manifest.recipients_of(request), &headers, &metadata(request), content)
}

/// The edits that give a request the sender which the rules now say.
pub fn under_present_rules(item: &Item, config: &Config) -> Result<Option<Renewed>, String> {
    let Item { request, manifest, payload } = item;
    let ((headers, content), mut edits) = (parts(payload), Edits::of(request));
    let old = edits.field(content, "from");
    let old_email = old["email"].as_str().unwrap_or_default();
    let present = PresentRules::new(&manifest.summary, &headers, config);
    let Some((Choice { from, replaced }, _)) = present.judge(request, manifest, old_email)? else {
        return Ok(None);
    };
    let name = from.name.or_else(|| old["name"].as_str().map(Into::into));
    let new = json!(Address { email: from.email.clone(), name });
    if new == old {
        return Ok(None);
    }
    edits.fields.insert("from".into(), new);
    if let Some(email) = replaced.filter(|_| edits.field(content, "reply_to").is_null()) {
        let name = old["name"].as_str().filter(|_| email == old_email).map(Into::into);
        edits.fields.insert("reply_to".into(), json!([Address { email, name }]));
    }
    Ok(Some(Renewed { edits: edits.encode(), from: from.email }))
}

/// A large payload with only what a refusal is judged by. A small one is not worth the work.
pub(super) fn without_bodies(payload: &Bytes) -> Bytes {
    if payload.len() < 256 << 10 {
        return payload.clone();
    }
    let content = parts(payload).1;
    let bodies = ["text", "html", "attachments"].map(|name| (name.to_owned(), Value::Null));
    [&payload[..payload.len() - content.len()], &with_fields(content, &bodies.into())]
        .concat()
        .into()
}

fn fields_of(content: &[u8]) -> BTreeMap<&str, &RawValue> {
    serde_json::from_slice(content).expect("it passed its checksum")
}

fn with_fields(content: &[u8], changed: &BTreeMap<String, Value>) -> Vec<u8> {
    let raw = |value| serde_json::value::to_raw_value(value).expect("JSON serialises to memory");
    let new = changed.iter().filter(|(_, value)| !value.is_null());
    let new: Vec<_> = new.map(|(name, value)| (name.as_str(), raw(value))).collect();
    let mut fields = fields_of(content);
    fields.retain(|name, _| !changed.contains_key(*name));
    fields.extend(new.iter().map(|(name, value)| (*name, &**value)));
    serde_json::to_vec(&fields).expect("JSON serialises to memory")
}
