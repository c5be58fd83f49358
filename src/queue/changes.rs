//! Changes to messages and requests. Each takes effect at once in memory and is staged for the next
//! commit, so whoever acts on it outside the process must first wait for that commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::clues::Clues;
use super::event::{Edit, Event};
use super::finished::{Ending, Finished};
use super::id::{Entropy, IdempotencyKey, QueueId, RequestId};
use super::loaded::{Loaded, Message};
use super::manifest::{Group, Manifest, NewMessage};
use super::outline::Affected;
use super::reader::Reader;
use super::receipt::Fate;
use super::request::{AttemptEnd, Bounce, Cause, Request, State};
use super::rows::{Meta, Row, encode};
use super::tally::{Tally, Whereabouts};
use crate::clock::{Moment, Stamp};
use crate::mail::Recipient;
use crate::spool::frame::{Frame, Kind};
use crate::spool::{Commit, Log, Place, Result};

/// About what a request's own row and receipt take up in the log, beside its message's entry.
const REQUEST_BYTES: u64 = 384;
/// Rows that a start reads at a time.
const PAGE: usize = 2000;

pub struct Queue {
    /// The time of the command that is running. The engine sets it.
    pub now: Stamp,
    /// Whether senders are told of failures. The engine sets this too.
    pub makes_bounces: bool,
    pub log: Log,
    pub loaded: Loaded,
    pub whereabouts: Whereabouts,
    pub clues: Clues,
    /// Since the engine last took them.
    pub events: Vec<Event>,
    meta: Meta,
    meta_changed: bool,
    pub(super) tally: Tally,
    entropy: Entropy,
}

impl Queue {
    /// Counts what the spool holds, and shows each pending request to `found`, with the time. `seed`
    /// must be random: idempotency keys come from it.
    pub fn open(
        reader: &Reader,
        log: Log,
        seed: [u8; 32],
        mut found: impl FnMut(&Request, Moment),
    ) -> Result<Self> {
        let (loaded, whereabouts, clues, events, tally, meta_changed, makes_bounces) =
            Default::default();
        let (meta, entropy) = (reader.meta()?, Entropy::new(seed));
        let (now, mut previous) = (Stamp { running: meta.running, wall: 0 }, None);
        let mut queue = Self {
            now,
            makes_bounces,
            log,
            loaded,
            whereabouts,
            clues,
            events,
            meta,
            meta_changed,
            tally,
            entropy,
        };
        for request in reader.each_request(RequestId::ALL, PAGE) {
            let mut request = request?;
            if matches!(request.state(), State::Sending { .. }) {
                request.end_attempt(AttemptEnd::NoAnswer { not_before: now.running });
                request.interrupted = request.last_attempt;
                queue.stage(&request);
            }
            let is_first = previous.replace(request.message) != Some(request.message);
            queue.count(&request, is_first, true);
            queue.clues.add(&request, is_first);
            match request.failure() {
                Some(it) if it.cause == Cause::Damaged => {
                    queue.log.mark_damaged(request.place.segment)
                }
                _ if request.is_pending() => found(&request, now.running),
                _ => {}
            }
        }
        let mut ids = RequestId::ALL;
        while let page @ [.., last] = &reader.finished(ids.clone(), PAGE)?[..] {
            ids.start = last.row_id().next();
            queue.tally.finished += page.len() as u64;
        }
        let mut page = reader.receipts(None, PAGE)?;
        while !page.is_empty() {
            page.iter().for_each(|(key, it)| queue.count_receipt(*key, it, true));
            page = reader.receipts(page.last(), PAGE)?;
        }
        queue.take_commit().map(|commit| reader.0.commit(commit)).transpose()?;
        Ok(queue)
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub fn meta_mut(&mut self) -> &mut Meta {
        self.meta_changed = true;
        &mut self.meta
    }

    pub fn new_key(&mut self) -> IdempotencyKey {
        IdempotencyKey(self.entropy.bytes())
    }

    /// Like all that follows, this panics unless the command has said that it needs the message.
    pub(super) fn message(&self, serial: u64) -> &Message {
        &self.loaded.messages[&serial].0
    }

    pub fn request(&self, id: RequestId) -> Option<&Request> {
        self.message(id.serial()).requests.get(&id.part())
    }

    pub fn requests_of(&self, serial: u64) -> impl Iterator<Item = &Request> {
        self.message(serial).requests.values()
    }

    pub fn manifest(&self, serial: u64) -> Option<&Manifest> {
        self.message(serial).manifest.as_deref()
    }

    /// How many of its recipients its client addressed, and not a rule's `bcc`.
    pub fn count_addressed(&self, request: &Request) -> usize {
        let Some(manifest) = self.manifest(request.message.serial()) else {
            return request.recipient_count();
        };
        manifest.recipients_of(request).into_iter().filter(|it| !it.is_copy()).count()
    }

    /// A request of a loaded message, for an event.
    pub fn affected(&self, request: Request) -> Affected {
        let manifest = self.message(request.message.serial()).manifest.clone();
        Affected { request, manifest, at: self.now }
    }

    /// Changes a request, and records the `event` that tells of it.
    fn announce(
        &mut self,
        id: RequestId,
        event: fn(Box<Affected>) -> Event,
        change: impl FnOnce(&mut Request),
    ) -> Request {
        let request = self.update(id, change).clone();
        self.events.push(event(self.affected(request.clone()).into()));
        request
    }

    /// Whether a fault that will pass has kept its manifest from being read.
    pub fn is_unreadable_for_now(&self, serial: u64) -> bool {
        self.message(serial).is_unreadable_for_now
    }

    pub(super) fn message_mut(&mut self, serial: u64) -> &mut Message {
        let (message, changed) = self.loaded.messages.get_mut(&serial).expect("it is loaded");
        *changed = self.log.last_commit() + 1;
        message
    }

    /// Keeps a message, with receipts if it is `held` or keyed. Its requests wait in no line yet.
    /// Recipients for whom `quarantined_by` names a rule get requests of their own, in quarantine.
    pub fn keep<'a>(
        &mut self,
        message: NewMessage,
        held: bool,
        quarantined_by: impl Fn(&Recipient) -> Option<&'a String>,
    ) -> QueueId {
        let random = u32::from_le_bytes(self.entropy.bytes());
        let id = QueueId::new(self.now.wall, random, self.meta.next_serial);
        self.meta.next_serial += 1;
        let (mut recipients, mut groups, mut rules, mut frames) = (vec![], vec![], vec![], vec![]);
        for new in message.payloads.into_iter().filter(|it| !it.recipients.is_empty()) {
            let (payload, priority) = (frames.len() as u8, new.priority);
            let mut by_rule = BTreeMap::<_, Vec<_>>::new();
            for recipient in new.recipients {
                by_rule.entry(quarantined_by(&recipient)).or_default().push(recipient);
            }
            for (rule, alike) in by_rule {
                for group in (new.group)(alike) {
                    assert!(group.len() <= Request::MAX_RECIPIENTS);
                    let upstream = new.upstream.clone();
                    groups.push(Group {
                        upstream,
                        payload,
                        priority,
                        recipients: group.len() as u8,
                    });
                    rules.push(rule);
                    recipients.extend(group);
                }
            }
            frames.push(new.frame);
        }
        let is_keyed = message.summary.is_keyed();
        let manifest = Manifest { id, summary: message.summary, recipients, groups };
        let mut requests = manifest.first_requests(self.now.running);
        requests.iter_mut().for_each(|request| request.held = held);
        let ids = Vec::from_iter(requests.iter().map(Request::id));
        self.insert(manifest, frames, requests.clone());
        for request in requests {
            self.events.push(Event::Kept(self.affected(request).into()));
        }
        for (request, rule) in ids.into_iter().zip(rules).filter(|(_, rule)| rule.is_some()) {
            self.quarantine(request, rule.cloned());
        }
        if held || is_keyed {
            self.issue_receipts(id.serial());
        }
        id
    }

