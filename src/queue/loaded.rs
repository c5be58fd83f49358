//! The messages and receipts that are in memory, because commands are working on them.
//!
//! A command names each [`Need`]. Whatever is missing is read from the spool outside the lock, and
//! installed unless it has arrived meanwhile. That is sound because the copy in memory stays until
//! its changes are committed, and because the engine drops nothing while a read is under way.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::id::RequestId;
use super::manifest::Manifest;
use super::receipt::{Fate, Receipt, ReceiptKey};
use super::request::Request;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// By serial number. It brings its receipts.
    Message(u64),
    /// It brings the messages that it vouches for.
    Receipt(ReceiptKey),
    BareReceipt(ReceiptKey),
}

impl Need {
    pub fn messages_of(requests: impl Iterator<Item = RequestId>) -> Vec<Self> {
        requests.map(|id| Self::Message(id.serial())).collect()
    }
}

/// What has to be read.
pub enum Missing {
    Message(u64),
    /// With the serial numbers of the copies that the key may have a receipt for.
    Receipts(ReceiptKey, Vec<u64>),
}

#[derive(Default)]
pub struct Message {
    /// `None` if it cannot be read, which must not keep its requests from ending.
    pub manifest: Option<Arc<Manifest>>,
    pub(super) is_unreadable_for_now: bool,
    /// By part. Empty if the message has left the queue.
    pub requests: BTreeMap<u16, Request>,
    /// One for each recipient, if receipts were issued for the message.
    pub(super) receipt_keys: Vec<ReceiptKey>,
}

/// Each value has with it the commit of its last change.
#[derive(Default)]
pub struct Loaded {
    pub(super) messages: HashMap<u64, (Message, u64)>,
    /// A key has a receipt for each kept copy. Copies with one key differ in their Date.
    pub(super) receipts: HashMap<ReceiptKey, (Vec<Receipt>, u64)>,
    /// Every receipt in the spool, as the start of its key and its copy's serial number. So new mail,
    /// which has none, needs no read.
    pub(super) stored: BTreeSet<(u64, u64)>,
}

impl Loaded {
    /// What has to be read before a command with these `needs` can run.
    pub fn missing(&self, needs: &[Need]) -> Vec<Missing> {
        let (mut needs, mut seen, mut missing) = (needs.to_vec(), HashSet::new(), Vec::new());
        while let Some(need) = needs.pop() {
            match need {
                _ if !seen.insert(need) => {}
                Need::Message(serial) if let Some((message, _)) = self.messages.get(&serial) => {
                    needs.extend(message.receipt_keys.iter().copied().map(Need::Receipt))
                }
                Need::Receipt(key) if let Some((copies, _)) = self.receipts.get(&key) => {
                    let pending = copies.iter().filter(|copy| copy.fate == Fate::Pending);
                    needs.extend(pending.map(|copy| Need::Message(copy.id.serial())));
                }
                Need::BareReceipt(key) if self.receipts.contains_key(&key) => {}
                Need::Message(serial) => missing.push(Missing::Message(serial)),
                Need::Receipt(key) | Need::BareReceipt(key) => {
                    let serials = Vec::from_iter(self.copies_under(key));
                    missing
                        .extend((!serials.is_empty()).then_some(Missing::Receipts(key, serials)));
                }
            }
        }
        missing
    }

    fn copies_under(&self, key: ReceiptKey) -> impl Iterator<Item = u64> {
        self.stored.range((key.start(), 0)..=(key.start(), u64::MAX)).map(|(_, serial)| *serial)
    }

    /// Panics if there are some, and the command has not said that it needs them.
    pub(super) fn receipts_under(&self, key: ReceiptKey) -> &[Receipt] {
        match self.receipts.get(&key) {
            Some((copies, _)) => copies,
            None if self.copies_under(key).next().is_none() => &[],
            None => panic!("a receipt is not loaded"),
        }
    }

    pub fn install(&mut self, read: Self) {
        read.messages.into_iter().for_each(|(key, it)| _ = self.messages.entry(key).or_insert(it));
        read.receipts.into_iter().for_each(|(key, it)| _ = self.receipts.entry(key).or_insert(it));
    }

    pub fn count(&self) -> usize {
        self.messages.len() + self.receipts.len()
    }

    /// Drops all that can be read again, now that the commits up to `durable` are.
    pub fn trim(&mut self, durable: u64) {
        self.messages = self.messages.extract_if(|_, (_, changed)| *changed > durable).collect();
        self.receipts = self.receipts.extract_if(|_, (_, changed)| *changed > durable).collect();
    }
}
