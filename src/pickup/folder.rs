//! The relay's steps in one folder. Whoever may write there can put a link anywhere in it at any
//! time, so each step starts from a directory that is open already, and follows none.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::mail::line;

const TAKEN: &str = "taken";
const FAILED: &str = "failed";
/// Of a file's own name, this much stays in the relay's name for it, which must fit in 255 bytes.
const NAME_CHARS: usize = 50;

pub struct Folder {
    top: File,
    taken: File,
    failed: File,
    _lock: File,
}

/// The name of a file in `taken`: a new id, and the file's own name in plain characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taken(pub String);

/// Counts of files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub waiting: u64,
    pub failed: u64,
}

impl Contents {
    /// For a folder that no relay has open.
    pub fn of(path: &Path) -> io::Result<Self> {
        let count = |path: &Path| match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            opened => Ok::<_, io::Error>(mail_names(&opened?)?.len() as u64),
        };
        let waiting = count(path)? + count(&path.join(TAKEN))?;
        Ok(Self { waiting, failed: count(&path.join(FAILED))? })
    }
}

impl Folder {
    /// Makes what is missing. `None` while another relay has the folder.
    pub fn open(path: &Path) -> anyhow::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let top = File::open(path)?;
        let own = |name| subfolder(&top, name).with_context(|| format!("its subfolder {name}"));
        let (taken, failed) = (own(TAKEN)?, own(FAILED)?);
        let lock = open_at(&taken, "lock", OFlags::RDWR | OFlags::CREATE)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { top, taken, failed, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock it"),
        }
    }

    /// False once a share has been mounted there, or a folder has been removed or replaced.
    pub fn is_at(&self, path: &Path) -> bool {
        let id = |about: io::Result<fs::Metadata>| about.ok().map(|it| (it.dev(), it.ino()));
        let places = [(&self.top, "."), (&self.taken, TAKEN), (&self.failed, FAILED)];
        places.into_iter().all(|(open, name)| {
            id(fs::metadata(path.join(name))).is_some_and(|it| Some(it) == id(open.metadata()))
        })
    }

    /// The files that writers have left, or are writing.
    pub fn list(&self) -> io::Result<Vec<(OsString, Stat)>> {
        let with_stat = |name: OsString| {
            let stat = rustix::fs::statat(&self.top, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some((name, stat))
        };
        Ok(mail_names(&self.top)?.into_iter().filter_map(with_stat).collect())
    }

    /// In the order in which they were taken.
    pub fn list_taken(&self) -> io::Result<Vec<Taken>> {
        let names = mail_names(&self.taken)?.into_iter().filter_map(|it| it.into_string().ok());
        let mut all = Vec::from_iter(names.map(Taken));
        all.sort();
        Ok(all)
    }

    pub fn count_failed(&self) -> io::Result<u64> {
        Ok(mail_names(&self.failed)?.len() as u64)
    }

    pub fn take(&self, name: &OsStr, id: ulid::Ulid) -> io::Result<()> {
        let stem = String::from_utf8_lossy(&name.as_bytes()[..name.len() - ".eml".len()]);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let stem = line::cut(&stem, NAME_CHARS).replace(|c| !is_plain(c), "_");
        Ok(rustix::fs::renameat(&self.top, name, &self.taken, format!("{id}-{stem}.eml"))?)
    }

    /// Must come between taking a file and keeping its mail. Else a power cut could give the file
    /// its old name back, and it would be taken for a new one.
    pub fn sync(&self) -> io::Result<()> {
        [&self.taken, &self.top].into_iter().try_for_each(sync_folder)
    }

    /// The inner error says why this file will never do. The outer one may pass.
    pub fn read(&self, file: &Taken, max_bytes: u64) -> io::Result<Result<Vec<u8>, String>> {
        // Opening a pipe would wait for a writer.
        let opened = match open_at(&self.taken, &file.0, OFlags::RDONLY | OFlags::NONBLOCK) {
            Err(Errno::LOOP) => return Ok(Err("it is a link, and links are not followed".into())),
            Err(Errno::NXIO) => return Ok(Err("it is not a regular file".into())),
            Err(Errno::ACCESS) => return Ok(Err("the relay's user may not read it".into())),
            opened => opened?,
        };
        let (about, mut bytes) = (opened.metadata()?, Vec::new());
        Ok(if !about.is_file() {
            Err("it is not a regular file".into())
        } else if about.nlink() > 1 {
            Err("it is a hard link, and links are not followed".into())
        } else if about.len() > max_bytes {
            Err(format!("it is larger than the limit of {max_bytes} bytes"))
        } else {
            opened.take(about.len()).read_to_end(&mut bytes)?;
            if bytes.is_empty() { Err("it is empty".into()) } else { Ok(bytes) }
        })
    }

    pub fn remove(&self, file: &Taken) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(&self.taken, &file.0, AtFlags::empty())?)
    }

    /// Moves a file to `failed`, with its reason beside it.
    pub fn set_aside(&self, file: &Taken, reason: &str) -> io::Result<()> {
        self.write_reason(file, reason)?;
        Ok(rustix::fs::renameat(&self.taken, &file.0, &self.failed, &file.0)?)
    }

    /// The same, but what stays in `failed` is the `rest` of it: the part that was not kept.
    pub fn set_rest_aside(&self, file: &Taken, rest: &[u8], reason: &str) -> io::Result<()> {
        self.write_failed(&file.0, rest)?;
        self.write_reason(file, reason)?;
        sync_folder(&self.failed)?;
        self.remove(file)
    }

    fn write_reason(&self, file: &Taken, reason: &str) -> io::Result<()> {
        self.write_failed(&format!("{}.reason.txt", file.0), format!("{reason}\n").as_bytes())
    }

    fn write_failed(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        // An earlier try may have left one. Were it opened, it could be a link to any file.
        let _ = rustix::fs::unlinkat(&self.failed, name, AtFlags::empty());
        let mut file = open_at(&self.failed, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(bytes)?;
        file.sync_all()
    }
}

fn open_at(folder: &File, name: &str, flags: OFlags) -> rustix::io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}

fn subfolder(top: &File, name: &str) -> anyhow::Result<File> {
    match rustix::fs::mkdirat(top, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => bail!(io::Error::from(error)),
    }
    let folder = open_at(top, name, OFlags::RDONLY | OFlags::DIRECTORY).map_err(io::Error::from)?;
    // A share may show all its files as one user's, who need not be the relay's.
    let (owner, relay) = (folder.metadata()?.uid(), rustix::process::geteuid().as_raw());
    let is_own = owner == relay || owner == top.metadata()?.uid();
    ensure!(is_own, "it belongs to uid {owner}, who could read the mail in it; remove it");
    Ok(folder)
}

fn sync_folder(folder: &File) -> io::Result<()> {
    match rustix::fs::fsync(folder) {
        // Some shares have no such call, as their server has made the change before it answers.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        synced => Ok(synced?),
    }
}

/// Hidden names are left alone, since rsync and others write under one until they are done.
fn mail_names(folder: &File) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let is_mail = Path::new(name).extension().is_some_and(|it| it.eq_ignore_ascii_case("eml"));
        names.extend((is_mail && !name.as_bytes().starts_with(b".")).then(|| name.to_owned()));
    }
    Ok(names)
}
