//! The durable queue: records and receipts in sled, bodies beside it in segment files.
//!
//! Each method is a whole transition. It takes effect at once in memory and is staged for the next
//! group commit, so whoever acts on it outside the process must first wait for that commit. An
//! [`Error`] from a transition leaves the spool in doubt: exit, and open it again.

mod dating;
mod disk;
mod entry;
mod extent;
mod frame;
mod id;
mod index;
mod journal;
mod open;
mod order;
mod receipt;
mod record;
mod recover;
mod segments;
mod store;
mod sweep;
mod tally;
mod transitions;
mod withheld;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use dating::{DATE_TOLERANCE, Dating};
pub use disk::{Directory, Disk, FORMAT, Purpose};
pub use entry::{Reader, Unreadable};
pub use id::{Flow, IdempotencyKey, Key, Principal, QueueId};
pub use order::Line;
pub use receipt::{Fate, Fingerprint, Known, LIFE_KEYED, Receipt, ReceiptKey, ReceiptNews};
pub use record::{Cause, Ending, Failure, Finished, Manifest, Place, Record, State};
pub use recover::{Recovered, recover};
pub use store::{Append, Commit, Pairs, Store};
pub use sweep::Swept;
pub use tally::{Load, Tally};
pub use transitions::{NewMessage, Obstacle, Recognition};

use crate::clock::Moment;
use id::Entropy;
use record::{Meta, Note};
use segments::Segments;
use store::Staging;

