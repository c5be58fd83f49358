//! Keeps new mail from the drain while a cluster finds out whether another relay has it too.
//!
//! A message that is kept with [`super::Recognition::withhold_until`] stays out of the lines until
//! it is released, by the cluster or by that time. Before that, recipients can be withdrawn from
//! it. None of this is stored: after a restart the mail is sent, which at worst doubles it.

use std::collections::BTreeMap;

use super::id::{Flow, Key, QueueId};
use super::receipt::ReceiptKey;
use super::record::{Ending, Record};
use super::{Result, Spool};
use crate::clock::{Moment, Stamp};

#[derive(Default)]
pub(super) struct Withheld {
    /// Admission is about to put these in a line.
    just_kept: Vec<(Key, Request)>,
    requests: BTreeMap<Key, Request>,
}

#[derive(Clone, Copy)]
struct Request {
    id: QueueId,
    flow: Flow,
    until: Moment,
    /// It was in the admitted line, and keeps its share of the quota.
    admitted: bool,
}

impl Withheld {
    pub fn add(&mut self, record: &Record, until: Moment) {
        let request = Request { id: record.id, flow: record.flow, until, admitted: false };
        self.just_kept.push((record.key(), request));
    }

    fn of(&self, id: QueueId) -> impl Iterator<Item = (&Key, &Request)> {
        let same_serial = self.requests.range(id.key(0)..=id.key(u16::MAX));
        same_serial.filter(move |(_, request)| request.id == id)
    }
}

impl Spool {
    /// Takes what is to be withheld out of the lines. Call it between admission and the drain.
    /// Gives each request's message.
    pub fn withhold_new(&mut self) -> Vec<QueueId> {
        let mut ids = Vec::new();
        for (key, request) in std::mem::take(&mut self.withheld.just_kept) {
            let admitted = self.admitted.contains(request.flow, key);
            self.admitted.remove(request.flow, key);
            self.backlog.remove(request.flow, key);
            self.start_withholding(key, Request { admitted, ..request });
            ids.push(request.id);
        }
        ids
    }

    /// Withholds a message after all, as far as it is in the backlog and surely not sent.
    pub fn withhold(&mut self, id: QueueId, until: Moment) -> Result<()> {
        for record in self.records_of(id)? {
            let (flow, key) = (record.flow, record.key());
            if record.doubt.is_none() && self.backlog.contains(flow, key) {
                self.backlog.remove(flow, key);
                self.start_withholding(key, Request { id, flow, until, admitted: false });
            }
        }
        Ok(())
    }

    fn start_withholding(&mut self, key: Key, request: Request) {
        self.backlog.reserved += u64::from(request.admitted);
        self.withheld.requests.insert(key, request);
    }

    fn take_withheld(&mut self, key: Key) -> Option<Request> {
        let request = self.withheld.requests.remove(&key)?;
        self.backlog.reserved -= u64::from(request.admitted);
        Some(request)
    }

    /// For a request that has failed or gone, or that the operator has put in line.
    pub(super) fn stop_withholding(&mut self, key: Key) {
        self.take_withheld(key);
    }

    /// `None` unless the message is withheld.
    pub fn withheld_until(&self, id: QueueId) -> Option<Moment> {
        self.withheld.of(id).next().map(|(_, request)| request.until)
    }

    /// Lets the drain have a message.
    pub fn release(&mut self, id: QueueId) {
        let keys: Vec<Key> = self.withheld.of(id).map(|(key, _)| *key).collect();
        for key in keys {
            let Some(Request { flow, admitted, .. }) = self.take_withheld(key) else { continue };
            let line = if admitted { &mut self.admitted } else { &mut self.backlog };
            line.push(flow, key);
        }
    }

    /// Releases the messages whose time is up, and gives their number.
    pub fn release_overdue(&mut self, now: Moment) -> usize {
        let overdue = self.withheld.requests.values().filter(|request| request.until <= now);
        let mut ids: Vec<QueueId> = overdue.map(|request| request.id).collect();
        ids.dedup();
        ids.iter().for_each(|id| self.release(*id));
        ids.len()
    }

    /// Takes out of a withheld message the recipients whose receipt keys `is_covered` picks, and
    /// gives their number. The others stay withheld.
    pub fn withdraw(
        &mut self,
        id: QueueId,
        is_covered: impl Fn(&ReceiptKey) -> bool,
        reason: &str,
        now: Stamp,
    ) -> Result<usize> {
        let requests: Vec<_> = self.withheld.of(id).map(|(key, it)| (*key, *it)).collect();
        let mut records = Vec::new();
        for (key, request) in requests {
            records.extend(self.record(key)?.map(|record| (record, request)));
        }
        let manifest = records.first().and_then(|(record, _)| self.manifest_if_whole(record));
        let Some(manifest) = manifest else { return Ok(0) };
        let Some(fingerprint) = manifest.fingerprint else { return Ok(0) };
        let is_covered = |index: &u16| {
            let recipient = manifest.recipients.get(usize::from(*index));
            recipient.is_some_and(|it| is_covered(&fingerprint.key(&it.mailbox.email)))
        };
        let mut count = 0;
        for (mut record, request) in records {
            let (covered, rest): (Vec<u16>, Vec<u16>) = record.indexes().partition(is_covered);
            if covered.is_empty() {
                continue;
            }
            count += covered.len();
            if !rest.is_empty() {
                self.stop_withholding(record.key());
                let mut parts = self.split(&record, &[covered, rest]);
                self.start_withholding(parts[1].key(), request);
                record = parts.swap_remove(0);
            }
            let ending = Ending::Withdrawn { reason: reason.to_owned() };
            self.finish(&record, Some(manifest.clone()), ending, now)?;
        }
        Ok(count)
    }
}
