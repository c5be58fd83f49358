//! A line in the log for each event that an operator may want to find.

use tracing::{debug, error, info, warn};

use crate::mail::{Route, Status};
use crate::queue::{Affected, Cause, Deferral, Delivery, Edit, Ending, Event, Label, UpstreamNews};
use crate::rules::Brake;

/// Logs a line about a request. It ends with all that one might grep for.
macro_rules! about {
    ($level:ident, $affected:expr, $text:expr $(, $($fields:tt)+)?) => {{
        let Affected { request, manifest, .. } = $affected;
        let summary = manifest.as_ref().map(|manifest| &manifest.summary);
        let mail_from = summary.map(|summary| summary.mail_from.as_str());
        let from = request.new_from.as_deref().or(summary.map(|summary| summary.from.as_str()));
        $level!(
            id = %request.message,
            part = request.part,
            $($($fields)+,)?
            upstream = %request.upstream,
            to = manifest.as_ref().map(|manifest| {
                let recipients = manifest.recipients_of(request).into_iter();
                Vec::from_iter(recipients.map(|it| it.mailbox.email.as_str())).join(" ")
            }),
            mail_from,
            from = from.filter(|_| from != mail_from),
            message_id = summary.and_then(|summary| summary.message_id.as_deref()),
            "{}",
            $text
        )
    }};
}

pub fn write(event: &Event) {
    match event {
        Event::Deferred { requests, why, reason, .. } => requests
            .iter()
            .enumerate()
            .for_each(|(nth, it)| deferred(it, (nth, requests.len()), *why, reason)),
        Event::Edited { request: Label { id, part }, edit } => match edit {
            Edit::HeaderDropped(header) => {
                warn!(%id, part, header, "Bird refused a header; sending without it")
            }
            Edit::SettingRenewed(setting) => {
                info!(%id, part, setting, "sending with the setting as it is now")
            }
            Edit::SenderRenewed(from) => info!(%id, part, from, "sending as the rules now say"),
        },
        Event::MayDuplicate { upstream, request: Label { id, part }, why } => {
            let when = if upstream.is_smtp() { "" } else { " after long ambiguity" };
            warn!(%id, part, %upstream, why, "sending again{when}; it may be a duplicate")
        }
        Event::Failed(it) => failed(it),
        Event::Retried(it) => about!(info, &**it, "retried by the operator"),
        Event::Braked(Brake { rule, over, whose, has_just_tripped: true, .. }) => {
            warn!(rule, whose, over = over.name(), "a rule's limit has tripped")
        }
        Event::Quarantined(it) => match it.request.quarantined_by() {
            Some(rule) => about!(info, &**it, "quarantined", rule),
            None => about!(info, &**it, "quarantined by the operator"),
        },
        Event::Released(it) => about!(info, &**it, "released by the operator"),
        Event::Ended(it, ending) => ended(it, ending),
        Event::Learned(delivery) => learned(delivery),
        Event::ReleasedUnchecked(messages) => {
            warn!(messages, "sending mail unchecked; if a peer has it too, that is a duplicate")
        }
        Event::Upstream { upstream, news } => upstream_news(upstream, news),
        // The server logs each verdict, with what it knows of the client.
        Event::Answered(_) | Event::Kept(_) | Event::NotKept(_) => {}
        Event::Braked(_) | Event::Called(_) | Event::Receipt { .. } => {}
    }
}

/// For the `nth` of the `requests` in one call. What is about a batch as a whole is said once.
fn deferred(it: &Affected, (nth, requests): (usize, usize), why: Deferral, reason: &str) {
    let (id, part) = (it.request.message, it.request.part);
    match why {
        Deferral::NotRun => about!(info, it, "deferred", requests, reason),
        Deferral::Unreadable => about!(warn, it, "deferred", reason),
        Deferral::Throttled => {
            about!(info, it, "throttled; waiting for the quota", requests, reason)
        }
        Deferral::Ambiguous => {
            let how = if it.request.upstream.is_smtp() { "" } else { " under the same key" };
            about!(warn, it, format_args!("no clear answer; will try again{how}"), requests, reason)
        }
        Deferral::Postponed { wait, .. } => {
            about!(warn, it, "postponed; other mail goes on", reason, seconds = wait.as_secs())
        }
        _ if nth > 0 => {}
        Deferral::KeySpent => debug!(%id, part, "Bird replayed a refusal; sending under a new key"),
        Deferral::BatchSplit { capped: true } => {
            info!(requests, reason, "a batch met a cap; splitting it")
        }
        Deferral::BatchSplit { capped: false } => {
            info!(requests, reason, "Bird refused a batch without naming the item; splitting it")
        }
        Deferral::BatchBrokenUp => {
            warn!(%id, requests, "this batch alone gets no answer; its messages go singly")
        }
    }
}

fn failed(it: &Affected) {
    let reason = it.request.error.as_deref();
    match it.request.failure().map(|failure| &failure.cause) {
        Some(Cause::Parked) => about!(error, it, "parked for the operator", reason),
        Some(Cause::Damaged) => about!(error, it, "damaged; set aside", reason),
        Some(Cause::Expired) => {
            let last_error = reason.and_then(|reason| Some(reason.split_once("; last error: ")?.1));
            about!(warn, it, "failed: expired", last_error)
        }
        _ => about!(warn, it, "failed", reason),
    }
}

fn ended(it: &Affected, ending: &Ending) {
    let (attempts, batched) = (it.request.attempts, it.request.batch().is_some());
    match ending {
        Ending::Sent(reply) if it.request.upstream.is_smtp() => {
            about!(info, it, "sent", reply, attempts)
        }
        Ending::Sent(bird_id) => about!(info, it, "sent", %bird_id, attempts, batched),
        Ending::Deleted => about!(info, it, "deleted by the operator"),
        Ending::Discarded(reason) => {
            about!(info, it, "discarded: failed longer ago than spool.keep_failed", reason)
        }
        // Its client's verdict, or the cluster, says so.
        Ending::Withdrawn(_) => {}
    }
}

fn learned(delivery: &Delivery) {
    let Delivery { request: Label { id, part }, upstream, upstream_id: bird_id, summary, .. } =
        delivery;
    let (to, reason, mail_from) = (&delivery.recipient, &delivery.reason, &summary.mail_from);
    let (from, message_id) =
        (Some(&summary.from).filter(|from| *from != mail_from), &summary.message_id);
    match delivery.status {
        Status::Delivered => {
            info!(%id, part, %bird_id, %upstream, to, mail_from, from, message_id, "delivered")
        }
        status => {
            warn!(%id, part, %bird_id, reason, %upstream, to, mail_from, from, message_id, "{} after the send", status.name())
        }
    }
}

fn upstream_news(upstream: &Route, news: &UpstreamNews) {
    let title = upstream.title();
    match news {
        UpstreamNews::Unavailable(reason) => {
            warn!(%upstream, reason, "{title} is unavailable; mail is kept until it is back")
        }
        UpstreamNews::Denied(reason) => {
            let suspects = match upstream.is_smtp() {
                true => "the host's url, its certificate and the login",
                false => "the API key, its scope, the wallet and the region",
            };
            error!(%upstream, reason, "the drain is paused and mail is kept; check {suspects}")
        }
        UpstreamNews::Recovered => {
            info!(%upstream, "{title} is answering again; the drain resumes")
        }
        UpstreamNews::NoBatches(reason) => {
            warn!(%upstream, reason, "batches are unavailable to this key; falling back to single sends")
        }
    }
}
