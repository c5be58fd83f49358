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
/// A message that is read back from its file takes its size from one of two pools of bytes, until
/// it has been submitted, which takes about four times that much memory. Messages up to `SMALL`
/// have a pool of their own, so that they never wait behind large ones.
const SMALL: usize = MIB;
const SMALL_POOL: usize = 6 * MIB;
const LARGE_POOL: usize = 42 * MIB;
/// Threads that write the files.
const WRITERS: usize = 4;

pub struct Store {
    folder: PathBuf,
    memory: Semaphore,
    small_pool: Semaphore,
    large_pool: Semaphore,
    writers: Semaphore,
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            memory: Semaphore::new(ALL_IN_MEMORY),
            small_pool: Semaphore::new(SMALL_POOL),
            large_pool: Semaphore::new(LARGE_POOL),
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
        let limit = if self.file.is_some() { WRITE_SIZE } else { LARGE_MESSAGE };
        if self.tail.len() > limit {
            return false;
        }
        let reserved = self.share.as_ref().map_or(0, SemaphorePermit::num_permits);
        let wanted = self.tail.capacity().saturating_sub(reserved);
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
        let pool = if size <= SMALL { &store.small_pool } else { &store.large_pool };
        let room =
            pool.acquire_many(size.min(LARGE_POOL) as u32).await.map_err(io::Error::other)?;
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
