//! How the index's rows lie in sled: neighbours share one value, a *pack*, under the last one's key.
//!
//! sled needs some 300 bytes of memory for every 8 keys, cached or not, and writes each key by itself.
//! With a key for each row, a million held messages would cost some 80 MiB more.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_bytes::Bytes;

use super::error::Error;
use super::store::Changes;
use super::tree::Tree;

/// Bytes of keys and values in a pack, unless it has a single row.
const FULL: usize = 2048;
/// Packs that are kept at hand, since most reads are of a row beside an earlier one.
const AT_HAND: usize = 8;
/// Holds the size of all rows. It sorts before every row, whose key is at least [`FIRST`].
const TOTAL: &[u8] = b"";
pub const FIRST: &[u8] = &[0];

type Row<'a> = (&'a Bytes, &'a Bytes);

pub struct Pack {
    /// It has every row from this key up to its `last`.
    from: Vec<u8>,
    pub last: Vec<u8>,
    bytes: Vec<u8>,
}

impl Pack {
    pub fn rows(&self) -> io::Result<Vec<Row<'_>>> {
        unpack(&self.bytes)
    }
}

pub struct Packs {
    pub tree: Tree,
    /// Bytes of the keys and values of all rows.
    total: u64,
    at_hand: Mutex<VecDeque<Arc<Pack>>>,
}

/// The changes to the tree that make some changes to rows.
pub struct Repacked {
    pub changes: Changes,
    total: u64,
}

impl Packs {
    pub fn open(path: &Path) -> io::Result<Self> {
        let tree = Tree::open(path)?;
        let stored = tree.first_from(TOTAL)?.and_then(|(_, total)| total.try_into().ok());
        let total = stored.map_or(0, u64::from_be_bytes);
        let packs = Self { tree, total, at_hand: Mutex::default() };
        packs.check().map(|()| packs)
    }

    /// Reads them all, since sled passes over some damage in silence. The segments of the rows that it
    /// has lost would then seem dead, and be removed.
    pub fn check(&self) -> io::Result<()> {
        let sizes = self.tree.pairs_from(FIRST).map(|pair| Ok(size(&unpack(&pair?.1)?)));
        if sizes.sum::<io::Result<u64>>()? == self.total { Ok(()) } else { Err(rows_are_missing()) }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// The pack that has the row with this key, or else the next row.
    pub fn find(&self, key: &[u8]) -> io::Result<Option<Arc<Pack>>> {
        let covers = |pack: &&Arc<Pack>| pack.from[..] <= *key && *key <= pack.last[..];
        if let Some(pack) = self.at_hand.lock().iter().find(covers) {
            return Ok(Some(pack.clone()));
        }
        let Some((last, bytes)) = self.tree.first_from(key)? else { return Ok(None) };
        let from = unpack(&bytes)?.first().map_or(key, |(first, _)| key.min(first)).into();
        let (pack, mut at_hand) = (Arc::new(Pack { from, last, bytes }), self.at_hand.lock());
        at_hand.truncate(AT_HAND - 1);
        at_hand.push_front(pack.clone());
        Ok(Some(pack))
    }

    /// Nothing else may be applied between this and the [`Self::apply`] of its result.
    pub fn repack(&self, changes: &Changes) -> io::Result<Repacked> {
        let mut repacked = Repacked { changes: Changes::new(), total: self.total };
        let mut changes = changes.iter().peekable();
        while let Some((first, _)) = changes.peek() {
            let (old, mut rows) = (self.tree.first_from(first)?, BTreeMap::new());
            if let Some((last, pack)) = &old {
                let known = unpack(pack)?;
                repacked.changes.insert(last.clone(), None);
                repacked.total -= size(&known);
                rows.extend(known);
            }
            let belongs = |key: &Vec<u8>| old.as_ref().is_none_or(|(last, _)| key <= last);
            while let Some((key, value)) = changes.next_if(|(key, _)| belongs(key)) {
                match value {
                    Some(value) => rows.insert(Bytes::new(key), Bytes::new(value)),
                    None => rows.remove(Bytes::new(key)),
                };
            }
            repacked.add(&Vec::from_iter(rows));
        }
        repacked.changes.insert(TOTAL.into(), Some(repacked.total.to_be_bytes().into()));
        Ok(repacked)
    }

    pub fn apply(&mut self, repacked: &Repacked) -> io::Result<()> {
        self.at_hand.get_mut().clear();
        self.total = repacked.total;
        self.tree.apply(&repacked.changes)
    }
}

impl Repacked {
    fn add(&mut self, mut rows: &[Row]) {
        self.total += size(rows);
        while !rows.is_empty() {
            let sizes = rows.iter().scan(0, |size, (key, value)| {
                *size += key.len() + value.len();
                Some(*size)
            });
            let (own, rest) = rows.split_at(sizes.take_while(|size| *size <= FULL).count().max(1));
            let pack = postcard::to_extend(own, Vec::with_capacity(FULL + FULL / 8));
            let last = own[own.len() - 1].0.to_vec();
            self.changes.insert(last, Some(pack.expect("all lengths are known")));
            rows = rest;
        }
    }
}

fn unpack(pack: &[u8]) -> io::Result<Vec<Row<'_>>> {
    postcard::from_bytes(pack).map_err(|_| rows_are_missing())
}

fn size(rows: &[Row]) -> u64 {
    rows.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()
}

pub fn rows_are_missing() -> io::Error {
    io::Error::other(Error::IndexLost("sled lacks some of its rows".into()))
}
