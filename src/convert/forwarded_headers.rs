//! Chooses the headers that are passed on to Bird, within its limits and the important ones first.

use std::collections::HashSet;

use super::changes::Changes;
use super::header::{Header, has_prefix, is_listed};
use super::line::quoted;
use super::unlabelled::Unlabelled;
use crate::mail::{Field, Recipient};
use crate::rules::{Category, pattern};

pub const MAX_HEADERS: usize = 25;
pub const MAX_VALUE_CHARS: usize = 998;
const MAX_NAME_BYTES: usize = 76;

/// In order of importance. Of each, only the first is passed on.
const IMPORTANT: [&str; 14] = [
    "Message-ID",
    "Date",
    "In-Reply-To",
    "References",
    "List-Unsubscribe",
    "List-Unsubscribe-Post",
    "List-Id",
    "Auto-Submitted",
    "Precedence",
    "Importance",
    "Priority",
    "X-Priority",
    "X-MSMail-Priority",
    "X-Auto-Response-Suppress",
];
/// After those and the other List-* headers, before the other X-* headers.
const USEFUL: &str = "thread-index thread-topic sensitivity disposition-notification-to \
    content-language feedback-id organization keywords comments expires reply-by";
/// These become fields of the request, or describe MIME that Bird builds anew.
const CONVERTED: &str = "from to cc reply-to subject mime-version content-type \
    content-transfer-encoding content-disposition x-bird-idempotency-key";
/// These record the envelope, and so the blind recipients.
const ENVELOPE: &str = "x-original-to x-envelope-to x-delivered-to x-apparently-to x-rcpt-to \
    x-receiver x-forwarded-to x-smtpapi";

struct Candidate<'a> {
    rank: usize,
    name: &'a str,
    value: String,
}

/// A lower rank is more important. `None` for a header that is never forwarded.
fn rank(name: &str) -> Option<usize> {
    if let Some(rank) = IMPORTANT.iter().position(|known| known.eq_ignore_ascii_case(name)) {
        return Some(rank);
    }
    let is_plain = name.len() <= MAX_NAME_BYTES
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_private = || {
        has_prefix(name, "x-bird-")
            || is_listed(name, ENVELOPE)
            || name.split('-').any(|word| word.eq_ignore_ascii_case("bcc"))
    };
    let tiers = [has_prefix(name, "list-"), is_listed(name, USEFUL), has_prefix(name, "x-")];
    let tier = tiers.iter().position(|is_in| *is_in).filter(|_| is_plain && !is_private())?;
    Some(IMPORTANT.len() + tier)
}

/// Whether a header of this name becomes a field of the request, and so is never passed on.
pub fn is_converted(name: &str) -> bool {
    is_listed(name, CONVERTED)
}

/// `recipients` are all of the message's. `removed` are patterns of names, in lower case.
pub fn select(
    header: &Header,
    unlabelled: Unlabelled,
    category: Category,
    recipients: &[Recipient],
    removed: &[String],
    changes: &mut Changes,
) -> Vec<(String, String)> {
    let blind = blind_addresses(recipients);
    let mut dropped = Dropped::default();
    let mut candidates = Vec::new();
    for field in header.fields.iter().filter(|field| !is_converted(field.name)) {
        let name = field.name;
        let Some(rank) = rank(name) else {
            dropped.add("not passed on", name);
            continue;
        };
        let value = unlabelled.field(field.value);
        if removed.iter().any(|removed| pattern::fits(removed, &name.to_ascii_lowercase())) {
            dropped.add("removed by a rule", name);
        } else if category == Category::Marketing && has_prefix(name, "list-unsubscribe") {
            dropped.add("left out, as Bird sets them on marketing mail", name);
        } else if has_prefix(name, "x-") && names_any(&value, &blind) {
            dropped.add("left out, as they name a blind recipient", name);
        } else if !value.is_empty() {
            candidates.push(Candidate { rank, name, value });
        }
    }
    candidates.sort_by_key(|candidate| candidate.rank);

    let mut forwarded: Vec<(String, String)> = Vec::new();
    for Candidate { rank, name, mut value } in candidates {
        let name = IMPORTANT.get(rank).copied().unwrap_or(name);
        if name == "References" && !fits(&value) {
            changes.note("References is shortened to its first and its latest ids");
            value = shortened_references(&value).unwrap_or(value);
        }
        let is_full = forwarded.len() == MAX_HEADERS;
        let earlier = forwarded.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name));
        match earlier {
            _ if !fits(&value) => dropped.add("left out, being past Bird's 998 characters", name),
            // Bird's headers are a map, and cron repeats X-Cron-Env.
            Some((_, known)) => match format!("{known}, {value}") {
                joined if rank >= IMPORTANT.len() && fits(&joined) => *known = joined,
                _ => dropped.add("repeated, and not passed on in full", name),
            },
            None if is_full => dropped.add("left out, being past Bird's limit of 25", name),
            None => forwarded.push((name.to_owned(), value)),
        }
    }
    for (why, names) in dropped.0 {
        changes.note(format!("headers {why}: {}", names.join(", ")));
    }
    forwarded
}

fn fits(value: &str) -> bool {
    value.chars().count() <= MAX_VALUE_CHARS
}

pub fn names_any(value: &str, addresses: &HashSet<String>) -> bool {
    let names_one = |word: &str| {
        let word = word.trim_matches(['\'', '.']).to_lowercase();
        // As in cron's `<MAILTO=address>`.
        let assigned = word.split_once('=').map(|(_, address)| address);
        addresses.contains(&word) || assigned.is_some_and(|address| addresses.contains(address))
    };
    !addresses.is_empty() && value.split(|c| " \t,;:<>()[]\"".contains(c)).any(names_one)
}

/// Those that must be kept from the other recipients, in lower case.
pub fn blind_addresses(recipients: &[Recipient]) -> HashSet<String> {
    let blind = recipients.iter().filter(|r| r.field == Field::Bcc && recipients.len() > 1);
    blind.map(|r| r.mailbox.email.to_lowercase()).collect()
}

/// Threading needs the root and the nearest ancestors (RFC 5537, 3.4.4).
fn shortened_references(value: &str) -> Option<String> {
    let mut ids = value.split_inclusive('>').map(|id| id.trim_matches([' ', ',']));
    let first = ids.next()?;
    let mut room = MAX_VALUE_CHARS.checked_sub(first.len())?;
    let mut kept = Vec::new();
    for id in ids.rev() {
        let Some(left) = room.checked_sub(id.len() + 1) else { break };
        room = left;
        kept.push(id);
    }
    kept.push(first);
    kept.reverse();
    Some(kept.join(" "))
}

/// The names of headers that are left out, by cause.
#[derive(Default)]
struct Dropped(Vec<(&'static str, Vec<String>)>);

impl Dropped {
    const LISTED: usize = 12;

    fn add(&mut self, why: &'static str, name: &str) {
        let index = self.0.iter().position(|(known, _)| *known == why).unwrap_or_else(|| {
            self.0.push((why, Vec::new()));
            self.0.len() - 1
        });
        let names = &mut self.0[index].1;
        if names.len() > Self::LISTED {
            return;
        }
        let name = quoted(name);
        if !names.contains(&name) {
            names.push(if names.len() == Self::LISTED { "and more".into() } else { name });
        }
    }
}
