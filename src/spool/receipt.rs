//! Receipts. One says "kept for this recipient, though the client was told 452", so that the
//! client's retry is absorbed instead of sent again.
//!
//! A receipt is stored under its key. Messages that differ only in their Date have the same key and
//! may each need a receipt, so one that finds the place taken goes to a side place for its Date.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dating::{self, Dating};
use super::id::{Principal, QueueId, digest};
use super::record::{Manifest, Record};
use super::{RECEIPT, Result, Spool, decode, encode};
use crate::clock::Stamp;

const LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// With no identity, or no header that changes with time, equal content may well be a new message.
const LIFE_UNIDENTIFIED: Duration = Duration::from_secs(15 * 60);
/// As long as Bird remembers an idempotency key.
pub const LIFE_KEYED: Duration = Duration::from_secs(3 * 3600);

/// How a message can be known again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Known {
    /// By `X-Bird-Idempotency-Key`. Such a receipt absorbs every repeat, not just the first.
    ByKey,
    ByHeader,
    ByContentAlone,
}

/// Stands for a principal, a message's identity and its decoded content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    digest: [u8; 32],
    pub known: Known,
}

impl Fingerprint {
    pub fn new(principal: Principal, known: Known, identity: &str, content: &[u8; 32]) -> Self {
        Self {
            digest: digest(&[&principal.0, &[known as u8], identity.as_bytes(), content]),
            known,
        }
    }

    pub fn key(&self, recipient: &str) -> ReceiptKey {
        let digest = digest(&[&self.digest, recipient.to_lowercase().as_bytes()]);
        ReceiptKey(std::array::from_fn(|index| digest[index]))
    }
}

/// A hash, from which no address can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReceiptKey(pub [u8; 20]);

impl ReceiptKey {
    fn stored(&self) -> Vec<u8> {
        [&[RECEIPT][..], &self.0].concat()
    }

    /// The side place for Dates in `span`, if one is given. Done twice, it gives the key again.
    fn beside(mut self, span: Option<i64>) -> Self {
        let mask = span.map_or(0, |span| span << 1 | 1).to_le_bytes();
        self.0.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
        self
    }
}

/// What has become of the kept copy. A receipt whose copy is deleted, expired or lost is void.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Pending,
    Sent(Stamp),
    Refused { recipient_only: bool, reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: QueueId,
    /// The recipient's index in the manifest.
    index: u16,
    pub known: Known,
    issued: Stamp,
    /// The first 250, for a receipt that outlasts it.
    acknowledged: Option<Stamp>,
    pub fate: Fate,
    #[serde(deserialize_with = "dating::or_default")]
    pub dating: Dating,
    /// The span of its Date, if it is stored in a side place.
    #[serde(deserialize_with = "dating::or_default")]
    side: Option<i64>,
}

impl Receipt {
    /// Zero once it has lapsed.
    ///
    /// The short lives count time with no relay running, because absorbing a new message would
    /// lose it. The long one does not, so that a jump of the clock doubles nothing.
    pub fn life_left(&self, now: Stamp) -> Duration {
        let since_send = match self.fate {
            Fate::Pending => return LIFE,
            Fate::Sent(at) => now.at_most_since(at),
            Fate::Refused { .. } => now.at_most_since(self.issued),
        };
        let unidentified = self.known == Known::ByContentAlone || self.dating == Dating::Unstamped;
        match self.acknowledged {
            Some(at) => LIFE_KEYED.saturating_sub(since_send.min(now.at_most_since(at))),
            None if unidentified && matches!(self.fate, Fate::Sent(_)) => {
                LIFE_UNIDENTIFIED.saturating_sub(since_send)
            }
            None => LIFE.saturating_sub(now.running.since(self.issued.running)),
        }
    }
}

/// A change that the other relays of a cluster must hear of.
#[derive(Clone, Debug)]
pub enum ReceiptNews {
    Stands(ReceiptKey, Receipt),
    /// Spent or void.
    Gone(ReceiptKey, QueueId),
}

impl Spool {
    /// Whatever is in the places where a receipt that fits `dating` can be.
    fn stored_receipts(&self, key: ReceiptKey, dating: Dating) -> Result<Vec<Receipt>> {
        let spans = dating.span().into_iter().flat_map(|span| [span, span - 1, span + 1]);
        let mut receipts = Vec::new();
        for side in [None].into_iter().chain(spans.map(Some)) {
            if let Some(value) = self.staging.get(&key.beside(side).stored())? {
                receipts.push(decode(&value)?);
            }
        }
        Ok(receipts)
    }

    /// The waiting request that will deliver a receipt's mail.
    fn copy_of(&self, receipt: &Receipt) -> Result<Option<Record>> {
        let first = receipt.id.key(receipt.index.saturating_sub(u64::BITS as u16));
        let last = receipt.id.key(receipt.index);
        let nearby: Vec<Record> = self.page(super::RECORD, first, last.next(), usize::MAX)?;
        Ok(nearby.into_iter().find(|record| {
            record.id == receipt.id
                && record.failure.is_none()
                && record.indexes().any(|index| index == receipt.index)
        }))
    }

    fn stands(&self, receipt: &Receipt, now: Stamp) -> Result<bool> {
        match receipt.fate {
            Fate::Pending => Ok(self.copy_of(receipt)?.is_some()),
            _ => Ok(!receipt.life_left(now).is_zero()),
        }
    }

    /// The receipt that a message with this key and date would be a retry of.
    pub fn receipt(&self, key: ReceiptKey, dating: Dating, now: Stamp) -> Result<Option<Receipt>> {
        for receipt in self.stored_receipts(key, dating)? {
            if receipt.dating.fits(dating) && self.stands(&receipt, now)? {
                return Ok(Some(receipt));
            }
        }
        Ok(None)
    }

