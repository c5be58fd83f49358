//! [`History`] itself: it collects the engine's events, and writes them in batches.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::catch_up::{self, Batch, Mark};
use super::database::{Database, Error, Result};
use super::file::{File, Loss};
use super::pending::{BATCH, Pending};
use super::record::{Step, StepKind};
use super::trim::Trimmer;
use crate::engine::{Engine, Halted};
use crate::queue::{Affected, Deferral, Event, NotKept, Outline, QueueId, RequestId};

/// How long a command waits for the history to take its events, before it goes on regardless.
const PATIENCE: Duration = Duration::from_secs(1);
/// The write-ahead log is synced and emptied when nothing has been written for this long,
const QUIET: Duration = Duration::from_secs(2);
/// or else this often, which is well within the time for which the spool remembers an ending.
const LONGEST_UNSYNCED: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Why it cannot be written just now.
    pub fault: Option<String>,
    pub loss: Option<Loss>,
    pub bytes: u64,
    /// When its oldest mail came.
    pub oldest: Option<u64>,
}

/// Every method but [`Self::health`] and [`Self::has_a_batch`] blocks.
pub struct History {
    pub(super) engine: Arc<Engine>,
    pending: Arc<Pending>,
    writer: Mutex<Writer>,
    health: Mutex<Health>,
}

struct Writer {
    file: File,
    /// The [`File::openings`] at which the spool's endings were last read.
    caught_up_at: Option<u64>,
    /// The part of the queue that is still to be read.
    queue_from: Option<RequestId>,
    trimmer: Trimmer,
    /// Of the first and the latest write since the last checkpoint.
    unsynced: Option<(Instant, Instant)>,
}

impl History {
    /// Listens to the engine from now on. The file is not touched until it is needed.
    pub fn new(engine: Arc<Engine>, spool: &Path) -> Result<Arc<Self>, Halted> {
        let pending = Arc::<Pending>::default();
        let collected = pending.clone();
        engine.subscribe(move |event| {
            if is_recorded(event) {
                collected.add(event.clone());
            }
        });
        let file = File::new(spool, engine.progress()?.has_history);
        let (caught_up_at, queue_from, trimmer, unsynced, health) = Default::default();
        let writer = Mutex::new(Writer { file, caught_up_at, queue_from, trimmer, unsynced });
        Ok(Arc::new(Self { engine, pending, writer, health }))
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        self.writer.lock().file.with(work)
    }

    /// For a change that is not the recorder's own.
    pub(super) fn changing<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        writer.note_write();
        writer.file.with(work)
    }

    /// Writes what has happened so far. Gives whether a part of the queue is still to be read.
    pub fn record(&self) -> Result<bool> {
        let mut writer = self.writer.lock();
        let result = self.record_with(&mut writer);
        self.note_health(&mut writer, result.as_ref().err());
        result
    }

    /// The running relay calls this all the time. Gives whether there is more to do at once.
    pub fn tend(&self) -> bool {
        let Ok(is_behind) = self.record() else { return false };
        let writer = &mut *self.writer.lock();
        let result =
            writer.trim(&self.engine).and_then(|has_more| writer.sync_if_due().map(|()| has_more));
        self.note_health(writer, result.as_ref().err());
        result.is_ok_and(|has_more| has_more || is_behind)
    }

    /// Returns when there is enough for [`Self::tend`] to write.
    pub async fn has_a_batch(&self) {
        self.pending.batch_is_full.notified().await
    }

    /// For a command that can change mail faster than the history can follow. What the history then
    /// missed, a running relay's spool would remember only up to a limit.
    pub fn let_it_keep_up(&self) {
        if self.health.lock().fault.is_none() {
            self.pending.wait_until_few(PATIENCE);
        }
    }

    /// Finds out how the file is, and records nothing. If it is busy, the last finding stands.
    pub fn examine(&self) {
        let Some(mut writer) = self.writer.try_lock_for(Duration::from_millis(100)) else { return };
        let result = writer.file.with(|database| database.write(|_| Ok(())));
        self.note_health(&mut writer, result.as_ref().err());
    }

    /// Before a stop. What cannot be written now is read from the spool at the next start.
    pub fn close(&self) {
        if !self.pending.is_empty() {
            let _ = self.record();
        }
        self.writer.lock().file.close();
    }

    fn record_with(&self, writer: &mut Writer) -> Result<bool> {
        let engine = &self.engine;
        writer.file.with(|_| Ok(()))?;
        let progress = engine.progress()?;
        let (events, has_overflowed) = self.pending.take();
        writer.caught_up_at.take_if(|_| has_overflowed);
        let (openings, mut queue_from) = (writer.file.openings, writer.queue_from);
        let is_behind = writer.caught_up_at != Some(openings);
        let written = writer.file.with(|database| {
            database.write(|database| {
                if events.is_empty() && !is_behind && queue_from.is_none() {
                    return Ok(false);
                }
                // An event comes before its commit, and the history must hold nothing that a crash undoes.
                pollster::block_on(engine.sync())?;
                let mark = database.note::<Mark>("mark")?;
                let replaces = mark.is_none() && database.note::<Loss>("loss")?.is_some();
                let (mut batch, old) = (Batch::new(database), mark.unwrap_or_default());
                if is_behind {
                    catch_up::endings(engine, old, replaces, &mut batch)?;
                    queue_from = Some(RequestId::new(old.next_serial, 0));
                }
                if let Some(from) = queue_from {
                    queue_from = catch_up::queue(engine, from, &mut batch)?;
                }
                for step in events.chunks(BATCH) {
                    step.iter().try_for_each(|event| apply(event, &mut batch))?;
                    batch.store()?;
                }
                batch.store()?;
                let has_rows = batch.has_stored || batch.endings_before.is_some();
                // Not simply the present: after a crash the running clock goes back to its last commit.
                let endings_before =
                    batch.endings_before.unwrap_or(old.endings_before).min(progress.now.running);
                let next_serial =
                    if queue_from.is_none() { progress.next_serial } else { old.next_serial };
                if has_rows || replaces {
                    database.set_note("mark", &Mark { endings_before, next_serial })?;
                }
                Ok(has_rows)
            })
        });
        let has_rows = written.inspect_err(|_| self.pending.put_back(events))?;
        (writer.caught_up_at, writer.queue_from) = (Some(openings), queue_from);
        engine.note_recorded(progress.now.running);
        if has_rows {
            writer.note_write();
            if !std::mem::replace(&mut writer.file.is_expected, true) {
                writer.file.with(Database::checkpoint)?;
                engine.note_history()?;
            }
        }
        Ok(queue_from.is_some())
    }

    fn note_health(&self, writer: &mut Writer, error: Option<&Error>) {
        if matches!(error, Some(Error::Halted(_))) {
            return;
        }
        let oldest = "SELECT id FROM recipients ORDER BY id LIMIT 1";
        let read = writer.file.with(|it| Ok((it.note("loss")?, it.column::<String>(oldest, [])?)));
        // A damaged file has been replaced by now.
        let fault = error
            .filter(|it| !matches!(it, Error::Damaged(_)))
            .or(read.as_ref().err())
            .map(Error::to_string);
        let mut health = self.health.lock();
        match (&health.fault, &fault) {
            (None, Some(reason)) => {
                warn!(reason, "the history cannot be written; mail is not affected")
            }
            (Some(_), None) => info!("the history is written again"),
            _ => {}
        }
        (health.fault, health.bytes) = (fault, writer.file.bytes());
        if let Ok((loss, oldest)) = read {
            health.loss = loss;
            health.oldest = oldest.first().and_then(|id| id.parse().ok()).map(QueueId::accepted);
        }
    }
}

