//! Rules in their order: narrowing them to those that match, and what those say together.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use super::options::{MAX_TAGS, SendOptions};
use super::pattern::{fits, matches};
use super::rule::{HeaderMatch, Rule, holds};
use crate::mail::Origin;

#[derive(Clone, Debug, Default)]
pub struct RuleSet(Vec<Arc<Rule>>);

/// What the rules do with one recipient.
#[derive(Debug)]
pub enum Fate<'a> {
    Allowed,
    Redirected { to: &'a str, by: &'a Rule },
    Forbidden(&'a Rule),
}

impl<'de> Deserialize<'de> for RuleSet {
    fn deserialize<D: Deserializer<'de>>(tables: D) -> Result<Self, D::Error> {
        let numbered = Vec::<Rule>::deserialize(tables)?.into_iter().zip(1..);
        Ok(Self(numbered.map(|(rule, number)| Arc::new(Rule { number, ..rule })).collect()))
    }
}

impl RuleSet {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Rule>> {
        self.0.iter()
    }

    /// These rules, with `earlier` in front of them.
    pub fn after(self, earlier: impl IntoIterator<Item = Rule>) -> Self {
        Self(earlier.into_iter().map(Arc::new).chain(self.0).collect())
    }

    /// Whether both are the same selection from one set.
    pub fn is_same(&self, other: &Self) -> bool {
        self.iter().map(Arc::as_ptr).eq(other.iter().map(Arc::as_ptr))
    }

    fn only(&self, mut keep: impl FnMut(&Rule) -> bool) -> Self {
        Self(self.iter().filter(|rule| keep(rule)).cloned().collect())
    }

    pub fn for_origin(&self, origin: &Origin) -> Self {
        self.only(|rule| rule.when.matches_origin(origin))
    }

    /// Those that match whatever the message turns out to be, and so can be applied before DATA.
    pub fn for_any_message(&self) -> Self {
        self.only(|Rule { when, .. }| {
            when.from.is_none() && when.header.is_empty() && when.unconvertible.is_none()
        })
    }

    pub fn for_content(&self, is_unconvertible: bool) -> Self {
        self.only(|rule| rule.when.unconvertible.is_none_or(|wanted| wanted == is_unconvertible))
    }

    /// `decoded` gives the value of each field of a name. Where only some of a header was kept,
    /// `known_to_fit` says what had matched the whole.
    pub fn for_header(
        &self,
        decoded: impl Fn(&str) -> Vec<String>,
        known_to_fit: &[HeaderMatch],
    ) -> Self {
        let mut known: HashMap<String, Vec<String>> = HashMap::new();
        self.only(|rule| {
            rule.when.header_matches().all(|(name, patterns)| {
                let implies_it = |(other, fitting): &HeaderMatch| {
                    *other == name && fitting.iter().all(|pattern| patterns.contains(pattern))
                };
                let read = || decoded(&name).iter().map(|value| value.to_lowercase()).collect();
                let values = known.entry(name.clone()).or_insert_with(read);
                patterns.iter().any(|pattern| values.iter().any(|value| fits(pattern, value)))
                    || known_to_fit.iter().any(implies_it)
            })
        })
    }

    pub fn for_recipient(&self, to: &str) -> Self {
        self.only(|rule| holds(&rule.when.to, |pattern| matches(pattern, to)))
    }

    /// Those that match any one of `senders`.
    pub fn for_senders(&self, senders: &[&str]) -> Self {
        let fits_one = |pattern: &String| senders.iter().any(|from| matches(pattern, from));
        self.only(|rule| holds(&rule.when.from, fits_one))
    }

    /// The value of the last rule that gives one.
    pub fn last<'a, T>(&'a self, value: impl Fn(&'a Rule) -> Option<T>) -> Option<T> {
        self.iter().rev().find_map(|rule| value(rule))
    }

    /// The first rule whose `allowed_from` leaves out this address.
    pub fn forbidding_sender(&self, from: &str) -> Option<&Rule> {
        let forbids = |rule: &&Rule| !holds(&rule.allowed_from, |pattern| matches(pattern, from));
        self.iter().map(Arc::as_ref).find(forbids)
    }

    /// One rule's `redirect_to` does not lift another's refusal.
    pub fn fate(&self, to: &str) -> Fate<'_> {
        let mut fate = Fate::Allowed;
        for rule in self.iter().filter(|rule| !rule.allows_recipient(to)) {
            match &rule.redirect_to {
                Some(to) => fate = Fate::Redirected { to, by: rule },
                None => return Fate::Forbidden(rule),
            }
        }
        fate
    }

    /// The patterns of the headers to remove, in lower case and sorted.
    pub fn removed_headers(&self) -> Vec<String> {
        let all = self.iter().flat_map(|rule| rule.remove_headers.iter());
        let mut patterns: Vec<_> = all.map(|pattern| pattern.to_lowercase()).collect();
        patterns.sort();
        patterns.dedup();
        patterns
    }

    /// The merged options, and the names of the tags that did not fit. Tags add up, and past
    /// Bird's limit those of the earliest rules are left out.
    pub fn send_options(&self) -> (SendOptions, Vec<&str>) {
        let mut merged = SendOptions {
            category: self.last(|rule| rule.send.category),
            track_opens: self.last(|rule| rule.send.track_opens),
            track_clicks: self.last(|rule| rule.send.track_clicks),
            ip_pool_id: self.last(|rule| rule.send.ip_pool_id.clone()),
            tags: Default::default(),
        };
        let mut left_out = Vec::new();
        for (name, value) in self.iter().rev().flat_map(|rule| &rule.send.tags) {
            if merged.tags.len() < MAX_TAGS {
                merged.tags.entry(name.clone()).or_insert_with(|| value.clone());
            } else if !merged.tags.contains_key(name) {
                left_out.push(name.as_str());
            }
        }
        (merged, left_out)
    }
}
