//! Finds the mistakes in `[[rule]]` tables that types cannot.

use std::collections::HashSet;
use std::net::SocketAddr;

use super::mistake::Mistake;
use super::tables::DAY;
use crate::convert::{check_sender, is_converted};
use crate::mail::address::is_address;
use crate::rules::pattern::{check_address_pattern, check_sender_pattern};
use crate::rules::{Rule, RuleSet};

const MAX_NAME_CHARS: usize = 64;
const MAX_BCC: usize = 10;

type Check = fn(&str) -> Result<(), &'static str>;

pub(super) fn mistakes(rules: &RuleSet) -> Vec<Mistake> {
    // An unnamed rule is called by its number, which no other may take as its name.
    let unnamed = rules.iter().filter(|rule| rule.name.is_none());
    let mut names: HashSet<String> = unnamed.map(|rule| rule.label()).collect();
    let mut found = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let mut add = |key: &str, cause: &str| {
            found.push(Mistake { key: format!("rule[{index}].{key}"), cause: cause.into() });
        };
        if rule.name.as_ref().is_some_and(|name| !names.insert(name.clone())) {
            add("name", "another rule has this name; choose another");
        }
        texts(rule, &mut add);
        if let Some(Err(cause)) = rule.from.as_deref().map(check_sender) {
            add("from", &cause);
        }
        if let Err((key, cause)) = rule.send.validate() {
            add(&format!("send.{key}"), &cause);
        }
        if rule.limit.is_some_and(|it| it.every.as_secs() == 0 || it.every > 365 * DAY) {
            add("limit.every", "must be from 1s to 365d");
        }
        if rule.bcc.len() > MAX_BCC {
            add("bcc", &format!("at most {MAX_BCC} addresses; name a mailing list instead"));
        }
    }
    found
}

/// Checks the keys that hold a text, or a list of them.
fn texts(rule: &Rule, add: &mut impl FnMut(&str, &str)) {
    let when = &rule.when;
    let keys: [(&str, Option<&[String]>, Check); 9] = [
        ("name", Some(rule.name.as_slice()), name),
        ("when.listener", when.listener.as_deref(), listener),
        ("when.from", when.from.as_deref(), check_sender_pattern),
        ("when.to", when.to.as_deref(), check_address_pattern),
        ("allowed_from", rule.allowed_from.as_deref(), check_address_pattern),
        ("allowed_to", rule.allowed_to.as_deref(), check_address_pattern),
        ("redirect_to", Some(rule.redirect_to.as_slice()), one_address),
        ("bcc", Some(&rule.bcc), one_address),
        ("remove_headers", Some(&rule.remove_headers), removable_header),
    ];
    for (key, texts, check) in keys {
        for (index, text) in texts.unwrap_or_default().iter().enumerate() {
            if let Err(cause) = check(text) {
                add(&format!("{key}[{index}]"), cause);
            }
        }
    }
    for name in when.header.keys().filter(|name| !is_header_name(name) || name.contains('*')) {
        add(
            &format!("when.header.{name}"),
            "expected the whole name of a header, without its colon",
        );
    }
}

fn name(text: &str) -> Result<(), &'static str> {
    // Some editors save an accent apart from its letter.
    let is_accent = |c: char| ('\u{300}'..='\u{36f}').contains(&c);
    let is_plain = |c: char| c.is_alphanumeric() || is_accent(c) || " -_.:/".contains(c);
    let fits = (1..=MAX_NAME_CHARS).contains(&text.chars().count());
    let is_name = fits && text.trim() == text && text.chars().all(is_plain);
    is_name.then_some(()).ok_or("a name is 1 to 64 letters, digits, inner spaces and - _ . : /")
}

fn listener(text: &str) -> Result<(), &'static str> {
    let is_address = text.contains('*') || text.parse::<SocketAddr>().is_ok();
    is_address
        .then_some(())
        .ok_or(r#"expected a listener's address, such as "0.0.0.0:587" or "*:587""#)
}

fn one_address(text: &str) -> Result<(), &'static str> {
    let is_one = is_address(text) && !text.starts_with(['*', '|']);
    is_one.then_some(()).ok_or("expected a bare address with its domain, not an alias or a pattern")
}

fn is_header_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':')
}

fn removable_header(text: &str) -> Result<(), &'static str> {
    if !is_header_name(text) {
        Err(r#"expected a header's name without its colon, such as "X-Mailer" or "X-Debug-*""#)
    } else if is_converted(text) {
        Err("this is read as a part of the message, and cannot be removed; leave it out")
    } else {
        Ok(())
    }
}
