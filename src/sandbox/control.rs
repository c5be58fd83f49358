//! The routes under `/sandbox/`, with which a test looks inside the sandbox and steers it.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::ORIGIN;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::delivery::Outcome;
use super::endpoint::Endpoint;
use super::limiter::Policy;
use super::problem::Problem;
use super::settings::Settings;
use super::state::Sandbox;

impl Sandbox {
    /// Forgets everything but the settings.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        state.inbox.clear();
        state.limiter = Default::default();
        state.keys = Default::default();
        state.suppressions = Default::default();
        state.caps = Default::default();
        state.request_log = Default::default();
        state.faults = Default::default();
    }

    /// The routes that a test of an app's mail needs, for another server to offer too.
    pub fn inbox_routes<S>(&self) -> Router<S> {
        let routes = Router::new()
            .route("/sandbox/messages", get(messages))
            .route("/sandbox/reset", post(reset));
        routes.route_layer(from_fn(refuse_web_pages)).with_state(self.clone())
    }
}

pub fn routes() -> Router<Sandbox> {
    Router::new()
        .route("/sandbox/requests", get(requests))
        .route("/sandbox/counters", get(counters))
        .route("/sandbox/settings", get(settings).post(change_settings))
        .route("/sandbox/faults", post(add_fault).delete(clear_faults))
        .route("/sandbox/spend", post(spend))
        .route("/sandbox/outcomes", post(force_outcome))
        .route("/sandbox/keys", delete(forget_keys))
        .route_layer(from_fn(refuse_web_pages))
}

/// These routes take no key, so a page in the developer's browser must not be able to call them.
async fn refuse_web_pages(request: Request, next: Next) -> Response {
    if request.headers().contains_key(ORIGIN) {
        return Problem::of_status(403)
            .with_message("Web pages may not call this.")
            .into_response();
    }
    next.run(request).await
}

fn mistake(cause: impl ToString) -> Problem {
    Problem::of_status(400).with_message(cause)
}

/// Ignores Content-Type, which `curl -d` sets to a form's.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let value: Value = serde_json::from_slice(body).map_err(mistake)?;
    serde_path_to_error::deserialize(value).map_err(mistake)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Since {
    #[serde(default)]
    after: u64,
}

async fn messages(State(sandbox): State<Sandbox>, Query(since): Query<Since>) -> Response {
    #[derive(Serialize)]
    struct Listed<'a> {
        id: &'a str,
        number: u64,
        time: jiff::Timestamp,
        batch: bool,
        request: &'a RawValue,
    }
    let inbox = sandbox.inbox();
    let listed = inbox.iter().rev().filter(|message| message.number > since.after).map(|m| {
        Listed { id: &m.id, number: m.number, time: m.time, batch: m.in_batch, request: &m.request }
    });
    Json(listed.collect::<Vec<_>>()).into_response()
}

async fn requests(State(sandbox): State<Sandbox>) -> impl IntoResponse {
    Json(sandbox.state.lock().request_log.entries.clone())
}

async fn counters(State(sandbox): State<Sandbox>) -> impl IntoResponse {
    Json(sandbox.state.lock().request_log.counters.clone())
}

async fn settings(State(sandbox): State<Sandbox>) -> Json<Settings> {
    Json(Settings::clone(&sandbox.state.lock().settings))
}

async fn change_settings(
    State(sandbox): State<Sandbox>,
    body: Bytes,
) -> Result<Json<Settings>, Problem> {
    let changes: Map<String, Value> = parse(&body)?;
    let mut state = sandbox.state.lock();
    let mut merged = serde_json::json!(*state.settings);
    changes.into_iter().for_each(|(name, value)| merged[name] = value);
    let settings: Settings = serde_path_to_error::deserialize(merged).map_err(mistake)?;
    settings.check().map_err(mistake)?;
    state.settings = Arc::new(settings.clone());
    Ok(Json(settings))
}

async fn add_fault(State(sandbox): State<Sandbox>, body: Bytes) -> Result<StatusCode, Problem> {
    sandbox.state.lock().faults.add(parse(&body)?).map_err(mistake)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_faults(State(sandbox): State<Sandbox>) -> StatusCode {
    sandbox.state.lock().faults = Default::default();
    StatusCode::NO_CONTENT
}

/// Spends quota as another sender of the organisation would.
async fn spend(State(sandbox): State<Sandbox>, body: Bytes) -> Result<Json<Value>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Spending {
        units: u64,
        #[serde(default)]
        endpoint: Endpoint,
    }
    let Spending { units, endpoint } = parse(&body)?;
    let state = &mut *sandbox.state.lock();
    let (spent, reading) = state.limiter.spend(Policy::of(endpoint), units, &state.settings);
    let mut report = serde_json::json!(reading);
    report["spent"] = spent.into();
    Ok(Json(report))
}

/// Lets something happen now to the mail that an address has been sent.
async fn force_outcome(
    State(sandbox): State<Sandbox>,
    body: Bytes,
) -> Result<Json<Value>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Forced {
        to: String,
        outcome: Outcome,
        #[serde(default)]
        fields: Map<String, Value>,
    }
    let Forced { to, outcome, fields } = parse(&body)?;
    let (state, fields) = (&mut *sandbox.state.lock(), Arc::new(fields));
    let (now, mut changed) = (jiff::Timestamp::now(), 0);
    for message in state.inbox.messages() {
        for (index, (_, _, address)) in message.mail.recipients().enumerate() {
            if address.email.eq_ignore_ascii_case(&to)
                && message.timeline.force(index, outcome, now, fields.clone())
            {
                state.suppressions.note(message, index, outcome, now, &state.settings);
                changed += 1;
            }
        }
    }
    Ok(Json(serde_json::json!({ "changed": changed })))
}

async fn forget_keys(State(sandbox): State<Sandbox>) -> StatusCode {
    sandbox.state.lock().keys = Default::default();
    StatusCode::NO_CONTENT
}

async fn reset(State(sandbox): State<Sandbox>) -> StatusCode {
    sandbox.reset();
    StatusCode::NO_CONTENT
}
