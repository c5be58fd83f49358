//! Chooses From and Reply-To: rewrites senders by rule, and holds them to the allowed ones.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::address;
use super::changes::Changes;
use super::header::Header;
use super::line::quoted;
use super::rejection::Rejection;
use super::rules::MailRules;
use super::unlabelled::Unlabelled;
use crate::mail::Mailbox;
use crate::rules::RuleSet;

const MAX_REPLY_TO: usize = 25;

/// The senders that a message names.
#[derive(Clone, Copy)]
pub struct Claims<'a> {
    /// The From header's address, else the envelope's sender.
    pub from: &'a str,
    pub mail_from: &'a str,
}

/// The sender that the rules give.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// With a name only if the config gives one.
    pub from: Mailbox,
    /// The address that it replaces, if replies can go there.
    pub replaced: Option<String>,
}

impl Claims<'_> {
    /// Chooses the sender, and leaves of `rules` those that match it. `when.from` is compared with
    /// the From, and with the envelope's sender too where that takes the place of an unusable From.
    pub fn choose(self, rules: &RuleSet, mail: &MailRules) -> (Option<Choice>, RuleSet) {
        let completed = self.at_mailname(mail);
        let by_rules =
            |claimed| Some((sender_for(claimed, &rules.for_senders(&[claimed]), mail)?, claimed));
        let found = [self.from, self.mail_from].into_iter().find_map(by_rules);
        let found =
            found.or_else(|| Some((configured_sender(mail.default_from.as_ref()?)?, self.from)));
        let found = found.or_else(|| by_rules(&completed.as_ref()?.email));
        let claimed = found.as_ref().map_or(self.from, |(_, claimed)| claimed);
        let rules = rules.for_senders(&[self.from, claimed]);
        let choice = found.map(|(from, claimed)| {
            let is_other = |old: &String| !old.eq_ignore_ascii_case(&from.email);
            let replaced =
                address::usable(claimed).filter(|old| is_other(old) && !address::is_private(old));
            Choice { from, replaced }
        });
        (choice, rules)
    }

    /// A local user's name at this machine's mail domain. As in Postfix, the rules may then rewrite it.
    fn at_mailname(self, mail: &MailRules) -> Option<Mailbox> {
        let is_local = |claimed: &&str| address::split(claimed).1.is_none_or(address::is_host_name);
        let pattern = format!("*@{}", mail.mailname.as_ref()?);
        [self.from, self.mail_from]
            .into_iter()
            .filter(is_local)
            .find_map(|it| rewritten(it, &pattern))
    }
}

/// Holds the From that is to leave to every `allowed_from` among `rules`.
pub fn check_allowed_from(from: &str, rules: &RuleSet) -> Result<(), Rejection> {
    let reason = match rules.forbidding_sender(from) {
        None => return Ok(()),
        Some(rule) if rule.is_short_form() => {
            format!("this user may not send from {}", quoted(from))
        }
        Some(rule) => format!("{rule} allows no mail from {}", quoted(from)),
    };
    Err(Rejection { code: 550, status: "5.7.1", reason })
}

/// From and Reply-To, for the `choice` that was made for a message by `author`.
pub fn mailboxes(
    choice: Choice,
    author: Option<&Mailbox>,
    header: &Header,
    unlabelled: Unlabelled,
    changes: &mut Changes,
) -> (Mailbox, Vec<Mailbox>) {
    let Choice { from, replaced } = choice;
    match author {
        None => changes.note_for_all(format!("there is no From: it is {}", quoted(&from.email))),
        Some(Mailbox { email, .. }) if *email != from.email => {
            changes.note_for_all(format!(
                "the sender {} is {}",
                quoted(email),
                quoted(&from.email)
            ));
        }
        Some(_) => {}
    }
    let name = author.and_then(|Mailbox { email, name }| {
        // `From: Backup Job` is a name with no address.
        let is_name = email.contains(' ') && !email.contains('@');
        name.as_deref().or(is_name.then_some(email.as_str()))
    });
    let mut reply_to = reply_to(header, unlabelled, changes);
    if let Some(replaced) = replaced.filter(|_| reply_to.is_empty()) {
        changes.note_for_all(format!("replies go to the original sender {}", quoted(&replaced)));
        reply_to.push(address::named(replaced, name, changes));
    }
    (address::named(from.email, from.name.as_deref().or(name), changes), reply_to)
}

/// A sender in the config: an address, or `Name <address>`.
pub fn configured_sender(text: &str) -> Option<Mailbox> {
    let [Mailbox { email, name }] =
        address::parse(text.as_bytes(), Unlabelled::default()).try_into().ok()?;
    Some(Mailbox { email: address::usable(&email)?, name })
}

/// The first mailbox with a domain, else the first.
pub fn author(header: &Header, unlabelled: Unlabelled, changes: &mut Changes) -> Option<Mailbox> {
    let all = address::with_whole_names(address::mailboxes(header, "From", unlabelled));
    let mut with_domain = all.iter().filter(|mailbox| mailbox.email.contains('@'));
    let author = with_domain.next().or(all.first()).cloned();
    if with_domain.next().is_some() {
        changes.note("only the first of several From addresses is used");
    }
    author
}

/// The sender that `rules` give, else the claimed one if Bird can use it.
fn sender_for(claimed: &str, rules: &RuleSet, mail: &MailRules) -> Option<Mailbox> {
    match rules.last(|rule| rewritten(claimed, rule.from.as_ref()?)) {
        Some(sender) => Some(sender),
        None if mail.default_from.is_some() && address::is_private(claimed) => None,
        None => address::usable(claimed).map(|email| Mailbox { email, name: None }),
    }
}

/// `None` if the `new` sender keeps the local part, and `claimed` has none that can be kept.
fn rewritten(claimed: &str, new: &str) -> Option<Mailbox> {
    let Mailbox { mut email, name } = configured_sender(new)?;
    if email.contains('*') {
        let local = address::local_part(address::split(claimed.trim()).0)?;
        email = address::usable(&email.replace('*', &local))?;
    }
    Some(Mailbox { email, name })
}

pub fn no_sender(original: &str) -> Rejection {
    let fault = match original {
        "" => "the message names no sender".into(),
        _ => format!("the sender {} is not a full address", quoted(original)),
    };
    let reason = format!("{fault}; set mail.default_from or add a mail.sender_rule");
    Rejection { code: 550, status: "5.1.7", reason }
}

fn reply_to(header: &Header, unlabelled: Unlabelled, changes: &mut Changes) -> Vec<Mailbox> {
    let mut seen = HashSet::new();
    let mut list = Vec::new();
    let named = address::mailboxes(header, "Reply-To", unlabelled);
    for Mailbox { email, name } in address::with_whole_names(named) {
        match address::usable(&email) {
            None => changes.note(format!("the unusable Reply-To {} is left out", quoted(&email))),
            Some(email) if !seen.insert(email.to_lowercase()) => {}
            Some(_) if list.len() == MAX_REPLY_TO => {
                changes.note(format!("Reply-To is cut to Bird's {MAX_REPLY_TO} addresses"));
                break;
            }
            Some(email) => list.push(address::named(email, name.as_deref(), changes)),
        }
    }
    list
}
