//! Collects the mistakes in a configuration, with the checks that many keys share.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use super::mistake::Mistake;
use super::tables::DAY;

pub const MILLISECOND: Duration = Duration::from_millis(1);
/// Bounds that keep sums of times and instants from overflowing.
pub const TIMEOUT: RangeInclusive<Duration> = MILLISECOND..=DAY;
pub const NOT_A_WORD: &str = "must be printable ASCII with no spaces, and not empty";

pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[derive(Default)]
pub(super) struct Findings(pub Vec<Mistake>);

impl Findings {
    pub fn add(&mut self, key: impl Display, cause: impl Display) {
        self.0.push(Mistake { key: key.to_string(), cause: cause.to_string() });
    }

    pub fn require(&mut self, condition: bool, key: impl Display, cause: impl Display) {
        if !condition {
            self.add(key, cause);
        }
    }

    /// Takes a complaint about a key within `table`.
    pub fn within(&mut self, table: &str, checked: Result<(), (String, String)>) {
        if let Err((key, cause)) = checked {
            self.add(format_args!("{table}.{key}"), cause);
        }
    }

    pub fn path(&mut self, key: impl Display, path: Option<&Path>) {
        let is_under_home = path.is_some_and(|path| path.starts_with("~"));
        self.require(!is_under_home, key, "`~` is not expanded; write the whole path");
    }

    pub fn positive(&mut self, key: &str, value: u64) {
        self.require(value > 0, key, "must be more than 0");
    }

    pub fn number(&mut self, key: &str, value: u64, max: u64) {
        self.require((1..=max).contains(&value), key, format_args!("must be from 1 to {max}"));
    }

    pub fn time(&mut self, key: &str, value: Duration, range: RangeInclusive<Duration>) {
        let (min, max) = (humantime::format_duration(*range.start()), range.end().as_secs());
        let max = match max / DAY.as_secs() {
            0 => format!("{}m", max / 60),
            days => format!("{days}d"),
        };
        self.require(range.contains(&value), key, format_args!("must be from {min} to {max}"));
    }
}
