//! Addresses: which ones Bird can use, how they compare, and reading them from a header.

use std::borrow::Cow;

use base64::Engine;
use mail_parser::parsers::MessageStream;
use mail_parser::{Addr, Address, HeaderValue};

use super::changes::Changes;
use super::header::{Header, unfold};
use super::line;
use super::line::quoted;
use super::rejection::Rejection;
use super::rfc2047::{self, Piece};
use super::unlabelled::Unlabelled;
use crate::mail::Mailbox;

const MAX_NAME_CHARS: usize = 256;
/// In From, Reply-To, To, Cc and Bcc together.
const MAX_LISTED: usize = 20_000;
/// RFC 5321, 4.5.3.1.3. Its 64 for the local part is not applied: SRS and VERP exceed it.
const MAX_ADDRESS_BYTES: usize = 254;

/// Whether this is a bare address at a domain on the internet.
pub fn is_address(text: &str) -> bool {
    text.trim() == text && usable(text).is_some()
}

/// The local part, and the domain if there is one.
pub fn split(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once('@') {
        Some((local, domain)) if !domain.contains('"') => (local, Some(domain)),
        _ => (address, None),
    }
}

/// The address as it is sent, with no needless quotes and its domain in ASCII.
pub fn usable(address: &str) -> Option<String> {
    let (local, domain) = split(address.trim());
    let address = format!("{}@{}", local_part(local)?, public_domain(domain?)?);
    (address.len() <= MAX_ADDRESS_BYTES).then_some(address)
}

/// Equal for two spellings of one address, usable or not.
pub fn key(address: &str) -> String {
    usable(address).as_deref().unwrap_or(address.trim()).to_lowercase()
}

pub fn local_part(local: &str) -> Option<Cow<'_, str>> {
    if is_dot_atom(local) {
        return Some(local.into());
    }
    let mut inside = local.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut plain = String::new();
    while let Some(c) = inside.next() {
        plain.push(match c {
            '"' => return None,
            '\\' => inside.next()?,
            _ => c,
        });
    }
    if plain.is_empty() || line::one_line(&plain) != plain {
        return None;
    }
    Some(match is_dot_atom(&plain) {
        true => plain.into(),
        false => format!("\"{}\"", plain.replace('\\', "\\\\").replace('"', "\\\"")).into(),
    })
}

/// RFC 5322, 3.2.3, with RFC 6532's characters.
fn is_dot_atom(text: &str) -> bool {
    let allowed = |c: char| match c.is_ascii() {
        true => c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c),
        false => !c.is_control() && !c.is_whitespace() && c != char::REPLACEMENT_CHARACTER,
    };
    text.split('.').all(|atom| !atom.is_empty() && atom.chars().all(allowed))
}

/// The domain in ASCII, unless it is malformed or names only a local host.
pub fn public_domain(domain: &str) -> Option<Cow<'_, str>> {
    let domain = match domain.strip_suffix('.').unwrap_or(domain) {
        // Punycode takes quadratic time.
        long if long.len() > 4 * MAX_ADDRESS_BYTES => return None,
        ascii if ascii.is_ascii() => Cow::from(ascii),
        other => idna::domain_to_ascii(other).ok()?.into(),
    };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let is_number = domain.rsplit('.').next()?.bytes().all(|byte| byte.is_ascii_digit());
    (domain.split('.').all(is_label) && !is_number && !is_host_name(&domain)).then_some(domain)
}

/// Whether this is what a machine with no domain calls itself: `nas` or `nas.localdomain`.
pub fn is_host_name(domain: &str) -> bool {
    domain.rsplit_once('.').is_none_or(|(_, top)| top.eq_ignore_ascii_case("localdomain"))
}

/// Whether the address is at a name that only a private network knows, such as `nas.local`.
pub fn is_private(address: &str) -> bool {
    const ENDINGS: [&str; 5] = [".local", ".lan", ".home", ".home.arpa", ".internal"];
    let address = key(address);
    split(&address).1.is_some_and(|domain| ENDINGS.iter().any(|end| domain.ends_with(end)))
}

/// Refuses a header with too many addresses. It only counts separators, since parsing
/// takes a hundred times the memory of a list of short names.
pub fn check_address_count(header: &Header) -> Result<(), Rejection> {
    let lists = ["From", "Reply-To", "To", "Cc", "Bcc"].into_iter().flat_map(|n| header.all(n));
    let entries = lists.map(|list| {
        let list = rfc2047::decode(&String::from_utf8_lossy(&unfold(list)));
        1 + memchr::memchr3_iter(b',', b';', b':', list.as_bytes()).count()
    });
    if entries.sum::<usize>() > MAX_LISTED {
        let reason = format!("the header exceeds the limit of {MAX_LISTED} addresses");
        return Err(Rejection::too_large(reason));
    }
    Ok(())
}

