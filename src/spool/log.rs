//! The log as memory sees it: what is staged for the next commit, how much of each segment is
//! alive, and which segments to give back to the disk. Does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::commit::{ChangesFrame, Commit, Logged, Place};
use crate::clock::Moment;

/// The next commit starts a new segment once the last has reached this size.
const FULL: u64 = 4 << 20;
/// A mostly dead segment is cleaned once nothing in it has died for this long. Sooner would copy
/// mail that is about to leave anyway.
const SETTLED: Duration = Duration::from_secs(5);
/// Sent mail lingers beside waiting mail for about this long,
const LINGER: Duration = Duration::from_secs(3600);
/// or this long while it is under an eighth of its segment. A slow drain that takes turns among
/// many senders touches every segment, and would have the whole spool copied each hour.
const LINGER_IF_LITTLE: Duration = Duration::from_secs(24 * 3600);
/// Carrying more changes than this is put off, unless it frees as much as it writes.
const CHEAP_TO_CARRY: usize = 64 << 10;

#[derive(Default)]
struct Segment {
    len: u64,
    /// How many things need it, and the bytes that they need.
    users: u64,
    live_bytes: u64,
    /// A user went since the last look.
    shrunk: bool,
    /// When the first and the latest such loss were noticed.
    deaths: Option<(Moment, Moment)>,
    postponed_until: Option<Moment>,
    damaged: bool,
}

/// A segment that is due to go.
#[derive(Clone, Copy, Debug)]
pub struct Cleaning {
    pub segment: u64,
    pub len: u64,
    /// It has entries to move first.
    pub has_users: bool,
    /// With no older segment, it holds no change that must be carried on.
    pub is_oldest: bool,
}

pub struct Log {
    segments: BTreeMap<u64, Segment>,
    /// The segment that the next commit goes to.
    active: u64,
    last_commit: u64,
    entries: Vec<Bytes>,
    changes: BTreeMap<Vec<u8>, Logged>,
    carried: Vec<Logged>,
}

impl Log {
    /// Commits go to a new segment, `active`, so that none follows a torn write.
    pub(super) fn new(lengths: &BTreeMap<u64, u64>, active: u64, last_commit: u64) -> Self {
        let found = |len| Segment { len, shrunk: true, ..Segment::default() };
        let segments = lengths.iter().map(|(number, len)| (*number, found(*len))).collect();
        let (entries, changes, carried) = Default::default();
        Self { segments, active, last_commit, entries, changes, carried }
    }

    pub fn add_entry(&mut self, manifest_len: u32, pieces: Vec<Bytes>) -> Place {
        let len = pieces.iter().map(|piece| piece.len() as u64).sum();
        let segment = self.segments.entry(self.active).or_default();
        segment.len += len;
        self.entries.extend(pieces);
        Place { segment: self.active, offset: segment.len - len, manifest_len, len }
    }

    /// Stages a change to the index. See [`Logged::about`].
    pub fn set(&mut self, (key, value): (Vec<u8>, Option<Vec<u8>>), about: Option<u64>) {
        let change = Logged { commit: self.last_commit + 1, key: key.clone(), value, about };
        self.changes.insert(key, change);
    }

    pub fn has_staged(&self) -> bool {
        !(self.entries.is_empty() && self.changes.is_empty() && self.carried.is_empty())
    }

    /// The number of the last commit that was taken.
    pub fn last_commit(&self) -> u64 {
        self.last_commit
    }

    pub fn take_commit(&mut self) -> Commit {
        self.last_commit += 1;
        let mut changes = std::mem::take(&mut self.carried);
        changes.extend(std::mem::take(&mut self.changes).into_values());
        let frame = ChangesFrame { number: self.last_commit, changes };
        let (mut pieces, encoded) = (std::mem::take(&mut self.entries), frame.encode());
        let segment = self.segments.entry(self.active).or_default();
        let offset = segment.len - pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        segment.len += encoded.size() as u64;
        pieces.extend(encoded.0);
        let commit = Commit { segment: self.active, offset, pieces, frame };
        if segment.len >= FULL {
            self.active += 1;
        }
        commit
    }

    /// Counts a user of a segment, who needs `bytes` of it, in or out.
    pub fn count(&mut self, segment: u64, bytes: u64, present: bool) {
        let segment = self.segments.entry(segment).or_default();
        if present {
            segment.users += 1;
            segment.live_bytes += bytes;
        } else {
            segment.users = segment.users.saturating_sub(1);
            segment.live_bytes = segment.live_bytes.saturating_sub(bytes);
            segment.shrunk = true;
        }
    }

    /// Its live entries are not moved, and it is set aside when they have gone.
    pub fn mark_damaged(&mut self, segment: u64) {
        self.segments.entry(segment).and_modify(|segment| segment.damaged = true);
    }

    /// The segments to clean, oldest first. None of them takes another commit.
    pub fn due_for_cleaning(&mut self, now: Moment) -> Vec<Cleaning> {
        let (mut due, mut is_oldest) = (Vec::new(), true);
        for (&number, segment) in &mut self.segments {
            let dead = segment.len.saturating_sub(segment.live_bytes);
            if std::mem::take(&mut segment.shrunk) && dead > 0 {
                segment.deaths = Some((segment.deaths.map_or(now, |(first, _)| first), now));
            }
            let has_users = segment.users > 0;
            let is_due = match segment.deaths {
                Some((first, latest)) if has_users => {
                    let linger = if dead < segment.len / 8 { LINGER_IF_LITTLE } else { LINGER };
                    let mostly_dead = dead > segment.len / 2 && now.since(latest) >= SETTLED;
                    !segment.damaged && (mostly_dead || now.since(first) >= linger)
                }
                _ if has_users => false,
                // While mail flows through it, it will soon be full anyway.
                Some((_, latest)) if number == self.active => latest < now,
                // It holds only changes, which would just be carried to the next.
                None if number == self.active => is_oldest,
                _ => is_oldest || segment.postponed_until.is_none_or(|until| until <= now),
            };
            let is_staged_for = number == self.active && !self.entries.is_empty();
            if is_due && !is_staged_for {
                self.active += u64::from(number == self.active);
                if has_users {
                    // It must not outlast the segment that its entries move to: a recovery would
                    // find them here, waiting, after they were sent from there.
                    segment.postponed_until = Some(now);
                }
                due.push(Cleaning { segment: number, len: segment.len, has_users, is_oldest });
            }
            is_oldest &= is_due && !is_staged_for && !has_users;
        }
        due
    }

    /// Forgets a segment whose entries have all ended or moved, and carries on those of its
    /// `changes` that are still needed. `None` if it has to stay; else whether it is damaged.
    ///
    /// Its file may go after the next commit and a checkpoint.
    pub fn retire(&mut self, number: u64, mut changes: Vec<Logged>, now: Moment) -> Option<bool> {
        let is_needed = |about: u64| about != number && self.segments.contains_key(&about);
        changes.retain(|change| change.about.is_some_and(is_needed));
        let size = |change: &Logged| change.key.len() + change.value.as_ref().map_or(0, Vec::len);
        let size: usize = changes.iter().map(size).sum();
        let segment = self.segments.get_mut(&number)?;
        if segment.users > 0 {
            // An entry could not be found, and so was not moved.
            segment.damaged = true;
            return None;
        }
        let is_costly = size > CHEAP_TO_CARRY.max(segment.len as usize / 2);
        if is_costly && now < *segment.postponed_until.get_or_insert(now + LINGER) {
            return None;
        }
        self.carried.extend(changes);
        self.segments.remove(&number).map(|segment| segment.damaged)
    }
}
