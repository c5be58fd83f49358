//! The status page and the sandbox's inbox. They have no script and load nothing. All text from
//! outside goes through maud, which escapes it.

mod inbox;
mod overview;
mod plot;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::format::printable;
use super::http_state::HttpState;

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'\
                    %3E%3Cpath d='M1 8 15 1 11 15 7 10z' fill='%232563c9'/%3E%3C/svg%3E";

pub fn routes() -> Router<Arc<HttpState>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/inbox/{id}", get(inbox::show))
        .route("/inbox/{id}/html", get(inbox::html_part))
        .route("/inbox/{id}/request", get(inbox::request))
        .route("/inbox/{id}/files/{index}", get(inbox::attachment))
}

/// `refresh` is in seconds. `aside` stands beside the name.
fn document(title: &str, refresh: Option<u64>, aside: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if let Some(seconds) = refresh { meta http-equiv="refresh" content=(seconds); }
                title { (printable(title)) }
                link rel="icon" href=(ICON);
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { a.name href="/" { "bird-relay" } (aside) }
                main { (body) }
            }
        }
    };
    page.into_string()
}

/// Text from outside, which cannot change the direction of what is around it.
fn foreign(text: &str) -> Markup {
    html! { bdi { (printable(text)) } }
}

/// A table cell that is cut to fit, and shows all when pointed at.
fn cell(text: &str) -> Markup {
    html! { td title=(printable(text)) { (foreign(text)) } }
}

/// The relay's own advice, in which commands stand between backticks.
fn advice(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

fn age(since: jiff::Timestamp) -> String {
    let seconds = jiff::Timestamp::now().as_second() - since.as_second();
    super::format::span(seconds.max(0).unsigned_abs())
}
