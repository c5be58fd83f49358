//! Brings a spool of format 1 to today's format, so that a kill or a full disk at any step loses
//! nothing.
//!
//! 1. A whole new spool is written to the folder [`WORK`], inside the old one. The old is only read.
//! 2. The label changes, in one rename. Until then the old release still opens the spool, and a new
//!    start begins again at step 1.
//! 3. The new folders take the place of the old. A start that finds this half done finishes it.

mod convert;
mod format1;
mod source;

use std::fs;
use std::path::Path;

use tracing::info;

use crate::queue::Recovered;
use crate::spool::{Directory, Error, FORMAT, INDEX, Result, SEGMENTS, remove_directory, sync};
pub use source::Source;

const WORK: &str = "format-2";

/// Does nothing to a spool of today's format. With [`Source::Segments`], it also gives what it found.
pub fn run(directory: &mut Directory, source: Source, wall: u64) -> Result<Recovered> {
    let (path, mut found) = (directory.path.clone(), Recovered::default());
    let work = path.join(WORK);
    if directory.format < FORMAT {
        info!(from = directory.format, to = FORMAT, "migrating the spool");
        match write_and_label(directory, &work, source, wall) {
            Ok(recovered) => found = recovered,
            Err(error) if directory.format == FORMAT => return Err(error),
            Err(error) => {
                // The old release may need the room.
                let _ = remove_directory(&work);
                return Err(explain(error));
            }
        }
    }
    if work.try_exists()? {
        for folder in [INDEX, SEGMENTS] {
            if work.join(folder).try_exists()? {
                remove_directory(&path.join(folder))?;
                fs::rename(work.join(folder), path.join(folder))?;
            }
        }
        sync(&path)?;
        remove_directory(&work)?;
        sync(&path)?;
    }
    Ok(found)
}

fn write_and_label(
    directory: &mut Directory,
    work: &Path,
    source: Source,
    wall: u64,
) -> Result<Recovered> {
    remove_directory(work)?;
    let found = convert::spool(&directory.path, work, source, wall)?;
    directory.label_as_current()?;
    Ok(found)
}

fn explain(error: Error) -> Error {
    match error {
        Error::Io(cause) => Error::NotMigrated(cause),
        other => other,
    }
}
