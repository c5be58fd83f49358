//! What the spool stores. These types are written with postcard, which has no field names: any
//! change to them is a new spool format, but for an optional field at the very end of a value.

use serde::{Deserialize, Serialize};

use super::dating::{self, Dating};
use super::id::{Flow, IdempotencyKey, Key, Principal, QueueId};
use super::receipt::Fingerprint;
use crate::bird::wire::{self, Metadata};
use crate::clock::{Moment, Stamp};
use crate::mail::Recipient;

/// All that never changes about a message, but for its content. Lies in a segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: QueueId,
    pub user: Option<String>,
    /// Empty for the null sender.
    pub mail_from: String,
    /// The address that Bird sends from.
    pub from: String,
    pub subject: String,
    pub message_id: Option<String>,
    /// Request by request.
    pub recipients: Vec<Recipient>,
    /// How many recipients each request had at first.
    pub groups: Vec<u8>,
    pub headers: Vec<(String, String)>,
    pub fingerprint: Option<Fingerprint>,
    /// Written by the relay itself, about other mail.
    pub notice: bool,
    #[serde(deserialize_with = "dating::or_default")]
    pub dating: Dating,
}

/// Where a message's entry lies: its manifest's frame, and straight after it its content's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    pub manifest_len: u32,
    pub content_len: u32,
}

impl Place {
    pub fn size(&self) -> u64 {
        u64::from(self.manifest_len) + u64::from(self.content_len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// Bird refused the message.
    Refused,
    /// Bird refused this recipient.
    RecipientRefused,
    Expired,
    /// Its entry cannot be read.
    Damaged,
    /// It may have been sent, and sending it again is the operator's choice.
    Parked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub at: Stamp,
    /// A notice covers it.
    pub told: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    /// Waiting, and its client was told 452.
    Held,
    /// An attempt is under way, or ended with no clear answer.
    Ambiguous,
    Failed,
    Parked,
}

/// One request that is not yet sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub id: QueueId,
    /// The index, in the manifest, of its first recipient.
    pub part: u16,
    /// Bit `n` stands for the recipient at `part + n`.
    pub members: u64,
    /// The message has, or had, other requests.
    pub has_siblings: bool,
    pub principal: Principal,
    pub flow: Flow,
    pub place: Place,
    /// Its own, or its batch's.
    pub idempotency_key: IdempotencyKey,
    /// Travels with every record that has the same key, in the order of their [`Key`]s.
    pub batched: bool,
    /// Bit `n` leaves out the manifest's header `n`.
    pub dropped_headers: u32,
    /// Expiry counts from here.
    pub queued: Moment,
    pub attempts: u32,
    /// Milliseconds since 1970.
    pub last_attempt: Option<u64>,
    pub failed_look_ups: u8,
    /// The first attempt that may have sent it. While set, key and bytes must not change.
    pub doubt: Option<Stamp>,
    pub error: Option<String>,
    pub failure: Option<Failure>,
    /// Its client was told 452.
    pub held: bool,
    /// A retry was told 250 on the strength of this copy.
    pub absorbed: bool,
    /// Receipts were issued for it.
    pub receipted: bool,
}

impl Record {
    pub fn key(&self) -> Key {
        self.id.key(self.part)
    }

    pub fn state(&self) -> State {
        match self.failure {
            Some(Failure { cause: Cause::Parked, .. }) => State::Parked,
            Some(_) => State::Failed,
            None if self.doubt.is_some() => State::Ambiguous,
            None if self.held && !self.absorbed => State::Held,
            None => State::Waiting,
        }
    }

    /// Its recipients' indexes in the manifest.
    pub fn indexes(&self) -> impl Iterator<Item = u16> + use<> {
        let (part, members) = (self.part, self.members);
        (0..u64::BITS as u16).filter(move |bit| members >> bit & 1 == 1).map(move |bit| part + bit)
    }

    pub fn recipients<'a>(&self, manifest: &'a Manifest) -> Vec<&'a Recipient> {
        self.indexes().filter_map(|index| manifest.recipients.get(usize::from(index))).collect()
    }

    pub fn metadata(&self) -> Metadata {
        Metadata { queue_id: self.id.to_string(), part: self.part }
    }

    /// The bytes that go to Bird.
    pub fn request(&self, manifest: &Manifest, content: &[u8]) -> Vec<u8> {
        let headers = manifest.headers.iter().take(u32::BITS as usize).enumerate();
        let kept = headers.filter(|(index, _)| self.dropped_headers >> index & 1 == 0);
        let headers: Vec<_> = kept.map(|(_, header)| header).collect();
        wire::request(&self.recipients(manifest), &headers, &self.metadata(), content)
    }

    /// Whether a spool rebuilt from `self` could go wrong, now that `newer` holds.
    pub(super) fn misleads(&self, newer: &Self) -> bool {
        let essence = |r: &Self| {
            (r.members, r.place, r.idempotency_key, r.dropped_headers, r.doubt, r.failure, r.queued)
        };
        let receipts = |r: &Self| (r.held, r.absorbed, r.receipted);
        essence(self) != essence(newer) || receipts(self) != receipts(newer)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Sent {
        bird_id: String,
    },
    /// The client was told in the dialogue that nothing is kept, or another relay has the message.
    Withdrawn {
        reason: String,
    },
    /// By the operator.
    Deleted,
    /// It failed, and was kept for as long as failed mail is.
    Discarded {
        reason: String,
    },
}

/// What is remembered of a request that has left the spool. Long fields are cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub id: QueueId,
    pub part: u16,
    pub ending: Ending,
    pub at: Stamp,
    pub attempts: u32,
    pub from: String,
    /// The first few.
    pub recipients: Vec<String>,
    pub recipient_count: u16,
    pub subject: String,
    pub message_id: Option<String>,
}

impl Finished {
    /// The cuts keep the value under the 4 KB past which sled stops syncing it.
    pub(super) fn new(
        record: &Record,
        manifest: Option<&Manifest>,
        ending: Ending,
        at: Stamp,
    ) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
        let recipients = manifest.map(|manifest| record.recipients(manifest)).unwrap_or_default();
        Self {
            id: record.id,
            part: record.part,
            ending,
            at,
            attempts: record.attempts,
            from: manifest.map(|manifest| cut(&manifest.from)).unwrap_or_default(),
            recipients: recipients.iter().take(5).map(|r| cut(&r.mailbox.email)).collect(),
            recipient_count: record.members.count_ones() as u16,
            subject: manifest.map(|manifest| cut(&manifest.subject)).unwrap_or_default(),
            message_id: manifest.and_then(|manifest| manifest.message_id.as_deref()).map(cut),
        }
    }
}

/// The spool's own state, written with every commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Meta {
    pub next_serial: u64,
    /// Where the next entry goes. Entries from here on are unknown to the index.
    pub segment: u64,
    pub tail: u64,
    pub running: Moment,
    /// By the operator.
    pub paused: bool,
    /// The ledger's last known limits. Only a hint, so it may be in any form.
    pub limits: Vec<u8>,
}

/// A record's new value, written to its message's segment so that the queue can be rebuilt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Note {
    pub record: Record,
    pub finished: bool,
}