    /// Appends a message's entry, and adds its requests.
    pub fn insert(&mut self, manifest: Manifest, payloads: Vec<Frame>, mut requests: Vec<Request>) {
        for (index, request) in requests.iter_mut().enumerate() {
            request.clues = manifest.clues_of(request);
            self.clues.add(request, index == 0);
        }
        let head = Frame::new(Kind::MANIFEST, encode(&manifest));
        let (serial, manifest_len) = (manifest.id.serial(), head.size() as u32);
        let pieces = [head].into_iter().chain(payloads).flat_map(|frame| frame.0).collect();
        let place = self.log.add_entry(manifest_len, pieces);
        let message = Message { manifest: Some(Arc::new(manifest)), ..Message::default() };
        self.loaded.messages.insert(serial, (message, self.log.last_commit() + 1));
        requests.into_iter().for_each(|request| self.add(request, place));
    }

    fn add(&mut self, mut request: Request, place: Place) {
        request.place = place;
        self.count(&request, self.message(request.message.serial()).requests.is_empty(), true);
        self.stage(&request);
        self.message_mut(request.message.serial()).requests.insert(request.part, request);
    }

    fn remove(&mut self, id: RequestId) -> Request {
        let request =
            self.message_mut(id.serial()).requests.remove(&id.part()).expect("it is there");
        self.count(&request, self.message(id.serial()).requests.is_empty(), false);
        self.log.set((Row::Request(id).key(), None), Some(request.place.segment));
        request
    }

    fn stage(&mut self, request: &Request) {
        self.log.set(Row::Request(request.id()).with(request), Some(request.place.segment));
    }

    /// Counts a request in or out, and `with_message` its message's entry too.
    fn count(&mut self, request: &Request, with_message: bool, present: bool) {
        self.tally.count_request(request, present);
        self.whereabouts.count(request, present);
        self.log.count(request.place.segment, REQUEST_BYTES, present);
        if with_message {
            self.tally.count_message(request, present);
            self.log.count(request.place.segment, request.place.len, present);
        }
    }

