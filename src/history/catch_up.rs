//! Turns events into changes to rows, and reads from the spool those that were missed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::database::{Database, Result};
use super::record::{Record, Step};
use crate::clock::Moment;
use crate::engine::Engine;
use crate::queue::{Affected, Ending, Outline, QueueId, RequestId};

/// Rows of the spool that are read at a time.
const PAGE: usize = 2000;

/// How far the history is complete. It is stored with each batch, so it is true after any crash.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// It has every ending before this.
    pub endings_before: Moment,
    /// It has every message below this serial number.
    pub next_serial: u64,
}

/// The rows that one transaction changes. Each is read once and written once, however many steps it
/// takes meanwhile.
pub struct Batch<'a> {
    database: &'a Database,
    places: HashMap<(QueueId, u16), usize>,
    records: Vec<Record>,
    /// Just after the latest ending in it.
    pub endings_before: Option<Moment>,
    pub has_stored: bool,
}

impl<'a> Batch<'a> {
    pub fn new(database: &'a Database) -> Self {
        let (places, records, endings_before, has_stored) = Default::default();
        Self { database, places, records, endings_before, has_stored }
    }

    /// Changes the row of each recipient, and first makes those that are missing.
    pub fn change(&mut self, outline: &Outline, change: impl Fn(&mut Record)) -> Result {
        for (position, recipient) in &outline.recipients {
            let key = (outline.id, *position);
            if !self.places.contains_key(&key) {
                let stored = self.database.record(outline.id, *position)?;
                self.places.insert(key, self.records.len());
                self.records
                    .push(stored.unwrap_or_else(|| Record::new(outline, *position, recipient)));
            }
            change(&mut self.records[self.places[&key]]);
        }
        Ok(())
    }

    pub fn end(&mut self, outline: &Outline, ending: &Ending) -> Result {
        self.pass(outline);
        self.change(outline, |record| record.end(outline, ending))
    }

    /// Counts an ending as dealt with.
    fn pass(&mut self, outline: &Outline) {
        let after = outline.at.running + Duration::from_micros(1);
        self.endings_before = self.endings_before.max(Some(after));
    }

    pub fn store(&mut self) -> Result {
        self.places.clear();
        self.has_stored |= !self.records.is_empty();
        self.records.drain(..).try_for_each(|record| self.database.store(&record))
    }
}

/// Takes in the endings that the spool has had since `mark`. A history that `replaces` a lost one
/// passes them over: it cannot know which of them have been bounced, or forgotten.
pub fn endings(engine: &Engine, mark: Mark, replaces: bool, batch: &mut Batch) -> Result {
    let mut ids = RequestId::ALL;
    while let page @ [.., last] = &engine.or_halt(engine.reader.finished(ids.clone(), PAGE))?[..] {
        ids.start = last.row_id().next();
        for finished in page.iter().filter(|it| it.outline.at.running >= mark.endings_before) {
            if replaces {
                batch.pass(&finished.outline);
            } else {
                batch.end(&finished.outline, &finished.ending)?;
            }
        }
        batch.store()?;
    }
    Ok(())
}

/// Takes in a page of the queue, `from` a request on. Gives where the next page begins.
pub fn queue(engine: &Engine, from: RequestId, batch: &mut Batch) -> Result<Option<RequestId>> {
    let requests = engine.or_halt(engine.reader.requests(from..RequestId::ALL.end, PAGE))?;
    let next = requests.last().filter(|_| requests.len() == PAGE).map(|last| last.id().next());
    let at = engine.clock.now();
    for requests in requests.chunk_by(|one, other| one.message == other.message) {
        // An entry that cannot be read may just have moved. It gets its rows when it ends.
        let current = || engine.reader.request(requests[0].id()).ok().flatten();
        let manifest = (engine.reader.manifest(&requests[0]).ok())
            .or_else(|| engine.reader.manifest(&current()?).ok());
        let Some(manifest) = manifest.map(Arc::new) else { continue };
        for request in requests {
            let outline =
                Affected { request: request.clone(), manifest: Some(manifest.clone()), at }
                    .outline();
            let step = Step::of_stopped(request, at.wall);
            batch.change(&outline, |record| {
                if let Some(step) = step.clone().filter(|_| record.row.is_none()) {
                    record.take_step(&outline, step);
                }
            })?;
        }
    }
    Ok(next)
}
