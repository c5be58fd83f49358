//! Notices, with no rule, a sender that floods one recipient.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::mail::{Origin, line};

/// More than this in an hour is a runaway.
const MAX_IN_AN_HOUR: u64 = 1_000;
/// Pairs of sender and recipient that are remembered. At this many, the quieter half is forgotten.
const MAX_PAIRS: usize = 10_000;
const MAX_SHOWN: usize = 5;
const MAX_ADDRESS_CHARS: usize = 254;
const MINUTES: u64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runaway {
    /// As it was submitted.
    pub from: String,
    pub to: String,
    /// Who handed over the latest of them, as in `user shop` or `client 10.0.0.7`.
    pub submitter: String,
    /// In the last hour.
    pub messages: u64,
}

#[derive(Default)]
pub struct Runaways {
    /// By a hash of the two addresses.
    pairs: HashMap<u64, Pair>,
}

#[derive(Default)]
struct Pair {
    /// Each minute in which it had mail, oldest first, with the number of messages.
    minutes: Vec<(u64, u64)>,
    /// Its names, once they are needed.
    runaway: Option<Box<Runaway>>,
}

fn minute(time: Duration) -> u64 {
    time.as_secs() / 60
}

impl Pair {
    fn in_last_hour(&self, now: Duration) -> u64 {
        self.minutes
            .iter()
            .filter(|(at, _)| at + MINUTES > minute(now))
            .map(|(_, count)| count)
            .sum()
    }
}

impl Runaways {
    /// Counts one message. `now` is the time since any fixed moment.
    pub fn count(&mut self, origin: &Origin, from: &str, to: &str, now: Duration) {
        let from = line::cut(from, MAX_ADDRESS_CHARS);
        let key = self.pairs.hasher().hash_one((from.to_lowercase(), to.to_lowercase()));
        if self.pairs.len() >= MAX_PAIRS {
            self.forget_quieter_half(now);
        }
        let pair = self.pairs.entry(key).or_default();
        pair.minutes.retain(|(at, _)| at + MINUTES > minute(now));
        match pair.minutes.last_mut() {
            Some((latest, count)) if *latest >= minute(now) => *count += 1,
            _ => pair.minutes.push((minute(now), 1)),
        }
        let messages = pair.in_last_hour(now);
        if messages > MAX_IN_AN_HOUR {
            let user = origin.user.as_ref().map(|user| format!("user {user}"));
            let submitter =
                user.or(origin.client.map(|it| format!("client {it}"))).unwrap_or_default();
            let from = if from.is_empty() { "<>".into() } else { line::one_line(from) };
            pair.runaway = Some(Box::new(Runaway { from, to: to.into(), submitter, messages }));
        }
    }

    fn forget_quieter_half(&mut self, now: Duration) {
        let counts = self.pairs.iter().map(|(key, pair)| (pair.in_last_hour(now), *key));
        let mut counts: Vec<_> = counts.collect();
        let (quieter, ..) = counts.select_nth_unstable(MAX_PAIRS / 2);
        quieter.iter().for_each(|(_, key)| _ = self.pairs.remove(key));
    }

    /// The few that have sent the most in the last hour, if that is too much.
    pub fn worst(&self, now: Duration) -> Vec<Runaway> {
        let at_present = |pair: &Pair| {
            let named = pair.runaway.as_deref()?.clone();
            Some(Runaway { messages: pair.in_last_hour(now), ..named })
        };
        let mut found: Vec<_> = self.pairs.values().filter_map(at_present).collect();
        found.retain(|runaway| runaway.messages > MAX_IN_AN_HOUR);
        found.sort_by_key(|runaway| Reverse(runaway.messages));
        found.truncate(MAX_SHOWN);
        found
    }
}
