//! Rate-limit windows in each of their shapes, and the headers that report them.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use axum::http::{HeaderMap, HeaderValue};

use super::endpoint::Endpoint;
use super::settings::{HeaderMode, Settings, Shape};

/// Bird's rate-limit policies. Each has a window of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Send,
    Batch,
    List,
    Get,
    MessageStatus,
}

impl Policy {
    /// For reads, the policy on lists.
    pub fn of(endpoint: Endpoint) -> Self {
        match endpoint {
            Endpoint::Send => Self::Send,
            Endpoint::Batch => Self::Batch,
            Endpoint::Read => Self::List,
        }
    }

    pub fn endpoint(self) -> Endpoint {
        match self {
            Self::Send => Endpoint::Send,
            Self::Batch => Endpoint::Batch,
            Self::List | Self::Get | Self::MessageStatus => Endpoint::Read,
        }
    }
}

#[derive(Default)]
pub struct Limiter {
    windows: [Window; 5],
}

#[derive(Default)]
struct Window {
    ends: Option<Instant>,
    number: u64,
    spent: u64,
    /// For a weighted counter: what the window just before this one spent.
    spent_before: u64,
    /// For a log: when each part of `spent` comes back, oldest first.
    log: VecDeque<(Instant, u64)>,
}

impl Window {
    /// Moves on to `now`. Gives the time of the next reset, and the units that count as used.
    fn advance(&mut self, now: Instant, settings: &Settings) -> (Instant, u64) {
        let length = Duration::from_secs(settings.window.max(1));
        let ends = self.ends.filter(|ends| now < *ends).unwrap_or_else(|| {
            // A weighted counter's windows follow each other without a gap.
            let next = self.ends.map(|ends| ends + length);
            let next = next.filter(|next| now < *next && settings.shape == Shape::Weighted);
            self.spent_before = next.map_or(0, |_| self.spent);
            self.number += 1;
            if settings.shape != Shape::Log {
                (self.spent, self.log) = Default::default();
            }
            *self.ends.insert(next.unwrap_or(now + length_from_now(settings)))
        });
        while let Some((_, units)) = self.log.pop_front_if(|(back, _)| *back <= now) {
            self.spent = self.spent.saturating_sub(units);
        }
        // What another shape spent has no entry.
        if settings.shape == Shape::Log && self.log.is_empty() {
            self.spent = 0;
        }
        match settings.shape {
            Shape::Fixed => (ends, self.spent),
            Shape::Log => (self.log.front().map_or(now + length, |(back, _)| *back), self.spent),
            Shape::Weighted => {
                let weight = (ends - now).div_duration_f64(length).min(1.0);
                (ends, self.spent + (self.spent_before as f64 * weight).ceil() as u64)
            }
        }
    }
}

/// The state of one policy at one moment.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Reading {
    pub policy: &'static str,
    pub quota: u64,
    pub remaining: u64,
    /// Seconds until the window ends, or a log's oldest unit comes back. Rounded up.
    pub reset: u64,
    /// Counts the windows in which there was a request, from 1.
    pub window: u64,
}

impl Limiter {
    /// Spends up to `units`, and says how many there were to spend.
    pub fn spend(&mut self, policy: Policy, units: u64, settings: &Settings) -> (u64, Reading) {
        let window = &mut self.windows[policy as usize];
        let (policy, quota) = match policy {
            Policy::Send => ("email_send", settings.quota),
            Policy::Batch => ("email_batch", settings.batch_quota),
            Policy::List => ("api_list", settings.read_quota),
            Policy::Get => ("api_get", settings.read_quota),
            Policy::MessageStatus => ("message_status_read", settings.read_quota),
        };
        let now = Instant::now();
        let (ends, used) = window.advance(now, settings);
        let granted = units.min(quota.saturating_sub(used));
        window.spent += granted;
        if settings.shape == Shape::Log && granted > 0 {
            window.log.push_back((now + Duration::from_secs(settings.window), granted));
        }
        let reading = Reading {
            policy,
            quota,
            remaining: quota.saturating_sub(used + granted),
            reset: (ends - now).as_secs_f64().ceil() as u64,
            window: window.number,
        };
        (granted, reading)
    }
}

fn length_from_now(settings: &Settings) -> Duration {
    let length = Duration::from_secs(settings.window.max(1));
    if !settings.aligned {
        return length;
    }
    let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    length - Duration::from_nanos((clock.as_nanos() % length.as_nanos()) as u64)
}

impl Reading {
    pub fn report(&self, settings: &Settings, headers: &mut HeaderMap) {
        let Self { policy, quota, remaining, reset, .. } = self;
        let (limit, state) = match settings.headers {
            HeaderMode::Missing => return,
            HeaderMode::Normal => (
                format!("\"{policy}\";q={quota};w={}", settings.window),
                format!("\"{policy}\";r={remaining};t={reset}"),
            ),
            // One is no structured field at all; the other is one, with values of the wrong type.
            HeaderMode::Malformed => {
                (format!("\"{policy};q=;w"), format!("\"{policy}\";r=none;t=\"soon\""))
            }
        };
        for (name, value) in [("ratelimit-policy", limit), ("ratelimit", state)] {
            headers.insert(name, HeaderValue::try_from(value).expect("printable ASCII"));
        }
    }
}
