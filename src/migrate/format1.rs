//! What format 1 stored. These types were written with postcard, which has no field names, so they
//! must never change.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::clock::{Moment, Stamp};
use crate::mail::{Field, Mailbox};
use crate::queue::Known;
use crate::spool::frame::{self, Kind};

pub const MANIFEST: Kind = Kind(1);
pub const CONTENT: Kind = Kind(2);
pub const NOTES: Kind = Kind(3);
pub const JOURNAL_FRAME: Kind = Kind(4);
pub const JOURNAL_LEN: usize = 256 << 10;

/// sled's keys, or their first bytes.
pub const META: &[u8] = b"spool";
pub const LAP: &[u8] = b"journal";
pub const FINISHED: u8 = b'f';
pub const RECORD: u8 = b'm';
pub const RECEIPT: u8 = b'r';

pub type Id = [u8; 16];

#[derive(Default, Deserialize)]
pub struct Manifest {
    pub id: Id,
    pub user: Option<String>,
    pub mail_from: String,
    pub from: String,
    pub subject: String,
    pub message_id: Option<String>,
    pub recipients: Vec<(Mailbox, Field)>,
    /// How many recipients each request had at first.
    pub groups: Vec<u8>,
    pub headers: Vec<(String, String)>,
    pub fingerprint: Option<([u8; 32], Known)>,
    pub notice: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    pub manifest_len: u32,
    pub content_len: u32,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Cause {
    Refused,
    RecipientRefused,
    Expired,
    Damaged,
    Parked,
}

/// A request.
#[derive(Clone, Default, Deserialize)]
pub struct Record {
    pub id: Id,
    pub part: u16,
    pub members: u64,
    pub _has_siblings: bool,
    pub principal: [u8; 8],
    pub _flow: [u8; 8],
    pub place: Place,
    pub idempotency_key: Id,
    pub batched: bool,
    pub dropped_headers: u32,
    pub queued: Moment,
    pub attempts: u32,
    pub last_attempt: Option<u64>,
    pub failed_look_ups: u8,
    /// The first attempt that may have sent it. The zero time asks for a look-up.
    pub doubt: Option<Stamp>,
    pub error: Option<String>,
    /// With its time, and whether a notice covers it.
    pub failure: Option<(Cause, Stamp, bool)>,
    pub held: bool,
    pub absorbed: bool,
    pub _receipted: bool,
}

impl Record {
    pub fn indexes(&self) -> impl Iterator<Item = u16> + use<> {
        let (part, members) = (self.part, self.members);
        (0..u64::BITS as u16).filter(move |bit| members >> bit & 1 == 1).map(move |bit| part + bit)
    }
}

#[derive(Deserialize)]
pub enum Fate {
    Pending,
    Sent(Stamp),
    Refused { recipient_only: bool, reason: String },
}

#[derive(Deserialize)]
pub struct Receipt {
    pub id: Id,
    pub index: u16,
    pub known: Known,
    pub issued: Stamp,
    pub acknowledged: Option<Stamp>,
    pub fate: Fate,
}

#[derive(Deserialize)]
pub enum Ending {
    Sent(String),
    Withdrawn(String),
    Deleted,
    Discarded(String),
}

#[derive(Deserialize)]
pub struct Finished {
    pub id: Id,
    pub part: u16,
    pub ending: Ending,
    pub at: Stamp,
    pub attempts: u32,
    pub from: String,
    pub recipients: Vec<String>,
    pub recipient_count: u16,
    pub subject: String,
    pub message_id: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Meta {
    pub next_serial: u64,
    /// Where the next entry was to go. Entries from here on are unknown to the index.
    pub segment: u64,
    pub tail: u64,
    pub running: Moment,
    pub paused: bool,
    pub limits: Vec<u8>,
}

/// A copy of a record, written to its message's segment whenever it changed.
#[derive(Deserialize)]
pub struct Note {
    pub record: Record,
    pub finished: bool,
}

/// The value in the frame that `bytes` start with.
pub fn decode<T: DeserializeOwned>(kind: Kind, bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(frame::contents(kind, bytes)?).ok()
}

/// The last note on each request in `bytes`. A note also outdates any that shares a recipient.
pub fn latest_notes(bytes: &[u8]) -> BTreeMap<(Id, u16), Note> {
    let mut latest = BTreeMap::new();
    for (_, at) in frame::walk(bytes).filter(|(kind, _)| *kind == Some(NOTES)) {
        for note in decode::<Vec<Note>>(NOTES, &bytes[at]).unwrap_or_default() {
            note.record.indexes().for_each(|index| _ = latest.remove(&(note.record.id, index)));
            latest.insert((note.record.id, note.record.part), note);
        }
    }
    latest
}
