//! Says in words what each rule did to a message.

use serde::Serialize;

use super::rule::{Limit, Over, Rule};
use super::rulings::{Ruling, Rulings};
use super::set::Fate;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub name: String,
    /// Those that the rule covers.
    pub recipients: Vec<String>,
    pub actions: Vec<String>,
}

/// The keys of which a later rule's value replaces an earlier one's, each with this rule's.
fn single_values(rule: &Rule) -> Vec<(String, String)> {
    fn word(value: Option<impl std::fmt::Debug>) -> Option<String> {
        value.map(|value| format!("{value:?}").to_lowercase())
    }
    let values = [
        ("priority", word(rule.priority)),
        ("from", rule.from.clone()),
        ("send.category", word(rule.send.category)),
        ("send.track_opens", word(rule.send.track_opens)),
        ("send.track_clicks", word(rule.send.track_clicks)),
        ("send.ip_pool_id", rule.send.ip_pool_id.clone()),
        ("on_exhausted", word(rule.on_exhausted)),
        ("signed", word(rule.signed)),
        ("upstream", rule.upstream.clone()),
    ];
    let given = values.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let tags = rule.send.tags.iter();
    given.chain(tags.map(|(name, value)| (format!("send.tags.{name}"), value.clone()))).collect()
}

impl Rulings {
    pub fn explain(&self) -> Vec<Explanation> {
        let explain = |rule: &Rule| Explanation {
            name: rule.label(),
            recipients: self.with(rule).flat_map(|it| it.recipients.clone()).collect(),
            actions: self.actions(rule),
        };
        self.matched().map(|rule| explain(rule)).collect()
    }

    fn actions(&self, rule: &Rule) -> Vec<String> {
        let mut actions = Vec::new();
        for (key, value) in single_values(rule) {
            let replaces = |later: &Rule| {
                later.number > rule.number && single_values(later).iter().any(|(it, _)| *it == key)
            };
            let is_replaced = |ruling: &Ruling| ruling.rules.iter().any(|later| replaces(later));
            actions.push(match self.with(rule).all(is_replaced) {
                true => format!("{key} would be {value}, but a later rule sets it"),
                false => format!("{key} is {value}"),
            });
        }
        if rule.allowed_from.is_some() {
            actions.push("the sender is allowed".into());
        }
        if rule.allowed_to.is_some() || rule.redirect_to.is_some() {
            for Ruling { rules, recipients } in self.with(rule) {
                actions.extend(recipients.iter().map(|address| match rules.fate(address) {
                    _ if rule.allows_recipient(address) => format!("{address} is allowed"),
                    Fate::Redirected { to, by } if by.number == rule.number => {
                        format!("{address} is redirected to {to}")
                    }
                    _ => format!("{address} is redirected by a later rule"),
                }));
            }
        }
        actions.extend(rule.bcc.iter().map(|address| format!("{address} gets a blind copy")));
        actions.extend(rule.remove_headers.iter().map(|name| format!("any {name} is removed")));
        actions.extend(rule.limit.map(|Limit { per, messages, every, over }| {
            let (per, every) =
                (format!("{per:?}").to_lowercase(), humantime::format_duration(every));
            let fate = if over == Over::Defer { "deferred" } else { "quarantined" };
            format!("it counts towards {messages} every {every} per {per}; more are {fate}")
        }));
        actions
    }
}
