//! Writes the contents of a format 1 spool into a new one, with the same keys, bytes and receipts.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::format1::{self, Id, Record};
use super::source::{Index, Source, notes_of, unfinished};
use crate::clock::{Moment, Stamp};
use crate::mail::{Origin, Priority, Recipient, Refusal, Route};
use crate::queue::{
    self, Ambiguity, Cause, Ending, Failure, Fate, Fingerprint, Finished, Group, Guard,
    IdempotencyKey, Manifest, Outline, Principal, Queue, QueueId, Reader, Receipt, ReceiptKey,
    Recovered, Request, Row, State, Summary,
};
use crate::spool::{Checkpoint, Disk, Result, Segments, Spool, frame};
use crate::upstream::bird;

/// A commit is made after about this many bytes.
const COMMIT_BYTES: u64 = 1 << 20;
const ROW_BYTES: u64 = 512;
/// Format 1 did not store when a batch was broken up, so the wait for Bird's list starts again.
const LIST_LAG: Duration = Duration::from_secs(600);

/// Where the requests of a message were found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Index,
    /// In notes, which the index had not caught up with. So it lacks their receipts too.
    Tail,
    /// In notes, with the index lost.
    Segment {
        beside_damage: bool,
    },
}

struct Writer<'a> {
    old: &'a Segments,
    queue: Queue,
    reader: Reader,
    now: Stamp,
    staged: u64,
    /// Segments of the old spool that have to be kept for the operator.
    damaged: BTreeSet<u64>,
    recovered: Recovered,
}

/// `work` is an empty folder inside the old spool's `path`.
pub fn spool(path: &Path, work: &Path, source: Source, wall: u64) -> Result<Recovered> {
    let (old, new) = (&Segments::open(path)?, Disk::at(work)?);
    // Numbers go on from the old ones, so that no file in damaged/ is ever overwritten.
    Checkpoint { commit: 0, segment: old.lengths()?.into_keys().max().unwrap_or(0) }.write(&new)?;
    let (spool, log) = Spool::open(Arc::new(new))?;
    let reader = Reader(Arc::new(spool));
    // It makes no id and no key, so its seed does not matter.
    let queue = Queue::open(&reader, log, [0; 32], |_, _| {})?;
    let (now, (staged, damaged, recovered)) =
        (Stamp { running: Moment::default(), wall }, Default::default());
    let mut writer = Writer { old, queue, reader, now, staged, damaged, recovered };
    match source {
        Source::Index => writer.copy_index(&Index::open(old, path)?)?,
        Source::Segments => writer.copy_segments()?,
    }
    writer.commit()?;
    writer.reader.0.checkpoint(true)?;
    writer.damaged.iter().try_for_each(|segment| old.set_aside(*segment))?;
    Ok(writer.recovered)
}

