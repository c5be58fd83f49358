//! `bird-relay sandbox` keeps Bird's contract.

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod control;
mod delivery;
mod faults;
mod idempotency;
mod quota;
mod reads;
mod schema;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use support::Sandbox;

const SEND: &str = "/v1/email/messages";
const BATCH: &str = "/v1/email/batches";

/// A valid request with some fields changed. A null takes a field out.
fn mail(changes: Value) -> Value {
    let mut mail = json!({
        "from": {"email": "app@example.com", "name": "App"},
        "to": [{"email": "alice@example.org"}],
        "subject": "Hello",
        "text": "Hello.",
        "category": "transactional",
    });
    let fields = mail.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    mail
}

fn hello() -> Value {
    mail(json!({}))
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    /// Null if it is not JSON.
    body: Value,
}

impl Answer {
    fn to(request: RequestBuilder) -> Self {
        let reply = request.send().unwrap();
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        Self { status, headers, body: reply.json().unwrap_or_default() }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// A parameter of the RateLimit header.
    fn limit(&self, name: &str) -> u64 {
        let mut parameters = self.header("ratelimit").unwrap().split(';');
        parameters.find_map(|p| p.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).unwrap()
    }

    fn error(&self) -> (u16, &str) {
        (self.status, self.body["error"]["code"].as_str().unwrap_or_default())
    }

    fn params(&self) -> Vec<&str> {
        let details = self.body["error"]["details"].as_array().into_iter().flatten();
        details.map(|detail| detail["param"].as_str().unwrap()).collect()
    }
}

fn keyed(api: &Sandbox, key: &str, body: &Value) -> RequestBuilder {
    api.api(Method::POST, SEND).header("Idempotency-Key", key).json(body)
}

fn send(api: &Sandbox, body: &Value) -> Answer {
    Answer::to(api.api(Method::POST, SEND).json(body))
}

fn batch(api: &Sandbox, messages: &[Value]) -> Answer {
    Answer::to(api.api(Method::POST, BATCH).json(&json!({ "messages": messages })))
}

fn get(api: &Sandbox, path: &str) -> Answer {
    Answer::to(api.api(Method::GET, path))
}
