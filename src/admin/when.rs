//! Times as people type and read them, in this machine's time zone.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use crate::history::Period;

/// A day lasts from its start to the next. Any other time starts and ends at once.
#[derive(Clone, Copy, Debug)]
pub struct When {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// Between which mail is searched for.
#[derive(Clone, Copy, Default)]
pub struct Dates {
    pub since: Option<When>,
    pub until: Option<When>,
}

impl Dates {
    pub fn period(self) -> Period {
        let milliseconds = |time: Timestamp| time.as_millisecond().max(0).unsigned_abs();
        self.since.map_or(0, |it| milliseconds(it.start))
            ..self.until.map_or(u64::MAX, |it| milliseconds(it.end))
    }
}

pub fn local(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%a %F %T %Z").to_string()
}

/// Reads a time in the past.
pub fn parse(text: &str) -> Result<When, &'static str> {
    read(text.trim(), ZonedDateTime::now())
        .ok_or("expected a time such as 2026-12-22, \"22 Dec 14:00\", yesterday, tuesday, 3d or \"2 hours ago\"")
}

fn read(text: &str, now: ZonedDateTime) -> Option<When> {
    let lower = text.to_lowercase();
    // The library would take `2026` or `22` for a time of day.
    if text.bytes().all(|byte| byte.is_ascii_digit()) && text.len() != "20261222".len() {
        return None;
    }
    // Before the library, which would take these for the future, and `3d` for a time zone.
    // A capital M is a month.
    let age = if text.ends_with('M') { text } else { &lower };
    let age = age.trim_start_matches('-').trim_end_matches("ago").trim();
    if let Ok(age) = humantime::parse_duration(age) {
        let then = now.timestamp().checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH);
        return Some(When { start: then, end: then });
    }
    let at = |base: &ZonedDateTime| {
        parse_datetime::parse_datetime_at_date(base.clone(), text).ok()?.into_zoned()
    };
    let midnight = now.start_of_day().ok()?;
    let mut time =
        at(if lower == "now" { &now } else { &midnight }).filter(|_| !text.is_empty())?;
    // A time of day, a weekday or a date with no year means the last such, and not the next.
    for step in [1.day(), 1.week(), 1.year()] {
        let earlier = midnight.checked_sub(step).ok().and_then(|base| at(&base));
        time = earlier.filter(|it| time > now && *it <= now && lower != "tomorrow").unwrap_or(time);
    }
    let is_day = time == time.start_of_day().ok()? && !text.contains(':');
    let end = if is_day { time.tomorrow().ok()? } else { time.clone() };
    Some(When { start: time.timestamp(), end: end.timestamp() })
}
