//! The embedded sandbox's routes on the page's port. Its reset also empties the relay, so that one
//! test's mail and spent quota do not reach the next.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use super::filter::Filter;
use super::http_state::HttpState;
use super::queue::{self, Action};

/// A request that is being sent cannot be deleted, so the reset waits for it: so often, so long.
const TRIES: (usize, Duration) = (500, Duration::from_millis(20));

pub fn routes(http: &Arc<HttpState>) -> Router<Arc<HttpState>> {
    let Some(sandbox) = &http.sandbox else { return Router::new() };
    sandbox.inbox_routes().route_layer(from_fn_with_state(http.clone(), after_reset))
}

async fn after_reset(State(http): State<Arc<HttpState>>, request: Request, next: Next) -> Response {
    let is_reset = request.uri().path() == "/sandbox/reset";
    let response = next.run(request).await;
    match is_reset && response.status().is_success() {
        true => http.answer(|http| empty_relay(http).map(|()| StatusCode::NO_CONTENT)).await,
        false => response,
    }
}

fn empty_relay(http: &HttpState) -> anyhow::Result<()> {
    let engine = &http.control.engine;
    for _ in 0..TRIES.0 {
        tokio::runtime::Handle::current().block_on(engine.sync())?;
        let delete = |cursor| queue::change(engine, Action::Delete, &Filter::default(), cursor);
        let mut cursor = delete(None)?.next;
        while cursor.is_some() {
            cursor = delete(cursor)?.next;
        }
        if engine.snapshot()?.tally.all() == 0 {
            // Once more, for what has arrived meanwhile.
            http.sandbox.iter().for_each(|sandbox| sandbox.reset());
            return Ok(engine.forget_quota()?);
        }
        std::thread::sleep(TRIES.1);
    }
    bail!("the queue does not empty; is mail still arriving?")
}
