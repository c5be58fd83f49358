//! The body of a send request, and Bird's limits on it.
//!
//! A request is put together from stored pieces by [`request`]. Bird matches an idempotency key
//! on exact bytes, so what that function writes is part of the spool format.

use serde::{Deserialize, Serialize};

use crate::convert::{Address, MAX_HEADERS};
use crate::mail::{Field, Recipient};
use crate::upstream::stand_ins::{original_to, set_apart};

/// Recipients in one request, over `to`, `cc` and `bcc` together.
pub const MAX_RECIPIENTS: usize = 50;
/// Messages in one batch.
pub const MAX_BATCH_ITEMS: usize = 100;

/// Divides recipients among as few requests as possible, with nobody twice.
///
/// Bird needs a `to` in each request, so the visible recipients are spread over the requests to
/// carry the blind ones. Blind recipients that are left over get a request each.
pub fn group(recipients: Vec<Recipient>) -> Vec<Vec<Recipient>> {
    let (recipients, stand_ins) = set_apart(recipients, MAX_RECIPIENTS);
    let wanted = recipients.len().div_ceil(MAX_RECIPIENTS);
    let (blind, mut visible): (Vec<_>, Vec<_>) =
        recipients.into_iter().partition(|r| r.field == Field::Bcc);
    visible.sort_by_key(|r| r.field);
    let carriers = wanted.min(visible.len());
    let (mut visible, mut blind) = (visible.into_iter(), blind.into_iter());
    let mut groups = Vec::new();
    for later in (0..carriers).rev() {
        let share = (visible.len() - later).min(MAX_RECIPIENTS);
        let mut group: Vec<_> = visible.by_ref().take(share).collect();
        group.extend(blind.by_ref().take(MAX_RECIPIENTS - share));
        groups.push(group);
    }
    groups.extend(blind.map(|alone| vec![alone]));
    groups.extend(stand_ins);
    groups
}

/// The field in which each member of a group is sent.
///
/// With no To, the first Cc is promoted. A blind recipient is promoted only when alone, so a
/// group of several blind recipients has no `to` and Bird refuses it, rather than one being shown.
pub fn fields(group: &[&Recipient]) -> Vec<Field> {
    let mut fields: Vec<Field> = group.iter().map(|r| r.field).collect();
    if !fields.contains(&Field::To) {
        let first_cc = fields.iter().position(|field| *field == Field::Cc);
        if let Some(index) = first_cc.or((fields.len() == 1).then_some(0)) {
            fields[index] = Field::To;
        }
    }
    fields
}

/// Lets a send be found again through Bird's list endpoint and in webhooks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub queue_id: String,
    /// Tells apart the requests of one message.
    pub part: u16,
}

/// The bytes of one request. `content` is a serialised [`Content`](crate::convert::Content).
pub fn request(
    group: &[&Recipient],
    headers: &[&(String, String)],
    metadata: &Metadata,
    content: &[u8],
) -> Vec<u8> {
    fn put(out: &mut Vec<u8>, value: &impl Serialize) {
        serde_json::to_writer(out, value).expect("strings and numbers serialise to memory");
    }
    let original_to = original_to(group);
    let (group, headers) = match &original_to {
        Some(header) => {
            (&group[..1], &[&[header], &headers[..headers.len().min(MAX_HEADERS - 1)]].concat()[..])
        }
        None => (group, headers),
    };
    let mut out = Vec::with_capacity(content.len() + 512);
    out.extend_from_slice(b"{\"metadata\":");
    put(&mut out, metadata);
    let fields = fields(group);
    for (field, name) in [(Field::To, "to"), (Field::Cc, "cc"), (Field::Bcc, "bcc")] {
        let members = group.iter().zip(&fields).filter(|(_, f)| **f == field);
        let list: Vec<Address> = members.map(|(r, _)| r.mailbox.clone().into()).collect();
        if !list.is_empty() {
            out.push(b',');
            put(&mut out, &name);
            out.push(b':');
            put(&mut out, &list);
        }
    }
    for (index, (name, value)) in headers.iter().enumerate() {
        out.extend_from_slice(if index == 0 { b",\"headers\":{" } else { b"," });
        put(&mut out, name);
        out.push(b':');
        put(&mut out, value);
    }
    if !headers.is_empty() {
        out.push(b'}');
    }
    out.push(b',');
    out.extend_from_slice(content.strip_prefix(b"{").unwrap_or(content));
    out
}

/// The bytes of a batch of requests.
pub fn batch(requests: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut body = Vec::new();
    for request in requests {
        body.extend_from_slice(if body.is_empty() { b"{\"messages\":[" } else { b"," });
        body.extend_from_slice(&request);
    }
    body.extend_from_slice(b"]}");
    body
}