impl Writer {
    fn note_write(&mut self) {
        let now = Instant::now();
        self.unsynced = Some((self.unsynced.map_or(now, |(first, _)| first), now));
    }

    fn trim(&mut self, engine: &Engine) -> Result<bool> {
        let trimmed = self.file.with(|database| self.trimmer.step(database, engine))?;
        if trimmed.has_changed {
            self.note_write();
        }
        Ok(trimmed.has_more)
    }

    fn sync_if_due(&mut self) -> Result {
        let is_due = |(first, latest): &mut (Instant, Instant)| {
            latest.elapsed() >= QUIET || first.elapsed() >= LONGEST_UNSYNCED
        };
        self.unsynced.take_if(is_due).map_or(Ok(()), |_| self.file.with(Database::checkpoint))
    }
}

fn is_recorded(event: &Event) -> bool {
    match event {
        // These go again at once, in another way.
        Event::Deferred { why: Deferral::KeySpent | Deferral::BatchSplit { .. }, .. } => false,
        Event::Deferred { .. } | Event::NotKept(_) | Event::Kept(_) | Event::Failed(_) => true,
        Event::Quarantined(_) | Event::Retried(_) | Event::Released(_) | Event::Ended(..) => true,
        _ => false,
    }
}

fn apply(event: &Event, batch: &mut Batch) -> Result {
    let mut step = |affected: &Affected, step: Option<Step>| {
        let outline = affected.outline();
        batch.change(&outline, |record| {
            step.iter().for_each(|it| record.take_step(&outline, it.clone()))
        })
    };
    let by_operator =
        |it: &Affected, kind| Some(Step::new(it.at.wall, kind, Some("by the operator")));
    match event {
        Event::Kept(it) => step(it, None),
        Event::Failed(it) | Event::Quarantined(it) => {
            step(it, Step::of_stopped(&it.request, it.at.wall))
        }
        Event::Retried(it) => step(it, by_operator(it, StepKind::Retried)),
        Event::Released(it) => step(it, by_operator(it, StepKind::Released)),
        Event::Deferred { requests, reason, .. } => requests.iter().try_for_each(|it| {
            step(it, Some(Step::new(it.at.wall, StepKind::Delayed, Some(reason))))
        }),
        Event::Ended(it, ending) => batch.end(&it.outline(), ending),
        Event::NotKept(refused) => {
            let outline = outline_of_refused(refused);
            batch.change(&outline, |record| record.refuse(&outline, &refused.reply))
        }
        _ => Ok(()),
    }
}

fn outline_of_refused(NotKept { summary, rcpt_to, at, .. }: &NotKept) -> Outline {
    let id = QueueId(ulid::Ulid::from_parts(at.wall, fastrand::u128(..)).to_bytes());
    let recipients = (0..).zip(rcpt_to.iter().cloned().map(Outline::bare_recipient)).collect();
    Outline { id, at: *at, summary: summary.clone(), recipients, ..Outline::default() }
}
