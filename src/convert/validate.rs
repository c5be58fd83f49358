//! Checks the `[mail]` table.

use std::collections::HashSet;

use super::address;
use super::line::quoted;
use super::recipients::{alias, resolve_recipient};
use super::rules::{MailRules, SenderRule};
use super::sender::configured_sender;
use crate::rules::pattern;

/// A dotted key within the table, and what is wrong with it.
type Complaint = (String, String);

impl MailRules {
    pub fn validate(&self) -> Result<(), Complaint> {
        if let Some(sender) = &self.default_from {
            let complain = |complaint| ("default_from".to_owned(), complaint);
            if check_sender(sender).map_err(complain)?.contains('*') {
                let advice =
                    "`*` keeps the local part only in a mail.sender_rule; name one address";
                return Err(complain(advice.into()));
            }
        }
        if let Some(domain) = &self.default_domain
            && address::public_domain(domain).is_none()
        {
            return Err(("default_domain".into(), format!("{} is not a domain", quoted(domain))));
        }
        for (index, rule) in self.sender_rule.iter().enumerate() {
            check_rule(rule, &self.sender_rule[..index])
                .map_err(|(key, complaint)| (format!("sender_rule[{index}].{key}"), complaint))?;
        }
        for (name, targets) in &self.aliases {
            if let Some(complaint) = targets.iter().find_map(|target| unsupported_target(target)) {
                return Err((format!("aliases.{name}"), complaint.into()));
            }
        }
        let mut names = HashSet::new();
        for name in self.aliases.keys() {
            let complain = |complaint: &str| Err((format!("aliases.{name}"), complaint.into()));
            let (local, domain) = address::split(name);
            if name.contains('*')
                || pattern::is_regex(name)
                || address::local_part(local).is_none()
                || domain == Some("")
            {
                return complain("an alias is one name or one address, and never a pattern");
            }
            if name.is_ascii() && !name.eq_ignore_ascii_case(&address::key(name)) {
                let plain = quoted(&address::key(name));
                return complain(&format!("no recipient matches this spelling; write {plain}"));
            }
            if !names.insert(address::key(name)) {
                return complain("another alias has this name, in other letter case");
            }
            if self.returns_to(name) {
                return complain("this alias leads back to itself through another");
            }
            // The files may complete it. They are read later, and `check` then tries every alias.
            if !self.has_files()
                && let Err(rejection) = resolve_recipient(name, self)
            {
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

    /// Whether aliases or the default domain also come from the machine's own files.
    pub fn has_files(&self) -> bool {
        self.aliases_file.is_some() || self.mailname_file.is_some()
    }
}

/// Returns the address of a sender in the config.
pub fn check_sender(text: &str) -> Result<String, String> {
    let sender = configured_sender(text).map(|sender| sender.email);
    let is_back_reference =
        |email: &str| ["$1", "${1}", "%s@", "%u@"].iter().any(|mark| email.starts_with(mark));
    if text.starts_with(['@', '\\']) || sender.as_deref().is_some_and(is_back_reference) {
        return Err(r#"to keep the local part, write "*@example.com" in a rule"#.into());
    }
    sender.ok_or_else(|| format!("{} is not a full address", quoted(text)))
}

fn check_rule(rule: &SenderRule, earlier: &[SenderRule]) -> Result<(), Complaint> {
    pattern::check_sender_pattern(&rule.pattern)
        .map_err(|advice| ("match".into(), advice.into()))?;
    check_sender(&rule.from).map_err(|complaint| ("from".into(), complaint))?;
    // A rule that keeps the local part passes on the senders that have none.
    let shadows_it = |other: &&SenderRule| {
        pattern::matches(&other.pattern, &rule.pattern) && !other.from.contains('*')
    };
    match earlier.iter().find(shadows_it).filter(|other| other.from != rule.from) {
        Some(other) => {
            let other = quoted(&other.pattern);
            let advice =
                format!("never used, as the rule for {other} matches first; put it above that");
            Err(("match".into(), advice))
        }
        None => Ok(()),
    }
}

/// What is wrong with a member of an alias that is written in the notation of aliases(5).
pub fn unsupported_target(target: &str) -> Option<&'static str> {
    let target = target.trim().trim_start_matches('"');
    // An X.400 name starts with a slash too: /G=Ann/S=Lee/@example.com.
    let is_file =
        ["/", "~/", "./"].iter().any(|start| target.starts_with(start)) && !target.contains('=');
    Some(if is_file || target.starts_with('|') {
        "the relay cannot discard mail, or give it to a file or a command; list addresses only"
    } else if target.starts_with(":include:") {
        "no file is included here; list its addresses, or use mail.aliases_file"
    } else if target.starts_with('\\') {
        "leave out the backslash: an alias that lists itself keeps its own copy"
    } else if target.contains(',') && !target.contains('"') {
        r#"give each address its own quotes, as in ["a@example.com", "b@example.com"]"#
    } else if target.starts_with(['*', '@']) || target.starts_with("$1") {
        "an alias lists whole addresses, and never a pattern"
    } else {
        return None;
    })
}
