//! Keeps polling to a tenth of each policy on reads, as Bird's headers state it. No I/O.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::clock::Moment;
use crate::quota::Report;

const SHARE: u64 = 10;
/// Stands in for a policy until a reply names one, and so allows ten reads a minute.
const UNNAMED: &str = "";
const UNNAMED_LIMIT: u64 = 100;
const USUAL_WINDOW: Duration = Duration::from_secs(60);
/// So that the times of a policy with a vast limit take little memory.
const MOST_READS: u64 = 10_000;

struct Policy {
    limit: u64,
    window: Duration,
    /// When the latest reads ended, oldest first.
    reads: VecDeque<Moment>,
    /// It is used up until then, by whomever.
    spent_until: Moment,
}

#[derive(Default)]
pub struct Pace {
    policies: HashMap<String, Policy>,
    /// For each kind of read, the policies that the last reply to name any has named.
    spends: HashMap<&'static str, Vec<String>>,
    /// From `Retry-After`.
    not_before: Moment,
}

impl Policy {
    fn new() -> Self {
        Self {
            limit: UNNAMED_LIMIT,
            window: USUAL_WINDOW,
            reads: VecDeque::new(),
            spent_until: Moment::default(),
        }
    }

    /// So many reads may lie within so long a time. A limit under ten stretches the time.
    fn allowance(&self) -> (usize, Duration) {
        match self.limit / SHARE {
            0 => (1, self.window * SHARE as u32 / self.limit.max(1) as u32),
            reads => (reads.min(MOST_READS) as usize, self.window),
        }
    }

    fn next_turn(&self) -> Moment {
        let (reads, within) = self.allowance();
        self.reads.iter().nth_back(reads - 1).map_or(Moment::default(), |read| *read + within)
    }
}

impl Pace {
    /// A kind of read that has not been made yet may turn out to spend any policy.
    fn policies_of(&self, kind: &str) -> impl Iterator<Item = &Policy> {
        let names = self.spends.get(kind);
        let is_spent = move |name: &String| names.is_none_or(|names| names.contains(name));
        self.policies.iter().filter(move |(name, _)| is_spent(name)).map(|(_, policy)| policy)
    }

    /// Until when Bird would refuse a read of this kind.
    pub fn refused_until(&self, kind: &str) -> Moment {
        self.policies_of(kind).map(|policy| policy.spent_until).fold(self.not_before, Moment::max)
    }

    /// When a poll may next make one.
    pub fn next_turn(&self, kind: &str) -> Moment {
        self.policies_of(kind).map(Policy::next_turn).fold(self.refused_until(kind), Moment::max)
    }

    /// Counts a read that has just ended.
    pub fn note(&mut self, kind: &'static str, report: &Report, now: Moment) {
        // A reply may also name the policies on sending, which no read spends.
        let readings =
            Vec::from_iter(report.readings.iter().filter(|it| !it.id.name.starts_with("email_")));
        for reading in &readings {
            let policy = self.policies.entry(reading.id.name.clone()).or_insert_with(Policy::new);
            policy.limit = reading.limit.unwrap_or(policy.limit);
            policy.window = reading.period.unwrap_or(policy.window).min(24 * 60 * USUAL_WINDOW);
            if reading.remaining == Some(0) {
                policy.spent_until =
                    now + reading.reset.unwrap_or(policy.window) + Duration::from_secs(1);
            }
        }
        let names = self.spends.entry(kind).or_insert_with(|| vec![UNNAMED.into()]);
        if !readings.is_empty() {
            *names = readings.iter().map(|reading| reading.id.name.clone()).collect();
            names.dedup();
        }
        for name in names {
            let policy = self.policies.entry(name.clone()).or_insert_with(Policy::new);
            policy.reads.push_back(now);
            policy.reads.drain(..policy.reads.len().saturating_sub(policy.allowance().0));
        }
        self.policies.retain(|name, _| self.spends.values().any(|names| names.contains(name)));
        self.not_before = report.retry_after.map_or(self.not_before, |wait| now + wait);
    }
}
