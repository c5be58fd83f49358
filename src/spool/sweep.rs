//! What time does to the spool: mail expires, and failures, history and receipts are forgotten.
//! Works a little at a time, and not at all while nothing can be due.

use std::time::Duration;

use super::id::Key;
use super::receipt::ReceiptKey;
use super::record::{Cause, Ending, Record};
use super::{FINISHED, Result, Spool, keyed};
use crate::clock::{Moment, Stamp};
use crate::config::Config;

const STEP: usize = 500;
const HISTORY_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const RECEIPT_PASS: Duration = Duration::from_secs(600);
/// Time that a crash takes off the running clock is given to the mail, so this can be coarse.
const CLOCK_SAVE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Progress {
    /// No waiting record was queued, and no failed one failed, before these.
    earliest_queued: Option<Moment>,
    earliest_failed: Option<Moment>,
    /// Where the pass over the records stands, if one is under way.
    cursor: Option<Key>,
    /// No waiting record, and nothing in the history, lies before these.
    first_waiting: Key,
    first_finished: Key,
    receipt_cursor: ReceiptKey,
    next_receipt_pass: Moment,
}

impl Progress {
    pub fn watch(&mut self, record: &Record) {
        let (earliest, at) = match record.failure {
            Some(failure) => (&mut self.earliest_failed, failure.at.running),
            None => {
                self.first_waiting = self.first_waiting.min(record.key());
                (&mut self.earliest_queued, record.queued)
            }
        };
        *earliest = Some(earliest.map_or(at, |earliest| earliest.min(at)));
    }

    pub fn watch_finished(&mut self, key: Key) {
        self.first_finished = self.first_finished.min(key);
    }
}

/// What one step did.
#[derive(Default)]
pub struct Swept {
    pub expired: Vec<Record>,
    pub discarded: Vec<Record>,
    /// Another step is due at once.
    pub more: bool,
}

impl Spool {
    pub fn sweep(&mut self, config: &Config, now: Stamp) -> Result<Swept> {
        let limits = &config.spool;
        let mut swept = self.sweep_records(config, now)?;
        swept.more |= self.trim_history(limits.history, now)?;
        if now.running >= self.sweep.next_receipt_pass {
            let (_, cursor) = self.review_receipts(self.sweep.receipt_cursor, STEP, now)?;
            self.sweep.receipt_cursor = cursor.unwrap_or_default();
            if cursor.is_none() {
                self.sweep.next_receipt_pass = now.running + RECEIPT_PASS;
            }
        }
        let unsaved = now.running.since(self.meta.running);
        self.meta_changed |= self.tally.load.messages > 0 && unsaved >= CLOCK_SAVE;
        Ok(swept)
    }

    fn sweep_records(&mut self, config: &Config, now: Stamp) -> Result<Swept> {
        let limits = &config.spool;
        let mut swept = Swept::default();
        let expired = |queued| now.running.since(queued) >= limits.expire_after;
        let stale = |failed| now.running.since(failed) >= limits.keep_failed;
        let progress = &mut self.sweep;
        let due = progress.earliest_queued.is_some_and(expired)
            || progress.earliest_failed.is_some_and(stale);
        let cursor = match progress.cursor {
            Some(cursor) => cursor,
            None if due => {
                // The pass sees every record, and so sets these again.
                (progress.earliest_queued, progress.earliest_failed) = (None, None);
                Key::default()
            }
            None => return Ok(swept),
        };
        let records = self.records_from(cursor, STEP)?;
        self.sweep.cursor =
            records.last().filter(|_| records.len() == STEP).map(|r| r.key().next());
        for record in records {
            // The drain expires an open batch, whole.
            let idle = !self.is_lent(record.key()) && !record.batched;
            match record.failure {
                Some(failure) if !failure.told && config.notices.is_some() => {
                    self.sweep.watch(&record)
                }
                None if idle && expired(record.queued) => {
                    self.expire(&record, limits.expire_after, now)?;
                    swept.expired.push(record);
                }
                Some(failure) if stale(failure.at.running) => {
                    let reason = record.error.clone().unwrap_or_default();
                    self.finish(&record, None, Ending::Discarded { reason }, now)?;
                    swept.discarded.push(record);
                }
                _ => self.sweep.watch(&record),
            }
        }
        swept.more = self.sweep.cursor.is_some() && swept.expired.len() + swept.discarded.len() > 0;
        Ok(swept)
    }

    pub fn expire(&mut self, record: &Record, after: Duration, now: Stamp) -> Result<()> {
        let mut reason = format!("not sent within {}", humantime::format_duration(after));
        if record.doubt.is_some() {
            reason += ", unless an attempt with no clear answer went through";
        }
        if let Some(error) = &record.error {
            reason += &format!("; last error: {}", &error[..error.floor_char_boundary(300)]);
        }
        self.fail(record, Cause::Expired, reason, now)
    }

    /// Gives whether there is more to trim.
    fn trim_history(&mut self, keep: u64, now: Stamp) -> Result<bool> {
        if self.tally.finished == 0 {
            return Ok(false);
        }
        let excess = self.tally.finished.saturating_sub(keep) as usize;
        let oldest = self.finished_from(self.sweep.first_finished, (excess + 1).min(STEP))?;
        for finished in &oldest {
            let key = finished.id.key(finished.part);
            self.sweep.first_finished = key;
            if self.tally.finished <= keep && now.running.since(finished.at.running) < HISTORY_LIFE
            {
                return Ok(false);
            }
            self.staging.set(&keyed(FINISHED, key), None);
            self.tally.finished = self.tally.finished.saturating_sub(1);
        }
        Ok(!oldest.is_empty())
    }

    /// The oldest request that the drain has yet to send.
    pub fn oldest_waiting(&mut self) -> Result<Option<Record>> {
        let mut limit = 1;
        while self.tally.pending() > 0 {
            let records = self.records_from(self.sweep.first_waiting, limit)?;
            let Some(last) = records.last() else { break };
            self.sweep.first_waiting = last.key().next();
            if let Some(oldest) = records.into_iter().find(|record| record.failure.is_none()) {
                self.sweep.first_waiting = oldest.key();
                return Ok(Some(oldest));
            }
            limit = STEP;
        }
        Ok(None)
    }
}
