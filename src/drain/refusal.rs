//! Saves what can be saved of a request that Bird refused: the message without a header, or the
//! recipients that Bird did not object to.

use std::time::Duration;

use tracing::{info, warn};

use super::attempt::Attempt;
use super::postponed::SETTING_REFUSED;
use super::{Drain, Scene};
use crate::bird::{Refusal, Target, wire};
use crate::mail::Field;
use crate::quota::{Endpoint, Pace};
use crate::spool::{Cause, Manifest, Record, Result};

/// Starts the error of a request that holds some of the recipients among whom Bird refused one.
pub const SOME_REFUSED: &str = "Bird refused some of the recipients";

impl Drain {
    /// Leaves in the attempt only the members of a batch that are to go again as they are.
    pub(super) fn refused(
        &mut self,
        scene: &mut Scene,
        attempt: &mut Attempt,
        refusal: &Refusal,
        manifests: &[Manifest],
    ) -> Result<()> {
        let alone = attempt.records.len() == 1;
        let targets_of = |index: usize| -> Vec<&Target> {
            let about = |item: &Option<usize>| alone || *item == Some(index);
            refusal
                .targets
                .iter()
                .filter(|(item, _)| about(item))
                .map(|(_, target)| target)
                .collect()
        };
        if attempt.ticket.endpoint == Endpoint::Send {
            self.batching.acquit(scene.spool, attempt.records[0].key())?;
        } else if refusal.targets.iter().all(|(item, _)| item.is_none_or(|i| i >= manifests.len()))
        {
            let (requests, reason) = (attempt.records.len(), &refusal.reason);
            info!(requests, reason, "Bird refused a batch without naming the item; splitting it");
            self.batching.suspect(attempt.records.iter().map(Record::key).collect());
            return Ok(());
        }
        let records = std::mem::take(&mut attempt.records);
        for (index, (record, manifest)) in records.iter().zip(manifests).enumerate() {
            let targets = targets_of(index);
            if !alone && targets.is_empty() {
                attempt.records.push(record.clone());
                continue;
            }
            // Bird would have replayed an earlier success, unless it has forgotten the key.
            let doubt = attempt.earlier_doubt.filter(|_| attempt.look_up);
            let key = scene.spool.new_key();
            let record = scene.spool.update(record, |record| {
                record.doubt = doubt;
                record.leave_batch(key);
            });
            for saved in self.salvage(scene, &record, manifest, &targets, &refusal.reason)? {
                match attempt.pace {
                    Pace::AtOnce => scene.spool.admitted.push(saved.flow, saved.key()),
                    Pace::Spread => scene.spool.backlog.push(saved.flow, saved.key()),
                }
            }
        }
        Ok(())
    }

    /// Fails what Bird will not take, and gives the requests that are worth sending.
    fn salvage(
        &mut self,
        scene: &mut Scene,
        record: &Record,
        manifest: &Manifest,
        targets: &[&Target],
        reason: &str,
    ) -> Result<Vec<Record>> {
        if targets.contains(&&Target::Setting) {
            self.postpone(scene, record, format!("{SETTING_REFUSED}: {reason}"), Duration::ZERO);
            return Ok(Vec::new());
        }
        let headers = named_headers(manifest, targets) & !record.dropped_headers;
        let named = named_recipients(record, manifest, targets);
        let unnamed = targets.contains(&&Target::SomeRecipient);
        let sender = targets.contains(&&Target::Sender);
        if sender {
            self.batching.bar(record.flow);
        }
        let whole = sender || targets.contains(&&Target::Other);
        if whole || (headers == 0 && named.is_empty() && !unnamed) {
            self.fail(scene, record, Cause::Refused, reason.to_owned())?;
            return Ok(Vec::new());
        }
        for (_, (header, _)) in
            manifest.headers.iter().enumerate().filter(|(i, _)| headers >> i & 1 == 1)
        {
            warn!(id = %record.id, part = record.part, header, "Bird refused a header; sending without it");
        }
        let record = scene.spool.update(record, |record| {
            record.dropped_headers |= headers;
            // Whatever had postponed it has passed.
            record.error = unnamed.then(|| format!("{SOME_REFUSED}: {reason}"));
        });
        let all: Vec<u16> = record.indexes().collect();
        let refused = if unnamed && all.len() == 1 { all.clone() } else { named };
        let others: Vec<u16> =
            all.iter().copied().filter(|index| !refused.contains(index)).collect();
        let mut shares = match unnamed && refused.is_empty() {
            true => narrow_down(manifest, others),
            false => vec![others],
        };
        shares = shares.into_iter().flat_map(|share| with_a_to(manifest, share)).collect();
        shares.extend(refused.iter().map(|index| vec![*index]));
        let mut saved = Vec::new();
        for record in scene.spool.split(&record, &shares) {
            if refused.contains(&record.part) {
                self.fail(scene, &record, Cause::RecipientRefused, reason.to_owned())?;
            } else {
                saved.push(record);
            }
        }
        Ok(saved)
    }
}

/// As bits by their index in the manifest.
fn named_headers(manifest: &Manifest, targets: &[&Target]) -> u32 {
    let named = |header: &str| {
        targets.iter().any(|target| {
            // `headers` alone objects to them as a whole.
            matches!(target, Target::Header(name) if name.is_empty() || name.eq_ignore_ascii_case(header))
        })
    };
    let headers = manifest.headers.iter().take(u32::BITS as usize).enumerate();
    headers.filter(|(_, (header, _))| named(header)).map(|(index, _)| 1 << index).sum()
}

fn named_recipients(record: &Record, manifest: &Manifest, targets: &[&Target]) -> Vec<u16> {
    let mut seen = [0; 3];
    let mut named = |field: Field| {
        seen[field as usize] += 1;
        targets.contains(&&Target::Recipient(field, seen[field as usize] - 1))
    };
    let fields = wire::fields(&record.recipients(manifest));
    record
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
