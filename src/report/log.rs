//! A line in the log for each event that an operator may want to find.

use tracing::{debug, error, info, warn};

use crate::mail::Route;
use crate::queue::{Cause, Deferral, Edit, Ending, Event, Label, Request, UpstreamNews};
use crate::rules::Brake;

pub fn write(event: &Event) {
    match event {
        Event::Deferred { upstream, first, requests, why, reason } => {
            deferred(upstream, *first, *requests, *why, reason)
        }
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
        Event::Failed(request) => failed(request),
        Event::Retried(Label { id, part }) => info!(%id, part, "retried by the operator"),
        Event::Braked(Brake { rule, over, whose, has_just_tripped: true, .. }) => {
            warn!(rule, whose, over = over.name(), "a rule's limit has tripped")
        }
        Event::Quarantined { request: Label { id, part }, rule } => match rule {
            Some(rule) => info!(%id, part, rule, "quarantined"),
            None => info!(%id, part, "quarantined by the operator"),
        },
        Event::Released(Label { id, part }) => info!(%id, part, "released by the operator"),
        Event::Ended { request, ending, .. } => ended(request, ending),
        Event::ReleasedUnchecked(messages) => {
            warn!(messages, "sending mail unchecked; if a peer has it too, that is a duplicate")
        }
        Event::Upstream { upstream, news } => upstream_news(upstream, news),
        // The server logs each verdict, with what it knows of the client.
        Event::Answered(_) | Event::Braked(_) | Event::Called(_) | Event::Receipt { .. } => {}
    }
}

fn deferred(
    upstream: &Route,
    Label { id, part }: Label,
    requests: usize,
    why: Deferral,
    reason: &str,
) {
    match why {
        Deferral::NotRun => info!(%id, part, %upstream, requests, reason, "deferred"),
        Deferral::Unreadable => warn!(%id, reason, "deferred"),
        Deferral::Throttled => {
            info!(%id, part, %upstream, requests, reason, "throttled; waiting for the quota")
        }
        Deferral::Ambiguous => {
            let how = if upstream.is_smtp() { "" } else { " under the same key" };
            warn!(%id, part, %upstream, requests, reason, "no clear answer; will try again{how}")
        }
        Deferral::Postponed { wait, .. } => {
            warn!(%id, part, %upstream, reason, seconds = wait.as_secs(), "postponed; other mail goes on")
        }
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

fn failed(request: &Request) {
    let (id, part, reason) = (request.message, request.part, request.error.as_deref());
    let upstream = &request.upstream;
    match request.failure().map(|failure| &failure.cause) {
        Some(Cause::Parked) => error!(%id, part, %upstream, reason, "parked for the operator"),
        Some(Cause::Damaged) => error!(%id, part, reason, "damaged; set aside"),
        Some(Cause::Expired) => {
            let last_error = reason.and_then(|reason| Some(reason.split_once("; last error: ")?.1));
            warn!(%id, part, %upstream, last_error, "failed: expired")
        }
        _ => warn!(%id, part, %upstream, reason, "failed"),
    }
}

fn ended(request: &Request, ending: &Ending) {
    let Request { message: id, part, attempts, upstream, .. } = request;
    match ending {
        Ending::Sent(reply) if upstream.is_smtp() => {
            info!(%id, part, %upstream, reply, attempts, "sent")
        }
        Ending::Sent(bird_id) => {
            info!(%id, part, %bird_id, attempts, batched = request.batch().is_some(), %upstream, "sent")
        }
        Ending::Deleted => info!(%id, part, "deleted by the operator"),
        Ending::Discarded(reason) => {
            info!(%id, part, reason, "discarded: failed longer ago than spool.keep_failed")
        }
        // Its client's verdict, or the cluster, says so.
        Ending::Withdrawn(_) => {}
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
