//! The page at `/`.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::response::{Html, Response};
use bytesize::ByteSize;
use maud::{Markup, html};

use super::markup::{advice, age, banner, cell, document, live, untrusted};
use super::{explain, inbox, plot, search};
use crate::admin::entry::Entry;
use crate::admin::format::{counted, figure, span};
use crate::admin::http_state::HttpState;
use crate::admin::queue::preview;
use crate::admin::status::{Cluster, Status};
use crate::admin::upstreams::Upstream;
use crate::mail::Route;

const ROWS: usize = 10;
const REFRESH_SECONDS: u64 = 5;

pub async fn show(State(http): State<Arc<HttpState>>, RawQuery(query): RawQuery) -> Response {
    let is_live = query.as_deref() != Some("still");
    http.answer(move |http| render(http, is_live).map(Html)).await
}

fn render(http: &HttpState, is_live: bool) -> anyhow::Result<String> {
    let status = http.status()?;
    let [pending, stuck] = preview(&http.control.engine, ROWS)?;
    let mut trend = http.trend.lock().clone();
    trend.note(&status);
    let (queue, activity) = (&status.queue, status.activity());
    let aside = html! {
        span id="live-activity" data-live { span class={ "tag " (activity) } { (activity) } }
        @if status.sandbox { span.tag { "sandbox: nothing leaves this machine" } }
        span.tag.failed id="stale" hidden role="alert" { "not current: the relay does not answer" }
        span.about id="live-about" data-live {
            "version " (status.version) " · up " (span(status.uptime_seconds.unwrap_or(0))) " · "
            @if is_live { a href="/?still" { "stop refreshing" } } @else { a href="/" { "refresh" } }
        }
    };
    let failed = Listing {
        id: "failed",
        heading: "Failed",
        which: "newest",
        total: queue.failed + queue.parked,
        command: "queue list --state failed,parked",
    };
    let waiting = Listing {
        id: "waiting",
        heading: waiting_for(&status),
        which: "oldest",
        total: queue.pending,
        command: "queue list",
    };
    let body = html! {
        (live("concerns", html! {
            @for concern in &status.concerns() { (banner(concern)) }
        }))
        (live("figures", html! {
            (figures(&status))
            @if status.sole_upstream().is_none() { (upstreams(&status)) }
        }))
        (live("hints", html! {
            @for note in status.delivery_notes() { p.banner.hint { (untrusted(&note)) } }
            @for hint in status.batching_advice() { p.banner.hint { (advice(&hint)) } }
        }))
        (search::form(&Default::default()))
        (live("inbox", html! { @if let Some(sandbox) = &http.sandbox { (inbox::newest(sandbox)) } }))
        (live("plots", plot::plots(&trend, &status)))
        (live("cluster", html! { @if let Some(cluster) = &status.cluster { (peers(cluster)) } }))
        (live("failed", html! { @if !stuck.is_empty() { (failed.table(&stuck, &status)) } }))
        (live("waiting", waiting.table(&pending, &status)))
    };
    let title = format!("bird-relay: {activity}, {} waiting", figure(queue.pending));
    Ok(document(&title, is_live.then_some(REFRESH_SECONDS), aside, body))
}

fn tile(label: &str, value: String, detail: String) -> Markup {
    html! { div.card { dt { (untrusted(label)) } dd.figure { (value) } dd { (detail) } } }
}

fn figures(status: &Status) -> Markup {
    let Status { queue, spool, .. } = status;
    let oldest = queue.oldest.as_ref().map(|oldest| span(oldest.age_seconds));
    let room = format!("of {}; {} free", ByteSize(spool.max_bytes), ByteSize(spool.free_bytes));
    html! {
        dl.figures {
            (tile("Waiting", figure(queue.pending), oldest.map_or("nothing to send".into(), |age| format!("the oldest for {age}"))))
            @if let Some(sole) = status.sole_upstream() { (pace(status, sole)) }
            (tile("Spool", ByteSize(spool.counted_bytes()).to_string(), room))
        }
    }
}

/// The tiles for the time to drain and the quota.
fn pace(status: &Status, upstream: &Upstream) -> Markup {
    let Upstream { pending, postponed, drain, quota, batching, .. } = upstream;
    let drained = drain.drained_in_seconds.filter(|_| pending > postponed);
    let basis = match drained {
        None => status.outlook(upstream),
        Some(_) if drain.paused => "after the drain resumes".into(),
        Some(_) if batching.in_use => "at the quota's pace, with batches".into(),
        Some(_) => "at the quota's pace".into(),
    };
    html! {
        (tile("Time to drain", drained.map_or("–".into(), span), basis))
        @for policy in quota {
            @let limit = policy.allowance().map_or("limit unknown".into(), |it| format!("of {it}"));
            @let reset = policy.resets_in_seconds.map(|s| format!("; resets in {}", span(s)));
            (tile(
                &format!("{} left", policy.policy),
                policy.remaining.map_or("–".into(), figure),
                limit + reset.as_deref().unwrap_or("; no reading yet"),
            ))
        }
        @if quota.is_empty() { (tile("Quota", "–".into(), "Bird names it with the first send".into())) }
    }
}

