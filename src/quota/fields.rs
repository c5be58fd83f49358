//! Reads `RateLimit`, `RateLimit-Policy` and `Retry-After`. What is malformed is left out, and
//! never read as zero.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sfv::{BareItem, Item, List, ListEntry, Parser};

/// A longer wait is cut to this, so that a raised quota or a wrong figure costs an hour at most.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const MAX_POLICIES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyId {
    pub name: String,
    /// The `pk` parameter.
    pub partition: Vec<u8>,
}

/// What one reply says of one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub id: PolicyId,
    /// The units in a window: `q`.
    pub limit: Option<u64>,
    /// The length of a window: `w`.
    pub period: Option<Duration>,
    /// The units that are left: `r`.
    pub remaining: Option<u64>,
    /// The time until the window resets: `t`.
    pub reset: Option<Duration>,
}

/// What one reply says of the quota.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub readings: Vec<Reading>,
    pub retry_after: Option<Duration>,
}

impl Report {
    /// `policy` and `state` are the lines of `RateLimit-Policy` and `RateLimit`, which are joined
    /// into one reading for each policy. A `Retry-After` date is measured from `date`.
    pub fn parse<'a>(
        policy: impl IntoIterator<Item = &'a [u8]>,
        state: impl IntoIterator<Item = &'a [u8]>,
        retry_after: Option<&str>,
        date: SystemTime,
    ) -> Self {
        let mut readings: Vec<Reading> = Vec::new();
        let mut other_units = Vec::new();
        for (id, item) in items(policy) {
            if item.params.get("qu").is_some_and(|unit| text(unit) != Some("requests")) {
                other_units.push(id);
            } else if let Some(limit) = number(&item, "q") {
                let period = number(&item, "w").filter(|w| *w > 0).map(Duration::from_secs);
                let limit = Some(limit);
                readings.push(Reading { id, limit, period, remaining: None, reset: None });
            }
        }
        for (id, item) in items(state) {
            let Some(remaining) = number(&item, "r") else { continue };
            if other_units.iter().any(|other| other.name == id.name) {
                continue;
            }
            // `pk` may be given in one field only.
            let unread = |r: &Reading| r.id.name == id.name && r.remaining.is_none();
            let index = (readings.iter().position(|r| r.id == id))
                .or_else(|| readings.iter().position(unread))
                .unwrap_or(readings.len());
            let (limit, period) = readings.get(index).map_or((None, None), |r| (r.limit, r.period));
            let reset = number(&item, "t").map(|t| Duration::from_secs(t).min(LONGEST_WAIT));
            let reading = Reading { id, limit, period, remaining: Some(remaining), reset };
            match readings.get_mut(index) {
                Some(known) if known.remaining.is_some_and(|r| r <= remaining) => {}
                Some(known) => *known = reading,
                None => readings.push(reading),
            }
        }
        let retry_after = retry_after.map(str::trim).and_then(|value| match value.parse() {
            Ok(seconds) => Some(Duration::from_secs(seconds)),
            Err(_) => httpdate::parse_http_date(value)
                .ok()
                .map(|until| until.duration_since(date).unwrap_or_default()),
        });
        Self { readings, retry_after: retry_after.map(|wait| wait.min(LONGEST_WAIT)) }
    }
}

/// Each line is parsed alone, so that a bad one does not hide the others.
fn items<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> impl Iterator<Item = (PolicyId, Item)> {
    let lists = lines.into_iter().filter_map(|line| Parser::new(line).parse::<List>().ok());
    let named = lists.flatten().filter_map(|entry| {
        let ListEntry::Item(item) = entry else { return None };
        let partition = item.params.get("pk").and_then(|pk| {
            pk.as_byte_sequence().or_else(|| text(pk).map(str::as_bytes)).map(<[u8]>::to_vec)
        });
        let name = text(&item.bare_item)?.to_owned();
        Some((PolicyId { name, partition: partition.unwrap_or_default() }, item))
    });
    named.take(MAX_POLICIES)
}

fn text(item: &BareItem) -> Option<&str> {
    item.as_string().map(|s| s.as_str()).or_else(|| item.as_token().map(|t| t.as_str()))
}

fn number(item: &Item, key: &str) -> Option<u64> {
    u64::try_from(i64::from(item.params.get(key)?.as_integer()?)).ok()
}
