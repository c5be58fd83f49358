//! Saves what can be saved of a request that Bird refused: the message without a header or with
//! mended settings, or the recipients that Bird did not object to.

use serde_json::json;

use super::answer::{Objection, Target};
use super::payload::{Edits, Headers, parts};
use super::wire;
use crate::config::Config;
use crate::convert::Tag;
use crate::mail::{Field, Refusal};
use crate::queue::{Edit, Manifest, Request};
use crate::upstream::contract::{Answer, Decision, Item, Outcome};
use crate::upstream::present_rules::{PresentRules, judged_by};

/// The fields that come from the configuration and not from the client.
const SETTINGS: [&str; 2] = ["ip_pool_id", "tags"];

/// `items` are those of the call that drew the `objection`.
pub(super) fn decide(
    objection: &Objection,
    items: &[Item],
    is_batch: bool,
    config: &Config,
) -> Answer {
    let names_item = |(index, _): &(Option<usize>, _)| index.is_some_and(|at| at < items.len());
    if is_batch && !objection.targets.iter().any(names_item) {
        return Answer::BatchRefused(objection.reason.clone());
    }
    let decide = |(index, item)| {
        let about =
            objection.targets.iter().filter(|(at, _)| items.len() == 1 || *at == Some(index));
        let targets: Vec<&Target> = about.map(|(_, target)| target).collect();
        (items.len() == 1 || !targets.is_empty())
            .then(|| decide_one(objection, &targets, item, config))
    };
    Answer::Decided(items.iter().enumerate().map(decide).collect())
}

fn decide_one(
    objection: &Objection,
    targets: &[&Target],
    item: &Item,
    config: &Config,
) -> Decision {
    let (Item { request, manifest, .. }, reason) = (item, &objection.reason);
    if targets.contains(&&Target::Setting) {
        return with_present_settings(item, config).unwrap_or_else(|| {
            let reason = format!("Bird refuses its ip_pool_id or tags: {reason}");
            Decision::whole(request, Outcome::Postponed(reason))
        });
    }
    let (headers, mut edits) = (parts(&item.payload).0, Edits::of(request));
    let dropped = named_headers(&headers, targets) & !edits.dropped_headers;
    let named = named_recipients(request, manifest, targets);
    let unnamed = targets.contains(&&Target::SomeRecipient);
    let blames_sender = targets.contains(&&Target::Sender);
    let refused = |recipient_only| {
        let status = status(objection, recipient_only, blames_sender).into();
        Outcome::Refused(Refusal { recipient_only, status, reason: reason.clone() })
    };
    if blames_sender
        || targets.contains(&&Target::Other)
        || (dropped == 0 && named.is_empty() && !unnamed)
    {
        return Decision { blames_sender, ..Decision::whole(request, refused(false)) };
    }
    edits.dropped_headers |= dropped;
    let dropped = headers.iter().enumerate().filter(|(index, _)| dropped >> index & 1 == 1);
    let changes = dropped.map(|(_, (name, _))| Edit::HeaderDropped(name.clone()));
    let all: Vec<u16> = request.indexes().collect();
    // Stand-ins in one request are all the same address.
    let is_one_address =
        all.len() == 1 || manifest.recipients_of(request).iter().all(|it| it.is_stand_in());
    let culprits =
        if is_one_address && (unnamed || !named.is_empty()) { all.clone() } else { named };
    let others: Vec<u16> = all.into_iter().filter(|index| !culprits.contains(index)).collect();
    let others =
        if unnamed && culprits.is_empty() { narrow_down(manifest, others) } else { vec![others] };
    let again =
        Outcome::Again(unnamed.then(|| format!("Bird refused some of the recipients: {reason}")));
    let others = others.into_iter().flat_map(|share| with_a_to(manifest, share));
    let mut shares: Vec<_> = others.map(|share| (share, again.clone())).collect();
    shares.extend(culprits.into_iter().map(|index| (vec![index], refused(true))));
    Decision { shares, edits: Some((edits.encode(), changes.collect())), blames_sender }
}

/// RFC 3463's code for the cause, by which a list server tells a dead member from a fault of its own.
fn status(objection: &Objection, recipient_only: bool, blames_sender: bool) -> &'static str {
    match objection.code.as_str() {
        "E04006" => "5.1.8",
        _ if blames_sender => "5.1.7",
        "E04011" if recipient_only => "5.1.2",
        _ if recipient_only => "5.1.3",
        _ if objection.status == 413 => "5.3.4",
        _ => "5.6.0",
    }
}