impl Writer<'_> {
    fn copy_index(&mut self, index: &Index) -> Result<()> {
        let meta = index.meta()?;
        let (mut tail, mut records) = (index.tail(&meta)?, Vec::<Record>::new());
        self.now.running = meta.running;
        // The ledger has gained a last field, a list. A zero byte is an empty one.
        let limits = [(Route::default(), [meta.limits, vec![0]].concat().into())].into();
        *self.queue.meta_mut() = queue::Meta {
            next_serial: meta.next_serial,
            running: meta.running,
            paused: meta.paused,
            paused_upstreams: Default::default(),
            has_history: false,
            limits,
        };
        for row in index.rows::<Record>(format1::RECORD).map(Some).chain([None]) {
            let next = row.transpose()?.map(|(_, record)| record);
            if let Some(id) = records
                .first()
                .map(|it| it.id)
                .filter(|id| next.as_ref().is_none_or(|it| it.id != *id))
            {
                // Its entry was being moved, and the newer copy may be the only one.
                let moved = tail.remove(&id).map(|noted| noted[0].place);
                self.add_message(std::mem::take(&mut records), moved, Found::Index)?;
            }
            records.extend(next);
        }
        for (id, records) in tail {
            if QueueId(id).serial() >= meta.next_serial {
                self.add_message(records, None, Found::Tail)?;
            }
        }
        for row in index.rows::<format1::Receipt>(format1::RECEIPT) {
            let (key, format1::Receipt { id, index, known, issued, acknowledged, fate }) = row?;
            let fate = match fate {
                format1::Fate::Pending => Fate::Pending,
                format1::Fate::Sent(at) => Fate::Sent(at),
                format1::Fate::Refused { recipient_only, reason } => {
                    Fate::Refused(Refusal::vague(recipient_only, reason))
                }
            };
            let receipt = Receipt {
                id: QueueId(id),
                index,
                known,
                date: None,
                issued,
                acknowledged,
                fate,
                principal: None,
            };
            self.add_row(
                Row::Receipt(ReceiptKey(key.try_into().unwrap_or_default()), receipt.id.serial())
                    .with(&receipt),
            )?;
        }
        for row in index.rows(format1::FINISHED) {
            let finished = finished(row?.1);
            self.add_row(Row::Finished(finished.row_id()).with(&finished))?;
        }
        Ok(())
    }

    fn copy_segments(&mut self) -> Result<()> {
        let mut seen = HashSet::<Id>::new();
        // Newest first: a crash during a rewrite left an older copy behind.
        for (segment, len) in self.old.lengths()?.into_iter().rev() {
            let (mut notes, damaged) = notes_of(segment, &self.old.read(segment, 0, len)?);
            notes.retain(|note| !seen.contains(&note.record.id));
            seen.extend(notes.iter().map(|note| note.record.id));
            self.recovered.finished += notes.iter().filter(|note| note.finished).count() as u64;
            self.recovered.damaged_stretches += damaged;
            self.damaged.extend((damaged > 0).then_some(segment));
            for records in unfinished(notes.into_iter()).into_values() {
                self.add_message(records, None, Found::Segment { beside_damage: damaged > 0 })?;
            }
        }
        let next_serial = seen.iter().map(|id| QueueId(*id).serial() + 1).max();
        self.queue.meta_mut().next_serial = next_serial.unwrap_or(0);
        Ok(())
    }

    /// The manifest and the content, as far as they are whole.
    fn read_entry(
        &self,
        id: Id,
        place: format1::Place,
    ) -> Result<(Option<format1::Manifest>, Option<Vec<u8>>)> {
        let read = |skip: u32, len: u32| match self.old.read(
            place.segment,
            place.offset + u64::from(skip),
            len.into(),
        ) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                ) =>
            {
                Ok(Vec::new())
            }
            read => read,
        };
        let manifest = format1::decode(format1::MANIFEST, &read(0, place.manifest_len)?);
        let manifest = manifest.filter(|manifest: &format1::Manifest| manifest.id == id);
        let content = read(place.manifest_len, place.content_len)?;
        let content = frame::contents(format1::CONTENT, &content).filter(|_| manifest.is_some());
        Ok((manifest, content.map(<[u8]>::to_vec)))
    }

    /// A damaged message is kept with no payload, and fails when its turn comes, as it would have.
    fn add_message(
        &mut self,
        records: Vec<Record>,
        moved: Option<format1::Place>,
        found: Found,
    ) -> Result<()> {
        let Record { id, place, .. } = records[0];
        let (old, content) = match (self.read_entry(id, place)?, moved) {
            ((_, None), Some(moved)) => self.read_entry(id, moved)?,
            (entry, _) => entry,
        };
        self.damaged.extend(content.is_none().then_some(place.segment));
        let (is_whole, old) =
            (old.is_some(), old.unwrap_or(format1::Manifest { id, ..Default::default() }));
        let payload = content
            .map(|content| bird::new_payload(Vec::new(), &old.headers, |out| out.extend(content)));
        let manifest = manifest(old);
        let (mut requests, mut receipts) = (Vec::new(), Vec::new());
        for record in records {
            let mut request = request(record, found, self.now);
            request.flow = manifest.summary.flow(Priority::Normal);
            if is_whole {
                request.principal = manifest.summary.principal();
            }
            if let Found::Segment { beside_damage } = found {
                self.recovered.add(&mut request, beside_damage, self.now);
            }
            if found != Found::Index {
                receipts.extend(manifest.receipts(&request, self.now));
            }
            requests.push(request);
        }
        let meta = self.queue.meta_mut();
        meta.next_serial = meta.next_serial.max(manifest.id.serial() + 1);
        self.staged += u64::from(place.content_len) + ROW_BYTES * requests.len() as u64;
        self.queue.insert(manifest, Vec::from_iter(payload.map(|it| it.frame)), requests);
        for (key, receipt) in receipts {
            self.add_row(Row::Receipt(key, receipt.id.serial()).with(&receipt))?;
        }
        self.commit_if_due()
    }

    fn add_row(&mut self, row: (Vec<u8>, Option<Vec<u8>>)) -> Result<()> {
        self.queue.log.set(row, None);
        self.staged += ROW_BYTES;
        self.commit_if_due()
    }

    fn commit_if_due(&mut self) -> Result<()> {
        if self.staged >= COMMIT_BYTES { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        self.staged = 0;
        self.queue.now = self.now;
        if let Some(commit) = self.queue.take_commit() {
            self.reader.0.commit(commit)?;
        }
        self.queue.loaded.trim(u64::MAX);
        Ok(self.reader.0.checkpoint(false)?)
    }
}

