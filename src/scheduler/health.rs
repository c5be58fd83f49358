//! Whether an upstream is taking mail. While it is not, one request at a time probes it, so that an
//! outage does not make the whole backlog ambiguous.

use std::time::Duration;

use fastrand::Rng;

use crate::clock::{Moment, Stamp};

/// Seconds that a request waits, at most, when it may itself be the cause of its trouble.
pub(super) const LONG_WAIT: u64 = 1800;
/// Attempts in a row with no clear answer that count as an outage.
const PATIENCE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is down, or cannot be reached.
    Outage,
    /// The key, the wallet or the address is wrong.
    Account,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub fault: Fault,
    pub reason: String,
    pub since: Moment,
    pub next_probe: Moment,
    probes: u32,
}

#[derive(Default)]
pub(super) struct Health {
    pub trouble: Option<Trouble>,
    /// Attempts in a row with no clear answer.
    unanswered: u32,
    last_answer: Option<Stamp>,
    pub probing: bool,
}

/// Seconds that double from `first` to `cap`, less up to a quarter so that retries drift apart.
pub(super) fn back_off(first: u64, cap: u64, tries: u32, rng: &mut Rng) -> Duration {
    Duration::from_secs((first << tries.min(16)).min(cap)).mul_f64(1.0 - rng.f64() / 4.0)
}

impl Health {
    /// The trouble, unless a probe may go now. So with nothing waiting, new mail is the probe.
    pub fn blocking(&self, now: Moment) -> Option<&Trouble> {
        self.trouble.as_ref().filter(|trouble| self.probing || now < trouble.next_probe)
    }

    /// Notes a clear answer. Gives whether that ends some trouble.
    pub fn answered(&mut self, now: Stamp) -> bool {
        (self.unanswered, self.last_answer) = (0, Some(now));
        self.trouble.take().is_some()
    }

    /// The last clear answer, unless there has been trouble since.
    pub fn well_at(&self) -> Option<Stamp> {
        self.last_answer.filter(|_| self.trouble.is_none())
    }

    /// Counts an attempt with no clear answer. Gives whether that makes an outage.
    pub fn count_unanswered(&mut self) -> bool {
        self.unanswered += 1;
        self.unanswered >= PATIENCE || self.trouble.is_some()
    }

    /// Gives whether the trouble is new.
    pub fn stall(&mut self, fault: Fault, reason: &str, now: Moment, rng: &mut Rng) -> bool {
        let known = self.trouble.take().filter(|known| known.fault == fault);
        let is_new = known.is_none();
        let (since, mut next_probe, mut probes) =
            known.map_or((now, now, 0), |known| (known.since, known.next_probe, known.probes));
        // Requests that were under way together fail together, and count once.
        if now >= next_probe {
            let (first, longest) = if fault == Fault::Outage { (1, 30) } else { (5, 60) };
            next_probe = now + back_off(first, longest, probes, rng);
            probes += 1;
        }
        self.trouble =
            Some(Trouble { fault, reason: reason.to_owned(), since, next_probe, probes });
        is_new
    }

    pub fn probe_now(&mut self, now: Moment) {
        if let Some(trouble) = &mut self.trouble {
            (trouble.next_probe, trouble.probes) = (now, 0);
        }
    }
}
