//! Who gets the mail. The envelope alone decides; To and Cc only sort and name its addresses.

use std::collections::{HashMap, HashSet};

use super::address;
use super::changes::Changes;
use super::header::{Header, has_prefix, is_listed};
use super::line::quoted;
use super::rejection::Rejection;
use super::rules::MailRules;
use super::unlabelled::Unlabelled;
use crate::mail::{Envelope, Field, Recipient, Role};
use crate::rules::{Fate, Rule, RuleSet};

/// Of one message, after aliases.
pub const MAX_ENVELOPE_RECIPIENTS: usize = 1_000;

/// The addresses that one RCPT stands for.
pub fn resolve_recipient(address: &str, mail: &MailRules) -> Result<Vec<String>, Rejection> {
    let mut resolved = Vec::new();
    let (mut expanded, mut seen) = (HashSet::new(), HashSet::new());
    // Each address with the alias that listed it.
    let mut pending: Vec<(String, Option<&str>)> = vec![(address::without_remarks(address), None)];
    while let Some((next, listed_by)) = pending.pop() {
        // An alias that lists itself means its own mailbox, as in aliases(5).
        if let Some((name, targets)) = alias(&next, mail).filter(|(n, _)| Some(*n) != listed_by) {
            if expanded.insert(name) {
                pending.extend(targets.iter().rev().map(|target| (target.clone(), Some(name))));
            }
        } else if let Some(email) = address::usable(&next) {
            if seen.insert(email.to_lowercase()) {
                resolved.push(email);
            }
        } else {
            pending.push((completed(&next, mail).ok_or_else(|| unusable(&next))?, listed_by));
        }
        if resolved.len() > MAX_ENVELOPE_RECIPIENTS {
            return Err(too_many());
        }
    }
    if resolved.is_empty() {
        let reason =
            format!("the alias {} is a loop or empty: it leads to nobody", quoted(address));
        return Err(Rejection { code: 550, status: "5.4.6", reason });
    }
    Ok(resolved)
}

/// The same, unless one of them is forbidden by a rule that needs no message to match. `rules` are
/// those for the client.
pub fn accept_recipient(
    address: &str,
    mail: &MailRules,
    rules: &RuleSet,
) -> Result<Vec<String>, Rejection> {
    let (resolved, rules) = (resolve_recipient(address, mail)?, rules.for_any_message());
    for email in &resolved {
        if let Fate::Forbidden(rule) = rules.for_recipient(email).fate(email) {
            return Err(forbidden(address, rule));
        }
    }
    Ok(resolved)
}

pub fn forbidden(address: &str, rule: &Rule) -> Rejection {
    let reason = format!("{rule} allows no mail to {}", quoted(address));
    Rejection { code: 550, status: "5.7.1", reason }
}

/// An alias without a domain also stands for that name at a local host: `root@container`.
pub fn alias<'m>(address: &str, mail: &'m MailRules) -> Option<(&'m str, &'m [String])> {
    if mail.aliases.is_empty() {
        return None;
    }
    let find = |address: &str| {
        let key = address::key(address);
        let is_same = |name: &str| match name.is_ascii() {
            true => name.eq_ignore_ascii_case(&key),
            false => address::key(name) == key,
        };
        let exact = mail.aliases.get_key_value(&key);
        exact.or_else(|| mail.aliases.iter().find(|(name, _)| is_same(name)))
    };
    let (local, domain) = address::split(address);
    let is_local = |domain: &&str| address::is_host_name(domain) || address::is_private(address);
    let at_host = || domain.filter(is_local).and_then(|_| find(local));
    find(address).or_else(at_host).map(|(name, targets)| (name.as_str(), targets.as_slice()))
}

/// Completes an address that has no domain, or `localhost`. Other domains without a dot are left
/// alone: `ann@gmail` is a typo, and must not go to `ann` at the default domain.
fn completed(address: &str, mail: &MailRules) -> Option<String> {
    let (local, domain) = address::split(address);
    if domain.is_some_and(|domain| !is_listed(domain, "localhost localhost.localdomain")) {
        return None;
    }
    match &mail.default_domain {
        Some(domain) => address::usable(&format!("{local}@{domain}")),
        None => address::usable(mail.postmaster.as_ref().filter(|_| is_postmaster(local))?),
    }
}

/// The one name that every server must take without a domain (RFC 5321, 4.5.1).
fn is_postmaster(local: &str) -> bool {
    local.eq_ignore_ascii_case("postmaster")
}

fn unusable(address: &str) -> Rejection {
    let (local, domain) = address::split(address);
    let fault = match domain {
        _ if address::local_part(local).is_none() => "is not a valid address",
        None if is_postmaster(local) => {
            "has no domain; add it to mail.aliases, or set mail.default_domain or notices.postmaster"
        }
        None => "has no domain; add it to mail.aliases or set mail.default_domain",
        Some(domain) if address::is_host_name(domain) => {
            "has no full domain; correct it or add it to mail.aliases"
        }
        Some(_) => "is not a valid address",
    };
    Rejection {
        code: 553,
        status: "5.1.3",
        reason: format!("the recipient {} {fault}", quoted(address)),
    }
}

