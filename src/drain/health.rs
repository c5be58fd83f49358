//! Whether Bird is taking mail. While it is not, one request at a time probes it, so that an outage
//! does not make the whole backlog ambiguous.

use std::time::Duration;

use tracing::{error, info, warn};

use crate::clock::{Moment, Stamp};

/// Attempts in a row with no clear answer that count as an outage.
const PATIENCE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The API is down, or cannot be reached.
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
    unclear: u32,
    last_answer: Option<Stamp>,
    pub probing: bool,
}

/// Doubles from `first` to `cap`, less up to a quarter so that retries drift apart.
pub(super) fn back_off(first: u64, cap: u64, tries: u32, rng: &mut fastrand::Rng) -> Duration {
    Duration::from_secs((first << tries.min(16)).min(cap)).mul_f64(1.0 - rng.f64() / 4.0)
}

impl Health {
    /// The trouble, unless a probe may go now. So with nothing waiting, new mail is the probe.
    pub fn blocking(&self, now: Moment) -> Option<&Trouble> {
        self.trouble.as_ref().filter(|trouble| self.probing || now < trouble.next_probe)
    }

    /// Gives whether that ends some trouble.
    pub fn answered(&mut self, now: Stamp) -> bool {
        (self.unclear, self.last_answer) = (0, Some(now));
        self.trouble
            .take()
            .inspect(|_| info!("Bird is answering again; the drain resumes"))
            .is_some()
    }

    /// Whether Bird is taking other mail than that which has been in doubt since then.
    pub fn well_since(&self, doubt: Moment) -> bool {
        self.trouble.is_none() && self.last_answer.is_some_and(|answer| answer.running > doubt)
    }

    /// Whether Bird has taken other mail since a request's `previous` attempt.
    pub fn singles_out(&self, previous: Option<u64>) -> bool {
        let answered = self.last_answer.zip(previous).is_some_and(|(at, then)| at.wall > then);
        self.trouble.is_none() && answered
    }

    pub fn unclear(&mut self, reason: &str, now: Moment, rng: &mut fastrand::Rng) {
        self.unclear += 1;
        if self.unclear >= PATIENCE || self.trouble.is_some() {
            self.stall(Fault::Outage, reason, now, rng);
        }
    }

    pub fn stall(&mut self, fault: Fault, reason: &str, now: Moment, rng: &mut fastrand::Rng) {
        let known = self.trouble.take().filter(|known| known.fault == fault);
        match (&known, fault) {
            (Some(_), _) => {}
            (None, Fault::Outage) => {
                warn!(reason, "Bird is unavailable; mail is kept until it is back")
            }
            (None, Fault::Account) => error!(
                reason,
                "the drain is paused and mail is kept; check the API key, its scope, the wallet and the region"
            ),
        }
        let (since, mut next_probe, mut probes) =
            known.map_or((now, now, 0), |known| (known.since, known.next_probe, known.probes));
        // Requests that were under way together fail together, and count once.
        if now >= next_probe {
            next_probe = now
                + match fault {
                    Fault::Outage => back_off(1, 30, probes, rng),
                    Fault::Account => back_off(5, 60, probes, rng),
                };
            probes += 1;
        }
        self.trouble =
            Some(Trouble { fault, reason: reason.to_owned(), since, next_probe, probes });
    }

    pub fn probe_now(&mut self, now: Moment) {
        if let Some(trouble) = &mut self.trouble {
            (trouble.next_probe, trouble.probes) = (now, 0);
        }
    }
}
