//! Finds the requests of a format 1 spool: in its index, or in the notes of its segments.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::format1::{self, Id, Manifest, Meta, Note, Place, Record};
use crate::clock::Stamp;
use crate::spool::frame::{self, HEADER_LEN, MAGIC};
use crate::spool::{Changes, Error, INDEX, Result, Segments, Tree, overlay};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Index,
    /// For `queue recover`, when the index is lost.
    Segments,
}

fn lost(why: impl ToString) -> Error {
    Error::IndexLost(why.to_string())
}

/// sled, and the journal that held its latest changes.
pub struct Index<'a> {
    segments: &'a Segments,
    tree: Tree,
    journal: Changes,
}

impl<'a> Index<'a> {
    pub fn open(segments: &'a Segments, spool: &Path) -> Result<Self> {
        let tree = Tree::open(&spool.join(INDEX))?;
        // Counts passes through the journal, so that what earlier ones left there is not replayed.
        let lap = tree.first_from(format1::LAP)?.filter(|(key, _)| key == format1::LAP);
        let lap = lap
            .map(|(_, lap)| postcard::from_bytes::<u64>(&lap))
            .transpose()
            .map_err(lost)?
            .unwrap_or(0);
        let path = spool.join(INDEX).join("journal");
        let bytes = if path.exists() { std::fs::read(path)? } else { Vec::new() };
        if lap > 0 && bytes.len() < format1::JOURNAL_LEN {
            return Err(lost("its journal is missing or cut short"));
        }
        let (mut journal, mut end) = (Changes::new(), 0);
        for at in memchr::memmem::find_iter(&bytes, &MAGIC) {
            let Some(frame) = frame::contents(format1::JOURNAL_FRAME, &bytes[at..]) else {
                continue;
            };
            let (its_lap, more): (u64, Changes) = postcard::from_bytes(frame).map_err(lost)?;
            match its_lap.cmp(&lap) {
                Ordering::Less => continue,
                // Only the last frame can be torn. Going on from here could send mail twice.
                Ordering::Equal if at != end => return Err(lost("its journal is damaged")),
                Ordering::Greater => return Err(lost("sled is older than its journal")),
                Ordering::Equal => journal.extend(more),
            }
            end = at + HEADER_LEN + frame.len();
        }
        Ok(Self { segments, tree, journal })
    }

    pub fn meta(&self) -> Result<Meta> {
        let mut rows = self.rows(format1::META[0]);
        match rows.next() {
            Some(row) => Ok(row?.1),
            None if self.segments.lengths()?.is_empty() => Ok(Meta::default()),
            None => Err(lost("there are segments, but sled is empty")),
        }
    }

    /// The rows whose keys start with `kind`, each with the rest of its key.
    pub fn rows<T: DeserializeOwned>(
        &self,
        kind: u8,
    ) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
        let newer = self.journal.range(vec![kind]..vec![kind + 1]);
        let newer = newer.map(|(key, value)| (key.clone(), value.clone())).collect();
        let is_of_kind = move |pair: &io::Result<(Vec<u8>, _)>| {
            pair.as_ref().map_or(true, |(key, _)| key.starts_with(&[kind]))
        };
        overlay(newer, Box::new(self.tree.pairs_from(&[kind]).take_while(is_of_kind))).map(|pair| {
            let (key, value) = pair?;
            Ok((key[1..].to_vec(), postcard::from_bytes(&value).map_err(lost)?))
        })
    }

    /// By message, the requests that reached a segment after the index's last commit. Usually their
    /// clients were told nothing. But the index may have lost a commit that it had confirmed.
    pub fn tail(&self, meta: &Meta) -> Result<BTreeMap<Id, Vec<Record>>> {
        let mut tail = BTreeMap::new();
        for (&number, &len) in self.segments.lengths()?.range(meta.segment..) {
            let from = if number == meta.segment { meta.tail.min(len) } else { 0 };
            let notes = format1::latest_notes(&self.segments.read(number, from, len - from)?);
            tail.extend(unfinished(notes.into_values()));
        }
        Ok(tail)
    }
}

pub fn unfinished(notes: impl Iterator<Item = Note>) -> BTreeMap<Id, Vec<Record>> {
    let mut messages = BTreeMap::<Id, Vec<Record>>::new();
    for Note { record, .. } in notes.filter(|note| !note.finished) {
        messages.entry(record.id).or_default().push(record);
    }
    messages
}

/// The last note on each request of a segment, and how many of its stretches are damaged. A whole
/// entry with no note gets one that says that it may have been sent.
pub fn notes_of(segment: u64, bytes: &[u8]) -> (Vec<Note>, u64) {
    let (mut notes, frames) = (format1::latest_notes(bytes), Vec::from_iter(frame::walk(bytes)));
    let damaged = frames.iter().filter(|(kind, _)| kind.is_none()).count() as u64;
    for pair in frames.windows(2) {
        let [(Some(format1::MANIFEST), head), (Some(format1::CONTENT), content)] = pair else {
            continue;
        };
        let Some(Manifest { id, groups, .. }) =
            format1::decode(format1::MANIFEST, &bytes[head.clone()])
        else {
            continue;
        };
        let noted = notes.range((id, 0)..=(id, u16::MAX));
        let covered: HashSet<u16> = noted.flat_map(|(_, note)| note.record.indexes()).collect();
        // In a whole segment, recipients with no note were sent before the entry moved here.
        if !covered.is_empty() && damaged == 0 {
            continue;
        }
        let (manifest_len, content_len) = (head.len() as u32, content.len() as u32);
        let (place, mut part) =
            (Place { segment, offset: head.start as u64, manifest_len, content_len }, 0);
        for size in groups {
            let (members, doubt) = ((1 << size) - 1, Some(Stamp::default()));
            // Marked as batched, since it has no key of its own to keep.
            let record =
                Record { id, part, members, place, doubt, batched: true, ..Record::default() };
            if !record.indexes().any(|index| covered.contains(&index)) {
                notes.insert((id, part), Note { record, finished: false });
            }
            part += u16::from(size);
        }
    }
    (notes.into_values().collect(), damaged)
}