/// The mailboxes in all fields of one name. Their addresses may not be usable.
pub fn mailboxes(header: &Header, name: &str, unlabelled: Unlabelled) -> Vec<Mailbox> {
    header.all(name).flat_map(|raw| parse(&unlabelled.header(&unfold(raw)))).collect()
}

pub fn parse(list: &str) -> Vec<Mailbox> {
    // mail-parser gets each run of encoded words as one whole word, and no unfinished word, for
    // each of which it would search the rest of the field.
    let mut field = String::with_capacity(list.len() + 1);
    for piece in rfc2047::pieces(list) {
        match piece {
            Piece::Plain(text) => field += &text.replace("=?", "= ?"),
            Piece::Decoded(text) if text.is_empty() => {}
            Piece::Decoded(text) => {
                let encoded = base64::engine::general_purpose::STANDARD.encode(text);
                field += &format!("=?utf-8?b?{encoded}?=");
            }
        }
    }
    let mut mailboxes = Vec::new();
    for entry in entries(field) {
        match entry {
            // Python's old API encodes a whole list, addresses and all, if one name needs it.
            (Some(text), None) if text.contains('@') => {
                let inner = entries(text.replace("=?", "= ?")).into_iter().filter_map(mailbox);
                mailboxes.extend(with_whole_names(inner.collect()));
            }
            entry => mailboxes.extend(mailbox(entry)),
        }
    }
    mailboxes
}

/// A name and an address.
type Entry = (Option<String>, Option<String>);

fn entries(mut field: String) -> Vec<Entry> {
    field.push('\n');
    let HeaderValue::Address(mut list) = MessageStream::new(field.as_bytes()).parse_address()
    else {
        return Vec::new();
    };
    // What looks like a group but never ends is a name with a colon, as in `Alert: Disk <a@b>`.
    if let Address::Group(groups) = &mut list
        && !field.contains(';')
    {
        for group in groups {
            let first = group.addresses.first_mut().filter(|first| first.address.is_some());
            if let (Some(start), Some(Addr { name: Some(name), .. })) = (&group.name, first) {
                *name = format!("{start}: {name}").into();
            }
        }
    }
    let entry = |Addr { name, address }| {
        let name = name.map(|name| line::one_line(&name)).filter(|name| !name.is_empty());
        (name, address.map(Cow::into_owned))
    };
    list.into_list().into_iter().map(entry).collect()
}

fn mailbox(entry: Entry) -> Option<Mailbox> {
    Some(match entry {
        // mail-parser takes the quoted local part of a bare address for a name.
        (Some(local), Some(domain)) if domain.starts_with('@') => {
            Mailbox { email: format!("\"{local}\"{domain}"), name: None }
        }
        // Devices put brackets around all of `Name <address>`, of which one is left on each half.
        (name, Some(email)) if email.contains('<') && usable(&email).is_none() => {
            let (inner, email) = email.rsplit_once('<')?;
            let outer = name.as_deref().map(|name| name.trim_end_matches(['>', ' ']));
            let inner = line::one_line(inner);
            let name = [outer.unwrap_or_default(), inner.trim_matches('"')]
                .into_iter()
                .find(|name| !name.is_empty());
            Mailbox { email: unwrapped(email).into(), name: name.map(Into::into) }
        }
        (name, Some(email)) => Mailbox { email: unwrapped(&email).into(), name },
        // A local name, such as `root`.
        (name, None) => Mailbox { email: name?, name: None },
    })
}

/// Without what a copy from a web page or a printed Python list leaves around an address.
fn unwrapped(email: &str) -> &str {
    let email = email.trim();
    let inside = email.trim_matches(['[', ']', '\'']);
    let inside = inside.strip_prefix("mailto:").unwrap_or(inside);
    if inside != email && usable(email).is_none() && usable(inside).is_some() {
        inside
    } else {
        email
    }
}

/// Rejoins a name that an unquoted comma has split, as in `Doe, Ann <a@b>`: an entry with no domain
/// becomes the start of the next name. Not for recipients, among whom `root` is an address.
pub fn with_whole_names(list: Vec<Mailbox>) -> Vec<Mailbox> {
    let mut joined: Vec<Mailbox> = Vec::new();
    let mut start = 0;
    for mut mailbox in list {
        if mailbox.email.contains('@') {
            if let Some(name) = &mut mailbox.name {
                let words = joined.drain(start..).map(|word| word.email);
                *name = line::one_line(&words.chain([name.clone()]).collect::<Vec<_>>().join(", "));
            }
            start = joined.len() + 1;
        }
        joined.push(mailbox);
    }
    joined
}

/// A mailbox with its name cut to Bird's limit.
pub fn named(email: String, name: Option<&str>, changes: &mut Changes) -> Mailbox {
    let short = name.map(|name| line::cut(name, MAX_NAME_CHARS));
    if short != name {
        changes
            .note(format!("the name of {} is cut to {MAX_NAME_CHARS} characters", quoted(&email)));
    }
    Mailbox { email, name: short.map(Into::into) }
}
