//! The index's latest changes, in a file that is overwritten in place. Syncing it is one write to
//! the disk, where a commit to sled is three and wakes a pool of threads.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::frame::{self, HEADER_LEN, Kind};
use super::store::Changes;
use super::{Error, decode, encode};

const CAPACITY: usize = 256 << 10;

/// Counts passes through the file from 1, so that what earlier ones left behind is never replayed.
pub(super) type Lap = u64;

pub(super) struct Journal {
    file: File,
    lap: Lap,
    end: usize,
}

impl Journal {
    /// Also gives the changes of `lap`. The journal is full until [`Self::begin_next_lap`].
    pub fn open(path: &Path, lap: Lap) -> io::Result<(Self, Changes)> {
        let lost = |why: &str| Err(io::Error::other(Error::IndexLost(why.into())));
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if lap > 0 && bytes.len() < CAPACITY {
            return lost("its journal is missing or cut short");
        }
        file.write_all_at(&vec![0; CAPACITY.saturating_sub(bytes.len())], bytes.len() as u64)?;
        let (mut changes, mut end) = (Changes::new(), 0);
        for (at, payload) in frame::find(Kind::Changes, &bytes) {
            let (its_lap, more): (Lap, Changes) = decode(payload).map_err(io::Error::other)?;
            match its_lap.cmp(&lap) {
                Ordering::Less => continue,
                // Only the last frame can be torn. Going on from here could send mail twice.
                Ordering::Equal if at != end => return lost("its journal is damaged"),
                Ordering::Greater => return lost("sled is older than its journal"),
                Ordering::Equal => changes.extend(more),
            }
            end = at + HEADER_LEN + payload.len();
        }
        Ok((Self { file, lap, end: CAPACITY }, changes))
    }

    pub fn next_lap(&self) -> Lap {
        self.lap + 1
    }

    /// Only once all that it holds is durable elsewhere.
    pub fn begin_next_lap(&mut self) {
        (self.lap, self.end) = (self.next_lap(), 0);
    }

    /// Makes `changes` durable, or gives false if there is no room for them.
    pub fn add(&mut self, changes: &Changes) -> io::Result<bool> {
        let frame = frame::frame(Kind::Changes, encode(&(self.lap, changes))).concat();
        if self.end + frame.len() > CAPACITY {
            return Ok(false);
        }
        self.file.write_all_at(&frame, self.end as u64)?;
        self.file.sync_data()?;
        self.end += frame.len();
        Ok(true)
    }
}
