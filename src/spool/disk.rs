//! The real store: the log's files, and the index.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bytes::Bytes;

use super::directory::Directory;
use super::index::Index;
use super::segments::Segments;
use super::store::{Changes, Pairs, Store};

pub struct Disk {
    segments: Segments,
    index: Index,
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
        Ok(Self { segments: Segments::open(path)?, index: Index::open(path)?, _directory: None })
    }
}

impl Store for Disk {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.index.get(key)
    }

    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_> {
        self.index.scan(from, to)
    }

    fn write_index(&self, changes: &Changes) -> io::Result<()> {
        self.index.write(changes)
    }

    fn shrink_index(&self, spare: u64) -> io::Result<()> {
        self.index.shrink(spare)
    }

    fn segments(&self) -> io::Result<BTreeMap<u64, u64>> {
        self.segments.lengths()
    }

    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.segments.read(segment, offset, len)
    }

    fn read_ahead(&self, segment: u64, offset: u64, len: u64) {
        self.segments.read_ahead(segment, offset, len)
    }

    fn append(&self, segment: u64, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        self.segments.append(segment, offset, pieces)
    }

    fn set_aside(&self, segment: u64) -> io::Result<()> {
        self.segments.set_aside(segment)
    }

    fn remove(&self, segments: &[u64]) -> io::Result<()> {
        self.segments.remove(segments)
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.segments.free_bytes()
    }
}
