//! Opens a spool: rebuilds what is held in memory, and picks up after a commit that was cut short.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::frame::{self, Kind};
use super::id::{Entropy, Key};
use super::receipt::Known;
use super::record::{Cause, Meta, Note, Record};
use super::segments::Segments;
use super::store::{Commit, Staging, Store};
use super::{Error, FINISHED, Line, META, RECORD, Result, Spool, Tally, Unreadable, decode};
use crate::clock::Stamp;

/// The last note on each request in `bytes`. A note also outdates any that shares a recipient.
pub(super) fn latest_notes(bytes: &[u8]) -> BTreeMap<Key, Note> {
    let mut latest = BTreeMap::<Key, Note>::new();
    for (_, at) in frame::walk(bytes).filter(|(kind, _)| *kind == Some(Kind::Notes)) {
        for note in frame::decode::<Vec<Note>>(Kind::Notes, &bytes[at]).unwrap_or_default() {
            for index in note.record.indexes().skip(1) {
                latest.remove(&note.record.id.key(index));
            }
            latest.insert(note.record.key(), note);
        }
    }
    latest
}

impl Spool {
    /// `seed` must be random: idempotency keys come from it.
    pub fn open(store: Arc<dyn Store>, seed: [u8; 32], wall: u64) -> Result<Self> {
        let lengths = store.segments()?;
        let meta: Meta = match store.get(META)? {
            Some(meta) => decode(&meta)?,
            None if lengths.is_empty() => Meta::default(),
            // Going on would find every segment dead, and unlink it.
            None => return Err(Error::IndexLost("there are segments, but sled is empty".into())),
        };
        let mut spool = Self {
            admitted: Line::default(),
            backlog: Line::default(),
            staging: Staging { store: store.clone(), next: Commit::default(), writing: None },
            segments: Segments::new(&lengths, meta.segment),
            meta: meta.clone(),
            meta_changed: true,
            tally: Tally::default(),
            entropy: Entropy::new(seed),
            notes: BTreeMap::new(),
            lent: BTreeSet::new(),
            stuck: BTreeSet::new(),
            untold: BTreeSet::new(),
            batches: BTreeMap::new(),
            receipt_news: None,
            withheld: Default::default(),
            sweep: Default::default(),
            commits_taken: 0,
        };
        let mut previous = None;
        for pair in store.scan(&[RECORD], &[RECORD + 1]) {
            let record: Record = decode(&pair?.1)?;
            spool.index(&record, true);
            if previous.replace(record.id) != Some(record.id) {
                spool.index_message(&record, true);
            }
            if record.failure.is_some_and(|failure| failure.cause == Cause::Damaged) {
                spool.segments.mark_damaged(record.place.segment);
            }
            spool.line_up(&record);
        }
        for pair in store.scan(&[FINISHED], &[FINISHED + 1]) {
            pair?;
            spool.tally.finished += 1;
        }
        let now = Stamp { running: meta.running, wall };
        for (number, len) in lengths.range(meta.segment..) {
            let from = if *number == meta.segment { meta.tail.min(*len) } else { 0 };
            spool.adopt(&store.read(*number, from, len - from)?, meta.next_serial, now)?;
        }
        if let Some((number, commit)) = spool.take_commit(meta.running) {
            store.commit(&commit)?;
            spool.committed();
            spool.commits_taken = number - 1;
        }
        Ok(spool)
    }

    fn line_up(&mut self, record: &Record) {
        if record.failure.is_none() && !record.batched {
            self.backlog.push(record.flow, record.key());
        }
    }

    /// Takes in the entries that reached a segment but not the index. Usually their clients were told
    /// nothing and will send them again. But the index may have lost a commit that it confirmed,
    /// and a duplicate is better than a loss. It has never heard of serials from `unknown` on.
    fn adopt(&mut self, tail: &[u8], unknown: u64, now: Stamp) -> Result<()> {
        let notes: Vec<Note> = latest_notes(tail).into_values().filter(|n| !n.finished).collect();
        for notes in notes.chunk_by(|a, b| a.record.id == b.record.id) {
            let first = &notes[0].record;
            let manifest = match self.reader().request(first) {
                Ok((manifest, _)) => manifest,
                Err(Unreadable::ForNow(error)) => return Err(error.into()),
                Err(fault) => {
                    tracing::error!(id = %first.id, reason = %fault, "damaged; set aside");
                    self.segments.mark_damaged(first.place.segment);
                    continue;
                }
            };
            // A rewrite puts old messages behind newer ones, so serials come in any order.
            let known = self.records_of(first.id)?;
            if first.id.serial() < unknown || !known.is_empty() {
                if known.first().is_some_and(|old| old.place.segment < first.place.segment) {
                    self.relocate(&known, first.place);
                }
                continue;
            }
            self.meta.next_serial = self.meta.next_serial.max(first.id.serial() + 1);
            self.index_message(first, true);
            for note in notes {
                let mut record = note.record.clone();
                if record.batched {
                    record.leave_batch(self.new_key());
                }
                self.put(None, &record);
                self.restore_receipts(&record, &manifest, now);
                self.line_up(&record);
            }
            tracing::info!(id = %first.id, "found in a segment after a crash; queued");
        }
        Ok(())
    }

    /// For a record that was read from a note.
    pub(super) fn restore_receipts(
        &mut self,
        record: &Record,
        manifest: &super::Manifest,
        now: Stamp,
    ) {
        // A keyed receipt is not spent by the 250 that it brings about.
        let keyed = manifest.fingerprint.is_some_and(|print| print.known == Known::ByKey);
        if record.receipted && (keyed || !record.absorbed) && record.failure.is_none() {
            let held = record.held && !record.absorbed;
            self.issue_receipts(&Record { held, ..record.clone() }, manifest, now);
        }
    }
}