/// First bytes of sled's keys. There is one tree, so that a commit is one atomic batch.
const FINISHED: u8 = b'f';
const RECORD: u8 = b'm';
const RECEIPT: u8 = b'r';
const META: &[u8] = b"spool";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another bird-relay is using it")]
    InUse,
    #[error("it has format {0}, and this release reads up to {FORMAT}; use the newer bird-relay")]
    NewerFormat(i64),
    #[error(
        "its FORMAT file is missing or damaged; restore it, with the lines `format = {FORMAT}` \
         and `purpose = \"bird\"`"
    )]
    Unlabelled,
    #[error("{}; give each its own spool.path", match .0 {
        Purpose::Bird => "it holds real mail, which must not drain into the sandbox",
        Purpose::Sandbox => "it belongs to the sandbox, whose test mail must not go to Bird",
    })]
    OtherPurpose(Purpose),
    #[error("its index is lost or damaged ({0}); rebuild it with `bird-relay queue recover`")]
    IndexLost(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    /// A [`Store`] reports a damaged index inside an I/O error.
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Spool {
    /// Mail that the quota had room for, which leaves at once.
    pub admitted: Line,
    /// Mail that leaves at the ledger's pace.
    pub backlog: Line,
    staging: Staging,
    meta: Meta,
    meta_changed: bool,
    segments: Segments,
    tally: Tally,
    entropy: Entropy,
    notes: BTreeMap<Key, Note>,
    /// Requests that the drain is attempting. Nothing else may change or move them.
    lent: BTreeSet<Key>,
    /// Failed and parked requests, so that showing them takes no walk through the backlog.
    stuck: BTreeSet<Key>,
    /// Failures that no notice has covered.
    untold: BTreeSet<Key>,
    /// Batches whose outcome is open, with their members.
    batches: BTreeMap<IdempotencyKey, BTreeSet<Key>>,
    /// Kept only for a cluster.
    receipt_news: Option<Vec<ReceiptNews>>,
    withheld: withheld::Withheld,
    sweep: sweep::Progress,
    commits_taken: u64,
}

fn keyed(kind: u8, key: Key) -> [u8; 9] {
    let mut bytes = [kind; 9];
    bytes[1..].copy_from_slice(&key.0.to_be_bytes());
    bytes
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the spool's types have known lengths")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::IndexLost(error.to_string()))
}

impl Spool {
    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn is_lent(&self, key: Key) -> bool {
        self.lent.contains(&key)
    }

    pub fn record(&self, key: Key) -> Result<Option<Record>> {
        self.staging.get(&keyed(RECORD, key))?.as_deref().map(decode).transpose()
    }

    fn page<T: DeserializeOwned>(
        &self,
        kind: u8,
        from: Key,
        to: Key,
        limit: usize,
    ) -> Result<Vec<T>> {
        let pairs = self.staging.scan(&keyed(kind, from), &keyed(kind, to), limit)?;
        pairs.iter().map(|(_, value)| decode(value)).collect()
    }

    /// Up to `limit` requests that are not yet sent, in order of arrival.
    pub fn records_from(&self, from: Key, limit: usize) -> Result<Vec<Record>> {
        self.page(RECORD, from, Key::END, limit)
    }

    /// Up to `limit` requests that have left the spool, in order of arrival.
    pub fn finished_from(&self, from: Key, limit: usize) -> Result<Vec<Finished>> {
        self.page(FINISHED, from, Key::END, limit)
    }

    pub fn records_of(&self, id: QueueId) -> Result<Vec<Record>> {
        let records: Vec<Record> = self.page(RECORD, id.key(0), id.key(u16::MAX), usize::MAX)?;
        Ok(records.into_iter().filter(|record| record.id == id).collect())
    }

    pub fn finished_of(&self, id: QueueId) -> Result<Vec<Finished>> {
        let all: Vec<Finished> = self.page(FINISHED, id.key(0), id.key(u16::MAX), usize::MAX)?;
        Ok(all.into_iter().filter(|finished| finished.id == id).collect())
    }

    pub fn open_batches(&self) -> impl Iterator<Item = IdempotencyKey> {
        self.batches.keys().copied()
    }

    /// In the order in which they are sent.
    pub fn batch(&self, key: IdempotencyKey) -> Result<Vec<Record>> {
        let members = self.batches.get(&key).into_iter().flatten();
        members.filter_map(|member| self.record(*member).transpose()).collect()
    }

    pub fn new_key(&mut self) -> IdempotencyKey {
        IdempotencyKey(self.entropy.bytes())
    }

    /// Where the running clock stood at the last commit.
    pub fn running(&self) -> Moment {
        self.meta.running
    }

    /// By the operator. Outlasts a restart.
    pub fn paused(&self) -> bool {
        self.meta.paused
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.meta.paused = paused;
        self.meta_changed = true;
    }

    pub fn remembered<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&self.meta.limits).ok()
    }

    /// Keeps the quota's limits for the next start.
    pub fn remember(&mut self, limits: &impl Serialize) {
        let limits = encode(limits);
        if limits != self.meta.limits && limits.len() <= 2048 {
            self.meta.limits = limits;
            self.meta_changed = true;
        }
    }

    /// Writes `record`, which was `old`, and keeps every figure in memory true.
    fn put(&mut self, old: Option<&Record>, record: &Record) {
        if let Some(old) = old {
            self.index(old, false);
        }
        self.index(record, true);
        if old.is_none_or(|old| old.misleads(record)) {
            self.notes.insert(record.key(), Note { record: record.clone(), finished: false });
        }
        self.staging.set(&keyed(RECORD, record.key()), Some(encode(record)));
    }

    fn index(&mut self, record: &Record, present: bool) {
        let key = record.key();
        self.tally.count_request(record.state(), present);
        if present {
            self.sweep.watch(record);
        }
        if record.failure.is_some() {
            let _ = if present { self.stuck.insert(key) } else { self.stuck.remove(&key) };
        }
        if record.failure.is_some_and(|failure| !failure.told) {
            let _ = if present { self.untold.insert(key) } else { self.untold.remove(&key) };
        }
        if record.batched {
            let members = self.batches.entry(record.idempotency_key).or_default();
            let _ = if present { members.insert(key) } else { members.remove(&key) };
            if members.is_empty() {
                self.batches.remove(&record.idempotency_key);
            }
        }
    }

    /// Counts the entry of `record`'s message in or out.
    fn index_message(&mut self, record: &Record, present: bool) {
        self.tally.count_message(record.principal, record.place.size(), present);
        self.segments.count(record.place, present);
    }

    /// The commit that makes everything so far durable. Commits are numbered from 1.
    pub fn commit_needed(&self) -> u64 {
        self.commits_taken + u64::from(self.has_staged())
    }

    pub fn has_staged(&self) -> bool {
        self.meta_changed || !self.staging.next.is_empty() || self.segments.has_work()
    }

    /// Hands over what is staged, with its number. Call [`Self::committed`] before the next.
    pub fn take_commit(&mut self, now: Moment) -> Option<(u64, Arc<Commit>)> {
        if !self.has_staged() {
            return None;
        }
        // One frame for each segment, so that a transition is noted whole or not at all.
        let mut by_segment = BTreeMap::<u64, Vec<Note>>::new();
        for note in std::mem::take(&mut self.notes).into_values() {
            by_segment.entry(note.record.place.segment).or_default().push(note);
        }
        let next = &mut self.staging.next;
        for (segment, notes) in by_segment {
            self.segments.note(next, segment, frame::frame(frame::Kind::Notes, encode(&notes)));
        }
        (self.meta.segment, self.meta.tail) = self.segments.close_commit(next);
        self.meta.running = now;
        self.meta_changed = false;
        self.staging.set(META, Some(encode(&self.meta)));
        let commit = Arc::new(std::mem::take(&mut self.staging.next));
        self.staging.writing = Some(commit.clone());
        self.commits_taken += 1;
        Some((self.commits_taken, commit))
    }

    pub fn committed(&mut self) {
        self.staging.writing = None;
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.staging.store.clone()
    }
}
