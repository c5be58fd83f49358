//! Which segments there are, how much of each is alive, and which to give back to the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::record::Place;
use super::store::{Append, Commit};
use crate::clock::Moment;

/// A segment takes no new entries past this size.
const FULL: u64 = 4 << 20;
/// A mostly dead segment is rewritten once nothing in it has finished for this long. Sooner would
/// copy mail that is about to leave anyway.
const SETTLED: Duration = Duration::from_secs(5);
/// Sent mail lingers beside waiting mail for about this long,
const LINGER: Duration = Duration::from_secs(3600);
/// or this long while it is under an eighth of its segment. A slow drain that takes turns among
/// many flows touches every segment, and would have the whole spool copied each hour.
const LINGER_IF_LITTLE: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
struct Segment {
    len: u64,
    live_entries: u64,
    live_bytes: u64,
    lent: u64,
    /// An entry died since the last look.
    shrunk: bool,
    /// When the first and the latest death were noticed.
    deaths: Option<(Moment, Moment)>,
    damaged: bool,
}

pub(super) struct Segments {
    all: BTreeMap<u64, Segment>,
    /// The one that takes new entries. It changes only between commits.
    active: u64,
    retire_active: bool,
    emptied: Vec<u64>,
}

impl Segments {
    /// New entries go to a new segment, so that none follows a torn write.
    pub fn new(lengths: &BTreeMap<u64, u64>, last_active: u64) -> Self {
        let found = |len| Segment { len, shrunk: true, ..Segment::default() };
        Self {
            all: lengths.iter().map(|(number, len)| (*number, found(*len))).collect(),
            active: lengths.keys().copied().chain([last_active]).max().unwrap_or(0) + 1,
            retire_active: false,
            emptied: lengths.keys().copied().collect(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.retire_active || !self.emptied.is_empty()
    }

    fn append(
        &mut self,
        commit: &mut Commit,
        number: u64,
        pieces: impl IntoIterator<Item = Bytes>,
    ) -> u64 {
        let segment = self.all.entry(number).or_default();
        let offset = segment.len;
        let append = commit.appends.entry(number).or_insert(Append { offset, pieces: Vec::new() });
        for piece in pieces {
            segment.len += piece.len() as u64;
            append.pieces.push(piece);
        }
        offset
    }

    /// Gives the segment and the offset.
    pub fn add_entry(
        &mut self,
        commit: &mut Commit,
        pieces: impl IntoIterator<Item = Bytes>,
    ) -> (u64, u64) {
        (self.active, self.append(commit, self.active, pieces))
    }

    /// Notes go to their entry's segment, so that neither outlasts the other.
    pub fn note(&mut self, commit: &mut Commit, number: u64, frame: [Bytes; 2]) {
        if number == self.active || self.all.get(&number).is_some_and(|s| s.live_entries > 0) {
            self.append(commit, number, frame);
        }
    }

    pub fn count(&mut self, place: Place, alive: bool) {
        let segment = self.all.entry(place.segment).or_default();
        if alive {
            segment.live_entries += 1;
            segment.live_bytes += place.size();
        } else {
            segment.live_entries = segment.live_entries.saturating_sub(1);
            segment.live_bytes = segment.live_bytes.saturating_sub(place.size());
            segment.shrunk = true;
            if segment.live_entries == 0 && place.segment != self.active {
                self.emptied.push(place.segment);
            }
        }
    }

    pub fn lend(&mut self, number: u64, lent: bool) {
        if let Some(segment) = self.all.get_mut(&number) {
            segment.lent = if lent { segment.lent + 1 } else { segment.lent.saturating_sub(1) };
        }
    }

    pub fn is_lent(&self, number: u64) -> bool {
        self.all.get(&number).is_some_and(|segment| segment.lent > 0)
    }

    pub fn live_entries(&self, number: u64) -> u64 {
        self.all.get(&number).map_or(0, |segment| segment.live_entries)
    }

    pub fn mark_damaged(&mut self, number: u64) {
        if let Some(segment) = self.all.get_mut(&number) {
            segment.damaged = true;
        }
    }

    /// Adds the unlinks, and gives the segment and offset of the next commit's first entry.
    pub fn close_commit(&mut self, commit: &mut Commit) -> (u64, u64) {
        let len = self.all.get(&self.active).map_or(0, |segment| segment.len);
        let retire = std::mem::take(&mut self.retire_active) || len >= FULL;
        if retire {
            self.emptied.push(self.active);
            self.active += 1;
        }
        for number in std::mem::take(&mut self.emptied) {
            if let Some(segment) = self.all.get(&number).filter(|segment| segment.live_entries == 0)
            {
                commit.set_aside.extend(segment.damaged.then_some(number));
                commit.unlinks.push(number);
                self.all.remove(&number);
            }
        }
        (self.active, if retire { 0 } else { len })
    }

    /// The segments, with their lengths, whose live entries should be written again.
    pub fn worth_rewriting(&mut self, now: Moment) -> Vec<(u64, u64)> {
        let mut found = Vec::new();
        for (number, segment) in &mut self.all {
            // Frames and notes take up to a few hundred bytes an entry.
            let dead = segment.len.saturating_sub(segment.live_bytes + 128 * segment.live_entries);
            if std::mem::take(&mut segment.shrunk) && dead > 0 {
                segment.deaths = Some((segment.deaths.map_or(now, |(first, _)| first), now));
            }
            let Some((first, latest)) = segment.deaths else { continue };
            let mostly_dead = dead > segment.len / 2 && now.since(latest) >= SETTLED;
            let linger = if dead < segment.len / 8 { LINGER_IF_LITTLE } else { LINGER };
            let due = mostly_dead || now.since(first) >= linger;
            if *number == self.active {
                self.retire_active = due || (segment.live_entries == 0 && latest < now);
            } else if due && segment.lent == 0 && !segment.damaged && segment.live_entries > 0 {
                found.push((*number, segment.len));
            }
        }
        found
    }

    pub fn bytes(&self) -> u64 {
        self.all.values().map(|segment| segment.len).sum()
    }
}
