//! Lists, changes and exports mail, a page at a time, so that a command that is slow or gone
//! holds nothing. It reads what is committed, outside the engine's lock.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::control::ControlService;
use super::entry::{Entry, State, maybe_sent};
use super::filter::{Filter, StateFilter};
pub use crate::engine::Action;
use crate::engine::{Chosen, Effect, Engine, Halted, Snapshot};
use crate::history::Found;
use crate::queue::{QueueId, Request, RequestId};
use crate::spool::Unreadable;
use crate::upstream::{self, Item};

const PAGE_SIZE: usize = 1000;
/// Requests changed in one turn at the lock.
const CHANGES_PER_LOCK: usize = 50;

/// Where a walk stands. It keeps to the mail and the time of its start, so that `delete --all`
/// does not take what arrives while it runs. It counts in requests' ids, or in the history's rows.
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
    /// What the walk may lack.
    #[serde(default)]
    pub note: Option<String>,
}

/// Counts of requests.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    pub changed: u64,
    /// Of those changed: it was in line, so a retry only ends its back-off.
    #[serde(default)]
    pub pending: u64,
    /// Of those changed.
    pub maybe_sent: u64,
    /// Of those changed: still to be sent, and its client was told 452 and has not yet retried.
    pub held: u64,
    /// Left alone: being sent, or in a batch whose outcome is open.
    pub busy: u64,
    /// Left alone: the present rules do not let it be sent.
    #[serde(default)]
    pub forbidden: u64,
}

impl<T> Page<T> {
    fn with<U>(self, work: impl FnOnce(T) -> Result<U, Halted>) -> Result<Page<U>, Halted> {
        let Self { found, scanned, total, next, note } = self;
        Ok(Page { found: work(found)?, scanned, total, next, note })
    }
}