    /// Changes a request that is in the queue, but not its place. Gives it as it is then.
    pub fn update(&mut self, id: RequestId, change: impl FnOnce(&mut Request)) -> &Request {
        let requests = &mut self.message_mut(id.serial()).requests;
        let mut request = requests.remove(&id.part()).expect("it is there");
        self.tally.count_request(&request, false);
        self.whereabouts.count(&request, false);
        change(&mut request);
        self.tally.count_request(&request, true);
        self.whereabouts.count(&request, true);
        self.stage(&request);
        self.message_mut(id.serial()).requests.entry(id.part()).or_insert(request)
    }

    /// Replaces a waiting request with one for each share of its recipients, with these `edits`.
    pub fn divide(&mut self, id: RequestId, shares: &[Vec<u16>], edits: &[u8]) -> Vec<Request> {
        let (whole, mut indexes) = (self.remove(id), shares.concat());
        indexes.sort_unstable();
        assert!(whole.indexes().eq(indexes), "a recipient would be lost or doubled");
        let shares = shares.iter().filter(|share| !share.is_empty());
        let parts = Vec::from_iter(shares.map(|share| whole.narrowed(share, edits.into())));
        parts.iter().for_each(|part| self.add(part.clone(), whole.place));
        parts
    }

    /// Keeps the request for the operator. See [`Request::fail`].
    pub fn fail(&mut self, id: RequestId, cause: Cause, reason: String, list_lag: Duration) {
        let (now, makes_bounces) = (self.now, self.makes_bounces);
        let request = self.announce(id, Event::Failed, |request| {
            request.fail(cause.clone(), reason, now, list_lag);
            if request.bounce != Bounce::Made {
                request.bounce = if makes_bounces { Bounce::Due } else { Bounce::None };
            }
        });
        if cause == Cause::Damaged {
            self.log.mark_damaged(request.place.segment);
        }
        self.settle_receipts(&request, request.refusal().cloned().map(Fate::Refused));
    }

    /// By this `rule`, or else by the operator.
    pub fn quarantine(&mut self, id: RequestId, rule: Option<String>) {
        self.announce(id, Event::Quarantined, |request| request.quarantine(rule));
    }

    /// Starts the life of a failed or quarantined request again.
    pub fn retry(&mut self, id: RequestId) {
        let (now, had_failed) =
            (self.now.running, self.request(id).is_some_and(Request::has_failed));
        let event = if had_failed { Event::Retried } else { Event::Released };
        let request = self.announce(id, event, |request| request.retry(now));
        self.settle_receipts(&request, Some(Fate::Pending));
    }

    /// Gives a waiting request the `edits` that make it leave `from` another address.
    pub fn change_sender(&mut self, id: RequestId, edits: Vec<u8>, from: String) {
        let request = self.update(id, |request| {
            *request = request.narrowed(&Vec::from_iter(request.indexes()), edits);
            request.new_from = Some(from.clone());
        });
        let request = request.into();
        self.events.push(Event::Edited { request, edit: Edit::SenderRenewed(from) });
    }

    /// Takes the request out of the queue, and remembers how it ended.
    pub fn finish(&mut self, id: RequestId, ending: Ending) {
        let request = self.remove(id);
        if self.requests_of(id.serial()).next().is_none() {
            self.clues.remove_message(id);
        }
        match ending {
            Ending::Sent(_) => self.settle_receipts(&request, Some(Fate::Sent(self.now))),
            Ending::Withdrawn(_) | Ending::Deleted => self.settle_receipts(&request, None),
            // A refusal stands for as long as its receipt does.
            Ending::Discarded(_) => {}
        }
        let affected = self.affected(request);
        for finished in Finished::rows(affected.outline(), ending.clone()) {
            self.log.set(Row::Finished(finished.row_id()).with(&finished), None);
            self.tally.finished += 1;
        }
        self.events.push(Event::Ended(affected.into(), ending));
    }

    pub fn forget(&mut self, finished: &Finished) {
        self.log.set((Row::Finished(finished.row_id()).key(), None), None);
        self.tally.finished = self.tally.finished.saturating_sub(1);
    }

    /// Appends a message's entry again, if it is alive and lies whole at `from`, in a segment of `bytes`.
    pub fn relocate(&mut self, serial: u64, from: Place, bytes: &Bytes) {
        let Some(old) = self.requests_of(serial).next().map(|it| it.place) else { return };
        let range = old.offset as usize..(old.offset + old.len) as usize;
        if old == from {
            let place = self.log.add_entry(old.manifest_len, vec![bytes.slice(range)]);
            let ids = Vec::from_iter(self.requests_of(serial).map(Request::id));
            let requests = Vec::from_iter(ids.into_iter().map(|id| self.remove(id)));
            requests.into_iter().for_each(|request| self.add(request, place));
        }
    }

    /// The commit that makes everything so far durable.
    pub fn commit_needed(&self) -> u64 {
        self.log.last_commit() + u64::from(self.meta_changed || self.log.has_staged())
    }

    /// Hands over what is staged, if anything is.
    pub fn take_commit(&mut self) -> Option<Commit> {
        if self.commit_needed() == self.log.last_commit() {
            return None;
        }
        (self.meta.running, self.meta_changed) = (self.now.running, false);
        self.log.set(Row::Meta.with(&self.meta), None);
        Some(self.log.take_commit())
    }
}
