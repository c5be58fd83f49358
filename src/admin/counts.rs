//! Counts the engine's events since the start, for the metrics and the status.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::mail::{Route, Status};
use crate::queue::{Cause, Deferral, Ending, Event};
use crate::quota::Endpoint;
use crate::rules::{Brake, Over};

pub const FAILURE_KINDS: [&str; 6] =
    ["bounced", "rejected", "complained", "refused", "expired", "damaged"];

#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Submissions, by the name of their verdict.
    pub verdicts: BTreeMap<&'static str, u64>,
    /// Requests, whether they went singly or in a batch.
    pub sent: BTreeMap<Route, u64>,
    pub failed: BTreeMap<Route, u64>,
    pub recipients_sent: u64,
    /// Recipients, by one of [`FAILURE_KINDS`].
    pub delivery_failures: BTreeMap<&'static str, u64>,
    /// Calls to Bird, whatever they carried.
    pub sends: u64,
    pub batches: u64,
    pub throttled: u64,
    pub ambiguous: u64,
    /// By the rule whose limit caused them.
    pub deferrals: BTreeMap<String, Deferrals>,
}

#[derive(Clone, Debug)]
pub struct Deferrals {
    pub messages: u64,
    /// When the latest was, and whose limit it was over.
    pub latest: Instant,
    pub whose: String,
}

impl Counts {
    fn count_failures(&mut self, kind: &'static str, recipients: usize) {
        *self.delivery_failures.entry(kind).or_default() += recipients as u64;
    }

    pub fn add(&mut self, event: &Event) {
        match event {
            Event::Answered(verdict) => *self.verdicts.entry(verdict).or_default() += 1,
            Event::Ended(it, Ending::Sent(_)) => {
                *self.sent.entry(it.request.upstream.clone()).or_default() += 1;
                self.recipients_sent += it.request.recipient_count() as u64;
            }
            Event::Learned(delivery) => match delivery.status {
                Status::Bounced => self.count_failures("bounced", 1),
                Status::Rejected => self.count_failures("rejected", 1),
                Status::Complained => self.count_failures("complained", 1),
                _ => {}
            },
            Event::Braked(Brake { rule, over: Over::Defer, whose, .. }) => {
                let messages = self.deferrals.get(rule).map_or(1, |before| before.messages + 1);
                let (latest, whose) = (Instant::now(), whose.clone());
                self.deferrals.insert(rule.clone(), Deferrals { messages, latest, whose });
            }
            Event::Failed(it) => {
                *self.failed.entry(it.request.upstream.clone()).or_default() += 1;
                let recipients = it.request.recipient_count();
                match it.request.failure().map(|failure| &failure.cause) {
                    Some(Cause::Refused(_)) => self.count_failures("refused", recipients),
                    Some(Cause::Expired) => self.count_failures("expired", recipients),
                    Some(Cause::Damaged) => self.count_failures("damaged", recipients),
                    Some(Cause::Parked) | None => {}
                }
            }
            Event::Called(Endpoint::Send) => self.sends += 1,
            Event::Called(Endpoint::Batch) => self.batches += 1,
            Event::Deferred { upstream, why, .. } if !upstream.is_smtp() => match why {
                Deferral::Throttled
                | Deferral::Postponed { capped: true, .. }
                | Deferral::BatchSplit { capped: true } => self.throttled += 1,
                Deferral::Ambiguous | Deferral::BatchBrokenUp => self.ambiguous += 1,
                _ => {}
            },
            _ => {}
        }
    }
}
