//! Leaves a message in a folder, as `sendmail` does while the relay is down.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::file::MailFile;

/// The file is safe from a power cut when this returns. Gives its path.
pub fn leave(folder: &Path, mail: &MailFile) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let about = std::fs::metadata(folder)?;
    let mut draft = tempfile::Builder::new().suffix(".tmp").tempfile_in(folder)?;
    // Such a folder gives each file its group, which is how the relay can read it and no user can.
    if Mode::from_raw_mode(about.mode()).contains(Mode::SGID) {
        draft.as_file().set_permissions(Permissions::from_mode(0o640))?;
    } else if rustix::process::geteuid().is_root() {
        fchown(&draft, Some(about.uid()), None)?;
    }
    draft.write_all(&mail.to_bytes())?;
    draft.as_file().sync_all()?;
    let path = folder.join(format!("{}.eml", ulid::Ulid::generate()));
    let file = draft.persist(&path)?;
    // Who may not list a folder cannot open it either, and has to sync its whole file system.
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Ok(()) => {}
        Err(_) => rustix::fs::syncfs(file)?,
    }
    Ok(path)
}
