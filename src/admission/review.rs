//! Takes back the 250 that a message was about to get, if its upstream's first answer calls for that
//! and nothing of the message can have been sent.

use super::decide::IN_TURN;
use super::verdict::Verdict;
use crate::config::OnExhausted::{self, Hold, Refuse};
use crate::queue::{Ending, Queue, QueueId, Request};
use crate::quota::Endpoint;
use crate::scheduler::FirstResult::{self, Capped, Throttled};
use crate::scheduler::Scheduler;

/// `results` are those that came while the client waited.
pub fn review(
    id: QueueId,
    mode: OnExhausted,
    results: &[FirstResult],
    queue: &mut Queue,
    scheduler: &mut Scheduler,
) -> Verdict {
    let requests = Vec::from_iter(queue.requests_of(id.serial()).cloned());
    let accepted = |remark| Verdict::Accepted { id, remark };
    let narrowing = results.iter().find_map(|result| match result {
        FirstResult::Refusal(reason) => reason.clone(),
        _ => None,
    });
    // The client knows nothing of a rule's blind copies, so their fate is not its message's.
    let own = Vec::from_iter(requests.iter().filter(|request| queue.count_addressed(request) > 0));
    let refused = own.iter().find(|request| request.refusal().is_some());
    let Some((first, manifest)) = refused.or(own.first()).zip(queue.manifest(id.serial())) else {
        return accepted(narrowing);
    };
    let (title, now) = (first.upstream.title(), queue.now.running);
    let lanes =
        || scheduler.lanes().filter(|lane| requests.iter().any(|it| it.upstream == lane.route));
    let ledgers = lanes().map(|lane| &lane.quota.ledger);
    let tightest = ledgers.min_by_key(|ledger| ledger.budget(Endpoint::Send, now));
    let retry_after = tightest.map_or(1, |ledger| ledger.hint(now));
    let postponed = own.iter().filter(|it| it.postponed).find_map(|it| it.error.clone());
    let is_whole =
        requests.iter().map(Request::recipient_count).sum::<usize>() == manifest.recipients.len();
    // The operator may have quarantined it meanwhile, so that it is not "to be sent".
    let is_whole = is_whole && !requests.iter().any(Request::is_quarantined);
    let is_unsent = is_whole && requests.iter().all(Request::is_unsent);
    let refused =
        own.iter().filter(|it| it.refusal().is_some()).map(|it| queue.count_addressed(it));
    let is_refused =
        refused.sum::<usize>() == manifest.recipients.iter().filter(|it| !it.is_copy()).count();
    let verdict = match (first.refusal(), mode, results.last(), postponed) {
        (Some(why), ..) if is_refused => Verdict::Refused(title, why.clone()),
        (Some(why), ..) => {
            accepted(Some(format!("{title} refused some of the recipients: {}", why.reason)))
        }
        (_, Hold, Some(Throttled), _) if is_whole => Verdict::Held { id, retry_after },
        (_, Refuse, Some(Throttled), _) if is_unsent => Verdict::Deferred { retry_after },
        (_, Refuse, Some(Capped), Some(reason)) if is_unsent => Verdict::Stalled(reason),
        (.., postponed) => {
            let later = postponed.or_else(|| lanes().find_map(|lane| lane.stalled(queue)));
            accepted(narrowing.or(later.map(|reason| format!("it will be sent later: {reason}"))))
        }
    };
    // A repeat under the same idempotency key may have been told 250 meanwhile.
    let is_promised = requests.iter().any(|request| request.absorbed);
    match verdict {
        Verdict::Accepted { .. } => verdict,
        Verdict::Refused(..) if is_promised => verdict,
        _ if is_promised => accepted(None),
        Verdict::Held { .. } if queue.hold(id) => verdict,
        // A twin has the receipt, so this client must not retry.
        Verdict::Held { .. } => accepted(Some(IN_TURN.into())),
        _ => {
            for request in requests.iter().filter(|it| it.is_unsent() || it.refusal().is_some()) {
                scheduler.remove(request);
                queue.finish(request.id(), Ending::Withdrawn(verdict.reply().to_string()));
            }
            verdict
        }
    }
}
