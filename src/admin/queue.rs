//! Lists, retries, deletes and exports mail, a page at a time, so that the relay's lock is never
//! held for long and a command that is slow or gone holds nothing.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::entry::{Entry, State};
use super::filter::{Filter, StateFilter};
use crate::relay::{Core, Halted, Relay};
use crate::spool::{self, Ending, Key, Manifest, Obstacle, QueueId, Record};

const PAGE_SIZE: usize = 1000;
/// Requests changed in one turn at the lock.
const CHANGES_PER_LOCK: usize = 50;

/// Where a walk stands. It keeps to the mail and the time of its start, so that `delete --all`
/// does not take what arrives while it runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cursor {
    next: u64,
    end: u64,
    wall: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub found: T,
    /// Requests looked at for this page, and how many there are to look at.
    pub scanned: u64,
    pub total: u64,
    pub next: Option<Cursor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Retry,
    Delete,
}

/// Counts of requests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    pub changed: u64,
    /// Of those changed: neither failed nor parked, so a retry only ends its back-off.
    #[serde(default)]
    pub pending: u64,
    /// Of those changed.
    pub maybe_sent: u64,
    /// Of those changed: still to be sent, and its client was told 452 and has not yet retried.
    pub held: u64,
    /// Left alone: being sent, or in a batch whose outcome is open.
    pub busy: u64,
}

impl<T> Page<T> {
    fn with<U>(self, work: impl FnOnce(T) -> Result<U, Halted>) -> Result<Page<U>, Halted> {
        let Self { found, scanned, total, next } = self;
        Ok(Page { found: work(found)?, scanned, total, next })
    }
}

/// A page, and the time of the walk's start.
type TimedPage<T> = (Page<Vec<T>>, u64);

/// Cuts what `read` gives at the walk's end.
fn read_page<T>(
    relay: &Relay,
    filter: &Filter,
    cursor: Option<Cursor>,
    read: impl FnOnce(&Core, Key) -> spool::Result<(Vec<T>, u64)>,
    key: impl Fn(&T) -> Key,
) -> Result<TimedPage<T>, Halted> {
    relay.inspect(|core, now| {
        let cursor = cursor.unwrap_or(Cursor { next: 0, end: core.spool.end().0, wall: now.wall });
        let (mut found, total) = read(core, Key(cursor.next))?;
        found.retain(|item| key(item).0 < cursor.end);
        let last = found.last().filter(|_| found.len() == PAGE_SIZE && filter.id.is_none());
        let next = last.map(|last| Cursor { next: key(last).next().0, ..cursor });
        Ok((Page { scanned: found.len() as u64, found, total, next }, cursor.wall))
    })
}

/// The next requests in the queue that `filter` admits.
fn records(
    relay: &Relay,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<TimedPage<(Record, State)>, Halted> {
    let is_stuck =
        |it: &StateFilter| matches!(it, StateFilter::Only(State::Failed | State::Parked));
    let only_stuck = !filter.state.is_empty() && filter.state.iter().all(is_stuck);
    let read = |Core { spool, .. }: &Core, from| {
        let records = match filter.id {
            Some(id) => spool.records_of(id)?,
            None if only_stuck => spool.stuck_from(from, PAGE_SIZE)?,
            None => spool.records_from(from, PAGE_SIZE)?,
        };
        let with_state = |record: Record| {
            let state = State::of(&record, spool.is_lent(record.key()));
            (record, state)
        };
        let stuck = [spool::State::Failed, spool::State::Parked].map(|s| spool.tally().requests(s));
        let total = stuck[0] + stuck[1] + if only_stuck { 0 } else { spool.tally().pending() };
        Ok((records.into_iter().map(with_state).collect(), total))
    };
    let (mut page, wall) = read_page(relay, filter, cursor, read, |(record, _)| record.key())?;
    page.found.retain(|(record, state)| filter.admits(record.id, *state, wall));
    Ok((page, wall))
}

/// Reads envelopes outside the lock, and each once for all the requests of its message.
struct EnvelopeReader<'a> {
    relay: &'a Relay,
    last: Option<(QueueId, Result<Manifest, String>)>,
}

impl<'a> EnvelopeReader<'a> {
    fn new(relay: &'a Relay) -> Self {
        Self { relay, last: None }
    }

    /// `None` if the request has left the queue meanwhile, and its entry with it.
    fn entry(&mut self, record: &Record, state: State) -> Result<Option<Entry>, Halted> {
        if self.last.as_ref().is_none_or(|(id, _)| *id != record.id) {
            let manifest = match self.relay.reader().manifest(record) {
                Ok(manifest) => Some(Ok(manifest)),
                // It may have moved, or not be written yet. Only the spool knows.
                Err(_) => self.relay.inspect(|Core { spool, .. }, _| {
                    let now = spool.record(record.key())?;
                    Ok(now.map(|now| spool.manifest(&now).map_err(|fault| fault.to_string())))
                })?,
            };
            self.last = manifest.map(|manifest| (record.id, manifest));
        }
        Ok(self.last.as_ref().map(|(_, manifest)| Entry::queued(record, state, manifest.as_ref())))
    }
}

