//! Answers "who got what": a page of the history at a time, with the queue's and Bird's latest word.

use std::net::IpAddr;
use std::ops::Range;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::control::ControlService;
use crate::clock::timestamp;
use crate::history::{self, Found, History, Period, Record, Search};
use crate::mail::Status;

pub const MAX_QUERY_BYTES: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceRequest {
    /// As it was typed.
    pub query: String,
    pub period: Period,
    pub limit: usize,
    /// Whether Bird is asked about what is still open.
    pub asks_bird: bool,
    /// The rows that are still to be searched. Absent for the first page.
    pub rows: Option<Range<i64>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TracePage {
    /// Newest first.
    pub found: Vec<Traced>,
    pub rest: Option<Range<i64>>,
    /// Some of it was open, so Bird has been asked if that was wanted.
    pub had_open: bool,
    /// What the answer may lack.
    pub notes: Vec<String>,
}

/// One recipient of one message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traced {
    /// Absent for mail that was never kept.
    pub id: Option<String>,
    pub part: u16,
    pub recipient: String,
    /// The address that was meant, if an alias or a rule has put another in its place.
    pub original_recipient: Option<String>,
    pub status: Status,
    pub reason: Option<String>,
    /// Of a failure, as RFC 3463 has them.
    pub status_code: Option<String>,
    pub accepted: Timestamp,
    pub from: String,
    /// The From as it was submitted, if that was another.
    pub original_from: Option<String>,
    /// Empty for the null sender.
    pub mail_from: Option<String>,
    pub subject: String,
    pub message_id: Option<String>,
    pub client: Option<IpAddr>,
    pub user: Option<String>,
    pub rules: Vec<String>,
    pub upstream: Option<String>,
    /// Bird's id, or an SMTP host's reply.
    pub upstream_id: Option<String>,
    pub bird_id: Option<String>,
    pub attempts: u32,
    pub steps: Vec<TracedStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TracedStep {
    pub time: Timestamp,
    pub step: String,
    pub reason: Option<String>,
    /// How often it has happened again since.
    pub repeats: u32,
}

/// What deleting an address's rows has done so far.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forgotten {
    pub rows: u64,
    /// Of those: their mail is still in the queue.
    pub queued: u64,
    pub rest: Option<Range<i64>>,
}

impl Traced {
    /// What is known of its message as a whole, each with its label.
    pub fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let origin = [self.user.clone(), self.client.map(|client| client.to_string())];
        let facts = [
            ("Id", Some(self.id.clone().unwrap_or_else(|| "none; it was not kept".into()))),
            ("Subject", Some(self.subject.clone())),
            ("From", Some(self.from.clone())),
            ("Written as", self.original_from.clone()),
            (
                "MAIL FROM",
                self.mail_from.as_ref().filter(|it| **it != self.from).map(|it| format!("<{it}>")),
            ),
            ("Message-ID", self.message_id.clone()),
            ("Client", Some(Vec::from_iter(origin.into_iter().flatten()).join(" at "))),
            ("Rules", Some(self.rules.join(", "))),
        ];
        facts
            .into_iter()
            .filter_map(|(label, value)| Some((label, value.filter(|it| !it.is_empty())?)))
    }

    /// What there is to say of one of its steps. May be empty.
    pub fn detail(&self, TracedStep { step, reason, repeats, .. }: &TracedStep) -> String {
        let sent =
            || Some(format!("through {}: {}", self.upstream.as_ref()?, self.upstream_id.as_ref()?));
        let detail =
            reason.clone().or_else(|| sent().filter(|_| step == "sent")).unwrap_or_default();
        if *repeats > 0 { format!("{detail} ({} times)", repeats + 1) } else { detail }
    }

    /// Why it has its status, if no step says so.
    pub fn untold_reason(&self) -> Option<&String> {
        self.reason
            .as_ref()
            .filter(|reason| self.steps.iter().all(|step| step.reason.as_ref() != Some(reason)))
    }
}

