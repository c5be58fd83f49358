//! A segment is a run of frames: magic, kind, length, CRC-32, payload.
//!
//! The magic is not UTF-8, so mail cannot hold it, and a reader can find the next frame after
//! damage.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;

const MAGIC: [u8; 4] = [0xff, 0xfe, b'B', b'R'];
pub(super) const HEADER_LEN: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Manifest = 1,
    Content = 2,
    Notes = 3,
    /// Only in the index's journal.
    Changes = 4,
}

fn header(kind: Kind, payload: &[u8]) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[..4].copy_from_slice(&MAGIC);
    header[4] = kind as u8;
    header[5..9].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[9..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
    header
}

/// A frame in two pieces, so that a large payload is not copied.
pub(super) fn frame(kind: Kind, payload: Vec<u8>) -> [Bytes; 2] {
    [Bytes::copy_from_slice(&header(kind, &payload)), payload.into()]
}

/// The payload of the frame that `bytes` start with, if it is whole and of this kind.
pub(super) fn payload(kind: Kind, bytes: &[u8]) -> Option<&[u8]> {
    let (head, rest) = bytes.split_first_chunk::<HEADER_LEN>()?;
    if head[..4] != MAGIC || head[4] != kind as u8 {
        return None;
    }
    let payload = rest.get(..u32::from_le_bytes(*head[5..].first_chunk()?) as usize)?;
    (header(kind, payload) == *head).then_some(payload)
}

pub(super) fn decode<T: DeserializeOwned>(kind: Kind, bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(payload(kind, bytes)?).ok()
}

/// The offset and payload of each whole frame of this kind, whatever lies between them.
pub(super) fn find(kind: Kind, bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    memchr::memmem::find_iter(bytes, &MAGIC)
        .filter_map(move |at| Some((at, payload(kind, &bytes[at..])?)))
}

/// Where each frame lies, in order. Damaged stretches have no kind.
pub(super) fn walk(bytes: &[u8]) -> impl Iterator<Item = (Option<Kind>, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(at..).filter(|rest| !rest.is_empty())?;
        let whole = [Kind::Manifest, Kind::Content, Kind::Notes]
            .into_iter()
            .find_map(|kind| Some((Some(kind), HEADER_LEN + payload(kind, rest)?.len())));
        let (kind, len) = whole.unwrap_or_else(|| {
            (None, memchr::memmem::find(&rest[1..], &MAGIC).map_or(rest.len(), |next| next + 1))
        });
        at += len;
        Some((kind, at - len..at))
    })
}