pub(super) fn list(
    relay: &Relay,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<Page<Vec<Entry>>, Halted> {
    records(relay, filter, cursor)?.0.with(|records| {
        let (mut envelopes, mut entries) = (EnvelopeReader::new(relay), Vec::new());
        for (record, state) in records {
            entries.extend(envelopes.entry(&record, state)?.filter(|entry| filter.matches(entry)));
        }
        Ok(entries)
    })
}

/// Up to `limit` of the oldest requests that are pending, and of the newest that are not. Costs the
/// same however long the queue is.
pub(super) fn preview(relay: &Relay, limit: usize) -> Result<[Vec<Entry>; 2], Halted> {
    let records = relay.inspect(|Core { spool, .. }, _| {
        let mut pending = match spool.oldest_waiting()? {
            Some(oldest) => spool.records_from(oldest.key(), 10 * limit)?,
            None => Vec::new(),
        };
        pending.retain(|record| record.failure.is_none());
        pending.truncate(limit);
        let with_state = |record: Record| (State::of(&record, spool.is_lent(record.key())), record);
        let lists = [pending, spool.newest_stuck(limit)?];
        Ok(lists.map(|records| Vec::from_iter(records.into_iter().map(with_state))))
    })?;
    let (mut envelopes, mut lists) = (EnvelopeReader::new(relay), [Vec::new(), Vec::new()]);
    for (records, entries) in records.iter().zip(&mut lists) {
        for (state, record) in records {
            entries.extend(envelopes.entry(record, *state)?);
        }
    }
    Ok(lists)
}

pub(super) fn history(
    relay: &Relay,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<Page<Vec<Entry>>, Halted> {
    let read = |Core { spool, .. }: &Core, from| {
        let finished = match filter.id {
            Some(id) => spool.finished_of(id)?,
            None => spool.finished_from(from, PAGE_SIZE)?,
        };
        Ok((finished, spool.finished_count()))
    };
    let (page, wall) = read_page(relay, filter, cursor, read, |each| each.id.key(each.part))?;
    page.with(|finished| {
        let entries = finished.into_iter().map(|each| (each.id, Entry::finished(each)));
        let wanted = |(id, entry): &(QueueId, Entry)| {
            filter.admits(*id, entry.state, wall) && filter.matches(entry)
        };
        Ok(entries.filter(wanted).map(|(_, entry)| entry).collect())
    })
}

/// The caller waits for the commit.
pub(super) fn change(
    relay: &Arc<Relay>,
    action: Action,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<Page<Changed>, Halted> {
    let (page, wall) = records(relay, filter, cursor)?;
    page.with(|records| {
        let (mut envelopes, mut counts) = (EnvelopeReader::new(relay), Changed::default());
        for records in records.chunks(CHANGES_PER_LOCK) {
            let mut chosen = Vec::new();
            for (record, state) in records {
                if envelopes.entry(record, *state)?.is_some_and(|entry| filter.matches(&entry)) {
                    let read = envelopes.last.as_ref().filter(|_| !record.has_siblings);
                    chosen.push((record, read.and_then(|(_, manifest)| manifest.clone().ok())));
                }
            }
            relay.change(|Core { spool, .. }, now| {
                for (seen, manifest) in chosen {
                    let record = match spool.idle(seen.key())? {
                        Ok(record) => record,
                        Err(Obstacle::Gone) => continue,
                        Err(Obstacle::Sending | Obstacle::InOpenBatch) => {
                            counts.busy += 1;
                            continue;
                        }
                    };
                    // The drain, or another operator, may have been at it since it was chosen.
                    let (id, part, state) = (record.id, record.part, State::of(&record, false));
                    if !filter.admits(id, state, wall) || record.members != seen.members {
                        counts.busy += u64::from(record.members != seen.members);
                        continue;
                    }
                    counts.changed += 1;
                    counts.pending += u64::from(record.failure.is_none());
                    counts.maybe_sent +=
                        u64::from(record.doubt.is_some() || state == State::Parked);
                    counts.held +=
                        u64::from(record.held && !record.absorbed && record.failure.is_none());
                    if action == Action::Delete {
                        info!(%id, part, "deleted by the operator");
                        spool.finish(&record, manifest, Ending::Deleted, now)?;
                    } else {
                        record.failure.inspect(|_| info!(%id, part, "retried by the operator"));
                        spool.retry(&record, now)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(counts)
    })
}

/// The bytes that go to Bird for one request that is committed. `None` if it has left the queue.
pub(super) fn export(relay: &Relay, id: QueueId, part: u16) -> anyhow::Result<Option<String>> {
    let mut failed = None;
    loop {
        let record = relay.inspect(|core, _| core.spool.record(id.key(part)))?;
        let Some(record) = record.filter(|record| record.id == id) else { return Ok(None) };
        match relay.reader().request(&record) {
            Ok((_, bytes)) => return Ok(Some(String::from_utf8(bytes)?)),
            Err(fault) if failed == Some(record.place) => {
                return Err(fault).with_context(|| format!("cannot export {id}"));
            }
            // A rewrite may be moving it.
            Err(_) => tokio::runtime::Handle::current().block_on(relay.sync())?,
        }
        failed = Some(record.place);
    }
}
