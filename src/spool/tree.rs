//! sled, opened and written so that it survives a power cut. The only user of sled.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::directory::{make_directory, make_private, sync};
use super::error::Error;
use super::store::{Changes, Pairs};

/// sled keeps at least a page in each of its cache's 256 shards. The system's own cache serves the rest.
const CACHE: u64 = 256 << 10;
/// sled frees the pages of a shard only at every 64th use of it. So that it never holds thousands of
/// pages, a value counts as used once for every so many of its bytes.
const BYTES_A_USE: usize = 256;

pub struct Tree {
    db: sled::Db,
    /// sled's `flush` only calls `sync_file_range`, which a power cut can undo, so we sync this.
    file: File,
}

impl Tree {
    /// Creates it if there is none.
    pub fn open(path: &Path) -> io::Result<Self> {
        make_directory(path)?;
        // sled takes a snapshot that a crash left half written for corruption.
        for file in fs::read_dir(path)? {
            let file = file?.path();
            if file.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(file)?;
            }
        }
        // Likewise its settings, if the very first start was cut short.
        if fs::metadata(path.join("db")).map_or(true, |db| db.len() == 0) {
            let _ = fs::remove_file(path.join("conf"));
        } else {
            // Opening writes a snapshot, which must not reach the disk before the log it points to.
            sync(&path.join("db"))?;
        }
        let db = in_sled(|| open_once_unlocked(path))?;
        in_sled(|| db.flush())?;
        for file in fs::read_dir(path)? {
            let file = file?.path();
            make_private(&file)?;
            sync(&file)?;
        }
        sync(path)?;
        Ok(Self { db, file: File::open(path.join("db"))? })
    }

    /// The pair with this key, or else with the next.
    pub fn first_from(&self, key: &[u8]) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some((key, value)) = in_sled(|| self.db.range(key..).next().transpose())? else {
            return Ok(None);
        };
        self.count_as_used(&key, &value)?;
        Ok(Some((key.to_vec(), value.to_vec())))
    }

    /// Every pair from `key` on.
    pub fn pairs_from(&self, key: &[u8]) -> Pairs<'_> {
        let first = self.first_from(key).transpose();
        Box::new(std::iter::successors(first, |last| {
            self.first_from(&just_after(&last.as_ref().ok()?.0)).transpose()
        }))
    }

    /// All or none. They are durable after the next [`Self::sync`].
    pub fn apply(&self, changes: &Changes) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key.as_slice(), value.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        in_sled(|| self.db.apply_batch(batch))
    }

    pub fn sync(&self, written: &Changes) -> io::Result<()> {
        in_sled(|| self.db.flush())?;
        self.file.sync_data()?;
        let mut values = written.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        values.try_for_each(|(key, value)| self.count_as_used(key, value))
    }

    pub fn file_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn count_as_used(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        in_sled(|| value.chunks(BYTES_A_USE).try_for_each(|_| self.db.contains_key(key).map(drop)))
    }
}

/// The least key that is greater than `key`.
pub(super) fn just_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// This process's own earlier use of the files may take a moment to end.
fn open_once_unlocked(path: &Path) -> sled::Result<sled::Db> {
    let config = sled::Config::new().path(path).cache_capacity(CACHE).flush_every_ms(None);
    let is_locked = |error: &sled::Error| error.to_string().contains("could not acquire lock");
    let mut tries = 0..100;
    loop {
        match config.open() {
            Err(error) if is_locked(&error) && tries.next().is_some() => {
                std::thread::sleep(Duration::from_millis(50))
            }
            opened => return opened,
        }
    }
}

/// sled meets damage at any read, and tells of it by an error with no errno, or by a panic.
fn in_sled<T>(call: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    let why = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(sled::Error::Io(error))) if is_from_the_system(&error) => return Err(error),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "sled cannot read its files".into(),
    };
    Err(io::Error::other(Error::IndexLost(why)))
}

/// When sled passes on an error from another thread, only its text keeps the errno.
fn is_from_the_system(error: &io::Error) -> bool {
    error.raw_os_error().is_some() || error.to_string().contains("Os { code")
}