/// The next requests in the queue that `filter` admits, and the time of the walk's start.
fn requests(
    engine: &Engine,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<(Page<Vec<Request>>, u64), Halted> {
    let Snapshot { now, tally, meta, .. } = engine.snapshot()?;
    let cursor = cursor.unwrap_or(Cursor {
        next: 0,
        end: RequestId::new(meta.next_serial, 0).0,
        wall: now.wall,
    });
    let is_failed =
        |it: &StateFilter| matches!(it, StateFilter::Only(State::Failed | State::Parked));
    let only_failed = !filter.state.is_empty() && filter.state.iter().all(is_failed);
    let (mut next, end, clue) = (RequestId(cursor.next), RequestId(cursor.end), filter.clue());
    if let Some(clue) = clue {
        next = engine.skip_to(clue, next)?.unwrap_or(end).min(end);
    }
    let (mut found, total) = match filter.id {
        Some(id) => {
            (engine.or_halt(engine.reader.requests(id.requests(), usize::MAX))?, tally.all())
        }
        None if only_failed => (engine.failed(Some(next), PAGE_SIZE)?, tally.failed()),
        None => (engine.or_halt(engine.reader.requests(next..end, PAGE_SIZE))?, tally.all()),
    };
    found.retain(|it| it.id() < end && filter.id.is_none_or(|only| only == it.message));
    let last = found.last().filter(|_| found.len() == PAGE_SIZE && filter.id.is_none());
    let (next, scanned) =
        (last.map(|last| Cursor { next: last.id().next().0, ..cursor }), found.len() as u64);
    found.retain(|request| clue.is_none_or(|clue| request.clues.contains(&clue)));
    found.retain(|request| filter.admits(request.message, State::of(request), cursor.wall));
    Ok((Page { found, scanned, total, next, note: None }, cursor.wall))
}

/// Reads with `read`, and again while the request's entry turns out to have moved. `None` if the
/// request has left the queue meanwhile.
fn read_entry<T>(
    engine: &Engine,
    request: &Request,
    read: impl Fn(&Request) -> Result<T, Unreadable>,
) -> Result<Option<Result<T, Unreadable>>, Halted> {
    let fault = match read(request) {
        Ok(value) => return Ok(Some(Ok(value))),
        Err(fault) => fault,
    };
    match engine.or_halt(engine.reader.request(request.id()))? {
        Some(current) if current.place != request.place => read_entry(engine, &current, read),
        current => Ok(current.map(|_| Err(fault))),
    }
}

/// Each request with its entry for the operator. A manifest is read once for all its requests.
fn with_entries(engine: &Engine, requests: Vec<Request>) -> Result<Vec<(Request, Entry)>, Halted> {
    let (mut entries, mut last) = (Vec::new(), None);
    for request in requests {
        if last.as_ref().is_none_or(|(id, _)| *id != request.message) {
            let manifest = read_entry(engine, &request, |it| engine.reader.manifest(it))?;
            last = manifest.map(|manifest| (request.message, manifest));
        }
        if let Some((_, manifest)) = &last {
            let entry = Entry::queued(&request, manifest.as_ref());
            entries.push((request, entry));
        }
    }
    Ok(entries)
}

pub(super) fn list(
    engine: &Engine,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<Page<Vec<Entry>>, Halted> {
    requests(engine, filter, cursor)?.0.with(|requests| {
        engine.reader.expect_manifests(&requests);
        let entries = with_entries(engine, requests)?.into_iter().map(|(_, entry)| entry);
        Ok(entries.filter(|entry| filter.matches(entry)).collect())
    })
}

/// Up to `limit` of the oldest requests that are pending, and of the newest that are not. Costs the
/// same however long the queue is.
pub(super) fn preview(engine: &Engine, limit: usize) -> Result<[Vec<Entry>; 2], Halted> {
    let entries =
        |requests| Ok(with_entries(engine, requests)?.into_iter().map(|(_, it)| it).collect());
    Ok([entries(engine.oldest_pending(limit)?)?, entries(engine.failed(None, limit)?)?])
}

/// The next requests that have left the queue, and that `filter` matches.
pub(super) fn history(
    control: &ControlService,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> anyhow::Result<Page<Vec<Entry>>> {
    let note = cursor.is_none().then(|| control.prepare_history()).flatten();
    let wall = cursor.map_or(control.engine.clock.now().wall, |cursor| cursor.wall);
    let (rows, Found { records, rest }) = control.read_history(|history| {
        let rows =
            cursor.map_or_else(|| history.all_rows(), |it| Ok(it.next as i64..it.end as i64))?;
        Ok((rows.clone(), history.oldest_messages(&filter.search(), rows)?))
    })?;
    let requests = records.chunk_by(|one, other| (one.id, one.part) == (other.id, other.part));
    let wanted = |records: &[_]| {
        let (id, entry) = Entry::finished(records)?;
        (filter.admits(id, entry.state, wall) && filter.matches(&entry)).then_some(entry)
    };
    Ok(Page {
        found: requests.filter_map(wanted).collect(),
        scanned: rest.as_ref().map_or(rows.end, |rest| rest.start).abs_diff(rows.start),
        total: rows.end.abs_diff(rows.start),
        next: rest.map(|rest| Cursor { next: rest.start as u64, end: rest.end as u64, wall }),
        note,
    })
}

/// The caller waits for the commit.
pub(super) fn change(
    engine: &Engine,
    action: Action,
    filter: &Filter,
    cursor: Option<Cursor>,
) -> Result<Page<Changed>, Halted> {
    let (page, wall) = requests(engine, filter, cursor)?;
    page.with(|mut requests| {
        requests.retain(|request| action.suits(request));
        engine.reader.expect_manifests(&requests);
        if filter.needs_envelope() {
            let entries = with_entries(engine, requests)?.into_iter();
            requests =
                entries.filter_map(|(it, entry)| filter.matches(&entry).then_some(it)).collect();
        }
        let judged = requests.into_iter().map(|request| judge(engine, action, request));
        let chosen: Vec<Chosen> = judged.collect::<Result<_, _>>()?;
        let still_wanted =
            |request: &Request| filter.admits(request.message, State::of(request), wall);
        let mut counts = Changed::default();
        for step in chosen.chunks(CHANGES_PER_LOCK) {
            for result in engine.change(action, step, still_wanted)? {
                match result {
                    Effect::Done(request) => counts.add(&request),
                    Effect::Busy => counts.busy += 1,
                    Effect::Forbidden => counts.forbidden += 1,
                    Effect::Gone => {}
                }
            }
        }
        Ok(counts)
    })
}

/// Puts mail that is about to be let go through the rules as they are now.
fn judge(engine: &Engine, action: Action, request: Request) -> Result<Chosen, Halted> {
    if request.is_pending() || !matches!(action, Action::Retry | Action::Release) {
        return Ok(request.into());
    }
    // What cannot be read now cannot be judged, and must not go unjudged if it can be read later.
    let ruling = match read_entry(engine, &request, |it| engine.reader.entry(it))? {
        Some(Ok((manifest, payload))) => {
            let item = Item { request: request.clone(), manifest, payload };
            upstream::under_present_rules(&item, &engine.config.load())
        }
        Some(Err(fault @ Unreadable::ForNow(_))) => Err(fault.to_string()),
        Some(Err(_)) | None => Ok(None),
    };
    Ok(Chosen { request, ruling })
}

impl Changed {
    fn add(&mut self, request: &Request) {
        self.changed += 1;
        self.pending += u64::from(request.is_pending());
        self.maybe_sent += u64::from(maybe_sent(request));
        self.held += u64::from(request.awaits_retry());
    }
}

/// What goes to its upstream for one request, as JSON. `None` if it has left the queue.
pub(super) fn export(engine: &Engine, id: QueueId, part: u16) -> anyhow::Result<Option<String>> {
    let request = engine.or_halt(engine.reader.request(id.request(part)))?;
    let Some(request) = request.filter(|request| request.message == id) else { return Ok(None) };
    let Some(entry) = read_entry(engine, &request, |it| engine.reader.entry(it))? else {
        return Ok(None);
    };
    let (manifest, payload) = entry.with_context(|| format!("cannot export {id}"))?;
    Ok(Some(String::from_utf8(upstream::export(&Item { request, manifest, payload }))?))
}
