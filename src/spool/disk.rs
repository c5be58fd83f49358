//! The spool's directory: the index, segment files, and the order of syncs that makes a commit
//! survive a power cut.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use super::index::Index;
use super::store::{Append, Commit, Pairs, Store};

pub const FORMAT: u32 = 1;
const LABEL: &str = "FORMAT";
const SLED: &str = "sled";
const SEGMENTS: &str = "segments";
const DAMAGED: &str = "damaged";

/// Where a spool's mail goes. Real mail must never drain into the sandbox, nor test mail into Bird.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Bird,
    Sandbox,
}

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    purpose: Option<Purpose>,
}

/// A spool's directory, checked and locked against other processes.
pub struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Whether a relay has ever run here.
    pub fn exists(path: &Path) -> bool {
        path.join(LABEL).exists()
    }

    /// Checks the format and the purpose, changing nothing. False if there is no spool yet.
    pub fn inspect(path: &Path, purpose: Purpose) -> Result<bool, Error> {
        let text = match fs::read_to_string(path.join(LABEL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            text => text?,
        };
        let table: toml::Table = toml::from_str(&text).map_err(|_| Error::Unlabelled)?;
        match table.get("format").and_then(toml::Value::as_integer) {
            Some(format) if format > FORMAT.into() => return Err(Error::NewerFormat(format)),
            _ => {}
        }
        match table.try_into() {
            Ok(Label { format: FORMAT, purpose: Some(found) }) if found == purpose => Ok(true),
            Ok(Label { format: FORMAT, purpose: Some(found) }) => Err(Error::OtherPurpose(found)),
            _ => Err(Error::Unlabelled),
        }
    }

    /// Creates the spool if there is none.
    pub fn lock(path: &Path, purpose: Purpose) -> Result<Self, Error> {
        Self::inspect(path, purpose)?;
        make_directory(path)?;
        let lock = private().write(true).create(true).truncate(false).open(path.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        if !Self::inspect(path, purpose)? {
            if fs::read_dir(path.join(SEGMENTS)).is_ok_and(|mut files| files.next().is_some()) {
                return Err(Error::Unlabelled);
            }
            let label = Label { format: FORMAT, purpose: Some(purpose) };
            let mut file = tempfile::NamedTempFile::new_in(path)?;
            file.write_all(toml::to_string(&label).map_err(io::Error::other)?.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path.join(LABEL)).map_err(io::Error::from)?;
            if is_ours_alone(path)? {
                make_private(path)?;
            }
        }
        make_directory(&path.join(SEGMENTS))?;
        // A relay that was killed may have left a segment whose name is in the page cache alone.
        sync(&path.join(SEGMENTS))?;
        sync(path)?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Moves sled's directory out of the way, if there is one, and says where to.
    pub fn set_index_aside(&self, wall: u64) -> io::Result<Option<PathBuf>> {
        if !self.path.join(SLED).exists() {
            return Ok(None);
        }
        make_directory(&self.path.join(DAMAGED))?;
        let aside = self.path.join(DAMAGED).join(format!("{SLED}-{wall}"));
        fs::rename(self.path.join(SLED), &aside)?;
        sync(&self.path)?;
        Ok(Some(aside))
    }
}

pub struct Disk {
    index: Index,
    directory: Directory,
}

impl Disk {
    pub fn open(directory: Directory) -> Result<Self, Error> {
        let path = directory.path.join(SLED);
        make_directory(&path)?;
        Ok(Self { index: Index::open(&path)?, directory })
    }

    fn segment(&self, number: u64) -> PathBuf {
        self.directory.path.join(SEGMENTS).join(format!("{number:012}.seg"))
    }

    fn set_aside(&self, segment: u64, is_dead: bool) -> io::Result<()> {
        let (path, damaged) = (self.segment(segment), self.directory.path.join(DAMAGED));
        let aside = damaged.join(path.file_name().unwrap_or_default());
        make_directory(&damaged)?;
        if is_dead {
            fs::rename(&path, &aside)?;
        } else {
            fs::copy(&path, &aside)?;
            sync(&aside)?;
        }
        sync(&damaged)
    }

    fn append(&self, segment: u64, Append { offset, pieces }: &Append) -> io::Result<()> {
        let mut file = private().write(true).create(true).open(self.segment(segment))?;
        file.seek(SeekFrom::Start(*offset))?;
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
}

impl Store for Disk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.index.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        self.index.scan(from, to)
    }

    fn segments(&self) -> io::Result<BTreeMap<u64, u64>> {
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(self.directory.path.join(SEGMENTS))? {
            let file = file?;
            let name = file.file_name();
            if let Some(Ok(number)) =
                name.to_str().and_then(|n| n.strip_suffix(".seg")).map(str::parse)
            {
                segments.insert(number, file.metadata()?.len());
            }
        }
        Ok(segments)
    }

    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        File::open(self.segment(segment))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn commit(&self, commit: &Commit) -> io::Result<()> {
        let segments = self.directory.path.join(SEGMENTS);
        for (segment, append) in &commit.appends {
            self.append(*segment, append)?;
        }
        if commit.appends.values().any(|append| append.offset == 0) {
            sync(&segments)?;
        }
        self.index.commit(&commit.values)?;
        for segment in &commit.set_aside {
            unless_missing(self.set_aside(*segment, commit.unlinks.contains(segment)))?;
        }
        for segment in &commit.unlinks {
            unless_missing(fs::remove_file(self.segment(*segment)))?;
        }
        if !commit.unlinks.is_empty() {
            // A segment that came back after a power cut would mislead `queue recover`.
            sync(&segments)?;
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let volume = rustix::fs::fstatvfs(&self.index.db_file)?;
        Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
    }
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Others may depend on the mode of a directory such as /tmp. What the relay puts there is private
/// in any case.
fn is_ours_alone(path: &Path) -> io::Result<bool> {
    const STICKY: u32 = 0o1000;
    let expected = [LABEL, SEGMENTS, "lock", "sandbox", ".gitkeep", "lost+found"];
    let names: Vec<_> =
        fs::read_dir(path)?.map(|file| Ok(file?.file_name())).collect::<io::Result<_>>()?;
    Ok(fs::metadata(path)?.permissions().mode() & STICKY == 0
        && names.iter().all(|name| expected.iter().any(|ours| name == ours)))
}

/// Only an owner may change a mode. What another user shares with us, such as a volume that belongs
/// to root and our group, stays as it is.
pub(super) fn make_private(path: &Path) -> io::Result<()> {
    let found = fs::metadata(path)?;
    if found.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(if found.is_dir() { 0o700 } else { 0o600 }))
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// With its parents, each synced into the one above.
fn make_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
        make_directory(parent)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        sync(parent)?;
    }
    Ok(())
}
