//! One of Bird's policies: a fixed window of 60 seconds.

use std::time::Duration;

use crate::MINUTE;

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// Windows follow the clock, shifted by this much. Otherwise each starts at its first request.
    pub aligned: Option<Duration>,
    /// Which way `t` is rounded is not documented.
    pub rounds_up: bool,
}

impl Windows {
    pub const FROM_FIRST_REQUEST: Self = Self { aligned: None, rounds_up: true };

    pub fn any(rng: &mut fastrand::Rng) -> Self {
        let shift = Duration::from_millis(rng.u64(..60_000));
        Self { aligned: rng.bool().then_some(shift), rounds_up: rng.bool() }
    }
}

pub struct Limiter {
    name: &'static str,
    pub quota: u64,
    windows: Windows,
    used: u64,
    resets: Duration,
    /// What was used of each window that is over, after a 0 for the time before the first.
    ended: Vec<u64>,
}

impl Limiter {
    pub fn new(name: &'static str, quota: u64, windows: Windows) -> Self {
        Self { name, quota, windows, used: 0, resets: Duration::ZERO, ended: Vec::new() }
    }

    /// Whether the request is allowed.
    pub fn spend(&mut self, now: Duration) -> bool {
        if now >= self.resets {
            self.ended.push(self.used);
            let into = self.windows.aligned.map_or(0, |shift| (now + shift).as_millis() % 60_000);
            (self.used, self.resets) = (0, now + MINUTE - Duration::from_millis(into as u64));
        }
        let allowed = self.used < self.quota;
        self.used += u64::from(allowed);
        allowed
    }

    /// What the windows that are over offered, and what was spent of it. The first is left out,
    /// because it may have been a short one.
    pub fn ended_windows(&self) -> (u64, u64) {
        let whole = self.ended.get(2..).unwrap_or_default();
        (whole.len() as u64 * self.quota, whole.iter().sum())
    }

    pub fn seconds_left(&self, now: Duration) -> u64 {
        let left = self.resets - now;
        left.as_secs() + u64::from(self.windows.rounds_up && left.subsec_nanos() > 0)
    }

    /// `RateLimit-Policy` and `RateLimit`.
    pub fn fields(&self, now: Duration) -> (String, String) {
        let Self { name, quota, used, .. } = self;
        let (r, t) = (quota.saturating_sub(*used), self.seconds_left(now));
        (format!("\"{name}\";q={quota};w=60"), format!("\"{name}\";r={r};t={t}"))
    }
}
