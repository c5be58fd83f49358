//! Redirected mail travels with nobody else, since its request names the addresses that it replaces.

use std::collections::BTreeMap;

use crate::convert::MAX_VALUE_CHARS;
use crate::mail::Recipient;

/// The recipients that are no stand-ins, and the stand-ins in groups of one address and at `most` so many.
pub(super) fn set_apart(all: Vec<Recipient>, most: usize) -> (Vec<Recipient>, Vec<Vec<Recipient>>) {
    let (stand_ins, others): (Vec<_>, Vec<_>) = all.into_iter().partition(Recipient::is_stand_in);
    let mut by_address: BTreeMap<String, Vec<Recipient>> = BTreeMap::new();
    for stand_in in stand_ins {
        by_address.entry(stand_in.mailbox.email.to_lowercase()).or_default().push(stand_in);
    }
    (others, by_address.values().flat_map(|same| same.chunks(most)).map(<[_]>::to_vec).collect())
}

/// The header that names the addresses which a group of stand-ins replaces, as many as fit.
pub fn original_to(group: &[&Recipient]) -> Option<(String, String)> {
    const ROOM: usize = MAX_VALUE_CHARS - " (and 50 more)".len();
    let mut replaced = group.iter().filter(|it| it.is_stand_in()).map(|it| it.intended());
    let mut value = replaced.next()?.to_owned();
    while let Some(next) = replaced.next() {
        if value.len() + ", ".len() + next.len() > ROOM {
            value += &format!(" (and {} more)", 1 + replaced.count());
            break;
        }
        value += &format!(", {next}");
    }
    Some(("X-Original-To".into(), value))
}
