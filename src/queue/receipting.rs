//! Issues, finds, spends and settles receipts. All of it is for keys and messages that are loaded.

use super::changes::Queue;
use super::event::Event;
use super::id::QueueId;
use super::receipt::{DATE_TOLERANCE, Fate, Receipt, ReceiptKey};
use super::request::Request;
use super::rows::Row;

impl Queue {
    /// Every receipt that is stored under `key`, whether or not it stands.
    pub fn stored_receipts(&self, key: ReceiptKey) -> &[Receipt] {
        self.loaded.receipts_under(key)
    }

    /// The request that is still to deliver a receipt's mail.
    fn copy_of(&self, receipt: &Receipt) -> Option<&Request> {
        let serial = Some(receipt.id.serial()).filter(|_| receipt.fate == Fate::Pending)?;
        let nearby = self.message(serial).requests.range(..=receipt.index).rev();
        let mut nearby = nearby.map(|(_, request)| request).take(Request::MAX_RECIPIENTS);
        let copy = nearby.find(|request| request.indexes().any(|index| index == receipt.index));
        copy.filter(|copy| copy.message == receipt.id && !copy.has_failed())
    }

    fn stands(&self, receipt: &Receipt) -> bool {
        match receipt.fate {
            Fate::Pending => self.copy_of(receipt).is_some(),
            _ => !receipt.life_left(self.now).is_zero(),
        }
    }

    /// The receipt that a message with this key and Date would be the retry of.
    pub fn receipt(&self, key: ReceiptKey, date: Option<i64>) -> Option<&Receipt> {
        let fits = |receipt: &&Receipt| receipt.distance_from(date) <= DATE_TOLERANCE.as_secs();
        let fitting = self.stored_receipts(key).iter().filter(fits);
        fitting.filter(|it| self.stands(it)).min_by_key(|it| it.distance_from(date))
    }

    /// Stores or, with `None`, voids the receipt for the copy `id`.
    pub fn set_receipt(&mut self, key: ReceiptKey, id: QueueId, receipt: Option<Receipt>) {
        let row = Row::Receipt(key, id.serial());
        self.log.set(receipt.as_ref().map_or((row.key(), None), |it| row.with(it)), None);
        let mut copies = self.stored_receipts(key).to_vec();
        for old in copies.extract_if(.., |it| it.id.serial() == id.serial()) {
            self.count_receipt(key, &old, false);
        }
        copies.extend(receipt.clone().inspect(|new| self.count_receipt(key, new, true)));
        self.loaded.receipts.insert(key, (copies, self.log.last_commit() + 1));
        self.events.push(Event::Receipt { key, id, receipt });
    }

    pub(super) fn count_receipt(&mut self, key: ReceiptKey, receipt: &Receipt, present: bool) {
        let (stored, own) = (&mut self.loaded.stored, (key.start(), receipt.id.serial()));
        _ = if present { stored.insert(own) } else { stored.remove(&own) };
        self.tally.count_receipt(receipt.principal, present);
    }

    pub fn drop_lapsed(&mut self, key: ReceiptKey) {
        let lapsed = self.stored_receipts(key).iter().filter(|receipt| !self.stands(receipt));
        for id in Vec::from_iter(lapsed.map(|receipt| receipt.id)) {
            self.set_receipt(key, id, None);
        }
    }

    /// Only together with a 250.
    pub fn spend_receipt(&mut self, key: ReceiptKey, mut receipt: Receipt) {
        if let Some(copy) = self.copy_of(&receipt).filter(|copy| !copy.absorbed) {
            self.update(copy.id(), |copy| copy.absorbed = true);
        }
        if !receipt.known.is_keyed() {
            self.set_receipt(key, receipt.id, None);
        } else if receipt.acknowledged.replace(self.now).is_none() {
            self.set_receipt(key, receipt.id, Some(receipt));
        }
    }

    /// Holds a message that was kept before the quota turned out to be exhausted. Gives false, and
    /// does nothing, if another copy has a receipt: one cannot absorb two clients' retries.
    pub fn hold(&mut self, id: QueueId) -> bool {
        let Some(manifest) = self.message(id.serial()).manifest.clone() else { return false };
        let date = manifest.summary.fingerprint.and_then(|fingerprint| fingerprint.date);
        let twins = manifest.receipt_keys().filter_map(|key| self.receipt(key, date));
        if twins.map(|receipt| receipt.id).any(|other| other != id) {
            return false;
        }
        for request in Vec::from_iter(self.requests_of(id.serial()).map(Request::id)) {
            self.update(request, |request| request.held = true);
        }
        self.issue_receipts(id.serial());
        true
    }

    /// Gives each recipient of a message a receipt.
    pub(super) fn issue_receipts(&mut self, serial: u64) {
        let Some(manifest) = self.message(serial).manifest.clone() else { return };
        self.message_mut(serial).receipt_keys = manifest.receipt_keys().collect();
        let receipts = self.requests_of(serial).flat_map(|it| manifest.receipts(it, self.now));
        for (key, receipt) in Vec::from_iter(receipts) {
            self.set_receipt(key, receipt.id, Some(receipt));
        }
    }

    /// The indexes of a message's recipients whose receipt keys are among `keys`.
    pub fn indexes_of(&self, serial: u64, keys: &[ReceiptKey]) -> Vec<u16> {
        let own = self.message(serial).manifest.iter().flat_map(|it| it.receipt_keys().zip(0..));
        own.filter(|(key, _)| keys.contains(key)).map(|(_, index)| index).collect()
    }

    /// Tells a request's unspent receipts its fate, or voids them.
    pub(super) fn settle_receipts(&mut self, request: &Request, fate: Option<Fate>) {
        for index in request.indexes() {
            let keys = &self.message(request.message.serial()).receipt_keys;
            let Some(&key) = keys.get(usize::from(index)) else { return };
            let own = self.stored_receipts(key).iter().find(|it| it.id == request.message);
            if let Some(receipt) = own.cloned() {
                let settled = fate.clone().map(|fate| Receipt { fate, ..receipt });
                self.set_receipt(key, request.message, settled);
            }
        }
    }
}