/// The request with the settings that its sender has now, if the configuration has changed them.
fn with_present_settings(
    Item { request, manifest, payload }: &Item,
    config: &Config,
) -> Option<Decision> {
    let ((headers, content), to) = (parts(payload), judged_by(request, manifest)?);
    let own = manifest.summary.origin.listener;
    let settings_at = |listener| {
        let mut summary = manifest.summary.clone();
        summary.origin.listener = listener;
        let (_, rules) = PresentRules::new(&summary, &headers, config).towards(to);
        let (options, _) = rules.send_options();
        let tags =
            Vec::from_iter(options.tags.into_iter().map(|(name, value)| Tag { name, value }));
        [json!(options.ip_pool_id), json!((!tags.is_empty()).then_some(tags))]
    };
    let mut listeners = config.listener.iter().map(|listener| Some(listener.address));
    // Its listener may be gone, or not known, as in mail of format 1. While any listener would give
    // it the settings that it has, they are not taken to be mended.
    let kept = SETTINGS.map(|name| Edits::of(request).field(content, name));
    let present = match listeners.clone().any(|listener| listener == own) {
        true => settings_at(own),
        false if listeners.clone().any(|listener| settings_at(listener) == kept) => return None,
        false => {
            settings_at(listeners.next().filter(|_| config.listener.len() == 1).unwrap_or(own))
        }
    };
    let (mut edits, mut changes) = (Edits::of(request), Vec::new());
    for (name, value) in SETTINGS.into_iter().zip(present) {
        if value != edits.field(content, name) {
            edits.fields.insert(name.into(), value);
            changes.push(Edit::SettingRenewed(name.into()));
        }
    }
    let edits = (!changes.is_empty()).then(|| (edits.encode(), changes))?;
    Some(Decision { edits: Some(edits), ..Decision::whole(request, Outcome::Again(None)) })
}

/// As bits by their index in the payload.
fn named_headers(headers: &Headers, targets: &[&Target]) -> u32 {
    let named = |header: &str| {
        targets.iter().any(|target| {
            // `headers` alone objects to them as a whole.
            matches!(target, Target::Header(name) if name.is_empty() || name.eq_ignore_ascii_case(header))
        })
    };
    let headers = headers.iter().take(u32::BITS as usize).enumerate();
    headers.filter(|(_, (header, _))| named(header)).map(|(index, _)| 1 << index).sum()
}

fn named_recipients(request: &Request, manifest: &Manifest, targets: &[&Target]) -> Vec<u16> {
    let mut seen = [0; 3];
    let mut named = |field: Field| {
        seen[field as usize] += 1;
        targets.contains(&&Target::Recipient(field, seen[field as usize] - 1))
    };
    let fields = wire::fields(&manifest.recipients_of(request));
    request
        .indexes()
        .zip(fields)
        .filter(|(_, field)| named(*field))
        .map(|(index, _)| index)
        .collect()
}

/// Divides recipients among whom Bird refused somebody. Those at the reserved domains that Bird is
/// known to refuse are tried apart; with no such lead, or nothing else, it is half and half.
fn narrow_down(manifest: &Manifest, indexes: Vec<u16>) -> Vec<Vec<u16>> {
    let reserved = |index: &u16| {
        let email = manifest.recipients[usize::from(*index)].mailbox.email.to_lowercase();
        let mut labels = email.rsplit(['.', '@']);
        matches!(
            (labels.next(), labels.next()),
            (Some("test" | "example" | "invalid" | "localhost"), _)
                | (Some("com" | "net" | "org" | "edu"), Some("example"))
                | (Some("com"), Some("test"))
        )
    };
    let (suspects, others): (Vec<u16>, Vec<u16>) =
        indexes.iter().partition(|index| reserved(index));
    if suspects.is_empty() || others.is_empty() {
        return indexes.chunks(indexes.len().div_ceil(2)).map(<[u16]>::to_vec).collect();
    }
    vec![others, suspects]
}

/// Blind recipients with no visible one to travel with get a request each.
fn with_a_to(manifest: &Manifest, share: Vec<u16>) -> Vec<Vec<u16>> {
    match share.iter().all(|index| manifest.recipients[usize::from(*index)].field == Field::Bcc) {
        true => share.into_iter().map(|index| vec![index]).collect(),
        false => vec![share],
    }
}
