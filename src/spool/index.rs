//! The index: an ordered map in sled, which is copied afresh when most of sled's file is waste.
//!
//! sled would tidy its file only from a thread whose writes are not synced. Without that thread the
//! file never shrinks, and grows for as long as old rows lie among the new.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tracing::{debug, warn};

use super::directory::{INDEX, remove_directory, sync};
use super::packs::{FIRST, Packs, rows_are_missing};
use super::store::{Changes, Pairs};
use super::tree::just_after;

/// Where a copy is made. It is the index only once it has that name, so a start deletes this.
const COPY: &str = "sled-copy";
/// A copy is due when the file is this many times the size of its rows, and [`SLACK`] more.
const WASTE: u64 = 3;
const SLACK: u64 = 8 << 20;
/// Rows in one write to a copy.
const STEP: usize = 4000;
/// After a copy has failed.
const REST: Duration = Duration::from_secs(3600);

pub struct Index {
    spool: PathBuf,
    packs: RwLock<Packs>,
    /// Held throughout a write or a copy.
    writer: Mutex<LastLook>,
}

/// What [`Index::shrink`] found the last time.
#[derive(Default)]
struct LastLook {
    total: u64,
    failed: Option<Instant>,
}

impl Index {
    pub fn open(spool: &Path) -> io::Result<Self> {
        // If it cannot be removed, the next copy says so.
        let _ = remove_directory(&spool.join(COPY));
        let packs = RwLock::new(Packs::open(&spool.join(INDEX))?);
        Ok(Self { spool: spool.into(), packs, writer: Mutex::default() })
    }

    /// From `from`, up to but not including `to`. Each pack is looked up anew, since a write between
    /// two of them may move their bounds.
    pub fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        let (mut from, to) = (from.max(FIRST).to_vec(), to.to_vec());
        let mut next_pack = move || {
            let pack = if from < to { self.packs.read().find(&from)? } else { None };
            let Some(pack) = pack else { return Ok(None) };
            let rows = pack.rows()?.into_iter();
            let wanted = rows.filter(|(key, _)| from[..] <= key[..] && key[..] < to[..]);
            let pairs = wanted.map(|(key, value)| Ok((key.to_vec(), value.to_vec()))).collect();
            from = just_after(&pack.last);
            Ok(Some(pairs))
        };
        let next = move || next_pack().unwrap_or_else(|error| Some(vec![Err(error)]));
        Box::new(std::iter::from_fn(next).flatten())
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Some(pack) = self.packs.read().find(key)? else { return Ok(None) };
        Ok(pack.rows()?.into_iter().find(|(own, _)| own[..] == *key).map(|(_, it)| it.to_vec()))
    }

    /// Readers wait only while sled takes the new packs.
    pub fn write(&self, changes: &Changes) -> io::Result<()> {
        let _writer = self.writer.lock();
        let repacked = self.packs.read().repack(changes)?;
        self.packs.write().apply(&repacked)?;
        self.packs.read().tree.sync(&repacked.changes)
    }

    /// Puts a fresh copy in its place, if that is due and the disk can `spare` the bytes. Reads go on
    /// meanwhile.
    pub fn shrink(&self, spare: u64) -> io::Result<()> {
        let mut last = self.writer.lock();
        let total = self.packs.read().total();
        let (before, most) = (self.packs.read().tree.file_bytes()?, SLACK + WASTE * total);
        // While rows are leaving, a copy would soon be due again.
        let is_falling = total < std::mem::replace(&mut last.total, total);
        let is_resting = last.failed.is_some_and(|at| at.elapsed() < REST);
        if before <= most || spare <= most || is_falling || is_resting {
            return Ok(());
        }
        let (own, copy) = (self.spool.join(INDEX), self.spool.join(COPY));
        let exchange = |()| Ok(renameat_with(CWD, &copy, CWD, &own, RenameFlags::EXCHANGE)?);
        let exchanged = self.copy_to(&copy, total).and_then(exchange);
        if exchanged.is_ok() {
            sync(&self.spool)?;
            let fresh = Packs::open(&own)?;
            debug!(before, after = fresh.tree.file_bytes()?, total, "the index was copied afresh");
            let old = std::mem::replace(&mut *self.packs.write(), fresh);
            drop(old);
        }
        if let Err(error) = exchanged.and(remove_directory(&copy)) {
            // The fault may lie with the index itself.
            self.packs.read().check()?;
            warn!(?copy, %error, "the index could not be made smaller; mail is not affected");
            last.failed = Some(Instant::now());
        }
        Ok(())
    }

    fn copy_to(&self, path: &Path, total: u64) -> io::Result<()> {
        remove_directory(path)?;
        let (mut copy, mut rows) = (Packs::open(path)?, self.scan(FIRST, &[u8::MAX]).peekable());
        while rows.peek().is_some() {
            let step = rows.by_ref().take(STEP).map(|row| row.map(|(key, it)| (key, Some(it))));
            let repacked = copy.repack(&step.collect::<io::Result<_>>()?)?;
            copy.apply(&repacked)?;
            copy.tree.sync(&repacked.changes)?;
        }
        if copy.total() == total { Ok(()) } else { Err(rows_are_missing()) }
    }
}
