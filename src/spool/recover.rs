//! Rebuilds sled from the segments alone.
//!
//! An attempt is noted in its message's segment before it starts, so a request with no such note is
//! safe to send. Whatever may already have been sent is parked for the operator.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::frame::{self, Kind};
use super::id::{Entropy, IdempotencyKey, Key, QueueId};
use super::open::latest_notes;
use super::record::{Cause, Failure, Manifest, Meta, Note, Place, Record};
use super::store::{Commit, Store};
use super::{META, RECORD, Result, Spool, encode, keyed};
use crate::clock::Stamp;

/// Counts of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Recovered {
    /// Never attempted, so they will be sent.
    pub waiting: u64,
    /// May have been sent.
    pub parked: u64,
    pub failed: u64,
    /// Sent or deleted, and left out.
    pub finished: u64,
    /// Stretches of segments that could not be read.
    pub damaged_stretches: u64,
}

/// Fills an empty `store`. `progress` gets the segments done and their number.
///
/// The spool's own state is written last, so that a rebuild that was cut short is refused like a
/// lost index, and can be run again.
pub fn recover(
    store: Arc<dyn Store>,
    seed: [u8; 32],
    wall: u64,
    mut progress: impl FnMut(usize, usize),
) -> Result<Recovered> {
    let lengths = store.segments()?;
    let mut entropy = Entropy::new(blake3::derive_key("bird-relay recover", &seed));
    let mut new_key = || IdempotencyKey(entropy.bytes());
    let mut found = Recovered::default();
    let mut meta =
        Meta { segment: lengths.keys().max().map_or(0, |last| last + 1), ..Meta::default() };
    let mut seen = HashSet::<QueueId>::new();
    let mut receipted = Vec::new();
    // The running clock starts again, so every request gets a new life.
    let now = Stamp { running: meta.running, wall };
    // Newest first: a crash during a rewrite leaves an older copy behind.
    for (done, (segment, len)) in lengths.iter().rev().enumerate() {
        let bytes = store.read(*segment, 0, *len)?;
        let mut notes = latest_notes(&bytes);
        let damage = frame::walk(&bytes).filter(|(kind, _)| kind.is_none()).count() as u64;
        found.damaged_stretches += damage;
        add_unnoted(&mut notes, *segment, &bytes, now, &mut new_key);
        notes.retain(|_, note| !seen.contains(&note.record.id));
        // Mail that nothing points to any more would otherwise go with its segment.
        let set_aside = Vec::from_iter((damage > 0).then_some(*segment));
        let mut commit = Commit { set_aside, ..Commit::default() };
        for (key, Note { mut record, finished }) in notes {
            seen.insert(record.id);
            meta.next_serial = meta.next_serial.max(record.id.serial() + 1);
            if finished {
                found.finished += 1;
                continue;
            }
            record.queued = now.running;
            if let Some(failure) = &mut record.failure {
                failure.at.running = now.running;
                found.failed += 1;
            } else if record.doubt.is_some() || damage > 0 {
                park(&mut record, now, &mut new_key);
                found.parked += 1;
            } else {
                receipted.extend(record.receipted.then_some(key));
                found.waiting += 1;
            }
            commit.values.insert(keyed(RECORD, key).to_vec(), Some(encode(&record)));
        }
        store.commit(&commit)?;
        progress(done + 1, lengths.len());
    }
    let values = [(META.to_vec(), Some(encode(&meta)))].into();
    store.commit(&Commit { values, ..Commit::default() })?;
    let mut spool = Spool::open(store.clone(), seed, wall)?;
    for keys in receipted.chunks(10_000) {
        for key in keys {
            let Some(record) = spool.record(*key)? else { continue };
            let Some(manifest) = spool.manifest_if_whole(&record) else { continue };
            spool.restore_receipts(&record, &manifest, now);
        }
        if let Some((_, commit)) = spool.take_commit(now.running) {
            store.commit(&commit)?;
            spool.committed();
        }
    }
    Ok(found)
}

fn park(record: &mut Record, now: Stamp, new_key: &mut impl FnMut() -> IdempotencyKey) {
    // A note may be lost, so a retry starts with a look-up.
    record.doubt = Some(Stamp::default());
    if record.batched {
        record.leave_batch(new_key());
    }
    record.failure = Some(Failure { cause: Cause::Parked, at: now, told: false });
    record.error = Some("it may have been sent before the spool's index was lost".into());
}

/// Makes up notes, full of doubt, for whole entries that have none.
fn add_unnoted(
    notes: &mut BTreeMap<Key, Note>,
    segment: u64,
    bytes: &[u8],
    now: Stamp,
    new_key: &mut impl FnMut() -> IdempotencyKey,
) {
    let frames: Vec<_> = frame::walk(bytes).collect();
    let damaged = frames.iter().any(|(kind, _)| kind.is_none());
    for pair in frames.windows(2) {
        let [(Some(Kind::Manifest), head), (Some(Kind::Content), content)] = pair else { continue };
        let Some(manifest) = frame::decode::<Manifest>(Kind::Manifest, &bytes[head.clone()]) else {
            continue;
        };
        let noted = notes.range(manifest.id.key(0)..=manifest.id.key(u16::MAX));
        let covered: HashSet<u16> = noted.flat_map(|(_, note)| note.record.indexes()).collect();
        // In a whole segment, recipients with no note were sent before the entry moved here.
        if !covered.is_empty() && !damaged {
            continue;
        }
        let (manifest_len, content_len) = (head.len() as u32, content.len() as u32);
        let place = Place { segment, offset: head.start as u64, manifest_len, content_len };
        for record in manifest.first_records(place, now, &mut *new_key) {
            if !record.indexes().any(|index| covered.contains(&index)) {
                let record = Record { doubt: Some(now), ..record };
                notes.insert(record.key(), Note { record, finished: false });
            }
        }
    }
}