fn upstreams(status: &Status) -> Markup {
    html! {
        section.card id="upstreams" {
            h2 { "Upstreams" }
            table {
                thead { tr {
                    th { "Name" } th.narrow { "Kind" } th.state { "State" } th.state { "Waiting" }
                    th { "Drained" } th.subject { "Quota" }
                } }
                @for upstream in &status.upstreams {
                    @let activity = status.activity_of(upstream.drain.paused, upstream.pending);
                    tbody { tr {
                        td data-label="Name" { (upstream.name) }
                        td data-label="Kind" { (upstream.kind) }
                        td data-label="State" { span class={ "tag " (activity) } { (activity) } }
                        td data-label="Waiting" { (figure(upstream.pending)) }
                        td data-label="Drained" { (status.outlook(upstream)) }
                        td data-label="Quota" { @for policy in &upstream.quota { div { (untrusted(&policy.policy)) ": " (policy.standing()) } } }
                    } }
                }
            }
        }
    }
}

/// The reason that waiting mail shares. A request with one of its own shows that too.
fn waiting_for(status: &Status) -> &'static str {
    let in_line = status.queue.waiting + status.queue.held > 0;
    match (in_line, status.drain.paused, status.quota.is_empty()) {
        _ if status.sole_upstream().is_none() => "Waiting",
        (true, true, _) => "Waiting for the pause to end",
        (true, false, false) => "Waiting for the quota",
        _ => "Waiting",
    }
}

/// The oldest or the newest (`which`) of `total` requests. `command` lists them all.
struct Listing {
    id: &'static str,
    heading: &'static str,
    which: &'static str,
    total: u64,
    command: &'static str,
}

impl Listing {
    fn table(&self, entries: &[Entry], status: &Status) -> Markup {
        html! {
            section.card id=(self.id) {
                h2 {
                    (self.heading)
                    @if self.total > entries.len() as u64 {
                        small {
                            "the " (self.which) " " (entries.len()) " of " (figure(self.total)) "; "
                            a href={ "/search?status=" (self.id) } { "list them" } ", or run "
                            (advice(&status.command(self.command)))
                        }
                    }
                }
                @if entries.is_empty() { p.quiet { "Nothing is waiting." } } @else {
                    table {
                        thead { tr {
                            th.id { "Id" } th.status { "State" } th.narrow { "Age" }
                            th { "From" } th { "To" } th.subject { "Subject" }
                        } }
                        @for entry in entries { (row(entry, status)) }
                    }
                }
            }
        }
    }
}

fn row(entry: &Entry, status: &Status) -> Markup {
    let ((to, more), state) = (entry.addressee(), entry.state.into());
    html! {
        tbody {
            tr {
                td data-label="Id" { a href={ "/message/" (entry.id) } { code { (entry.id) } } }
                td data-label="State" {
                    (explain::tag(state))
                    @if entry.upstream != Route::DEFAULT_NAME { " " small { (entry.upstream) } }
                }
                td data-label="Age" { (age(entry.accepted)) }
                (cell("From", &entry.from))
                (cell("To", &format!("{to}{more}")))
                (cell("Subject", &entry.subject))
            }
            @if let Some(error) = &entry.error {
                tr { td.reason colspan="6" {
                    (untrusted(error))
                    (explain::remedy(state, entry.status_code.as_deref(), &entry.id, status))
                } }
            }
        }
    }
}

fn peers(cluster: &Cluster) -> Markup {
    html! {
        section.card id="cluster" {
            h2 {
                "Cluster"
                @if cluster.redis_up { small { (counted(cluster.peers.len() as u64, "relay")) " on one quota" } }
            }
            @if !cluster.redis_up { p.quiet { "Redis is unavailable, so the peers are unknown." } } @else {
                table {
                    thead { tr { th { "Relay" } th { "Backlog" } th { "Contact" } } }
                    @for peer in &cluster.peers {
                        tbody { tr { (cell("Relay", &peer.name)) td data-label="Backlog" { (figure(peer.backlog)) } td data-label="Contact" { (peer.presence()) } } }
                    }
                }
            }
        }
    }
}
