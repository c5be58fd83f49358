//! Hands mail to the kind of upstream that can make, read or edit its payload.

use super::contract::{Item, Renewed};
use super::{bird, smtp};
use crate::config::Config;
use crate::convert::{Converted, Identity};
use crate::mail::Origin;
use crate::queue::{Fingerprint, Known, NewMessage, Principal, Summary};

/// A converted message, as admission judges it and the queue keeps it.
pub fn prepare(converted: Converted, mail_from: String, origin: Origin) -> NewMessage {
    let fingerprint = fingerprint(&converted, &origin);
    let Converted { content, versions, originals, rulings, submitted_from, .. } = converted;
    let only_by_smtp = originals.first().filter(|_| versions.is_empty());
    let from = only_by_smtp.map_or(&content.from.email, |original| &original.from).clone();
    let summary = Summary {
        origin,
        mail_from,
        original_from: Some(submitted_from).filter(|submitted| *submitted != from),
        from,
        subject: content.subject.clone(),
        message_id: converted.message_id,
        fingerprint: Some(fingerprint),
        is_notice: false,
        is_unconvertible: converted.is_unconvertible,
        rules: rulings.names(),
        limits: rulings.names_of_limits(),
        header_matches: rulings.header_matches(),
    };
    let mut payloads = bird::new_payloads(versions, content);
    payloads.extend(originals.into_iter().map(smtp::new_payload));
    NewMessage { summary, payloads }
}

fn fingerprint(converted: &Converted, origin: &Origin) -> Fingerprint {
    let (known, identity) = match &converted.identity {
        Identity::Key(key) | Identity::KeyInFile(key) => (Known::ByKey, key.as_str()),
        Identity::File(name) => (Known::ByFile, name.as_str()),
        Identity::Header(header) => (Known::ByHeader, header.as_str()),
        Identity::None => (Known::ByContentAlone, ""),
    };
    let principal = Principal::of(origin.user.as_deref());
    let mut fingerprint = Fingerprint::new(principal, known, identity, &converted.digest);
    // Only now, so that the same key matches in a file and over SMTP.
    if matches!(converted.identity, Identity::KeyInFile(_)) {
        fingerprint.known = Known::ByKeyInFile;
    }
    // A key is the sender's own word that this is the same message, whatever its Date.
    if !known.is_keyed() {
        fingerprint.date = converted.date;
        if converted.date.is_none() {
            fingerprint.known = Known::ByContentAlone;
        }
    }
    fingerprint
}

/// `None` if the request can go as it is. Fails with the reason if a rule forbids it.
pub fn under_present_rules(item: &Item, config: &Config) -> Result<Option<Renewed>, String> {
    match item.request.upstream.is_smtp() {
        // The relay's own mail has no client, and its addresses are the operator's.
        _ if item.manifest.summary.is_notice => Ok(None),
        true => smtp::under_present_rules(item, config),
        false => bird::under_present_rules(item, config),
    }
}

/// What goes to its upstream for one request, as JSON.
pub fn export(item: &Item) -> Vec<u8> {
    match item.request.upstream.is_smtp() {
        true => smtp::export(item),
        false => bird::request_bytes(item),
    }
}
