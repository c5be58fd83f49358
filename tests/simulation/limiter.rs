//! One of Bird's policies, with a window of 60 seconds in each shape that it may have.

use std::collections::VecDeque;
use std::time::Duration;

use crate::MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Fixed,
    /// Each request counts for a minute. `t` is the time until the oldest stops counting.
    Log,
    /// This window's requests, and the last one's with a weight that fades. `t` is the window's end.
    Weighted {
        /// A 429's `Retry-After` is the time until there is room, instead of `t`.
        names_exact_wait: bool,
        /// `r` leaves out a part of a unit. Otherwise that counts as a whole one.
        is_strict: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub shape: Shape,
    /// Windows follow the clock, shifted by this much. Otherwise each starts at its first request.
    pub aligned: Option<Duration>,
    /// Which way `t` is rounded is not documented.
    pub rounds_up: bool,
}

impl Windows {
    pub const FROM_FIRST_REQUEST: Self =
        Self { shape: Shape::Fixed, aligned: None, rounds_up: true };

    pub fn any_fixed(rng: &mut fastrand::Rng) -> Self {
        let shift = Duration::from_millis(rng.u64(..60_000));
        Self { shape: Shape::Fixed, aligned: rng.bool().then_some(shift), rounds_up: rng.bool() }
    }

    pub fn any_log(rng: &mut fastrand::Rng) -> Self {
        Self { shape: Shape::Log, ..Self::any_fixed(rng) }
    }

    pub fn any_weighted(rng: &mut fastrand::Rng) -> Self {
        let shape = Shape::Weighted { names_exact_wait: rng.bool(), is_strict: rng.bool() };
        Self {
            shape,
            aligned: Some(Duration::from_millis(rng.u64(..60_000))),
            rounds_up: rng.bool(),
        }
    }

    pub fn any(rng: &mut fastrand::Rng) -> Self {
        // A copy picks the shape, so that a seed whose windows are fixed keeps the rest of its story.
        let (own, fixed) = (&mut rng.clone().fork(), Self::any_fixed(rng));
        match own.u8(..4) {
            0 => Self::any_log(own),
            1 => Self::any_weighted(own),
            _ => fixed,
        }
    }
}

pub struct Limiter {
    name: &'static str,
    pub quota: u64,
    windows: Windows,
    /// When each request was allowed: in this window, or for a log in the last minute.
    allowed: VecDeque<Duration>,
    /// The requests of the window just before this one.
    last_used: u64,
    resets: Duration,
    /// What was used of each window that is over, after a 0 for the time before the first.
    ended: Vec<u64>,
}

impl Limiter {
    pub fn new(name: &'static str, quota: u64, windows: Windows) -> Self {
        let (allowed, ended) = Default::default();
        Self { name, quota, windows, allowed, last_used: 0, resets: Duration::ZERO, ended }
    }

    /// Whether the request is allowed.
    pub fn spend(&mut self, now: Duration) -> bool {
        if self.windows.shape == Shape::Log {
            self.allowed.retain(|at| now < *at + MINUTE);
            self.resets = *self.allowed.front().unwrap_or(&now) + MINUTE;
        } else if now >= self.resets {
            let used = std::mem::take(&mut self.allowed).len() as u64;
            self.ended.push(used);
            self.last_used = if now < self.resets + MINUTE { used } else { 0 };
            let into = self.windows.aligned.map_or(0, |shift| (now + shift).as_millis() % 60_000);
            self.resets = now + MINUTE - Duration::from_millis(into as u64);
        }
        let is_allowed = self.remaining(now) > 0;
        self.allowed.extend(is_allowed.then_some(now));
        is_allowed
    }

    fn remaining(&self, now: Duration) -> u64 {
        let fading = self.last_used as f64 * (self.resets - now).div_duration_f64(MINUTE);
        let carried = match self.windows.shape {
            Shape::Weighted { is_strict: true, .. } => fading.ceil(),
            Shape::Weighted { .. } => fading.floor(),
            _ => 0.0,
        };
        self.quota.saturating_sub(self.allowed.len() as u64 + carried as u64)
    }

    /// What the windows that are over offered, and what was spent of it. The first is left out,
    /// because it may have been a short one.
    pub fn ended_windows(&self) -> (u64, u64) {
        let whole = self.ended.get(2..).unwrap_or_default();
        (whole.len() as u64 * self.quota, whole.iter().sum())
    }

    fn seconds_left(&self, now: Duration) -> u64 {
        let left = self.resets - now;
        left.as_secs() + u64::from(self.windows.rounds_up && left.subsec_nanos() > 0)
    }

    pub fn retry_after(&self, now: Duration) -> u64 {
        let is_exact = matches!(self.windows.shape, Shape::Weighted { names_exact_wait: true, .. });
        let has_room = |wait: &u64| self.remaining(now + Duration::from_secs(*wait)) > 0;
        let left = self.seconds_left(now);
        (1..left).filter(|_| is_exact).find(has_room).unwrap_or(left)
    }

    /// `RateLimit-Policy` and `RateLimit`.
    pub fn fields(&self, now: Duration) -> (String, String) {
        let (Self { name, quota, .. }, r, t) = (self, self.remaining(now), self.seconds_left(now));
        (format!("\"{name}\";q={quota};w=60"), format!("\"{name}\";r={r};t={t}"))
    }
}
