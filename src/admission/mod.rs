//! Decides what a finished submission is told: receipts, then spool limits, then the quota. The
//! caller sends no reply before the spool has synced the decision.

mod prepare;
mod receipts;
mod verdict;

pub use prepare::prepare;
pub use receipts::{Claim, receipt_keys};
pub use verdict::Verdict;

use crate::clock::Stamp;
use crate::config::{self, OnExhausted};
use crate::drain::{Heard, SOME_REFUSED, why_postponed};
use crate::quota::{Endpoint, Ledger};
use crate::spool::{Cause, Ending, NewMessage, Principal, QueueId, Record, Result, Spool, Tally};

/// An admitted message takes its flow's backlog along, if that is no longer than this. There is
/// room for more only while Bird names no limit, which may end at any moment.
const LONGEST_OVERTAKE: u64 = 4096;

const IN_TURN: &str = "it will be sent as the quota allows";

/// Why one more message of `size` bytes would pass the free-space floor.
pub fn below_floor(limits: &config::Spool, free_bytes: u64, size: u64) -> Option<String> {
    (free_bytes.saturating_sub(size) < limits.min_free.as_u64())
        .then(|| "the spool's disk is nearly full (spool.min_free)".into())
}

/// Why one more message of `size` bytes would pass a limit of the spool's.
pub fn over_limit(
    limits: &config::Spool,
    tally: &Tally,
    principal: Principal,
    size: u64,
) -> Option<String> {
    let (all, own) = (tally.load, tally.load_of(principal));
    let bytes = |limit: bytesize::ByteSize| limit.as_u64();
    let checks = [
        ("max_messages", all.messages + 1, Some(limits.max_messages)),
        ("max_bytes", all.bytes.saturating_add(size.max(1)), Some(bytes(limits.max_bytes))),
        ("max_messages_per_principal", own.messages + 1, limits.max_messages_per_principal),
        (
            "max_bytes_per_principal",
            own.bytes.saturating_add(size.max(1)),
            limits.max_bytes_per_principal.map(bytes),
        ),
    ];
    let passed =
        checks.into_iter().find(|(_, load, limit)| limit.is_some_and(|limit| *load > limit));
    passed.map(|(key, ..)| format!("the spool is full (spool.{key})"))
}

/// What bears on a decision, besides the spool.
pub struct Circumstances<'a> {
    pub mode: OnExhausted,
    pub limits: &'a config::Spool,
    pub ledger: &'a Ledger,
    /// Why mail would not leave now, whatever the quota says.
    pub stalled: Option<String>,
    pub free_bytes: u64,
    /// The other relays' backlogs, each of which takes its turn like a flow.
    pub peer_backlogs: Vec<u64>,
    /// Requests that the other relays have admitted, and the ledger has not counted yet.
    pub peers_admitted: u64,
    pub claims: &'a [Claim],
    pub now: Stamp,
}

pub struct Decision {
    pub verdict: Verdict,
    /// The message leaves at once, so Bird's answer is worth waiting for; see [`review`].
    pub worth_waiting: bool,
}

impl From<Verdict> for Decision {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, worth_waiting: false }
    }
}

pub fn decide(
    spool: &mut Spool,
    mut message: NewMessage,
    given: &Circumstances,
) -> Result<Decision> {
    let matches = receipts::take_matches(spool, &mut message, given.claims, given.now)?;
    if let Some(reason) = matches.refusal {
        return Ok(Verdict::Refused(reason).into());
    }
    let left_out = (matches.refused_recipients.as_ref())
        .map(|(count, reason)| format!("Bird refused {count} of the recipients: {reason}"));
    let mut decision = match (message.recipients.is_empty(), matches.kept_as) {
        (false, _) => admit(spool, message, given),
        (true, Some(id)) => Verdict::Absorbed { id, remark: None }.into(),
        (true, None) => Verdict::Refused(matches.refused_recipients.unwrap_or_default().1).into(),
    };
    if let Verdict::Accepted { remark, .. } | Verdict::Absorbed { remark, .. } =
        &mut decision.verdict
    {
        *remark = left_out.or(remark.take());
        // Receipts are spent only together with a 250, so this one cannot be taken back.
        decision.worth_waiting &= matches.kept_as.is_none();
        for (key, receipt) in matches.receipts {
            spool.spend_receipt(key, receipt, given.now)?;
        }
    }
    Ok(decision)
}

