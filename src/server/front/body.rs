//! Holds messages while they arrive, within a fixed amount of memory for all clients together.
//!
//! A small message stays in memory. A large one goes to an unlinked file as it comes, so a slow
//! sender holds nothing that others wait for, and is read back only when there is room.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::mem;
use std::path::PathBuf;

use tokio::sync::{Semaphore, SemaphorePermit};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A message above this size waits in a file while it arrives.
pub const LARGE_MESSAGE: usize = 256 * KIB;
/// The most memory that all arriving messages may take together.
const ALL_IN_MEMORY: usize = 24 * MIB;
/// What is gathered for each write once a message has a file.
const WRITE_SIZE: usize = 48 * KIB;
/// Bytes read back and being submitted at once. Submitting takes about four times as much.
/// Messages up to `SMALL` have a lane of their own, so that they never wait behind large ones.
const SMALL: usize = MIB;
const SMALL_LANE: usize = 6 * MIB;
const LARGE_LANE: usize = 42 * MIB;
/// Threads that write the files.
const WRITERS: usize = 4;

pub struct Store {
    folder: PathBuf,
    memory: Semaphore,
    small_lane: Semaphore,
    large_lane: Semaphore,
    writers: Semaphore,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            memory: Semaphore::new(ALL_IN_MEMORY),
            small_lane: Semaphore::new(SMALL_LANE),
            large_lane: Semaphore::new(LARGE_LANE),
            writers: Semaphore::new(WRITERS),
        }
    }
}

/// One message: what is in its file, if it has one, and then `tail`.
#[derive(Default)]
pub struct Body<'a> {
    pub tail: Vec<u8>,
    file: Option<File>,
    written: usize,
    /// Its share of the store's memory.
    share: Option<SemaphorePermit<'a>>,
}

/// A whole message, and the share of memory to hold until it has been submitted.
pub type Loaded<'a> = (Vec<u8>, Option<SemaphorePermit<'a>>);

impl<'a> Body<'a> {
    pub fn size(&self) -> usize {
        self.written + self.tail.len()
    }

    /// Whether `tail` may stay in memory. If not, it must be spilled.
    pub fn fits(&mut self, store: &'a Store) -> bool {
        if self.tail.len() > if self.file.is_some() { WRITE_SIZE } else { LARGE_MESSAGE } {
            return false;
        }
        let held = self.share.as_ref().map_or(0, SemaphorePermit::num_permits);
        let wanted = self.tail.capacity().saturating_sub(held);
        if wanted > 0 {
            let Ok(more) = store.memory.try_acquire_many(wanted as u32) else { return false };
            match &mut self.share {
                Some(share) => share.merge(more),
                None => self.share = Some(more),
            }
        }
        true
    }

    /// Moves `tail` to the file. After an error the body is of no use.
    pub async fn spill(&mut self, store: &Store) -> io::Result<()> {
        let _writer = store.writers.acquire().await.map_err(io::Error::other)?;
        let (file, tail) = (self.file.take(), mem::take(&mut self.tail));
        let folder = store.folder.clone();
        self.written += tail.len();
        let write = move || {
            let mut file = file.map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
            file.write_all(&tail).map(|()| file)
        };
        self.file = Some(tokio::task::spawn_blocking(write).await??);
        self.share = None;
        Ok(())
    }

    pub fn is_in_memory(&self) -> bool {
        self.file.is_none()
    }

    /// Waits until there is room for the whole message in memory.
    pub async fn load(mut self, store: &'a Store) -> io::Result<Loaded<'a>> {
        if self.is_in_memory() {
            return Ok((self.tail, self.share));
        }
        self.spill(store).await?;
        let (size, file) = (self.written, self.file.take());
        let lane = if size <= SMALL { &store.small_lane } else { &store.large_lane };
        let room =
            lane.acquire_many(size.min(LARGE_LANE) as u32).await.map_err(io::Error::other)?;
        let read = move || {
            let mut data = Vec::with_capacity(size);
            if let Some(mut file) = file {
                file.rewind()?;
                file.read_to_end(&mut data)?;
            }
            if data.len() == size { Ok(data) } else { Err(io::Error::other("the file is short")) }
        };
        Ok((tokio::task::spawn_blocking(read).await??, Some(room)))
    }
}
