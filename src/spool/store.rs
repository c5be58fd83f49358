//! What the spool needs of a disk.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;

pub type Pairs<'a> = Box<dyn Iterator<Item = io::Result<(Vec<u8>, Vec<u8>)>> + 'a>;

/// New values for the index. `None` removes the key.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// An ordered map and a set of append-only segments. Every write is durable when it returns.
pub trait Store: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;
    /// From `from`, up to but not including `to`.
    fn scan(&self, from: &[u8], to: &[u8]) -> Pairs<'_>;
    /// All or none. A value must stay under 6 KB.
    fn write_index(&self, changes: &Changes) -> io::Result<()>;
    /// Gives back the disk that the map no longer needs, if that is worth the work, and takes no more
    /// than `spare` bytes meanwhile.
    fn shrink_index(&self, spare: u64) -> io::Result<()>;

    /// Each segment's number and length.
    fn segments(&self) -> io::Result<BTreeMap<u64, u64>>;
    fn read(&self, segment: u64, offset: u64, len: u64) -> io::Result<Vec<u8>>;
    /// A hint that these bytes will soon be read.
    fn read_ahead(&self, _segment: u64, _offset: u64, _len: u64) {}
    /// `offset` is the segment's length before. At 0 the segment is created.
    fn append(&self, segment: u64, offset: u64, pieces: &[Bytes]) -> io::Result<()>;
    /// Keeps a copy of a damaged segment for the operator.
    fn set_aside(&self, segment: u64) -> io::Result<()>;
    fn remove(&self, segments: &[u64]) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
}

/// The pairs of `older` with `newer` laid over them. Both are in the order of their keys.
pub fn overlay<'a>(newer: Vec<(Vec<u8>, Option<Vec<u8>>)>, older: Pairs<'a>) -> Pairs<'a> {
    let (mut newer, mut older) = (newer.into_iter().peekable(), older.peekable());
    Box::new(std::iter::from_fn(move || {
        loop {
            let comes_first = |(key, _): &(Vec<u8>, _)| match older.peek() {
                Some(pair) => pair.as_ref().is_ok_and(|(other, _)| key <= other),
                None => true,
            };
            let Some((key, value)) = newer.next_if(comes_first) else { return older.next() };
            older.next_if(|pair| pair.as_ref().is_ok_and(|(other, _)| *other == key));
            if let Some(value) = value {
                return Some(Ok((key, value)));
            }
        }
    }))
}
