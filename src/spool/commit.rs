//! What a commit writes to the log.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::frame::{self, Frame, Kind};

/// Where an entry lies: its manifest's frame, and straight after it those of its payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub offset: u64,
    pub manifest_len: u32,
    /// Of the whole entry.
    pub len: u64,
}

/// One change to the index, as the log holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logged {
    /// The commit that made the change. Of two changes to one key, the higher number holds.
    pub commit: u64,
    #[serde(with = "serde_bytes")]
    pub key: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    /// The segment of the entry that the change is about. The log keeps the change for as long as
    /// that segment exists, so that a lost index can be rebuilt without sending mail again.
    pub about: Option<u64>,
}

/// The frame that ends a commit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ChangesFrame {
    /// Commits are numbered from 1, with no gaps, so a missing one shows.
    pub number: u64,
    /// This commit's own, and older ones that were carried out of a segment before its removal.
    pub changes: Vec<Logged>,
}

impl ChangesFrame {
    pub fn encode(&self) -> Frame {
        Frame::new(Kind::CHANGES, postcard::to_stdvec(self).expect("all lengths are known"))
    }

    /// `frame` is one that [`frame::walk`] found whole.
    pub fn decode(frame: &[u8]) -> Option<Self> {
        postcard::from_bytes(&frame[frame::HEADER_LEN..]).ok()
    }
}

/// One write to the end of one segment.
pub struct Commit {
    pub(super) segment: u64,
    pub(super) offset: u64,
    pub(super) pieces: Vec<Bytes>,
    pub(super) frame: ChangesFrame,
}

impl Commit {
    pub fn number(&self) -> u64 {
        self.frame.number
    }
}
