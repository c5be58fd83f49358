//! A segment is a run of frames: magic, kind, length, CRC-32, contents.
//!
//! After damage, a reader finds the next frame by its magic. That is not UTF-8, so no text can pass
//! for a frame. Whoever stores a stranger's raw bytes must keep [`MAGIC`] out of them.

use std::ops::Range;

use bytes::Bytes;

pub const MAGIC: [u8; 4] = [0xff, 0xfe, b'B', b'R'];
pub const HEADER_LEN: usize = 13;

/// What a frame holds. Kinds 1 to 4 belong to format 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// The first frame of an entry.
    pub const MANIFEST: Self = Self(5);
    pub const PAYLOAD: Self = Self(6);
    /// The last frame of a commit.
    pub const CHANGES: Self = Self(7);
}

/// A frame to be written, in two pieces so that large contents are not copied.
#[derive(Clone, Debug)]
pub struct Frame(pub [Bytes; 2]);

impl Frame {
    pub fn new(kind: Kind, contents: Vec<u8>) -> Self {
        Self([Bytes::copy_from_slice(&header(kind, &contents)), contents.into()])
    }

    pub fn size(&self) -> usize {
        HEADER_LEN + self.0[1].len()
    }
}

fn header(kind: Kind, contents: &[u8]) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[..4].copy_from_slice(&MAGIC);
    header[4] = kind.0;
    header[5..9].copy_from_slice(&(contents.len() as u32).to_le_bytes());
    // One flipped bit must not turn a commit's changes into a payload. Format 1 left the kind out.
    let seed = if kind.0 < Kind::MANIFEST.0 { 0 } else { kind.0.into() };
    let mut checksum = crc32fast::Hasher::new_with_initial(seed);
    checksum.update(contents);
    header[9..].copy_from_slice(&checksum.finalize().to_le_bytes());
    header
}

/// The contents of the frame that `bytes` start with, if it is whole and of this kind.
pub fn contents(kind: Kind, bytes: &[u8]) -> Option<&[u8]> {
    let (head, rest) = bytes.split_first_chunk::<HEADER_LEN>()?;
    if head[..4] != MAGIC || head[4] != kind.0 {
        return None;
    }
    let contents = rest.get(..u32::from_le_bytes(*head[5..].first_chunk()?) as usize)?;
    (header(kind, contents) == *head).then_some(contents)
}

/// Where each frame lies, in order. A damaged stretch has no kind.
pub fn walk(bytes: &[u8]) -> impl Iterator<Item = (Option<Kind>, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = bytes.get(at..).filter(|rest| !rest.is_empty())?;
        let kind = rest.get(4).map(|kind| Kind(*kind)).filter(|kind| (1..=7).contains(&kind.0));
        let (kind, len) = match kind.and_then(|kind| contents(kind, rest)) {
            Some(contents) => (kind, HEADER_LEN + contents.len()),
            None => (None, memchr::memmem::find(&rest[1..], &MAGIC).map_or(rest.len(), |n| n + 1)),
        };
        at += len;
        Some((kind, at - len..at))
    })
}