fn too_many() -> Rejection {
    let reason = format!("the message exceeds the limit of {MAX_ENVELOPE_RECIPIENTS} recipients");
    Rejection { code: 554, status: "5.5.3", reason }
}

/// Where a header names an address.
struct Listing {
    field: Field,
    position: usize,
    name: Option<String>,
}

fn listings(header: &Header, unlabelled: Unlabelled, mail: &MailRules) -> HashMap<String, Listing> {
    let mut listings: HashMap<String, Listing> = HashMap::new();
    for (field, name) in [(Field::To, "To"), (Field::Cc, "Cc")] {
        for mailbox in address::mailboxes(header, name, unlabelled) {
            let position = listings.len();
            let first = Listing { field, position, name: None };
            let listing = listings.entry(listed_as(&mailbox.email, mail)).or_insert(first);
            listing.name = listing.name.take().or(mailbox.name);
        }
    }
    listings
}

fn listed_as(address: &str, mail: &MailRules) -> String {
    address::key(completed(address, mail).as_deref().unwrap_or(address))
}

/// The envelope's recipients, resolved and each once: To, then Cc, then the blind ones.
///
/// An address takes its field from where the header lists it, or else from where it lists the
/// alias that led to it. With neither it is blind. If several RCPTs lead to one address, the most
/// visible listing wins.
pub fn sort(
    envelope: &Envelope,
    header: &Header,
    unlabelled: Unlabelled,
    mail: &MailRules,
    changes: &mut Changes,
) -> Result<Vec<Recipient>, Rejection> {
    let listings = listings(header, unlabelled, mail);
    // A report about a report could go back and forth for ever.
    let is_report =
        header.token("Content-Type").is_some_and(|it| has_prefix(&it, "multipart/report"));
    let mut given = HashSet::new();
    let mut used = HashSet::new();
    let mut indices = HashMap::new();
    let mut sorted: Vec<((Field, usize), Recipient)> = Vec::new();
    for rcpt in envelope.rcpt_to.iter().filter(|rcpt| given.insert(address::key(rcpt))) {
        let resolved = resolve_recipient(rcpt, mail)?;
        match &resolved[..] {
            [same] if same == rcpt => {}
            [one] => {
                changes.note_for_all(format!("the recipient {} is {}", quoted(rcpt), quoted(one)))
            }
            all => changes.note_for_all(format!(
                "the recipient {} is {} addresses",
                quoted(rcpt),
                all.len()
            )),
        }
        let inherited = listings.get(&listed_as(rcpt, mail));
        used.extend(inherited.map(|listing| listing.position));
        let is_alone = resolved.len() == 1;
        let mut report = envelope.report_wishes.get(rcpt).cloned().unwrap_or_default();
        report.never |= is_report;
        for email in resolved {
            let key = email.to_lowercase();
            let own = listings.get(&key);
            used.extend(own.map(|listing| listing.position));
            let rank = own.or(inherited).map_or((Field::Bcc, 0), |l| (l.field, l.position));
            let name = own.or(inherited.filter(|_| is_alone)).and_then(|l| l.name.as_deref());
            let original = (email != *rcpt).then(|| rcpt.clone());
            let recipient = Recipient {
                mailbox: address::named(email, name, changes),
                field: rank.0,
                original,
                role: Role::Addressed,
                report: report.clone(),
            };
            let index = *indices.entry(key).or_insert(sorted.len());
            // A report is sent if any of the RCPTs that lead here wants one.
            let never = report.never && sorted.get(index).is_none_or(|known| known.1.report.never);
            match sorted.get_mut(index) {
                Some(known) if rank < known.0 => *known = (rank, recipient),
                Some(_) => {}
                None => sorted.push((rank, recipient)),
            }
            sorted[index].1.report.never = never;
        }
        if sorted.len() > MAX_ENVELOPE_RECIPIENTS {
            return Err(too_many());
        }
    }
    if sorted.is_empty() {
        return Err(Rejection {
            code: 554,
            status: "5.5.1",
            reason: "there is no recipient".into(),
        });
    }
    let is_absent =
        |(key, l): &(&String, &Listing)| key.contains('@') && !used.contains(&l.position);
    match listings.iter().filter(is_absent).count() {
        0 => {}
        count => changes.note(format!(
            "To and Cc name addresses that are not in the envelope ({count}): they get nothing \
             and are not shown"
        )),
    }
    sorted.sort_by_key(|(rank, _)| *rank);
    match sorted[0].1.field {
        Field::To => {}
        Field::Cc => changes.note("no recipient is in To, and Bird needs one: a Cc is moved there"),
        Field::Bcc => changes.note("no recipient is in To or Cc: each is sent a copy of their own"),
    }
    Ok(sorted.into_iter().map(|(_, recipient)| recipient).collect())
}
