//! Reads a message's entry from its segment, and moves live entries out of a dying one.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use super::frame::{self, Kind};
use super::record::{Manifest, Place, Record};
use super::store::Store;
use super::{Result, Spool};

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// Trying again will not help.
    #[error("its entry in segment {segment} is damaged: {why}")]
    Damaged { segment: u64, why: String },
    /// Such as running out of file descriptors.
    #[error("cannot read the spool: {0}")]
    ForNow(io::Error),
}

fn damaged(place: Place, why: impl ToString) -> Unreadable {
    Unreadable::Damaged { segment: place.segment, why: why.to_string() }
}

fn manifest_in(
    record: &Record,
    read: io::Result<Vec<u8>>,
) -> Result<(Manifest, Vec<u8>), Unreadable> {
    let bytes = read.map_err(|error| {
        let lost = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
            || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::IO);
        if lost { damaged(record.place, error) } else { Unreadable::ForNow(error) }
    })?;
    match frame::decode::<Manifest>(Kind::Manifest, &bytes) {
        Some(manifest) if manifest.id == record.id => Ok((manifest, bytes)),
        _ => Err(damaged(record.place, "the envelope fails its checksum")),
    }
}

/// Reads entries without holding up the spool. Sure to find only those that are committed and lent.
#[derive(Clone)]
pub struct Reader(pub(super) Arc<dyn Store>);

impl Reader {
    pub fn manifest(&self, record: &Record) -> Result<Manifest, Unreadable> {
        let Place { segment, offset, manifest_len, .. } = record.place;
        Ok(manifest_in(record, self.0.read(segment, offset, manifest_len.into()))?.0)
    }

    /// The manifest, and the bytes that go to Bird.
    pub fn request(&self, record: &Record) -> Result<(Manifest, Vec<u8>), Unreadable> {
        let place = record.place;
        let read = self.0.read(place.segment, place.offset, place.size());
        let (manifest, bytes) = manifest_in(record, read)?;
        let content = frame::payload(Kind::Content, &bytes[place.manifest_len as usize..])
            .ok_or_else(|| damaged(place, "the content fails its checksum"))?;
        let request = record.request(&manifest, content);
        Ok((manifest, request))
    }

    pub fn segment(&self, number: u64, len: u64) -> io::Result<Vec<u8>> {
        self.0.read(number, 0, len)
    }
}

impl Spool {
    pub fn reader(&self) -> Reader {
        Reader(self.store())
    }

    pub fn manifest(&self, record: &Record) -> Result<Manifest, Unreadable> {
        let Place { segment, offset, manifest_len, .. } = record.place;
        Ok(manifest_in(record, self.staging.read(segment, offset, manifest_len.into()))?.0)
    }

    /// `None` if it is damaged, which must not stop its record from being ended.
    pub(super) fn manifest_if_whole(&self, record: &Record) -> Option<Manifest> {
        self.manifest(record).ok()
    }

    /// Appends again the live entries of a segment whose contents are `bytes`. They move in one
    /// commit, which also unlinks the segment.
    pub fn rewrite(&mut self, segment: u64, bytes: &[u8]) -> Result<()> {
        if self.segments.is_lent(segment) {
            return Ok(());
        }
        let mut moves = Vec::new();
        for (_, at) in frame::walk(bytes).filter(|(kind, _)| *kind == Some(Kind::Manifest)) {
            let Some(Manifest { id, .. }) = frame::decode(Kind::Manifest, &bytes[at.clone()])
            else {
                continue;
            };
            let records = self.records_of(id)?;
            let Some(place) = records.first().map(|record| record.place) else { continue };
            let entry = bytes.get(at.start..at.start + place.size() as usize);
            if let Some(entry) =
                entry.filter(|_| (place.segment, place.offset) == (segment, at.start as u64))
            {
                moves.push((records, Bytes::copy_from_slice(entry)));
            }
        }
        if moves.len() as u64 != self.segments.live_entries(segment) {
            // Half a move would leave two segments with different notes on one message.
            self.segments.mark_damaged(segment);
            return Ok(());
        }
        for (records, entry) in moves {
            let (segment, offset) = self.segments.add_entry(&mut self.staging.next, [entry]);
            self.relocate(&records, Place { segment, offset, ..records[0].place });
        }
        Ok(())
    }

    /// `records` are all those of one message.
    pub(super) fn relocate(&mut self, records: &[Record], place: Place) {
        for (index, old) in records.iter().enumerate() {
            let moved = Record { place, ..old.clone() };
            if index == 0 {
                self.index_message(old, false);
                self.index_message(&moved, true);
            }
            self.put(Some(old), &moved);
        }
    }

    /// Segments to read, once what is staged is durable, and pass to [`Self::rewrite`].
    pub fn worth_rewriting(&mut self, now: crate::clock::Moment) -> Vec<(u64, u64)> {
        self.segments.worth_rewriting(now)
    }

    /// The size of the segment files.
    pub fn segment_bytes(&self) -> u64 {
        self.segments.bytes()
    }
}