fn admit(spool: &mut Spool, message: NewMessage, given: &Circumstances) -> Decision {
    let Circumstances { mode, limits, ledger, now, .. } = *given;
    let size = message.content.len() as u64;
    let full = below_floor(limits, given.free_bytes, size)
        .or_else(|| over_limit(limits, spool.tally(), message.principal(), size));
    if let Some(reason) = full {
        return Verdict::Full(reason).into();
    }
    let flow = message.flow();
    // Mail that is admitted already will leave first, whichever flow it is of.
    let first = spool.admitted.len() as u64 + given.peers_admitted;
    let budget = ledger.budget(Endpoint::Send, now.running).saturating_sub(first);
    let turns = u64::from(spool.backlog.waiting(flow)) + 1;
    let at_peers: u64 = given.peer_backlogs.iter().map(|backlog| turns.min(*backlog)).sum();
    let room = budget.saturating_sub(spool.backlog.ahead(flow) + at_peers);
    let retry_after = || ledger.hint(now.running);
    let (held, remark) = match (&given.stalled, mode) {
        (Some(reason), OnExhausted::Refuse) => return Verdict::Stalled(reason.clone()).into(),
        (Some(reason), _) => (false, Some(format!("it will be sent later: {reason}"))),
        (None, _) if room > 0 => (false, None),
        (None, OnExhausted::Refuse) => {
            return Verdict::Deferred { retry_after: retry_after() }.into();
        }
        (None, OnExhausted::Queue) => (false, Some(IN_TURN.into())),
        (None, OnExhausted::Hold) => (true, None),
    };
    let records = spool.keep(message, held, now);
    let id = records[0].id;
    let admitted = !held && remark.is_none() && turns <= LONGEST_OVERTAKE;
    let first_of_flow = turns == 1;
    while let Some(older) = admitted.then(|| spool.backlog.pop_flow(flow)).flatten() {
        spool.admitted.push(flow, older);
    }
    // A DATA is admitted as one unit. If it is more requests than fit, the rest take their turn.
    let at_once = match admitted {
        true if records.len() as u64 <= room => records.len(),
        _ => admitted.into(),
    };
    for (index, record) in records.iter().enumerate() {
        let line = if index < at_once { &mut spool.admitted } else { &mut spool.backlog };
        line.push(flow, record.key());
    }
    match held {
        true => Verdict::Held { id, retry_after: retry_after() }.into(),
        false => Decision {
            verdict: Verdict::Accepted { id, remark },
            worth_waiting: admitted && first_of_flow,
        },
    }
}

/// Whether a message has a request left that Bird has not refused.
pub fn is_open(spool: &Spool, id: QueueId) -> Result<bool> {
    Ok(spool.records_of(id)?.iter().any(|record| record.failure.is_none()))
}

/// Whether a message has more requests than it began with. Only a refused recipient causes that,
/// so it shows a refusal while the drain is still narrowing down who it was.
fn was_split(spool: &Spool, records: &[Record]) -> Result<bool> {
    let Some(first) = records.first().filter(|record| record.has_siblings) else {
        return Ok(false);
    };
    let requests = records.len() + spool.finished_of(first.id)?.len();
    Ok(spool.manifest(first).is_ok_and(|manifest| requests > manifest.groups.len()))
}

/// Takes back the 250 that a message of `recipients` was about to get, if Bird's answer calls for
/// it and nothing of the message can have been sent.
pub fn review(
    spool: &mut Spool,
    id: QueueId,
    recipients: usize,
    heard: Option<Heard>,
    given: &Circumstances,
) -> Result<Verdict> {
    let records = spool.records_of(id)?;
    let whole =
        records.iter().map(|r| r.members.count_ones() as usize).sum::<usize>() == recipients;
    let refused = |record: &&Record| {
        record.failure.is_some_and(|f| matches!(f.cause, Cause::Refused | Cause::RecipientRefused))
    };
    let reason = records.iter().find(refused).and_then(|record| record.error.clone());
    let unsent = records.iter().all(|record| record.doubt.is_none() && record.failure.is_none());
    let retry_after = given.ledger.hint(given.now.running);
    let (throttled, capped) = (heard == Some(Heard::Throttled), heard == Some(Heard::Capped));
    let postponed = records.iter().find_map(why_postponed);
    let verdict = match (reason, given.mode) {
        (Some(reason), _) if whole && records.iter().all(|record| refused(&record)) => {
            Verdict::Refused(reason)
        }
        (Some(reason), _) => {
            let remark = Some(format!("{SOME_REFUSED}: {reason}"));
            Verdict::Accepted { id, remark }
        }
        (None, OnExhausted::Hold) if throttled && whole => Verdict::Held { id, retry_after },
        (None, OnExhausted::Refuse) if throttled && whole && unsent => {
            Verdict::Deferred { retry_after }
        }
        (None, OnExhausted::Refuse) if capped && whole && unsent => {
            Verdict::Stalled(postponed.unwrap_or("Bird has capped this mail").to_owned())
        }
        (None, _) if was_split(spool, &records)? => {
            let mut errors = records.iter().filter_map(|record| record.error.as_deref());
            let remark = errors.find(|error| error.starts_with(SOME_REFUSED));
            Verdict::Accepted { id, remark: Some(remark.unwrap_or(SOME_REFUSED).to_owned()) }
        }
        (None, _) => {
            let later = postponed.or(given.stalled.as_deref()).filter(|_| !records.is_empty());
            Verdict::Accepted {
                id,
                remark: later.map(|reason| format!("it will be sent later: {reason}")),
            }
        }
    };
    // A repeat under the same idempotency key may have been told 250 meanwhile.
    let promised = records.iter().any(|record| record.absorbed);
    match &verdict {
        Verdict::Held { .. } | Verdict::Deferred { .. } | Verdict::Stalled(_) if promised => {
            return Ok(Verdict::Accepted { id, remark: None });
        }
        Verdict::Held { .. } => {
            for record in &records {
                // One receipt cannot absorb two clients' retries, so this client must not retry.
                if spool.has_held_twin(record, given.now)? {
                    return Ok(Verdict::Accepted { id, remark: Some(IN_TURN.into()) });
                }
            }
            records.iter().for_each(|record| spool.hold(record, given.now));
        }
        Verdict::Refused(_) | Verdict::Deferred { .. } | Verdict::Stalled(_) if !promised => {
            for record in &records {
                let reason = verdict.reply().to_string();
                spool.finish(record, None, Ending::Withdrawn { reason }, given.now)?;
            }
        }
        _ => {}
    }
    Ok(verdict)
}
