//! The status page and the sandbox's inbox. They have no script and load nothing. All text from
//! outside goes through maud, which escapes it.

mod inbox;
mod markup;
mod overview;
mod plot;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use super::http_state::HttpState;

pub fn routes() -> Router<Arc<HttpState>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/inbox/{id}", get(inbox::show))
        .route("/inbox/{id}/html", get(inbox::html_part))
        .route("/inbox/{id}/request", get(inbox::request))
        .route("/inbox/{id}/files/{index}", get(inbox::attachment))
}
