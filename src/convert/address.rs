//! Reads addresses from a header.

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
pub use crate::mail::address::{
    is_address, is_host_name, is_private, key, local_part, public_domain, split, usable,
    without_remarks,
};

const MAX_NAME_CHARS: usize = 256;
/// In From, Reply-To, To, Cc and Bcc together.
const MAX_LISTED: usize = 20_000;

/// Refuses a header with too many addresses. It only counts separators, since parsing
/// takes a hundred times the memory of a list of short names.
pub fn check_address_count(header: &Header) -> Result<(), Rejection> {
    let lists = ["From", "Reply-To", "To", "Cc", "Bcc"].into_iter().flat_map(|n| header.all(n));
    let entries = lists.map(|list| {
        let list = rfc2047::decode(&unfold(list), Unlabelled::default());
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
    header.all(name).flat_map(|raw| parse(&unfold(raw), unlabelled)).collect()
}

pub fn parse(list: &[u8], unlabelled: Unlabelled) -> Vec<Mailbox> {
    // mail-parser gets each run of encoded words as one whole word, and no unfinished word, for
    // each of which it would search the rest of the field.
    let mut field = String::with_capacity(list.len() + 1);
    for piece in rfc2047::pieces(list, unlabelled) {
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
