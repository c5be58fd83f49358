//! The index's latest changes, in a file that is overwritten in place. Syncing it is one write to
//! the disk, where a commit to sled is three and wakes a pool of threads.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::frame::{self, HEADER_LEN, Kind};
use super::store::Changes;

const CAPACITY: usize = 256 << 10;

/// Names one pass through the file, so that what earlier passes left behind is never replayed.
pub(super) type Lap = [u8; 16];

pub(super) struct Journal {
    file: File,
    lap: Lap,
    end: usize,
}

impl Journal {
    /// Also gives the changes of `lap`, up to the first that is torn or damaged. The journal is
    /// full until [`Self::begin`] is called.
    pub fn open(path: &Path, lap: Option<&[u8]>) -> io::Result<(Self, Changes)> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        file.write_all_at(&vec![0; CAPACITY.saturating_sub(bytes.len())], bytes.len() as u64)?;
        let (mut changes, mut rest) = (Changes::new(), bytes.as_slice());
        while let Some(payload) = frame::payload(Kind::Changes, rest)
            && let Ok((its_lap, more)) = postcard::from_bytes::<(Lap, Changes)>(payload)
            && lap == Some(&its_lap)
        {
            changes.extend(more);
            rest = &rest[HEADER_LEN + payload.len()..];
        }
        Ok((Self { file, lap: Lap::default(), end: CAPACITY }, changes))
    }

    /// Only once all that it holds is durable elsewhere.
    pub fn begin(&mut self, lap: Lap) {
        (self.lap, self.end) = (lap, 0);
    }

    /// Makes `changes` durable, or gives false if there is no room for them.
    pub fn add(&mut self, changes: &Changes) -> io::Result<bool> {
        let frame = frame::frame(Kind::Changes, super::encode(&(self.lap, changes))).concat();
        if self.end + frame.len() > CAPACITY {
            return Ok(false);
        }
        self.file.write_all_at(&frame, self.end as u64)?;
        self.file.sync_data()?;
        self.end += frame.len();
        Ok(true)
    }
}
