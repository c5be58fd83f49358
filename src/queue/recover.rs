//! Rebuilds a lost index from the log alone.
//!
//! The log keeps the last change to each request for as long as it keeps the request's entry, and an
//! attempt is logged before it starts. So a request that was last waiting is safe to send. Whatever
//! may already have been sent is parked for the operator.

use std::collections::BTreeMap;

use super::id::RequestId;
use super::manifest::Manifest;
use super::receipt::Receipt;
use super::request::Request;
use super::rows::{Meta, Row, decode};
use crate::clock::{Moment, Stamp};
use crate::spool::{Changes, Checkpoint, Result, Store, Survey};

/// Rows in one write to the new index.
const WRITE: usize = 1000;

/// Counts of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Recovered {
    /// Never attempted, so they will be sent.
    pub waiting: u64,
    /// May have been sent.
    pub parked: u64,
    pub failed: u64,
    pub quarantined: u64,
    /// Sent or deleted, and left out.
    pub finished: u64,
    /// Stretches of segments that could not be read.
    pub damaged_stretches: u64,
}

impl Recovered {
    /// Gives `request` its new life, and counts it. See [`Request::recover`].
    pub fn add(&mut self, request: &mut Request, regardless: bool, now: Stamp) {
        let had_failed = request.failure().is_some();
        request.recover(regardless, now);
        match request.failure() {
            Some(_) if had_failed => self.failed += 1,
            Some(_) => self.parked += 1,
            None if request.is_quarantined() => self.quarantined += 1,
            None => self.waiting += 1,
        }
    }
}

/// Fills an empty index. `progress` gets the number of steps, after each.
///
/// The checkpoint is written last, so that a rebuild that was cut short is refused like a lost
/// index, and can be run again.
pub fn recover(store: &dyn Store, wall: u64, mut progress: impl FnMut(usize)) -> Result<Recovered> {
    let lengths = store.segments()?;
    let (mut found, mut log, mut last_damaged) = (Recovered::default(), Survey::default(), None);
    for (&segment, &len) in &lengths {
        let survey = Survey::of(segment, &store.read(segment, 0, len)?);
        if survey.damaged > 0 {
            // Mail that nothing points to any more would otherwise go with its segment.
            store.set_aside(segment)?;
            found.damaged_stretches += survey.damaged;
            last_damaged = Some(segment);
        }
        log.last_commit = log.last_commit.max(survey.last_commit);
        let is_current = |about: u64| lengths.contains_key(&about);
        log.add(survey.changes.into_values().filter(|change| change.about.is_some_and(is_current)));
        progress(2 * lengths.len());
    }
    let (now, mut meta) = (Stamp { running: Moment::default(), wall }, Meta::default());
    let (mut rows, mut by_segment) = (Changes::new(), BTreeMap::<u64, Vec<&[u8]>>::new());
    for change in log.changes.values() {
        match (&change.value, change.about) {
            (Some(value), Some(segment)) => by_segment.entry(segment).or_default().push(value),
            _ => found.finished += 1,
        }
    }
    for (&segment, &len) in &lengths {
        let bytes = store.read(segment, 0, len)?;
        let stored = by_segment.remove(&segment).unwrap_or_default().into_iter().map(decode);
        let mut requests: Vec<Request> = stored.collect::<Result<_>>()?;
        // Damage here or later may have taken the change that began an attempt, or any other.
        let is_doubtful = last_damaged >= Some(segment);
        let mut manifests = BTreeMap::new();
        for (at, place) in Survey::of(segment, &bytes).entries {
            let Some(manifest) = Manifest::decode(&bytes[at]) else { continue };
            if is_doubtful && place.len > place.manifest_len.into() {
                let is_logged = |id: RequestId| log.changes.contains_key(&Row::Request(id).key());
                let first = manifest.first_requests(now.running).into_iter();
                for mut request in first.filter(|request| !is_logged(request.id())) {
                    (request.place, request.clues) = (place, manifest.clues_of(&request));
                    requests.push(request);
                }
            }
            meta.next_serial = meta.next_serial.max(manifest.id.serial() + 1);
            manifests.insert(manifest.id, manifest);
        }
        for mut request in requests {
            found.add(&mut request, is_doubtful, now);
            meta.next_serial = meta.next_serial.max(request.message.serial() + 1);
            rows.extend([Row::Request(request.id()).with(&request)]);
            let receipts = manifests.get(&request.message).map(|it| it.receipts(&request, now));
            let row = |(key, it): (_, Receipt)| Row::Receipt(key, it.id.serial()).with(&it);
            rows.extend(receipts.into_iter().flatten().map(row));
            if rows.len() >= WRITE {
                store.write_index(&std::mem::take(&mut rows))?;
            }
        }
        progress(2 * lengths.len());
    }
    rows.extend([Row::Meta.with(&meta)]);
    store.write_index(&rows)?;
    // Past every segment and a commit that may lie torn there, so that a start replays nothing.
    let segment = lengths.keys().max().map_or(0, |last| last + 1);
    Checkpoint { commit: log.last_commit + 1, segment }.write(store)?;
    Ok(found)
}
