//! Keeps the database open, and begins a new one when its file has been deleted or is damaged.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tracing::error;

use super::database::{Database, Error, Result};

const NAME: &str = "history.sqlite";
/// The endings of the names of SQLite's files: the database, its write-ahead log, and that log's index.
const SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];

/// Why an earlier history is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub at: jiff::Timestamp,
    pub why: String,
}

/// By which a change that another program has made to the file is noticed.
#[derive(Clone, Copy, PartialEq)]
struct Look {
    inode: u64,
    bytes: u64,
    modified: Option<SystemTime>,
}

impl From<fs::Metadata> for Look {
    fn from(file: fs::Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), modified: file.modified().ok() }
    }
}

pub struct File {
    spool: PathBuf,
    open: Option<Database>,
    /// As this process left it.
    seen: Option<Look>,
    /// There should be a file, so an empty place is a loss.
    pub is_expected: bool,
    /// Another program has written to it, so it is checked when it is next opened.
    is_suspect: bool,
    /// To be noted in the next database.
    loss: Option<Loss>,
    /// Counts up whenever a database is opened, which may then be behind the spool.
    pub openings: u64,
}

impl File {
    pub fn new(spool: &Path, is_expected: bool) -> Self {
        let (open, seen, is_suspect, loss, openings) = Default::default();
        Self { spool: spool.into(), is_expected, open, seen, is_suspect, loss, openings }
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.spool.join(format!("{NAME}{suffix}"))
    }

    fn look(&self) -> Option<Look> {
        fs::metadata(self.path("")).ok().map(Look::from)
    }

    /// On the disk, with the write-ahead log.
    pub fn bytes(&self) -> u64 {
        SUFFIXES.iter().filter_map(|it| fs::metadata(self.path(it)).ok()).map(|it| it.len()).sum()
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let mut has_written = false;
        let result = self.database().and_then(|database| {
            let before = database.writes();
            let result = work(database);
            has_written = database.writes() > before;
            result
        });
        if let Err(Error::Damaged(why)) = &result {
            self.set_aside(why)?;
        } else if has_written {
            self.note_own_change();
        }
        result
    }

    /// A file that was deleted or replaced meanwhile is no change of this process's.
    fn note_own_change(&mut self) {
        let inode = self.seen.map(|it| it.inode);
        self.seen = self.look().filter(|it| Some(it.inode) == inode).or(self.seen);
    }

    /// Opens it, or opens it again if another program has been at it.
    pub fn database(&mut self) -> Result<&Database> {
        let now = self.look();
        if now != self.seen && self.open.take().is_some() {
            self.is_suspect = true;
            if now.map(|it| it.inode) != self.seen.map(|it| it.inode) {
                // The log that is left belongs to the file that is gone.
                SUFFIXES[1..].iter().for_each(|suffix| _ = fs::remove_file(self.path(suffix)));
            }
        }
        if self.open.is_none() {
            let opened = match self.open_database() {
                Err(Error::Damaged(why)) => {
                    self.set_aside(&why).and_then(|()| self.open_database())
                }
                opened => opened,
            };
            self.open = Some(opened?);
            self.note_own_change();
            self.openings += 1;
        }
        Ok(self.open.as_ref().expect("it was opened"))
    }

    fn open_database(&mut self) -> Result<Database> {
        // SQLite would let every user read it.
        let file = fs::File::options().append(true).create(true).mode(0o600).open(self.path(""))?;
        self.seen = Some(file.metadata()?.into());
        // Closing it later would release SQLite's locks on the same file.
        drop(file);
        let (database, is_new) = Database::open(&self.path(""))?;
        if self.is_suspect {
            let faults = database.column::<String>("PRAGMA quick_check(1)", [])?;
            faults
                .into_iter()
                .find(|it| it != "ok")
                .map_or(Ok(()), |it| Err(Error::Damaged(it)))?;
            self.is_suspect = false;
        }
        if is_new && self.is_expected && self.loss.is_none() {
            self.note_loss("its file was deleted".into());
        }
        if let Some(loss) = &self.loss {
            database.set_note("loss", loss)?;
            self.loss = None;
        }
        Ok(database)
    }

    fn note_loss(&mut self, why: String) {
        error!(why, "the history begins again; mail is not affected");
        self.loss = Some(Loss { at: jiff::Timestamp::now(), why });
    }

    fn set_aside(&mut self, why: &str) -> Result {
        self.open = None;
        let name = format!("damaged/history-{}.sqlite", jiff::Timestamp::now().as_millisecond());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.spool.join("damaged"))?;
        for suffix in SUFFIXES.into_iter().filter(|suffix| self.path(suffix).exists()) {
            fs::rename(self.path(suffix), self.spool.join(format!("{name}{suffix}")))?;
        }
        self.note_loss(format!("its file was damaged ({why}), and is now {name}"));
        Ok(())
    }

    pub fn close(&mut self) {
        self.open = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loss(file: &mut File) -> Option<String> {
        file.with(|database| database.note::<Loss>("loss")).unwrap().map(|loss| loss.why)
    }

    fn in_use() -> (tempfile::TempDir, File) {
        let spool = tempfile::tempdir().unwrap();
        let mut file = File::new(spool.path(), false);
        file.with(Database::checkpoint).unwrap();
        file.is_expected = true;
        (spool, file)
    }

    #[test]
    fn a_deletion_in_the_middle_of_a_write_is_noticed() {
        let (spool, mut file) = in_use();
        file.with(|database| {
            fs::remove_file(spool.path().join(NAME))?;
            database.set_note("any", &1)
        })
        .unwrap();
        assert_eq!(loss(&mut file).unwrap(), "its file was deleted");
    }

    #[test]
    fn damage_in_the_middle_of_a_read_is_noticed() {
        let (spool, mut file) = in_use();
        file.with(|_| Ok(fs::write(spool.path().join(NAME), [b'x'; 9000])?)).unwrap();
        assert!(loss(&mut file).unwrap().starts_with("its file was damaged"));
    }

    #[test]
    fn its_own_writes_are_no_reason_to_open_it_again() {
        let (_spool, mut file) = in_use();
        // Large enough for SQLite to make a checkpoint unasked.
        file.with(|database| database.set_note("any", &"x".repeat(5 << 20))).unwrap();
        file.with(|database| database.set_note("any", &1)).unwrap();
        file.with(|database| database.give_back_pages(10_000)).unwrap();
        file.with(Database::checkpoint).unwrap();
        assert_eq!((loss(&mut file), file.openings), (None, 1));
    }
}
