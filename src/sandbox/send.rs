//! `POST /v1/email/messages` and `POST /v1/email/batches`.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::endpoint::Endpoint;
use super::exchange::{Answer, Exchange, MAX_KEY_CHARACTERS, pause};
use super::idempotency::KeyedRequest;
use super::inbox::{Numbering, Received};
use super::limiter::Policy;
use super::problem::Problem;
use super::{account, messages, schema, terminal};

/// JSON may spell a character in six bytes, so a single request has more room than its message.
const MAX_SINGLE_BYTES: usize = 26_000_000;
const MAX_BATCH_BYTES: usize = 20_000_000;

pub async fn single(exchange: Exchange, body: Body) -> Response {
    let body = read(body, MAX_SINGLE_BYTES).await;
    exchange.run(Policy::Send, |exchange, delay| send(exchange, Endpoint::Send, body, delay)).await
}

pub async fn batch(exchange: Exchange, body: Body) -> Response {
    let body = read(body, MAX_BATCH_BYTES).await;
    exchange
        .run(Policy::Batch, |exchange, delay| send(exchange, Endpoint::Batch, body, delay))
        .await
}

/// Reads on for a while past the limit, so that a client that is still writing sees its 413.
async fn read(mut body: Body, limit: usize) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower().min(limit as u64) as usize);
    let mut length = 0;
    while length <= 2 * limit
        && let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
    {
        let frame =
            frame.map_err(|_| Problem::of_status(400).with_message("The body was cut short."))?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if length <= limit {
            bytes.extend_from_slice(&data);
        }
    }
    if length <= limit { Ok(bytes) } else { Err(Problem::of_status(413)) }
}

async fn send(
    exchange: Arc<Exchange>,
    endpoint: Endpoint,
    body: Result<Vec<u8>, Problem>,
    delay: Duration,
) -> Answer {
    match body {
        Ok(body) => send_once(&exchange, endpoint, &body, delay).await.unwrap_or_else(Answer::of),
        Err(problem) => Answer::of(problem),
    }
}

async fn send_once(
    exchange: &Exchange,
    endpoint: Endpoint,
    body: &[u8],
    delay: Duration,
) -> Result<Answer, Problem> {
    let Exchange { sandbox, settings, headers, .. } = exchange;
    if !headers.get(CONTENT_TYPE).is_some_and(|t| t.as_bytes().starts_with(b"application/json")) {
        return Err(Problem::of_status(400).with_message("Content-Type must be application/json."));
    }
    let key = exchange.idempotency_key();
    if key.is_some_and(|key| !(1..=MAX_KEY_CHARACTERS).contains(&key.len())) {
        return Err(
            Problem::of_status(400).with_message("Idempotency-Key must be 1-255 characters.")
        );
    }
    let keyed = key.map(|key| KeyedRequest::new(key, endpoint, body));
    let lock = Duration::from_secs(settings.key_lock.into());
    let earlier = keyed.map_or(Ok(None), |keyed| sandbox.state.lock().keys.begin(keyed, lock))?;
    pause(delay).await;
    if let Some(outcome) = earlier {
        let reply = outcome.map_err(|problem| *problem).and_then(|numbering| {
            let messages = numbered(numbering, endpoint, schema::read(endpoint, body, settings)?);
            Ok(reply(endpoint, &messages))
        });
        return Ok(Answer { replay: true, ..Answer::of(reply) });
    }

    let checked = schema::read(endpoint, body, settings).and_then(|items| {
        let mails = items.iter().map(|(mail, _)| mail);
        account::check(mails.clone(), endpoint, settings)?;
        sandbox.state.lock().caps.spend(mails, settings).map(|()| items)
    });
    let (outcome, taken) = {
        let mut state = sandbox.state.lock();
        let numbering = state.inbox.assign_numbers(checked.as_ref().map_or(0, Vec::len));
        let outcome = checked.as_ref().map(|_| numbering).map_err(|problem| problem.clone().into());
        let taken = checked.map(|items| numbered(numbering, endpoint, items));
        taken.iter().flatten().for_each(|message| state.accept(message, settings));
        (outcome, taken)
    };
    if settings.print {
        taken.iter().flatten().for_each(|message| terminal::show(message));
    }
    pause(exchange.store_delay).await;
    if let Some(keyed) = keyed {
        sandbox.state.lock().keys.finish(keyed, outcome, settings.remember_keys);
    }
    let messages = taken?;
    Ok(Answer { accepted: messages.len(), ..Answer::of(reply(endpoint, &messages)) })
}

fn numbered(
    numbering: Numbering,
    endpoint: Endpoint,
    items: Vec<schema::Item>,
) -> Vec<Arc<Received>> {
    let in_batch = endpoint == Endpoint::Batch;
    let items = items.into_iter().enumerate();
    items.map(|(i, (mail, request))| numbering.receive(i, in_batch, mail, request).into()).collect()
}

fn reply(endpoint: Endpoint, messages: &[Arc<Received>]) -> Response {
    if let (Endpoint::Send, [message]) = (endpoint, messages) {
        return (StatusCode::ACCEPTED, Json(messages::View::accepted(message))).into_response();
    }
    let item =
        |m: &Arc<Received>| json!({"id": m.id, "status": "accepted", "category": m.mail.category});
    let data: Vec<_> = messages.iter().map(item).collect();
    (StatusCode::ACCEPTED, Json(json!({ "data": data }))).into_response()
}