fn manifest(old: format1::Manifest) -> Manifest {
    let recipient = |(mailbox, field)| Recipient::new(mailbox, field);
    let group = |recipients| Group {
        upstream: Route::default(),
        payload: 0,
        recipients,
        priority: Priority::Normal,
    };
    let summary = Summary {
        origin: Origin { user: old.user, ..Origin::default() },
        mail_from: old.mail_from,
        from: old.from,
        original_from: None,
        subject: old.subject,
        message_id: old.message_id,
        fingerprint: old.fingerprint.map(|(digest, known)| Fingerprint {
            digest,
            known,
            date: None,
        }),
        is_notice: old.notice,
        is_unconvertible: false,
        limits: Vec::new(),
        header_matches: Vec::new(),
        rules: Vec::new(),
    };
    let recipients = old.recipients.into_iter().map(recipient).collect();
    Manifest {
        id: QueueId(old.id),
        summary,
        recipients,
        groups: old.groups.into_iter().map(group).collect(),
    }
}

fn request(old: Record, found: Found, now: Stamp) -> Request {
    let key = IdempotencyKey(old.idempotency_key);
    let ambiguity = old.doubt.map(|since| {
        let guard = match (old.batched, found) {
            (true, Found::Index) => Guard::BatchKey(key),
            // Notes cannot show that all of a batch's members are there.
            (true, _) => Guard::LookUp(None),
            _ if since == Stamp::default() => Guard::LookUp(Some(key)),
            _ => Guard::OwnKey(key),
        };
        let not_before = match guard {
            Guard::LookUp(_) => old.failure.map_or(now, |(_, at, _)| at).running + LIST_LAG,
            _ => now.running,
        };
        Ambiguity { since, account: None, guard, not_before }
    });
    let refused = |recipient_only| {
        Cause::Refused(Refusal::vague(recipient_only, old.error.clone().unwrap_or_default()))
    };
    let state = match (old.failure, ambiguity) {
        (Some((cause, at, told)), _) => {
            let cause = match cause {
                format1::Cause::Refused => refused(false),
                format1::Cause::RecipientRefused => refused(true),
                format1::Cause::Expired => Cause::Expired,
                format1::Cause::Damaged => Cause::Damaged,
                format1::Cause::Parked => Cause::Parked,
            };
            State::Failed(Failure { cause, at, awaiting_notice: !told }, ambiguity)
        }
        (None, Some(ambiguity)) => State::Ambiguous(ambiguity),
        (None, None) => State::Waiting { key: (!old.batched).then_some(key) },
    };
    let edits = bird::Edits { dropped_headers: old.dropped_headers, ..Default::default() }.encode();
    let indexes = Vec::from_iter(old.indexes());
    let mut request = Request::new(QueueId(old.id), &indexes).migrated(state, edits);
    request.principal = Principal(u64::from_le_bytes(old.principal));
    (request.upstream, request.queued, request.error) = (Route::default(), old.queued, old.error);
    (request.attempts, request.last_attempt) = (old.attempts, old.last_attempt);
    (request.failed_look_ups, request.held, request.absorbed) =
        (old.failed_look_ups, old.held, old.absorbed);
    request
}

fn finished(old: format1::Finished) -> Finished {
    let format1::Finished {
        id,
        part,
        ending,
        at,
        attempts,
        from,
        recipients,
        recipient_count,
        subject,
        message_id,
    } = old;
    let ending = match ending {
        format1::Ending::Sent(id) => Ending::Sent(id),
        format1::Ending::Withdrawn(reason) => Ending::Withdrawn(reason),
        format1::Ending::Deleted => Ending::Deleted,
        format1::Ending::Discarded(reason) => Ending::Discarded(reason),
    };
    // Only the first recipient's index is known. The others get some that no manifest has.
    let others = (0..).map(|nth| 0x8000 + part % 0x1000 * 5 + nth);
    let unlisted = Some(recipient_count.saturating_sub(recipients.len() as u16));
    let recipients = recipients.into_iter().map(Outline::bare_recipient);
    let outline = Outline {
        id: QueueId(id),
        part,
        at,
        attempts,
        summary: Summary { from, subject, message_id, ..Summary::default() },
        recipients: [part].into_iter().chain(others).zip(recipients).collect(),
        unlisted,
        ..Outline::default()
    };
    Finished { outline, ending }
}
