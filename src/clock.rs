//! Time. Pacing and expiry follow the relay's running time, which the wall clock cannot move.

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Microseconds for which relays have run on this spool. Stands still while none runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub i64);

impl Moment {
    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }
}

/// One point in time, by the running clock and by the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub running: Moment,
    /// Milliseconds since 1970.
    pub wall: u64,
}

impl Stamp {
    /// The most time that may have passed since `earlier`, counting time with no relay running.
    /// For decisions that are safe when taken early.
    pub fn at_most_since(self, earlier: Self) -> Duration {
        let by_wall = Duration::from_millis(self.wall.saturating_sub(earlier.wall));
        self.running.since(earlier.running).max(by_wall)
    }
}

/// A wall-clock time, for people and for Bird.
pub fn timestamp(wall: u64) -> jiff::Timestamp {
    let millis = i64::try_from(wall).unwrap_or(i64::MAX);
    jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
}

/// Gives milliseconds since 1970.
pub type WallClock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub fn system_wall_clock() -> WallClock {
    Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |span| span.as_millis() as u64))
}

/// Tells the time. The running clock goes on from where the last relay on this spool stopped.
pub struct Clock {
    started: Instant,
    resumed_from: Moment,
    wall: WallClock,
}

impl Clock {
    pub fn resume(resumed_from: Moment, wall: WallClock) -> Self {
        Self { started: Instant::now(), resumed_from, wall }
    }

    pub fn now(&self) -> Stamp {
        Stamp { running: self.resumed_from + self.started.elapsed(), wall: (self.wall)() }
    }

    /// The instant for a timer that is to fire at `moment`.
    pub fn instant(&self, moment: Moment) -> Instant {
        self.started + moment.since(self.resumed_from)
    }
}
