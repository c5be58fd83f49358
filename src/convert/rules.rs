//! Checks the `[mail]` and `[send]` tables, and applies their patterns and precedence.

use std::collections::HashSet;

use super::recipients::alias;
use super::{MailRules, Rules, SendOptions, address, quoted, resolve_recipient};
use crate::bird::wire::Mailbox;

const MAX_TAGS: usize = 20;

/// A dotted key within the table, and what is wrong with it.
type Complaint = (String, String);

impl MailRules {
    pub fn validate(&self) -> Result<(), Complaint> {
        let check_sender = |key: String, sender: &str| match configured_sender(sender) {
            Some(_) => Ok(()),
            None => Err((key, format!("{} is not a full address", quoted(sender)))),
        };
        if let Some(sender) = &self.default_from {
            check_sender("default_from".into(), sender)?;
        }
        if let Some(domain) = &self.default_domain
            && address::public_domain(domain).is_none()
        {
            return Err(("default_domain".into(), format!("{} is not a domain", quoted(domain))));
        }
        for (index, rule) in self.sender_rule.iter().enumerate() {
            check_sender(format!("sender_rule[{index}].from"), &rule.from)?;
        }
        let mut names = HashSet::new();
        for name in self.aliases.keys() {
            let complain = |complaint: &str| Err((format!("aliases.{name}"), complaint.into()));
            if name.contains('*') || address::local_part(address::split(name).0).is_none() {
                return complain("an alias is a name or an address, with no `*`");
            }
            if !names.insert(address::key(name)) {
                return complain("another alias has this name, in other letter case");
            }
            if self.returns_to(name) {
                return complain("this alias leads back to itself through another");
            }
            if let Err(rejection) = resolve_recipient(name, self) {
                return complain(&rejection.reason);
            }
        }
        Ok(())
    }

    fn returns_to(&self, start: &str) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![start];
        while let Some(name) = pending.pop() {
            let listed = self.aliases[name].iter().filter_map(|target| alias(target, self));
            pending.extend(listed.map(|(next, _)| next).filter(|n| *n != name && seen.insert(*n)));
        }
        seen.contains(start)
    }
}

impl SendOptions {
    pub fn validate(&self) -> Result<(), Complaint> {
        let is_word = |text: &str, longest| {
            (1..=longest).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        // The id is a ULID in lower case.
        let is_digit = |byte: u8| b"0123456789abcdefghjkmnpqrstvwxyz".contains(&byte);
        let is_pool = |id: &str| id == "shared" || id.len() == 26 && id.bytes().all(is_digit);
        if let Some(pool) = &self.ip_pool_id
            && !pool.strip_prefix("ipp_").is_some_and(is_pool)
        {
            let complaint = "a pool is ipp_shared, or ipp_ and the 26 characters of its id";
            return Err(("ip_pool_id".into(), complaint.into()));
        }
        if self.tags.len() > MAX_TAGS {
            return Err(("tags".into(), format!("Bird takes at most {MAX_TAGS} tags")));
        }
        for (name, value) in &self.tags {
            for (what, text, longest) in [("name", name, 32), ("value", value, 64)] {
                if !is_word(text, longest) {
                    let complaint = format!("a tag's {what} is 1 to {longest} of A-Z a-z 0-9 _ -");
                    return Err((format!("tags.{name}"), complaint));
                }
            }
        }
        Ok(())
    }
}

impl Rules<'_> {
    /// The narrowest setting of each option. Tags add up; past Bird's limit the widest give way.
    pub(super) fn send_options(&self, changes: &mut super::Changes) -> SendOptions {
        let mut merged = SendOptions::default();
        for options in self.send.iter().rev().flatten() {
            merged.category = merged.category.or(options.category);
            merged.track_opens = merged.track_opens.or(options.track_opens);
            merged.track_clicks = merged.track_clicks.or(options.track_clicks);
            merged.ip_pool_id = merged.ip_pool_id.or_else(|| options.ip_pool_id.clone());
            for (name, value) in &options.tags {
                if merged.tags.len() < MAX_TAGS {
                    merged.tags.entry(name.clone()).or_insert_with(|| value.clone());
                } else if !merged.tags.contains_key(name) {
                    changes.note(format!("the tag {name} is left out: Bird takes {MAX_TAGS}"));
                }
            }
        }
        merged
    }
}

/// A sender in the config: an address, or `Name <address>`.
pub fn configured_sender(text: &str) -> Option<Mailbox> {
    let [Mailbox { email, name }] = address::parse(text).try_into().ok()?;
    Some(Mailbox { email: address::usable(&email)?, name })
}

/// Whether `address` fits `pattern`, in which `*` stands for any text. Case does not count, nor
/// does the spelling of an international domain.
pub fn matches(pattern: &str, address: &str) -> bool {
    let mut pattern = pattern.trim().to_lowercase();
    if let Some((local, domain)) = pattern.rsplit_once('@').filter(|(_, d)| !d.is_ascii())
        && let Ok(domain) = idna::domain_to_ascii(domain)
    {
        pattern = format!("{local}@{domain}");
    }
    let address = address::key(address);
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == address };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = address.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let found = between.and_then(|between| {
        middle.split('*').try_fold(between, |rest, text| Some(rest.split_once(text)?.1))
    });
    found.is_some()
}
