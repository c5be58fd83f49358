//! Reads a whole segment, to clean it or to rebuild the index from it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::commit::{ChangesFrame, Logged, Place};
use super::frame::{self, HEADER_LEN, Kind};

#[derive(Default)]
pub struct Survey {
    /// Each whole manifest's contents, and its place with the whole payloads that follow it.
    pub entries: Vec<(Range<usize>, Place)>,
    /// The last change to each key that is about an entry.
    pub changes: BTreeMap<Vec<u8>, Logged>,
    pub last_commit: u64,
    /// Stretches that cannot be read.
    pub damaged: u64,
}

impl Survey {
    pub fn of(segment: u64, bytes: &[u8]) -> Self {
        let mut survey = Self::default();
        for (kind, at) in frame::walk(bytes) {
            let (offset, len) = (at.start as u64, at.len() as u64);
            match kind {
                Some(Kind::MANIFEST) => {
                    let place = Place { segment, offset, manifest_len: len as u32, len };
                    survey.entries.push((at.start + HEADER_LEN..at.end, place));
                }
                Some(Kind::PAYLOAD) => match survey.entries.last_mut() {
                    Some((_, place)) if place.offset + place.len == offset => place.len += len,
                    _ => {}
                },
                Some(Kind::CHANGES) if let Some(frame) = ChangesFrame::decode(&bytes[at]) => {
                    survey.last_commit = frame.number;
                    survey.add(frame.changes.into_iter().filter(|change| change.about.is_some()));
                }
                _ => survey.damaged += 1,
            }
        }
        survey
    }

    pub fn add(&mut self, changes: impl IntoIterator<Item = Logged>) {
        for change in changes {
            if self.changes.get(&change.key).is_none_or(|known| known.commit < change.commit) {
                self.changes.insert(change.key.clone(), change);
            }
        }
    }
}
