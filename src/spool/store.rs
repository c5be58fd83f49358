//! What the spool needs of a disk, and the changes that it has staged for one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;

pub type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Vec<u8>, Vec<u8>)>> + 'a>;

/// `None` removes the key.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// An ordered map and a set of append-only segments. A simulation has its own.
pub trait Store: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    /// From `from`, up to but not including `to`.
    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_>;
    /// Each segment's number and length.
    fn segments(&self) -> io::Result<BTreeMap<u64, u64>>;
    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>>;
    /// Makes the appends durable, then the values, all or none, and then unlinks.
    fn commit(&self, commit: &Commit) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
}

pub struct Append {
    /// The segment's length before.
    pub offset: u64,
    pub pieces: Vec<Bytes>,
}

impl Append {
    fn read(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        let mut skip = offset.checked_sub(self.offset)? as usize;
        let mut bytes = Vec::new();
        for piece in &self.pieces {
            let rest = piece.get(skip..).unwrap_or_default();
            skip = skip.saturating_sub(piece.len());
            bytes.extend_from_slice(&rest[..rest.len().min(len as usize - bytes.len())]);
        }
        (bytes.len() as u64 == len).then_some(bytes)
    }
}

#[derive(Default)]
pub struct Commit {
    pub appends: BTreeMap<u64, Append>,
    pub values: Changes,
    pub unlinks: Vec<u64>,
    /// Damaged segments, to be kept for the operator. One that is not unlinked is copied.
    pub set_aside: Vec<u64>,
}

impl Commit {
    pub(super) fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.values.is_empty() && self.unlinks.is_empty()
    }
}

/// The store as it will be once every change is written. Decisions read their own writes through
/// this, and need not wait for the disk.
pub(super) struct Staging {
    pub store: Arc<dyn Store>,
    pub next: Commit,
    pub writing: Option<Arc<Commit>>,
}

impl Staging {
    /// Oldest first.
    fn layers(&self) -> impl DoubleEndedIterator<Item = &Commit> {
        self.writing.as_deref().into_iter().chain([&self.next])
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        match self.layers().rev().find_map(|layer| layer.values.get(key)) {
            Some(value) => Ok(value.clone()),
            None => self.store.get(key),
        }
    }

    /// The first `limit` pairs from `from` up to `to`.
    pub fn scan(
        &self,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let range = (std::ops::Bound::Included(from), std::ops::Bound::Excluded(to));
        let staged: BTreeMap<_, _> =
            self.layers().flat_map(|layer| layer.values.range::<[u8], _>(range)).collect();
        let mut pairs = Vec::new();
        for pair in self.store.scan(from, to) {
            if pairs.len() == limit {
                break;
            }
            pairs.extend(Some(pair?).filter(|(key, _)| !staged.contains_key(key)));
        }
        let added =
            staged.into_iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
        pairs.extend(added.take(limit));
        pairs.sort_unstable();
        pairs.truncate(limit);
        Ok(pairs)
    }

    pub fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let staged = self.layers().find_map(|layer| layer.appends.get(&segment)?.read(offset, len));
        staged.map_or_else(|| self.store.read(segment, offset, len), Ok)
    }

    pub fn set(&mut self, key: &[u8], value: Option<Vec<u8>>) {
        self.next.values.insert(key.to_vec(), value);
    }
}
