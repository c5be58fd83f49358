//! The life of a request: kept, lent to the drain, and then sent, failed or deleted.

use super::dating::Dating;
use super::frame::{self, HEADER_LEN, Kind};
use super::id::{Flow, Key, Principal, QueueId};
use super::receipt::{Fate, Fingerprint, Known};
use super::record::{Cause, Ending, Failure, Finished, Manifest, Note, Place, Record};
use super::{FINISHED, RECORD, Result, Spool, encode, keyed};
use crate::bird::wire;
use crate::clock::{Moment, Stamp};
use crate::mail::Recipient;

pub struct NewMessage {
    pub user: Option<String>,
    pub mail_from: String,
    pub from: String,
    pub subject: String,
    pub message_id: Option<String>,
    pub recipients: Vec<Recipient>,
    pub headers: Vec<(String, String)>,
    /// A serialised [`Content`](crate::convert::Content).
    pub content: Vec<u8>,
    pub fingerprint: Option<Recognition>,
    pub notice: bool,
}

/// How the retries of a message, and its copies at other relays, are known.
#[derive(Clone, Copy)]
pub struct Recognition {
    pub fingerprint: Fingerprint,
    pub dating: Dating,
    /// A peer may have a copy, so this one is not sent before [`Spool::release`] or this time.
    pub withhold_until: Option<Moment>,
}

impl NewMessage {
    pub fn principal(&self) -> Principal {
        Principal::of(self.user.as_deref())
    }

    pub fn flow(&self) -> Flow {
        Flow::of(self.principal(), &self.from)
    }
}

/// Why the operator cannot change a request just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is no longer in the queue")]
    Gone,
    #[error("it is being sent right now")]
    Sending,
    #[error("it is in a batch whose outcome is not known yet")]
    InOpenBatch,
}

impl Manifest {
    /// The requests of a message that has not been attempted. `key` gives each its key.
    pub(super) fn first_records(
        &self,
        place: Place,
        now: Stamp,
        mut key: impl FnMut() -> super::IdempotencyKey,
    ) -> Vec<Record> {
        let principal = Principal::of(self.user.as_deref());
        let flow = Flow::of(principal, &self.from);
        let mut next = 0;
        let record = |size: &u8| {
            let part = next;
            next += u16::from(*size);
            Record {
                id: self.id,
                part,
                members: (1 << size) - 1,
                has_siblings: self.groups.len() > 1,
                principal,
                flow,
                place,
                idempotency_key: key(),
                batched: false,
                dropped_headers: 0,
                queued: now.running,
                attempts: 0,
                last_attempt: None,
                failed_look_ups: 0,
                doubt: None,
                error: None,
                failure: None,
                held: false,
                absorbed: false,
                receipted: false,
            }
        };
        self.groups.iter().map(record).collect()
    }
}

impl Spool {
    /// Keeps a message, with receipts if it is `held`. The caller puts its requests in a line.
    pub fn keep(&mut self, message: NewMessage, held: bool, now: Stamp) -> Vec<Record> {
        let random = u32::from_le_bytes(self.entropy.bytes());
        let groups = wire::group(message.recipients);
        let manifest = Manifest {
            id: QueueId::new(now.wall, random, self.meta.next_serial),
            user: message.user,
            mail_from: message.mail_from,
            from: message.from,
            subject: message.subject,
            message_id: message.message_id,
            groups: groups.iter().map(|group| group.len() as u8).collect(),
            recipients: groups.into_iter().flatten().collect(),
            headers: message.headers,
            fingerprint: message.fingerprint.map(|known| known.fingerprint),
            notice: message.notice,
            dating: message.fingerprint.map(|known| known.dating).unwrap_or_default(),
        };
        self.meta.next_serial += 1;
        let encoded = encode(&manifest);
        let manifest_len = (HEADER_LEN + encoded.len()) as u32;
        let content_len = (HEADER_LEN + message.content.len()) as u32;
        let frames =
            [frame::frame(Kind::Manifest, encoded), frame::frame(Kind::Content, message.content)];
        let (segment, offset) =
            self.segments.add_entry(&mut self.staging.next, frames.into_iter().flatten());
        let place = Place { segment, offset, manifest_len, content_len };
        let receipted = held || manifest.fingerprint.is_some_and(|f| f.known == Known::ByKey);
        let mut records = manifest.first_records(place, now, || self.new_key());
        for record in &mut records {
            (record.held, record.receipted) = (held, receipted);
            self.put(None, record);
            if receipted {
                self.issue_receipts(record, &manifest, now);
            }
            if let Some(until) = message.fingerprint.and_then(|known| known.withhold_until) {
                self.withheld.add(record, until);
            }
        }
        if let Some(first) = records.first() {
            self.index_message(first, true);
        }
        records
    }

    /// Issues receipts for a request that was kept before the quota turned out to be exhausted.
    pub fn hold(&mut self, old: &Record, now: Stamp) {
        let record = Record { held: true, receipted: true, ..old.clone() };
        self.put(Some(old), &record);
        if let Some(manifest) = self.manifest_if_whole(&record) {
            self.issue_receipts(&record, &manifest, now);
        }
    }

    pub fn update(&mut self, old: &Record, change: impl FnOnce(&mut Record)) -> Record {
        let mut record = old.clone();
        change(&mut record);
        self.put(Some(old), &record);
        record
    }

    /// Marks a request as being attempted. That is durable before it leaves, so that a crash
    /// leaves it ambiguous.
    pub fn lend(&mut self, old: &Record, now: Stamp) -> Record {
        self.lent.insert(old.key());
        self.segments.lend(old.place.segment, true);
        self.update(old, |record| {
            record.doubt.get_or_insert(now);
            record.attempts += 1;
            record.last_attempt = Some(now.wall);
        })
    }

