//! What is committed: writes commits and checkpoints, replays the log at a start, and reads.

use std::io;
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::commit::{ChangesFrame, Commit, Place};
use super::error::{Error, Result};
use super::frame::{self, Kind};
use super::log::Log;
use super::store::{Changes, Store, overlay};

const CHECKPOINT: &[u8] = b"checkpoint";
/// A checkpoint is due once the commits since the last have changed this many keys.
const CHECKPOINT_AFTER: usize = 2000;
/// Keys in one write to the index. sled holds up its readers for the length of a write.
const INDEX_WRITE: usize = 4000;

/// The last commit that the index holds, and the segment that it went to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub commit: u64,
    pub segment: u64,
}

impl Checkpoint {
    /// Makes the index whole: one without a checkpoint counts as lost.
    pub fn write(self, store: &dyn Store) -> io::Result<()> {
        let value = postcard::to_stdvec(&self).expect("all lengths are known");
        store.write_index(&[(CHECKPOINT.to_vec(), Some(value))].into())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unreadable {
    /// Trying again will not help.
    #[error("its entry in segment {segment} is damaged: {why}")]
    Damaged { segment: u64, why: String },
    /// Such as running out of memory.
    #[error("cannot read the spool: {0}")]
    ForNow(String),
}

/// The changes that the log holds and the index may not.
#[derive(Default)]
struct Recent {
    newest: Changes,
    /// Those that a checkpoint is writing.
    writing: Arc<Changes>,
    last: Checkpoint,
}

pub struct Spool {
    store: Arc<dyn Store>,
    recent: RwLock<Recent>,
    /// Held while a checkpoint is written.
    checkpoint: Mutex<Checkpoint>,
}

impl Spool {
    pub fn open(store: Arc<dyn Store>) -> Result<(Self, Log)> {
        let lengths = store.segments()?;
        let checkpoint = match store.get(CHECKPOINT)? {
            Some(bytes) => {
                postcard::from_bytes(&bytes).map_err(|error| lost(&error.to_string()))?
            }
            None if lengths.is_empty() => Checkpoint::default(),
            // Going on would find every segment dead, and remove it.
            None => return Err(lost("there are segments, but sled is empty")),
        };
        let mut recent = Recent { last: checkpoint, ..Recent::default() };
        for (&segment, &len) in lengths.range(checkpoint.segment..) {
            let is_last = lengths.range(segment + 1..).next().is_none();
            if recent.replay(segment, &store.read(segment, 0, len)?, is_last)? {
                tracing::warn!(segment, "the last write before the relay stopped is incomplete");
                // What is left of it must not pass for the next commit.
                recent.last.commit += u64::from(is_last);
            }
        }
        let active = lengths.keys().copied().chain([checkpoint.segment]).max().unwrap_or(0) + 1;
        let log = Log::new(&lengths, active, recent.last.commit);
        // From here on, the segments that were found are never replayed.
        recent.last.segment = active;
        let spool = Self { store, recent: RwLock::new(recent), checkpoint: Mutex::default() };
        spool.checkpoint(true)?;
        Ok((spool, log))
    }

    /// One write and one sync.
    pub fn commit(&self, commit: Commit) -> io::Result<()> {
        self.store.append(commit.segment, commit.offset, &commit.pieces)?;
        self.recent.write().apply(commit.segment, commit.frame);
        Ok(())
    }

    /// Brings the index up to the last commit, if that is due or `forced`. Commits and reads go on meanwhile.
    ///
    /// It need not be atomic: until the checkpoint itself is written, a start replays all of it.
    pub fn checkpoint(&self, forced: bool) -> io::Result<()> {
        if !forced && self.recent.read().newest.len() < CHECKPOINT_AFTER {
            return Ok(());
        }
        let mut written = self.checkpoint.lock();
        let (changes, last) = {
            let mut recent = self.recent.write();
            recent.writing = Arc::new(std::mem::take(&mut recent.newest));
            (recent.writing.clone(), recent.last)
        };
        let mut changes = changes.iter().map(|(key, value)| (key.clone(), value.clone()));
        while changes.len() > 0 {
            self.store.write_index(&changes.by_ref().take(INDEX_WRITE).collect())?;
        }
        if std::mem::replace(&mut *written, last) != last {
            last.write(&*self.store)?;
        }
        self.recent.write().writing = Arc::default();
        Ok(())
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let recent = self.recent.read();
        if let Some(value) = recent.newest.get(key).or_else(|| recent.writing.get(key)) {
            return Ok(value.clone());
        }
        drop(recent);
        self.store.get(key)
    }

    /// The first `limit` pairs from `from`, up to but not including `to`.
    pub fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        // Copied before the index is read, so that nothing is missed as it moves there.
        let recent = self.recent.read();
        let copy = |changes: &Changes, limit: usize| {
            let mut values = 0;
            let within = changes.range::<[u8], _>((Included(from), Excluded(to)));
            let wanted = within.take_while(|(_, value)| {
                values += usize::from(value.is_some());
                values <= limit
            });
            Vec::from_iter(wanted.map(|(key, value)| (key.clone(), value.clone())))
        };
        let newest = copy(&recent.newest, limit);
        let writing = copy(&recent.writing, limit.saturating_add(newest.len()));
        drop(recent);
        overlay(newest, overlay(writing, self.store.scan(from, to))).take(limit).collect()
    }

    /// The first `len` bytes of an entry.
    pub fn read(&self, place: Place, len: u64) -> Result<Vec<u8>, Unreadable> {
        self.store.read(place.segment, place.offset, len).map_err(|error| {
            let is_lost =
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
                    || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::IO);
            match is_lost {
                true => Unreadable::Damaged { segment: place.segment, why: error.to_string() },
                false => Unreadable::ForNow(error.to_string()),
            }
        })
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }
}

impl Recent {
    fn apply(&mut self, segment: u64, frame: ChangesFrame) {
        let own = frame.changes.into_iter().filter(|change| change.commit == frame.number);
        self.newest.extend(own.map(|change| (change.key, change.value)));
        self.last = Checkpoint { commit: frame.number, segment };
    }

    /// Applies the segment's commits that follow the last one. Gives whether its end is torn.
    ///
    /// Each commit was synced before the next began, so only the very last can be torn. It was
    /// never acknowledged, and is dropped whole. Damage to an earlier one's entries costs only
    /// those messages, but without its changes mail could be sent twice.
    fn replay(&mut self, segment: u64, bytes: &[u8], is_last: bool) -> Result<bool> {
        let mut damaged = false;
        for (kind, at) in frame::walk(bytes) {
            damaged |= kind.is_none();
            let ends_log = is_last && at.end == bytes.len();
            let frame = (kind == Some(Kind::CHANGES)).then(|| ChangesFrame::decode(&bytes[at]));
            let Some(frame) = frame.flatten() else { continue };
            match frame.number.checked_sub(self.last.commit) {
                None | Some(0) => {}
                Some(1) if damaged && ends_log => break,
                Some(1) => self.apply(segment, frame),
                Some(_) => return Err(lost("the log lacks a commit that sled does not hold")),
            }
            damaged = false;
        }
        Ok(damaged)
    }
}

fn lost(why: &str) -> Error {
    Error::IndexLost(why.into())
}