    fn put_receipt(&mut self, key: ReceiptKey, receipt: Receipt) {
        self.staging.set(&key.beside(receipt.side).stored(), Some(encode(&receipt)));
        if let Some(news) = &mut self.receipt_news {
            news.push(ReceiptNews::Stands(key, receipt));
        }
    }

    pub fn void_receipt(&mut self, key: ReceiptKey, receipt: &Receipt) {
        self.staging.set(&key.beside(receipt.side).stored(), None);
        if let Some(news) = &mut self.receipt_news {
            news.push(ReceiptNews::Gone(key, receipt.id));
        }
    }

    /// Only together with a 250.
    pub fn spend_receipt(&mut self, key: ReceiptKey, receipt: Receipt, now: Stamp) -> Result<()> {
        if let Some(copy) = self.copy_of(&receipt)?.filter(|copy| !copy.absorbed) {
            self.put(Some(&copy), &Record { absorbed: true, ..copy.clone() });
        }
        match (receipt.known, receipt.acknowledged) {
            (Known::ByKey, None) => {
                self.put_receipt(key, Receipt { acknowledged: Some(now), ..receipt })
            }
            (Known::ByKey, Some(_)) => {}
            _ => self.void_receipt(key, &receipt),
        }
        Ok(())
    }

    /// Gives each recipient of a waiting request a receipt.
    pub(super) fn issue_receipts(&mut self, record: &Record, manifest: &Manifest, now: Stamp) {
        let Some(fingerprint) = manifest.fingerprint else { return };
        for (index, recipient) in record.indexes().zip(record.recipients(manifest)) {
            let (key, dating) = (fingerprint.key(&recipient.mailbox.email), manifest.dating);
            // A side place is never wrong, so an index that cannot be read counts as taken.
            let is_taken = |_: &i64| match self.receipt(key, Dating::Unknown, now) {
                Ok(other) => other.is_some_and(|other| !other.dating.fits(dating)),
                Err(_) => true,
            };
            let receipt = Receipt {
                id: record.id,
                index,
                known: fingerprint.known,
                issued: now,
                acknowledged: (!record.held).then_some(now),
                fate: Fate::Pending,
                dating,
                side: dating.span().filter(is_taken),
            };
            self.put_receipt(key, receipt);
        }
    }

    /// Whether another copy of the same message has a receipt for one of `record`'s recipients.
    pub fn has_held_twin(&self, record: &Record, now: Stamp) -> Result<bool> {
        let Some(manifest) = self.manifest_if_whole(record) else { return Ok(false) };
        let Some(fingerprint) = manifest.fingerprint else { return Ok(false) };
        for recipient in record.recipients(&manifest) {
            let key = fingerprint.key(&recipient.mailbox.email);
            let receipt = self.receipt(key, manifest.dating, now)?;
            if receipt.is_some_and(|receipt| receipt.id != record.id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tells the unspent receipts of `record` its fate, or voids them.
    pub(super) fn settle_receipts(
        &mut self,
        record: &Record,
        manifest: Option<&Manifest>,
        fate: Option<Fate>,
    ) -> Result<()> {
        let Some(manifest) = manifest.filter(|_| record.receipted) else { return Ok(()) };
        let Some(fingerprint) = manifest.fingerprint else { return Ok(()) };
        for recipient in record.recipients(manifest) {
            let key = fingerprint.key(&recipient.mailbox.email);
            let stored = self.stored_receipts(key, manifest.dating)?;
            for receipt in stored.into_iter().filter(|receipt| receipt.id == record.id) {
                match fate.clone() {
                    Some(fate) => self.put_receipt(key, Receipt { fate, ..receipt }),
                    None => self.void_receipt(key, &receipt),
                }
            }
        }
        Ok(())
    }

    /// Looks at up to `limit` receipts after `cursor`, and drops those that have lapsed. Gives the
    /// others, and where to go on unless that was the end.
    pub fn review_receipts(
        &mut self,
        cursor: ReceiptKey,
        limit: usize,
        now: Stamp,
    ) -> Result<(Vec<ReceiptNews>, Option<ReceiptKey>)> {
        let after = [cursor.stored(), vec![0]].concat();
        let pairs = self.staging.scan(&after, &[RECEIPT + 1], limit)?;
        let (mut standing, mut last) = (Vec::new(), None);
        for (stored, value) in &pairs {
            let place = ReceiptKey(stored[1..].try_into().unwrap_or_default());
            let receipt: Receipt = decode(value)?;
            let key = place.beside(receipt.side);
            if self.stands(&receipt, now)? {
                standing.push(ReceiptNews::Stands(key, receipt));
            } else {
                self.void_receipt(key, &receipt);
            }
            last = Some(place);
        }
        Ok((standing, last.filter(|_| pairs.len() == limit)))
    }

    pub fn has_receipts(&self) -> Result<bool> {
        Ok(!self.staging.scan(&[RECEIPT], &[RECEIPT + 1], 1)?.is_empty())
    }

    /// From now on, changes to receipts are kept for [`Self::take_receipt_news`].
    pub fn record_receipt_news(&mut self) {
        self.receipt_news.get_or_insert_default();
    }

    pub fn has_receipt_news(&self) -> bool {
        self.receipt_news.as_ref().is_some_and(|news| !news.is_empty())
    }

    pub fn take_receipt_news(&mut self) -> Vec<ReceiptNews> {
        self.receipt_news.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
