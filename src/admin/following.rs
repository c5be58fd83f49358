//! The part of the status that is about mail after the queue: the history, and the polls of Bird.

use bytesize::ByteSize;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::format::span;
use super::status::Status;
use super::when::{Dates, local};
use crate::clock::timestamp;
use crate::config::Config;
use crate::delivery::Standing;
use crate::history::{Health, Loss};
use crate::mail::line::quoted;

/// How long the loss of a history needs attention.
const LOSS_IS_NEWS: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub bytes: u64,
    pub max_bytes: u64,
    pub keep_seconds: u64,
    /// `spool.history`.
    pub max_requests: Option<u64>,
    /// When its oldest mail came.
    pub oldest: Option<Timestamp>,
    /// Why it cannot be written just now.
    pub fault: Option<String>,
    /// Why an earlier one is gone.
    pub lost: Option<Loss>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// Zero if polling is off.
    pub poll_every_seconds: f64,
    pub bounces: bool,
    /// Empty while the relay is stopped.
    pub accounts: Vec<Standing>,
}

impl History {
    pub(super) fn new(Health { fault, loss, bytes, oldest }: Health, config: &Config) -> Self {
        let (max_bytes, keep_seconds) =
            (config.history.max_bytes.as_u64(), config.history.keep.as_secs());
        Self {
            bytes,
            max_bytes,
            keep_seconds,
            max_requests: config.spool.history,
            oldest: oldest.map(timestamp),
            fault,
            lost: loss,
        }
    }

    /// What it keeps, in words.
    pub fn limits(&self) -> String {
        let count =
            self.max_requests.map(|most| format!(", up to {most} requests (spool.history)"));
        format!("the mail of the last {}{}", span(self.keep_seconds), count.unwrap_or_default())
    }

    pub fn usage(&self) -> String {
        let age = |oldest: Timestamp| {
            span(Timestamp::now().duration_since(oldest).as_secs().max(0).unsigned_abs())
        };
        let reach =
            self.oldest.map_or("empty".into(), |oldest| format!("goes back {}", age(oldest)));
        format!("{reach}; {} of {}", ByteSize(self.bytes), ByteSize(self.max_bytes))
    }

    pub fn recent_loss(&self) -> Option<&Loss> {
        self.lost.as_ref().filter(|loss| Timestamp::now().duration_since(loss.at) < LOSS_IS_NEWS)
    }

    /// Each as what is wrong, and advice.
    pub(super) fn concerns(&self) -> impl Iterator<Item = (String, String)> {
        let fault = self.fault.as_ref().map(|fault| {
            let advice = "Mail is not affected, but traces and bounces from Bird lag. It catches up by itself when that has passed.";
            (format!("The history cannot be written: {fault}."), advice.into())
        });
        let loss = self.recent_loss().map(|Loss { at, why }| {
            let advice = "Mail is not affected. What was sent before cannot be traced, and its failures are not reported.";
            (format!("The history began again at {at:.0}: {why}."), advice.into())
        });
        fault.into_iter().chain(loss)
    }
}

impl Delivery {
    pub(super) fn new(accounts: Vec<Standing>, config: &Config) -> Self {
        let poll_every_seconds = config.delivery.poll_every.as_secs_f64();
        Self { poll_every_seconds, bounces: config.bounces.is_some(), accounts }
    }
}

impl Status {
    /// Says how far back a search has looked in vain.
    pub fn nothing_traced(&self, query: &str, Dates { since, until }: Dates) -> String {
        let history = &self.history;
        let since = since
            .map(|it| it.start)
            .filter(|since| history.oldest.is_some_and(|oldest| *since > oldest));
        let until = until.map(|it| format!(" until {}", local(it.end))).unwrap_or_default();
        let mut said = format!("Nothing matches {}", quoted(query));
        said += &match (since, history.oldest) {
            (Some(since), Some(oldest)) => format!(
                " since {}{until}. The history goes back to {}.",
                local(since),
                local(oldest)
            ),
            (_, Some(oldest)) => format!(
                " since {}{until}, which is as far back as the history goes.",
                local(oldest)
            ),
            (_, None) => format!(": the history is empty. It keeps {}.", history.limits()),
        };
        if let Some(loss) = history.recent_loss() {
            said += &format!(" An earlier one was lost: {}.", loss.why);
        }
        if self.clustered {
            said += " This relay knows only its own mail, so ask the others of its cluster too.";
        }
        said
    }

    /// What is not known of sent mail. None of it needs attention.
    pub fn delivery_notes(&self) -> Vec<String> {
        let note = |account: &Standing| {
            let key = match self.delivery.accounts.len() {
                1 => "The key".into(),
                _ => format!("The key of {}", account.upstream),
            };
            if account.messages_forbidden {
                Some(format!("{key} may not read messages, so {}", Standing::WITHOUT_MESSAGES))
            } else if let Some(fault) = &account.fault {
                Some(format!(
                    "The last poll of {} failed, so the latest bounces are unknown: {fault}.",
                    account.upstream
                ))
            } else {
                let unknown = Standing::WITHOUT_SUPPRESSIONS;
                account
                    .suppressions_forbidden
                    .then(|| format!("{key} may not read suppressions, so {unknown}"))
            }
        };
        let Delivery { poll_every_seconds, bounces, accounts } = &self.delivery;
        let is_blind = *bounces && *poll_every_seconds == 0.0 && !accounts.is_empty();
        let off = is_blind.then(|| {
            "Polling is off, so failures at Bird get no bounce unless a trace finds them.".into()
        });
        off.into_iter().chain(accounts.iter().filter_map(note)).collect()
    }
}
