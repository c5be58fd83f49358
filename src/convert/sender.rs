//! Chooses From and Reply-To: rewrites senders by rule, and holds a user to the allowed ones.

use std::collections::HashSet;

use super::address;
use super::changes::Changes;
use super::header::Header;
use super::line::quoted;
use super::pattern::matches;
use super::rejection::Rejection;
use super::rules::{MailRules, Rules, SenderRule};
use super::unlabelled::Unlabelled;
use crate::mail::{Envelope, Mailbox};

const MAX_REPLY_TO: usize = 25;

pub struct Sender {
    pub from: Mailbox,
    /// The address that was submitted, if `from` is another.
    pub original_from: Option<String>,
    pub reply_to: Vec<Mailbox>,
}

pub fn choose(
    envelope: &Envelope,
    header: &Header,
    unlabelled: Unlabelled,
    rules: &Rules,
    changes: &mut Changes,
) -> Result<Sender, Rejection> {
    let author = author(address::mailboxes(header, "From", unlabelled), changes);
    let original = author.as_ref().map_or(&envelope.mail_from, |author| &author.email);
    let (chosen, claimed) = [original, &envelope.mail_from]
        .into_iter()
        .find_map(|claimed| Some((sender_for(claimed, rules.mail)?, claimed)))
        .or_else(|| Some((configured_sender(rules.mail.default_from.as_ref()?)?, original)))
        .ok_or_else(|| no_sender(original))?;
    let allowed = rules.allowed_from;
    if !allowed.is_empty() && !allowed.iter().any(|pattern| matches(pattern, &chosen.email)) {
        let reason = format!("this user may not send from {}", quoted(&chosen.email));
        return Err(Rejection { code: 550, status: "5.7.1", reason });
    }
    if author.is_none() {
        changes.note(format!("there is no From: it is {}", quoted(&chosen.email)));
    } else if chosen.email != *original {
        changes.note(format!("the sender {} is {}", quoted(original), quoted(&chosen.email)));
    }

    // `From: Backup Job` is a name with no address.
    let only_name = Some(original).filter(|text| text.contains(' ') && !text.contains('@'));
    let name = author.as_ref().and_then(|author| author.name.as_ref().or(only_name));
    let name = name.map(String::as_str);
    let mut reply_to = reply_to(header, unlabelled, changes);
    let replaced = address::usable(claimed).filter(|old| !old.eq_ignore_ascii_case(&chosen.email));
    if let Some(replaced) = replaced.filter(|old| reply_to.is_empty() && !address::is_private(old))
    {
        changes.note(format!("replies go to the original sender {}", quoted(&replaced)));
        reply_to.push(address::named(replaced, name, changes));
    }
    let original_from = (chosen.email != *original).then(|| original.clone());
    let from = address::named(chosen.email, chosen.name.as_deref().or(name), changes);
    Ok(Sender { from, original_from, reply_to })
}

/// A sender in the config: an address, or `Name <address>`.
pub fn configured_sender(text: &str) -> Option<Mailbox> {
    let [Mailbox { email, name }] = address::parse(text).try_into().ok()?;
    Some(Mailbox { email: address::usable(&email)?, name })
}

/// The first mailbox with a domain, else the first.
fn author(all: Vec<Mailbox>, changes: &mut Changes) -> Option<Mailbox> {
    let all = address::with_whole_names(all);
    let mut with_domain = all.iter().filter(|mailbox| mailbox.email.contains('@'));
    let author = with_domain.next().or(all.first()).cloned();
    if with_domain.next().is_some() {
        changes.note("only the first of several From addresses is used");
    }
    author
}

/// The first matching rule's sender, else the claimed one if Bird can use it.
fn sender_for(claimed: &str, mail: &MailRules) -> Option<Mailbox> {
    let mut matching = mail.sender_rule.iter().filter(|rule| matches(&rule.pattern, claimed));
    match matching.find_map(|rule| rewritten(claimed, rule)) {
        Some(sender) => Some(sender),
        None if mail.default_from.is_some() && address::is_private(claimed) => None,
        None => address::usable(claimed).map(|email| Mailbox { email, name: None }),
    }
}

/// `None` if the rule keeps the local part, and `claimed` has none that can be kept.
fn rewritten(claimed: &str, rule: &SenderRule) -> Option<Mailbox> {
    let Mailbox { mut email, name } = configured_sender(&rule.from)?;
    if email.contains('*') {
        let local = address::local_part(address::split(claimed.trim()).0)?;
        email = address::usable(&email.replace('*', &local))?;
    }
    Some(Mailbox { email, name })
}

fn no_sender(original: &str) -> Rejection {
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
