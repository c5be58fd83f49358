//! What becomes of mail after the send: which is still followed, what has been learned of it, and
//! which bounces are owed for that.

use super::database::{Database, Result};
use super::record::Record;
use super::recorder::History;
use crate::engine::Halted;
use crate::mail::{DeliveryNews, Route};
use crate::queue::{Delivery, Ending, Event, Label};

/// In milliseconds. It is longer than mail servers go on trying.
pub const FOLLOWED_FOR: u64 = 7 * 24 * 3_600_000;
/// Bounces that are made in one step.
const BOUNCES_AT_A_TIME: u32 = 100;

/// A request that went to Bird.
pub struct SentRequest {
    pub label: Label,
    /// How Bird's list showed it when its recipients were last read.
    pub listed_as: Option<String>,
    pub records: Vec<Record>,
}

fn followed_from(upstream: &Route) -> String {
    format!("followed from, at {upstream}")
}

impl History {
    /// When the oldest mail that is still followed went to `upstream`.
    pub fn oldest_followed(&self, upstream: &Route) -> Result<Option<u64>> {
        self.with(|database| {
            let from: u64 = database.note(&followed_from(upstream))?.unwrap_or_default();
            let sql = "SELECT min(followed_since) FROM recipients WHERE upstream = ? AND followed_since >= ?";
            database.number(sql, (upstream.name(), from))
        })
    }

    /// For mail that went to `upstream` `before` this time.
    pub fn stop_following(&self, upstream: &Route, before: u64) -> Result {
        self.changing(|database| database.set_note(&followed_from(upstream), &before))
    }

    /// The request that `upstream` knows by this id, if this relay sent it. `label` is what its metadata
    /// says, and counts only for a request whose id never came back.
    pub fn sent_as(
        &self,
        upstream: &Route,
        upstream_id: &str,
        label: Option<Label>,
    ) -> Result<Option<SentRequest>> {
        let mut records = self.with(|database| {
            let by_id = database.records("upstream_id = ?", [upstream_id])?;
            match label.filter(|_| by_id.is_empty()) {
                Some(Label { id, part }) => database.records(
                    "id = ? AND part = ? AND +upstream_id = ?",
                    (id.to_string(), part, Ending::UNKNOWN_ID),
                ),
                None => Ok(by_id),
            }
        })?;
        records.retain(|record| record.upstream == *upstream);
        let Some(Record { id, part, listed_as, .. }) = records.first().cloned() else {
            return Ok(None);
        };
        Ok(Some(SentRequest { label: Label { id, part }, listed_as, records }))
    }

    /// Records what is new in `news` about a request, and tells the engine's listeners of it.
    pub fn learn(&self, request: Label, news: &[DeliveryNews], listed_as: Option<&str>) -> Result {
        let (now, makes_bounces) =
            (self.engine.clock.now().wall, self.engine.config.load().bounces.is_some());
        let mut learned = Vec::new();
        let change = |database: &Database| {
            for mut record in
                database.records("id = ? AND part = ?", (request.id.to_string(), request.part))?
            {
                let is_new = news.iter().filter(|news| record.learn(news, now)).count() > 0;
                if is_new && makes_bounces && record.status.is_undelivered() {
                    record.bounce_due = Some(now);
                }
                record.listed_as = listed_as.map(Into::into).or(record.listed_as);
                if is_new || listed_as.is_some() {
                    database.store(&record)?;
                }
                learned.extend(is_new.then_some(record));
            }
            Ok(())
        };
        self.changing(|database| database.write(change))?;
        for Record { upstream, upstream_id, summary, recipient, status, reason, .. } in learned {
            let (upstream_id, recipient) =
                (upstream_id.unwrap_or_default(), recipient.mailbox.email);
            let delivery =
                Delivery { request, upstream, upstream_id, summary, recipient, status, reason };
            self.engine.publish(Event::Learned(delivery.into()));
        }
        Ok(())
    }

    /// Gives `keep` some of the bounces that are owed, each as its recipients, and then counts them as
    /// made. After a crash in between it gives the same again. Gives whether there were any.
    pub fn settle_bounces(
        &self,
        keep: impl FnOnce(&[Vec<Record>]) -> Result<(), Halted>,
    ) -> Result<bool> {
        let any = "SELECT 1 FROM recipients WHERE bounce_due IS NOT NULL LIMIT 1";
        if self.with(|database| database.number(any, []))?.is_none() {
            return Ok(false);
        }
        let next = "bounce_due IS NOT NULL AND (bounce_due, id) IN (
                        SELECT DISTINCT bounce_due, id FROM recipients WHERE bounce_due IS NOT NULL
                        ORDER BY bounce_due, id LIMIT ?)";
        self.changing(|database| {
            // What is owed must be on the disk first, or a power cut could have it found anew, and grouped otherwise.
            database.checkpoint()?;
            database.write_durably(|database| {
                let owed = database.records(
                    &format!("{next} ORDER BY bounce_due, id, position"),
                    [BOUNCES_AT_A_TIME],
                )?;
                let bounces = owed.chunk_by(|a, b| (a.bounce_due, a.id) == (b.bounce_due, b.id));
                keep(&Vec::from_iter(bounces.map(<[_]>::to_vec)))?;
                database.execute(
                    &format!("UPDATE recipients SET bounce_due = NULL WHERE {next}"),
                    [BOUNCES_AT_A_TIME],
                )?;
                Ok(true)
            })
        })
    }
}
