//! The page at `/search`: what `trace` finds, a row for each recipient.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::{Html, Response};
use maud::{Markup, html};

use super::explain;
use super::markup::{cell, document, untrusted};
use super::query::{PAGE_ROWS, Query};
use crate::admin::http_state::HttpState;
use crate::admin::trace::{TracePage, TraceRequest, Traced};
use crate::admin::when::{Dates, local};

/// After this, a search that must read the whole history shows what it has, with a link to go on.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn form(query: &Query) -> Markup {
    query.form("/search", query.status_field(), "Find mail")
}

pub async fn show(
    State(http): State<Arc<HttpState>>,
    extract::Query(query): extract::Query<Query>,
) -> Response {
    http.answer(move |http| {
        let (status, answer) = match query.dates() {
            Ok(dates) => (StatusCode::OK, results(http, &query, dates)?),
            Err(fault) => (StatusCode::BAD_REQUEST, html! { p.banner role="alert" { (fault) } }),
        };
        Ok((
            status,
            Html(document(
                "bird-relay: find mail",
                None,
                html! {},
                html! { (form(&query)) (answer) },
            )),
        ))
    })
    .await
}

fn find(http: &HttpState, query: &Query, dates: Dates) -> anyhow::Result<TracePage> {
    let (began, mut all) = (Instant::now(), TracePage::default());
    let rows = query.before.map(|before| 0..before.max(0));
    let mut request = TraceRequest {
        query: query.q.clone(),
        period: dates.period(),
        limit: PAGE_ROWS,
        asks_bird: false,
        rows,
    };
    loop {
        let page = http.control.trace(request.clone())?;
        all.found.extend(page.found.into_iter().filter(|it| query.admits(it.status)));
        all.notes.extend(page.notes);
        (request.limit, request.rows) = (PAGE_ROWS - all.found.len(), page.rest);
        if request.limit == 0 || request.rows.is_none() || began.elapsed() > PATIENCE {
            return Ok(TracePage { rest: request.rows, ..all });
        }
    }
}

fn results(http: &HttpState, query: &Query, dates: Dates) -> anyhow::Result<Markup> {
    let TracePage { found, rest, notes, .. } = find(http, query, dates)?;
    let nothing = match (&rest, query.before) {
        (Some(_), _) => "Nothing so far. Older mail has not been searched yet.".into(),
        (None, Some(_)) => "Nothing older matches.".into(),
        (None, None) => http.status()?.nothing_traced(&query.q, dates),
    };
    Ok(html! {
        @for note in notes { p.banner { "Note: " (note) "." } }
        section.card id="found" {
            h2 { "Mail" small { "newest first, a row for each recipient" } }
            @if found.is_empty() {
                p.quiet { (untrusted(&nothing)) }
                p.quiet { "To find a recipient by a part of the address, use a star, as in " code { "ann*@*" } "." }
            } @else {
                table {
                    thead { tr { th.wide { "Subject" } th { "To" } th { "From" } th.time { "Accepted" } th.status { "Status" } } }
                    @for traced in &found { (row(traced)) }
                }
            }
            (query.paging("/search", rest.map(|rest| rest.end)))
        }
    })
}

fn row(traced: &Traced) -> Markup {
    let subject =
        untrusted(if traced.subject.is_empty() { "(not known)" } else { &traced.subject });
    let sender = Some(&traced.from).filter(|from| !from.is_empty()).or(traced.mail_from.as_ref());
    html! {
        tbody {
            tr {
                td data-label="Subject" {
                    @if let Some(id) = &traced.id { a href={ "/message/" (id) } { (subject) } } @else { (subject) }
                }
                (cell("To", &traced.recipient))
                (cell("From", sender.map_or("", String::as_str)))
                td data-label="Accepted" { (local(traced.accepted)) }
                td data-label="Status" { (explain::tag(traced.status)) }
            }
            @if let Some(reason) = &traced.reason { tr { td.reason colspan="5" { (untrusted(reason)) } } }
        }
    }
}
