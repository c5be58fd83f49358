//! Finds queued mail by a recipient or a Message-ID, without reading every manifest.
//!
//! Each request's row carries short hashes of those, its *clues*, and memory has them all in blocks.
//! A clue only says where to look: two texts may share one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::id::RequestId;
use super::request::Request;
use crate::mail::{address, bare_message_id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clue(u32);

impl Clue {
    pub fn of_address(text: &str) -> Self {
        Self::of_address_key(&address::key(text))
    }

    /// For an address that is already in the form that [`address::key`] gives.
    pub fn of_address_key(key: &str) -> Self {
        Self(crc32fast::hash(key.as_bytes()))
    }

    pub fn of_message_id(id: &str) -> Self {
        Self(crc32fast::hash(bare_message_id(id).as_bytes()))
    }
}

#[derive(Default)]
struct Block {
    messages: u32,
    /// They stay until the block's last message has left.
    clues: Vec<Clue>,
}

#[derive(Default)]
pub struct Clues(BTreeMap<u64, Block>);

impl Clues {
    /// `is_first`: of its message's requests.
    pub(super) fn add(&mut self, request: &Request, is_first: bool) {
        let block = self.0.entry(request.id().block()).or_default();
        block.messages += u32::from(is_first);
        block.clues.extend(&request.clues);
    }

    /// When a message's `last` request has left the queue.
    pub(super) fn remove_message(&mut self, last: RequestId) {
        let block = self.0.get_mut(&last.block()).expect("its message was added");
        block.messages -= 1;
        if block.messages == 0 {
            self.0.remove(&last.block());
        }
    }

    /// No request between `from` and this has the clue. `None` if no later one has it.
    pub fn skip_to(&self, clue: Clue, from: RequestId) -> Option<RequestId> {
        let (block, _) = self.0.range(from.block()..).find(|(_, it)| it.clues.contains(&clue))?;
        Some(RequestId::of_block(*block).start.max(from))
    }
}
