//! What the rules' limits and the quarantine are holding back, as the status shows it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::counts::Counts;
use crate::queue::Tally;

/// For how long after its last deferral a limit is shown. As in config/alerts.yml.
const RECENT: Duration = Duration::from_secs(15 * 60);

/// The requests that one rule has put in quarantine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quarantined {
    /// `None` for those that the operator put there.
    pub rule: Option<String>,
    pub requests: u64,
}

/// A rule whose limit has lately deferred mail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deferring {
    pub rule: String,
    /// Whose mail it was the last time, as in `client 10.0.0.7`.
    pub whose: String,
    /// Since the relay's start.
    pub messages: u64,
    pub seconds_ago: u64,
}

pub(super) fn quarantined(tally: &Tally) -> Vec<Quarantined> {
    let by_rule = tally.quarantined.clone().into_iter();
    by_rule.map(|(rule, requests)| Quarantined { rule, requests }).collect()
}

pub(super) fn deferring(counts: &Counts) -> Vec<Deferring> {
    let recent = counts.deferrals.iter().filter(|(_, it)| it.latest.elapsed() < RECENT);
    let shown = recent.map(|(rule, it)| Deferring {
        rule: rule.clone(),
        whose: it.whose.clone(),
        messages: it.messages,
        seconds_ago: it.latest.elapsed().as_secs(),
    });
    shown.collect()
}