    /// Ends the loan, and gives the record as it is now: a retry may have been absorbed meanwhile.
    pub fn take_back(&mut self, lent: &Record) -> Result<Record> {
        self.lent.remove(&lent.key());
        self.segments.lend(lent.place.segment, false);
        Ok(self.record(lent.key())?.unwrap_or_else(|| lent.clone()))
    }

    /// Replaces a request that surely was not sent with several, each under a new key. `shares`
    /// divide its recipients' indexes among them, each in rising order.
    pub fn split(&mut self, old: &Record, shares: &[Vec<u16>]) -> Vec<Record> {
        let mut records = Vec::new();
        for share in shares {
            let Some(&part) = share.first() else { continue };
            let record = Record {
                part,
                members: share.iter().map(|index| 1 << (index - part)).sum(),
                has_siblings: true,
                idempotency_key: self.new_key(),
                doubt: None,
                ..old.clone()
            };
            self.put(Some(old).filter(|old| old.part == part), &record);
            records.push(record);
        }
        records
    }

    fn leave_lines(&mut self, record: &Record) {
        self.admitted.remove(record.flow, record.key());
        self.backlog.remove(record.flow, record.key());
        self.stop_withholding(record.key());
    }

    /// Keeps the request for the operator.
    pub fn fail(&mut self, old: &Record, cause: Cause, reason: String, now: Stamp) -> Result<()> {
        self.leave_lines(old);
        let own_key = old.batched.then(|| self.new_key());
        let record = self.update(old, |record| {
            record.failure = Some(Failure { cause, at: now, told: false });
            record.error = Some(reason.clone());
            if let Some(key) = own_key {
                record.leave_batch(key);
            }
        });
        if cause == Cause::Damaged {
            self.segments.mark_damaged(record.place.segment);
        }
        let recipient_only = cause == Cause::RecipientRefused;
        let fate = (recipient_only || cause == Cause::Refused)
            .then_some(Fate::Refused { recipient_only, reason });
        let manifest = record.receipted.then(|| self.manifest_if_whole(&record)).flatten();
        self.settle_receipts(&record, manifest.as_ref(), fate)
    }

    /// Takes the request out of the spool, and remembers how it ended.
    pub fn finish(
        &mut self,
        record: &Record,
        manifest: Option<Manifest>,
        ending: Ending,
        now: Stamp,
    ) -> Result<()> {
        let manifest = manifest.or_else(|| self.manifest_if_whole(record));
        match ending {
            Ending::Sent { .. } => {
                self.settle_receipts(record, manifest.as_ref(), Some(Fate::Sent(now)))?
            }
            Ending::Withdrawn { .. } | Ending::Deleted => {
                self.settle_receipts(record, manifest.as_ref(), None)?
            }
            // A refusal stands for as long as its receipt does.
            Ending::Discarded { .. } => {}
        }
        let key = record.key();
        self.leave_lines(record);
        self.index(record, false);
        self.staging.set(&keyed(RECORD, key), None);
        self.notes.insert(key, Note { record: record.clone(), finished: true });
        let siblings = || self.page::<Record>(RECORD, record.id.key(0), record.id.key(u16::MAX), 1);
        if !record.has_siblings || siblings()?.is_empty() {
            self.index_message(record, false);
        }
        let finished = Finished::new(record, manifest.as_ref(), ending, now);
        self.staging.set(&keyed(FINISHED, key), Some(encode(&finished)));
        self.tally.finished += 1;
        self.sweep.watch_finished(key);
        Ok(())
    }

    /// The record, if nothing stands in the way of changing it.
    pub fn idle(&self, key: Key) -> Result<Result<Record, Obstacle>> {
        Ok(match self.record(key)? {
            None => Err(Obstacle::Gone),
            Some(_) if self.is_lent(key) => Err(Obstacle::Sending),
            Some(record) if record.batched => Err(Obstacle::InOpenBatch),
            Some(record) => Ok(record),
        })
    }

    /// Puts an idle request in line now. A failed one starts its life again, under a new key unless
    /// it may have been sent, since Bird would replay its refusal.
    pub fn retry(&mut self, old: &Record, now: Stamp) -> Result<()> {
        if old.failure.is_some() {
            let key = if old.doubt.is_some() { old.idempotency_key } else { self.new_key() };
            let record = self.update(old, |record| {
                (record.failure, record.idempotency_key, record.queued) = (None, key, now.running);
            });
            let manifest = self.manifest_if_whole(&record);
            self.settle_receipts(&record, manifest.as_ref(), Some(Fate::Pending))?;
        }
        self.leave_lines(old);
        self.backlog.push(old.flow, old.key());
        Ok(())
    }

    pub fn has_untold(&self) -> bool {
        !self.untold.is_empty()
    }

    /// Marks as covered by a notice, and gives, up to `limit` failures that `ready` lets through.
    pub fn take_untold(
        &mut self,
        limit: usize,
        ready: impl Fn(Key) -> bool,
    ) -> Result<Vec<Record>> {
        let keys: Vec<Key> =
            self.untold.iter().copied().filter(|key| ready(*key)).take(limit).collect();
        let mut records = Vec::new();
        for key in keys {
            let Some(old) = self.record(key)? else { continue };
            let tell = |record: &mut Record| record.failure.iter_mut().for_each(|f| f.told = true);
            records.push(self.update(&old, tell));
        }
        Ok(records)
    }
}

impl Record {
    /// Its own key cannot vouch for the batch, so any doubt is made old enough for a look-up.
    pub fn leave_batch(&mut self, own_key: super::IdempotencyKey) {
        self.batched = false;
        self.idempotency_key = own_key;
        self.doubt = self.doubt.map(|_| Stamp::default());
    }
}
