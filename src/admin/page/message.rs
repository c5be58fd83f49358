//! The page at `/message/ID`: one message, with each recipient's timeline.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{Html, Response};
use maud::{Markup, html};

use super::markup::{banner, document, untrusted};
use super::{explain, search};
use crate::admin::format::printable;
use crate::admin::http_state::HttpState;
use crate::admin::status::Status;
use crate::admin::trace::{TracePage, TraceRequest, Traced};
use crate::admin::when::{Dates, local};
use crate::queue::QueueId;

pub async fn show(State(http): State<Arc<HttpState>>, Path(id): Path<String>) -> Response {
    http.answer(move |http| {
        let TracePage { found, notes, .. } = id.parse().map_or(Ok(TracePage::default()), |id| find(http, id))?;
        let (status, aside) = (http.status()?, html! { a.about href="/search" { "find mail" } });
        let Some(first) = found.first() else {
            let body = html! { (search::form(&Default::default())) p.banner { (untrusted(&status.nothing_traced(&id, Dates::default()))) } };
            return Ok((StatusCode::NOT_FOUND, Html(document("bird-relay: no such mail", None, html! {}, body))));
        };
        let is_in_line = found.iter().any(|it| explain::is_in_line(it.status));
        let body = html! {
            @for concern in status.concerns().iter().filter(|it| it.is_blocking && is_in_line) { (banner(concern)) }
            @for note in notes { p.banner { "Note: " (untrusted(&note)) "." } }
            section.card {
                h1 dir="auto" { (printable(&first.subject)) }
                dl.facts {
                    @for (label, value) in first.facts().filter(|(label, _)| *label != "Subject") { dt { (label) } dd { (untrusted(&value)) } }
                }
            }
            @for traced in &found { (recipient(traced, &id, &status)) }
        };
        Ok((StatusCode::OK, Html(document(&first.subject, None, aside, body))))
    })
    .await
}

fn find(http: &HttpState, id: QueueId) -> anyhow::Result<TracePage> {
    let mut request = TraceRequest {
        query: id.to_string(),
        period: Dates::default().period(),
        limit: usize::MAX,
        asks_bird: true,
        rows: None,
    };
    let mut all = http.control.trace(request.clone())?;
    // Aliases and copies can make more recipients than one page has.
    while let Some(rest) = all.rest.take() {
        (request.rows, request.asks_bird) = (Some(rest), false);
        let earlier = http.control.trace(request.clone())?;
        all.found.splice(..0, earlier.found);
        all.rest = earlier.rest;
    }
    Ok(all)
}

fn recipient(traced: &Traced, id: &str, relay: &Status) -> Markup {
    html! {
        section.card.recipient {
            h2 {
                span {
                    (untrusted(&traced.recipient))
                    @if let Some(original) = &traced.original_recipient { " " small { "for " (untrusted(original)) } }
                }
                (explain::tag(traced.status))
            }
            p { (explain::meaning(traced.status)) }
            @if let Some(reason) = traced.untold_reason() { p.reason { (untrusted(reason)) } }
            (explain::remedy(traced.status, traced.status_code.as_deref(), id, relay))
            ol.timeline {
                @for step in &traced.steps {
                    li { time datetime=(step.time) { (local(step.time)) } strong { (step.step) } (untrusted(&traced.detail(step))) }
                }
            }
        }
    }
}
