//! What each relay last said about itself, by name. Unlike a member of the ledger, an entry
//! outlasts its relay, so that the others can wait for it and tell the operator. Does no I/O.
//!
//! It has a key of its own because relays of earlier releases drop from the ledger whatever they do
//! not know. They have no entry.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::{AbsentPeer, Peer};
use crate::clock::Moment;

/// How long a relay that is gone with mail waiting stays known.
pub(super) const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
/// The same for one with no mail.
const REMEMBERED_EMPTY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    pub instance: u32,
    pub lease: String,
    /// The scheme, host and port of its API.
    pub api: String,
    pub backlog: u64,
    pub seen: Moment,
    /// Redis has all its receipts, and its replies to the submissions that began before this.
    pub published: Option<Moment>,
    /// It was stopped in good order.
    pub left: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "relay {name:?} uses the same cluster.prefix for {theirs:?}, but this one sends to {ours:?}; \
     give each region its own cluster.prefix"
)]
pub struct OtherRegion {
    name: String,
    theirs: String,
    ours: String,
}

/// Times are on this relay's clock.
#[derive(Clone, Default)]
pub(super) struct Roster(BTreeMap<String, Entry>);

impl Entry {
    fn shifted(mut self, micros: i64) -> Self {
        for moment in [&mut self.seen].into_iter().chain(&mut self.published) {
            moment.0 = moment.0.saturating_add(micros);
        }
        self
    }

    fn encode(&self, ahead: i64) -> String {
        serde_json::to_string(&self.clone().shifted(ahead)).expect("numbers and strings serialise")
    }

    pub fn has_published(&self, since: Moment) -> bool {
        self.published.is_some_and(|published| published >= since)
    }
}

impl Roster {
    /// Redis's clock is `ahead` of this relay's.
    pub fn decode(fields: &[(String, String)], ahead: i64) -> Self {
        let entry = |(name, value): &(String, String)| {
            Some((name.clone(), serde_json::from_str::<Entry>(value).ok()?.shifted(-ahead)))
        };
        Self(fields.iter().filter_map(entry).collect())
    }

    /// Enters this relay, and forgets what is too old. A roster that does not know this relay is new
    /// or was wiped, and gets what it lacks from `before`. Gives the fields to write; an empty value
    /// deletes one.
    pub fn update(
        &mut self,
        (name, own): (&str, Entry),
        before: &Self,
        ahead: i64,
    ) -> Vec<(String, String)> {
        let now = own.seen;
        let mut changes = vec![(name.to_owned(), own.encode(ahead))];
        if self.0.insert(name.to_owned(), own).is_none() {
            for (name, entry) in &before.0 {
                if !self.0.contains_key(name) {
                    changes.push((name.clone(), entry.encode(ahead)));
                    self.0.insert(name.clone(), entry.clone());
                }
            }
        }
        let is_old = |_: &String, entry: &mut Entry| {
            now.since(entry.seen) >= if entry.backlog > 0 { REMEMBERED } else { REMEMBERED_EMPTY }
        };
        changes.extend(self.0.extract_if(.., is_old).map(|(name, _)| (name, String::new())));
        changes
    }

    /// The relays but `instance` that were seen within `span`.
    pub fn others(
        &self,
        instance: Option<u32>,
        span: Duration,
        now: Moment,
    ) -> impl Iterator<Item = (&String, &Entry)> {
        let recent = self.0.iter().filter(move |(_, entry)| now.since(entry.seen) < span);
        recent.filter(move |(_, entry)| Some(entry.instance) != instance)
    }

    /// Each region has a quota of its own. The ledger lasts for `lease` after a relay wrote it.
    pub fn require_api(
        &self,
        api: &str,
        instance: Option<u32>,
        lease: Duration,
        now: Moment,
    ) -> Result<(), OtherRegion> {
        match self.others(instance, lease, now).find(|(_, entry)| entry.api != api) {
            Some((name, other)) => {
                Err(OtherRegion { name: name.clone(), theirs: other.api.clone(), ours: api.into() })
            }
            None => Ok(()),
        }
    }

    /// The relays that have mail waiting, and have left or been silent for `lease`.
    pub fn absent(&self, present: &[Peer], lease: Duration, now: Moment) -> Vec<AbsentPeer> {
        let is_absent = |(name, entry): &(&String, &Entry)| {
            entry.backlog > 0
                && (entry.left || now.since(entry.seen) >= lease)
                && present.iter().all(|peer| peer.name != **name)
        };
        let peer = |(name, entry): (&String, &Entry)| AbsentPeer {
            name: name.clone(),
            backlog: entry.backlog,
            seen: entry.seen,
            left: entry.left,
        };
        self.others(None, REMEMBERED, now).filter(is_absent).map(peer).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_that_is_gone_is_forgotten_after_a_day_and_sooner_if_it_had_no_mail() {
        let (mut roster, lease) = (Roster::default(), Duration::from_secs(20));
        let mut enter = |name, backlog, hours: u64| {
            let seen = Moment(0) + Duration::from_secs(hours * 3600);
            let own = Entry { backlog, seen, ..Entry::default() };
            let changes = roster.update((name, own), &Roster::default(), 0);
            let deleted = changes.into_iter().filter(|(_, value)| value.is_empty());
            (Vec::from_iter(deleted.map(|(name, _)| name)), roster.absent(&[], lease, seen).len())
        };
        enter("busy", 3, 0);
        enter("idle", 0, 0);
        assert_eq!(enter("last", 0, 23), (vec!["idle".to_owned()], 1));
        assert_eq!(enter("last", 0, 24), (vec!["busy".to_owned()], 0));
    }
}
