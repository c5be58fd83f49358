//! Which rules matched one message, recipient by recipient, and what they say of it as a whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::options::OnExhausted;
use super::rule::{HeaderMatch, Rule};
use super::set::RuleSet;

/// Recipients that the same rules match.
#[derive(Clone, Debug)]
pub struct Ruling {
    pub rules: RuleSet,
    /// After aliases, and before any redirection.
    pub recipients: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Rulings(pub Vec<Ruling>);

impl Ruling {
    fn has(&self, rule: &Rule) -> bool {
        self.rules.iter().any(|own| own.number == rule.number)
    }
}

impl Rulings {
    pub fn recipients(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|ruling| &ruling.recipients)
    }

    /// The `[[rule]]` tables that matched for any recipient, in the file's order.
    pub(super) fn matched(&self) -> impl DoubleEndedIterator<Item = &Arc<Rule>> {
        let all = self.0.iter().flat_map(|ruling| ruling.rules.iter());
        let tables = all.filter(|rule| !rule.is_short_form());
        BTreeMap::from_iter(tables.map(|rule| (rule.number, rule))).into_values()
    }

    /// The rulings in which one of those has a part.
    pub(super) fn with<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Ruling> {
        self.0.iter().filter(|ruling| ruling.has(rule))
    }

    pub fn names(&self) -> Vec<String> {
        self.matched().map(|rule| rule.label()).collect()
    }

    pub fn names_of_limits(&self) -> Vec<String> {
        self.matched().filter(|rule| rule.limit.is_some()).map(|rule| rule.label()).collect()
    }

    pub fn header_matches(&self) -> Vec<HeaderMatch> {
        self.matched().flat_map(|rule| rule.when.header_matches()).collect()
    }

    /// A message gets one reply, so the last rule that matches any of its recipients decides.
    pub fn on_exhausted(&self) -> OnExhausted {
        let by_table = self.matched().rev().find_map(|rule| rule.on_exhausted);
        let by_short_form = || self.0.first()?.rules.last(|rule| rule.on_exhausted);
        by_table.or_else(by_short_form).unwrap_or_default()
    }
}
