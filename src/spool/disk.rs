//! The real store: segment files, and sled. The only user of sled.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use super::directory::{
    DAMAGED, Directory, INDEX, SEGMENTS, make_directory, make_private, private, sync,
};
use super::error::Error;
use super::store::{Changes, Pairs, Store};

/// sled counts a page by its size on the disk, and in memory it takes some twenty times that. The
/// system's own cache serves the rest.
const SLED_CACHE: u64 = 256 << 10;

pub struct Disk {
    path: PathBuf,
    db: sled::Db,
    /// sled's `flush` only calls `sync_file_range`, which a power cut can undo, so we sync this.
    db_file: File,
    /// Last, so that the lock outlasts sled.
    _directory: Option<Directory>,
}

impl Disk {
    pub fn open(directory: Directory) -> io::Result<Self> {
        let disk = Self::at(&directory.path)?;
        Ok(Self { _directory: Some(directory), ..disk })
    }

    /// For a caller that holds the lock of a directory around `path` itself.
    pub fn at(path: &Path) -> io::Result<Self> {
        make_directory(&path.join(SEGMENTS))?;
        make_directory(&path.join(INDEX))?;
        // A relay that was killed may have left its last write in the page cache alone.
        let files = fs::read_dir(path.join(SEGMENTS))?.map(|file| Ok(file?.path()));
        files.collect::<io::Result<Vec<_>>>()?.iter().max().map(|last| sync(last)).transpose()?;
        sync(&path.join(SEGMENTS))?;
        let db = open_sled(&path.join(INDEX))?;
        let db_file = File::open(path.join(INDEX).join("db"))?;
        Ok(Self { path: path.to_owned(), db, db_file, _directory: None })
    }

    fn segment(&self, folder: &str, number: u64) -> PathBuf {
        self.path.join(folder).join(format!("{number:012}.seg"))
    }
}

fn open_sled(path: &Path) -> io::Result<sled::Db> {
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
    // After a migration, this process's own earlier use of the files may take a moment to end.
    let is_locked = |error: &sled::Error| error.to_string().contains("could not acquire lock");
    let mut tries = 0..100;
    let db = in_sled(|| {
        loop {
            match config.open() {
                Err(error) if is_locked(&error) && tries.next().is_some() => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                opened => return opened,
            }
        }
    })?;
    in_sled(|| db.flush())?;
    for file in fs::read_dir(path)? {
        let file = file?.path();
        make_private(&file)?;
        sync(&file)?;
    }
    sync(path)?;
    Ok(db)
}

impl Store for Disk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(in_sled(|| self.db.get(key))?.map(|value| value.to_vec()))
    }

    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        let mut pairs = self.db.range(from..to);
        let mut next = move || {
            let Some((key, value)) = pairs.next().transpose()? else { return Ok(None) };
            // sled frees pages only after thousands of uses, and counts a scan of a page as one. So
            // without this a long scan would keep 16,000 pages in memory.
            self.db.contains_key(&key)?;
            Ok(Some((key.to_vec(), value.to_vec())))
        };
        Box::new(std::iter::from_fn(move || in_sled(&mut next).transpose()))
    }

    fn write_index(&self, changes: &Changes) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key.as_slice(), value.as_slice()),
                None => batch.remove(key.as_slice()),
            }
        }
        in_sled(|| self.db.apply_batch(batch))?;
        in_sled(|| self.db.flush())?;
        self.db_file.sync_data()
    }

    fn segments(&self) -> io::Result<BTreeMap<u64, u64>> {
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(self.path.join(SEGMENTS))? {
            let file = file?;
            let name = file.file_name();
            let number = name.to_str().and_then(|name| name.strip_suffix(".seg"));
            if let Some(Ok(number)) = number.map(str::parse) {
                segments.insert(number, file.metadata()?.len());
            }
        }
        Ok(segments)
    }

    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        File::open(self.segment(SEGMENTS, segment))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn append(&self, segment: u64, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let path = self.segment(SEGMENTS, segment);
        let mut file = private().write(true).create(offset == 0).open(path)?;
        if offset == 0 {
            sync(&self.path.join(SEGMENTS))?;
        }
        file.seek(SeekFrom::Start(offset))?;
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut slices = slices.as_mut_slice();
        while slices.iter().any(|slice| !slice.is_empty()) {
            match file.write_vectored(slices) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut slices, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        file.sync_data()
    }

    fn set_aside(&self, segment: u64) -> io::Result<()> {
        let aside = self.segment(DAMAGED, segment);
        make_directory(&self.path.join(DAMAGED))?;
        let copied = fs::copy(self.segment(SEGMENTS, segment), &aside).and_then(|_| sync(&aside));
        unless_missing(copied)?;
        sync(&self.path.join(DAMAGED))
    }

    fn remove(&self, segments: &[u64]) -> io::Result<()> {
        for segment in segments {
            unless_missing(fs::remove_file(self.segment(SEGMENTS, *segment)))?;
        }
        // A segment that came back after a power cut would mislead `queue recover`.
        sync(&self.path.join(SEGMENTS))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let volume = rustix::fs::fstatvfs(&self.db_file)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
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
