//! The verdict at the end of DATA.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::brakes::Brakes;
use super::receipts::{Claim, Matches, take_matches};
use super::room::{below_floor, over_limit};
use super::verdict::Verdict;
use crate::clock::Moment;
use crate::config::{self, OnExhausted};
use crate::mail::{Recipient, Refusal};
use crate::queue::{NewMessage, Queue, Request};
use crate::rules::BrakeCheck;
use crate::scheduler::Scheduler;

pub(super) const IN_TURN: &str = "it will be sent as the quota allows";

/// What bears on one submission, besides the message.
#[derive(Default)]
pub struct Admission {
    pub mode: OnExhausted,
    /// No client waits for the reply, so nothing is gained by waiting for the upstream's answer.
    pub is_unattended: bool,
    /// Counts it against the limits of the rules that it matched.
    pub brake: Option<BrakeCheck>,
    /// In a cluster, one for each recipient.
    pub claims: Vec<Claim>,
    /// A peer may have a copy, so this one is not sent before the cluster releases it, or this time.
    pub withhold_until: Option<Moment>,
    /// Set once the message is kept, which a verdict that withdraws it again does not show.
    pub kept: Arc<AtomicBool>,
}

/// `room` is the spool's limits and its disk's free bytes. Also gives whether the message is next to
/// leave, so that its upstream's answer is worth waiting for.
pub fn decide(
    mut message: NewMessage,
    given: Admission,
    (limits, free_bytes): (&config::Spool, u64),
    queue: &mut Queue,
    scheduler: &mut Scheduler,
) -> (Verdict, bool) {
    let Matches { receipts, kept_as, refusals } = take_matches(queue, &mut message, &given.claims);
    let (is_all_known, size) = (message.recipients().all(Recipient::is_copy), message.size());
    let refusal = refusals.iter().min_by_key(|(_, why)| why.recipient_only);
    // What one upstream has refused as a whole, another may have taken.
    let dooms_all = refusal.is_some_and(|(route, why)| {
        !why.recipient_only && message.payloads.iter().all(|payload| payload.upstream == *route)
    });
    let refusal = refusal.map(|(route, why)| (route.title(), why.clone()));
    let full = below_floor(limits, free_bytes, size)
        .or_else(|| over_limit(limits, queue.tally(), message.summary.principal(), size));
    let (mut verdict, is_next) = match (refusal.clone(), kept_as, full) {
        (Some((title, why)), ..) if dooms_all || (is_all_known && kept_as.is_none()) => {
            (Verdict::Refused(title, why), false)
        }
        (_, Some(id), _) if is_all_known => (Verdict::Absorbed { id, remark: None }, false),
        (.., Some(reason)) => (Verdict::Full(reason), false),
        _ => admit(message, given, queue, scheduler),
    };
    // Receipts are spent only together with a 250, so one that spends any cannot be taken back.
    let is_next = is_next && kept_as.is_none() && receipts.is_empty();
    if let Verdict::Accepted { remark, .. } | Verdict::Absorbed { remark, .. } = &mut verdict {
        if let Some((title, Refusal { reason, .. })) = refusal {
            *remark =
                Some(format!("{title} refused {} of the recipients: {reason}", refusals.len()));
        }
        receipts.into_iter().for_each(|(key, receipt)| queue.spend_receipt(key, receipt));
    }
    (verdict, is_next)
}

fn admit(
    message: NewMessage,
    given: Admission,
    queue: &mut Queue,
    scheduler: &mut Scheduler,
) -> (Verdict, bool) {
    let now = queue.now.running;
    // One DATA gets one reply, so the worst of its upstreams and priorities decides.
    let (mut rooms, mut stalled, mut exhausted) = (BTreeMap::new(), None, None);
    for payload in message.payloads.iter().filter(|payload| !payload.recipients.is_empty()) {
        let (lane, flow) =
            (scheduler.lane(&payload.upstream), message.summary.flow(payload.priority));
        let mut room = lane.room_for(flow, now);
        // The client knows nothing of a rule's blind copies, which wait for as long as they must.
        let is_addressed = !payload.recipients.iter().all(Recipient::is_copy);
        if let Some(reason) = lane.stalled(queue) {
            (stalled, room) = (is_addressed.then_some(reason).or(stalled), 0);
        } else if room == 0 && is_addressed {
            exhausted = exhausted.max(Some(lane.quota.ledger.hint(now)));
        }
        rooms.insert((payload.upstream.clone(), flow), room);
    }
    let mut remark = match (stalled, exhausted, given.mode == OnExhausted::Refuse) {
        (Some(reason), _, true) => return (Verdict::Stalled(reason), false),
        (_, Some(retry_after), true) => return (Verdict::Deferred { retry_after }, false),
        (Some(reason), ..) => Some(format!("it will be sent later: {reason}")),
        (None, ..) => exhausted.map(|_| IN_TURN.into()),
    };
    // Only now, so that mail which comes again after a refusal does not count twice.
    let brakes = Brakes::apply(given.brake, &message, queue);
    if let Some(verdict) = brakes.deferral() {
        return (verdict, false);
    }
    // A 452 says that the message will be sent, which is not true of one that is in quarantine.
    let held = exhausted.filter(|_| given.mode == OnExhausted::Hold && brakes.remark().is_none());
    let id = queue.keep(message, held.is_some(), |recipient| brakes.rule_for(recipient));
    given.kept.store(true, Relaxed);
    remark = brakes.remark().or(remark);
    let mut is_next = brakes.remark().is_none();
    for ((route, flow), room) in rooms {
        let is_own = |it: &&Request| it.upstream == route && it.flow == flow && it.is_pending();
        let own = Vec::from_iter(queue.requests_of(id.serial()).filter(is_own));
        if !own.is_empty() {
            is_next &= scheduler.lane(&route).add(&own, room, given.withhold_until, now);
        }
    }
    match held {
        Some(retry_after) => (Verdict::Held { id, retry_after }, false),
        None => (Verdict::Accepted { id, remark }, is_next),
    }
}
