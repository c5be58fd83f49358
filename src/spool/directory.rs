//! The spool's directory: its label, its lock, and the modes of its files.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{Error, Purpose, Result};

pub const FORMAT: u32 = 2;
const LABEL: &str = "FORMAT";
pub const INDEX: &str = "sled";
pub const SEGMENTS: &str = "segments";
pub(super) const DAMAGED: &str = "damaged";

#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    purpose: Purpose,
}

/// A spool's directory, checked and locked against other processes.
pub struct Directory {
    pub path: PathBuf,
    pub format: u32,
    purpose: Purpose,
    _lock: File,
}

impl Directory {
    /// Whether a relay has ever run here.
    pub fn exists(path: &Path) -> bool {
        path.join(LABEL).exists()
    }

    /// Checks the label and gives the format, changing nothing. `None` if there is no spool yet.
    pub fn inspect(path: &Path, purpose: Purpose) -> Result<Option<u32>> {
        let text = match fs::read_to_string(path.join(LABEL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let has_mail =
                    fs::read_dir(path.join(SEGMENTS)).is_ok_and(|mut all| all.next().is_some());
                return if has_mail { Err(unlabelled(path)) } else { Ok(None) };
            }
            text => text?,
        };
        let table: toml::Table = toml::from_str(&text).map_err(|_| unlabelled(path))?;
        let found = table.get("format").and_then(toml::Value::as_integer).unwrap_or_default();
        if found > FORMAT.into() {
            return Err(Error::NewerFormat { found, known: FORMAT });
        }
        match table.try_into() {
            Ok(Label { format: 0, .. }) | Err(_) => Err(unlabelled(path)),
            Ok(label) if label.purpose == purpose => Ok(Some(label.format)),
            Ok(label) => Err(Error::OtherPurpose(label.purpose)),
        }
    }

    /// Creates the spool if there is none.
    pub fn lock(path: &Path, purpose: Purpose) -> Result<Self> {
        Self::inspect(path, purpose)?;
        make_directory(path)?;
        let lock = private().write(true).create(true).truncate(false).open(path.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let found = Self::inspect(path, purpose)?;
        let format = found.unwrap_or(FORMAT);
        let mut directory = Self { path: path.to_owned(), format, purpose, _lock: lock };
        if found.is_none() {
            directory.label_as_current()?;
            if is_ours_alone(path)? {
                make_private(path)?;
            }
        }
        sync(path)?;
        Ok(directory)
    }

    /// Labels the spool with today's format, in one step that a crash cannot divide.
    pub fn label_as_current(&mut self) -> io::Result<()> {
        let label = Label { format: FORMAT, purpose: self.purpose };
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all(toml::to_string(&label).map_err(io::Error::other)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.path.join(LABEL))?;
        self.format = FORMAT;
        sync(&self.path)
    }

    /// Moves sled's directory out of the way, if there is one, and says where to.
    pub fn set_index_aside(&self, wall: u64) -> io::Result<Option<PathBuf>> {
        if !self.path.join(INDEX).exists() {
            return Ok(None);
        }
        make_directory(&self.path.join(DAMAGED))?;
        let aside = self.path.join(DAMAGED).join(format!("{INDEX}-{wall}"));
        fs::rename(self.path.join(INDEX), &aside)?;
        sync(&self.path)?;
        Ok(Some(aside))
    }
}

/// Names the format that the files are of. Only format 1 has a journal.
fn unlabelled(path: &Path) -> Error {
    Error::Unlabelled { format: if path.join(INDEX).join("journal").exists() { 1 } else { FORMAT } }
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

pub(super) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes a directory with its parents, and syncs each into the one above.
pub fn make_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
        make_directory(parent)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        sync(parent)?;
    }
    Ok(())
}

/// With all that it holds, if it is there.
pub fn remove_directory(path: &Path) -> io::Result<()> {
    if path.try_exists()? { fs::remove_dir_all(path) } else { Ok(()) }
}
