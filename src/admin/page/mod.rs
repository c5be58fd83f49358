//! The status page, the search for mail and the sandbox's inbox. They load nothing from elsewhere. All
//! text from outside goes through maud, which escapes it.

mod explain;
mod inbox;
mod markup;
mod message;
mod overview;
mod plot;
mod query;
mod search;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use super::http_state::HttpState;

pub fn routes() -> Router<Arc<HttpState>> {
    Router::new()
        .route("/", get(overview::show))
        .route(
            "/refresh.js",
            get(([(CONTENT_TYPE, "text/javascript")], include_str!("refresh.js"))),
        )
        .route("/search", get(search::show))
        .route("/message/{id}", get(message::show))
        .route("/inbox", get(inbox::search))
        .route("/inbox/{id}", get(inbox::show))
        .route("/inbox/{id}/html", get(inbox::html_part))
        .route("/inbox/{id}/request", get(inbox::request))
        .route("/inbox/{id}/files/{index}", get(inbox::attachment))
}
