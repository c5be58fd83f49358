//! The ordered map of records, receipts and history: sled, behind a journal. The only user of sled.

use std::fs::{self, File};
use std::io;
use std::ops::Bound::{Excluded, Included};
use std::path::Path;

use parking_lot::Mutex;

use super::disk::{make_private, sync};
use super::journal::{Journal, Lap};
use super::store::{Changes, Pairs};
use super::{Error, decode, encode};

const SLED_CACHE: u64 = 4 << 20;
/// The key of the journal's lap that follows on from what sled holds.
const LAP: &[u8] = b"journal";

pub(super) struct Index {
    db: sled::Db,
    /// sled's `flush` only calls `sync_file_range`, which a power cut can undo, so we sync this.
    pub db_file: File,
    journal: Mutex<Journal>,
    /// What the journal holds and sled does not.
    recent: Mutex<Changes>,
}

impl Index {
    pub fn open(path: &Path) -> io::Result<Self> {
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
        let config = sled::Config::new().path(path).cache_capacity(SLED_CACHE).flush_every_ms(None);
        let db = in_sled(|| config.open())?;
        in_sled(|| db.flush())?;
        let lap = in_sled(|| db.get(LAP))?.map_or(Ok(0), |lap| decode(&lap));
        let lap = lap.map_err(io::Error::other)?;
        let (journal, recent) = Journal::open(&path.join("journal"), lap)?;
        for file in fs::read_dir(path)? {
            let file = file?.path();
            make_private(&file)?;
            sync(&file)?;
        }
        sync(path)?;
        let db_file = File::open(path.join("db"))?;
        Ok(Self { db, db_file, journal: Mutex::new(journal), recent: Mutex::new(recent) })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        if let Some(value) = self.recent.lock().get(key) {
            return Ok(value.clone());
        }
        Ok(in_sled(|| self.db.get(key))?.map(|value| value.to_vec()))
    }

    pub fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        // Copied before sled is read, so that nothing is missed as it moves from one to the other.
        let recent: Vec<_> = (self.recent.lock().range::<[u8], _>((Included(from), Excluded(to))))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        let mut recent = recent.into_iter().peekable();
        let mut older = self.db.range(from..to);
        let older = std::iter::from_fn(move || in_sled(|| older.next().transpose()).transpose());
        let mut older = older.peekable();
        Box::new(std::iter::from_fn(move || {
            loop {
                let comes_first = |(key, _): &(Vec<u8>, _)| match older.peek() {
                    Some(pair) => pair.as_ref().is_ok_and(|(other, _)| key[..] <= other[..]),
                    None => true,
                };
                let Some((key, value)) = recent.next_if(comes_first) else {
                    return Some(older.next()?.map(|(key, value)| (key.to_vec(), value.to_vec())));
                };
                older.next_if(|pair| pair.as_ref().is_ok_and(|(other, _)| *other == key));
                if let Some(value) = value {
                    return Some(Ok((key, value)));
                }
            }
        }))
    }

    /// Makes `changes` durable, all or none.
    pub fn commit(&self, changes: &Changes) -> io::Result<()> {
        let mut journal = self.journal.lock();
        let journalled = journal.add(changes)?;
        let copies = changes.iter().map(|(key, value)| (key.clone(), value.clone()));
        self.recent.lock().extend(copies);
        if !journalled {
            self.move_to_sled(journal.next_lap())?;
            journal.begin_next_lap();
        }
        Ok(())
    }

    fn move_to_sled(&self, next_lap: Lap) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        batch.insert(LAP, encode(&next_lap));
        for (key, value) in self.recent.lock().iter() {
            match value {
                Some(value) => batch.insert(key.as_slice(), value.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        in_sled(|| self.db.apply_batch(batch))?;
        in_sled(|| self.db.flush())?;
        self.db_file.sync_data()?;
        self.recent.lock().clear();
        Ok(())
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