impl From<Record> for Traced {
    fn from(record: Record) -> Self {
        let (was_kept, original_recipient) = (record.was_kept(), record.original().map(Into::into));
        let Record { id, summary, upstream, upstream_id, .. } = record;
        let step = |it: history::Step| TracedStep {
            time: timestamp(it.at),
            step: it.kind.name(),
            reason: it.reason,
            repeats: it.repeats,
        };
        Self {
            id: was_kept.then(|| id.to_string()),
            part: record.part,
            recipient: record.recipient.mailbox.email,
            original_recipient,
            status: record.status,
            reason: record.reason,
            status_code: record.code,
            accepted: timestamp(id.accepted()),
            from: summary.from,
            original_from: summary.original_from,
            mail_from: record.unlisted.is_none().then_some(summary.mail_from),
            subject: summary.subject,
            message_id: summary.message_id,
            client: summary.origin.client,
            user: summary.origin.user,
            rules: summary.rules,
            upstream: was_kept.then(|| upstream.name().into()),
            bird_id: upstream_id.clone().filter(|_| !upstream.is_smtp()),
            upstream_id,
            attempts: record.attempts,
            steps: record.steps.into_iter().map(step).collect(),
        }
    }
}

const UNREADABLE: &str =
    "the history cannot be read; `bird-relay queue list` still shows waiting mail";

impl ControlService {
    /// Brings the history up to date for a search. Says what it lacks, if that cannot be done.
    pub(super) fn prepare_history(&self) -> Option<String> {
        loop {
            return match self.history.record() {
                // A stopped relay has nobody else to finish it.
                Ok(true) if self.started.is_none() => continue,
                Ok(true) => Some(
                    "the history is still reading the queue, so some waiting mail is missing"
                        .into(),
                ),
                Ok(false) => None,
                Err(error) => Some(format!(
                    "the latest mail is missing, since the history cannot be written: {error}"
                )),
            };
        }
    }

    /// It blocks, and needs a runtime.
    pub(super) fn trace(&self, request: TraceRequest) -> anyhow::Result<TracePage> {
        let TraceRequest { query, period, limit, asks_bird, rows } = request;
        let mut notes = Vec::from_iter(rows.is_none().then(|| self.prepare_history()).flatten());
        let search = |history: &History| {
            let rows = rows.clone().map_or_else(|| history.all_rows(), Ok)?;
            history.newest(&Search::typed(&query), &period, rows, limit.max(1))
        };
        let Found { mut records, rest } = self.read_history(search)?;
        records.chunk_by_mut(|one, other| one.id == other.id).for_each(<[_]>::reverse);
        self.history.compare_with_queue(&mut records)?;
        let had_open = records.iter().any(|record| record.open_at_bird().is_some());
        if asks_bird && had_open {
            let unasked =
                tokio::runtime::Handle::current().block_on(self.follower.ask_about(&mut records));
            notes.extend(
                unasked
                    .map(|why| format!("Bird may know more of mail that is shown as sent: {why}")),
            );
        }
        Ok(TracePage {
            found: records.into_iter().map(Into::into).collect(),
            rest,
            had_open,
            notes,
        })
    }

    /// A search may be what finds the file damaged. It is then made again in the new history.
    pub(super) fn read_history<T>(
        &self,
        read: impl Fn(&History) -> Result<T, history::Error>,
    ) -> anyhow::Result<T> {
        match read(&self.history) {
            Err(history::Error::Damaged(_)) => {
                self.prepare_history();
                read(&self.history)
            }
            result => result,
        }
        .context(UNREADABLE)
    }

    pub(super) fn forget(
        &self,
        address: &str,
        rows: Option<Range<i64>>,
    ) -> anyhow::Result<Forgotten> {
        if let Some(lack) = self.prepare_history() {
            anyhow::bail!("nothing more was deleted: {lack}");
        }
        let rows = rows.map_or_else(|| self.history.all_rows(), Ok);
        let found = rows.and_then(|rows| self.history.forget(address, rows));
        let Found { records, rest } = found.context("the history cannot be changed")?;
        let queued = records.iter().filter(|record| record.ended.is_none()).count() as u64;
        tracing::info!(rows = records.len(), "an address was forgotten by the operator");
        Ok(Forgotten { rows: records.len() as u64, queued, rest })
    }
}
