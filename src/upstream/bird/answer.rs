//! Sorts Bird's replies by what the scheduler must do about them. A reply that fits no class is
//! ambiguous, so it is tried again under the same key.

use std::time::Duration;

use serde_json::Value;

use crate::mail::Field;
use crate::quota::{Endpoint, Report, Usage};
use crate::upstream::contract::{Answer, CallResult};

/// Bytes of a reason that are kept, which bounds a row of the index.
const MAX_REASON: usize = 400;
const MAX_ID: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With Bird's ids, in order, as far as the reply could be read.
    Accepted(Vec<String>),
    /// What it means for each recipient depends on the request.
    Objected(Objection),
    Other(Answer),
}

/// A 400, 413 or 422.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    pub status: u16,
    /// Empty if it is not in Bird's form: a proxy's, perhaps for an upload that broke off.
    pub code: String,
    pub reason: String,
    /// What Bird named, each with its item's index if the request was a batch.
    pub targets: Vec<(Option<usize>, Target)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Header(String),
    Recipient(Field, usize),
    /// A recipient, but not which.
    SomeRecipient,
    /// The From address, so other mail from it is likely to be refused too.
    Sender,
    /// `ip_pool_id` or `tags`, which come from the configuration and not from the client.
    Setting,
    /// The message as a whole.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub kind: Kind,
    /// A 4xx out of Bird's cache: the first request under this key failed, and so will every other.
    pub stale_refusal: bool,
    /// Bird may still be working on a request under this key.
    pub may_still_run: bool,
    pub usage: Usage,
}

impl Response {
    pub fn unreached(reason: &str) -> Self {
        let kind = Kind::Other(Answer::Unreached(tidy(reason)));
        Self { kind, stale_refusal: false, may_still_run: false, usage: Usage::Unused }
    }

    pub fn lost(reason: &str) -> Self {
        let CallResult { answer, usage, may_still_run } = CallResult::lost(tidy(reason));
        Self { kind: Kind::Other(answer), stale_refusal: false, may_still_run, usage }
    }

    pub fn read(
        endpoint: Endpoint,
        status: u16,
        replay: bool,
        report: Report,
        body: &[u8],
    ) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &body["error"];
        let code = error["code"].as_str().unwrap_or_default();
        let ids: Vec<String> = match body["data"].as_array() {
            Some(items) => items.iter().map(id).collect(),
            None => vec![id(&body)],
        };
        let kind = match status {
            200..300 if status == 202 || ids.iter().any(|id| !id.is_empty()) => Kind::Accepted(ids),
            // Bird answers in JSON. A proxy's passing fault must not fail the whole backlog.
            400 | 422 if body.is_null() => Kind::Other(match endpoint {
                Endpoint::Send => Answer::Denied(reason(status, error)),
                // It may object to one member, as a firewall can, which only single sends show.
                Endpoint::Batch => Answer::NoBatches(reason(status, error)),
            }),
            400 | 413 | 422 => Kind::Objected(Objection {
                status,
                code: code.into(),
                reason: reason(status, error),
                targets: targets(code, error),
            }),
            _ => {
                Kind::Other(other(endpoint, status, error, report.retry_after.unwrap_or_default()))
            }
        };
        let usage = match kind {
            Kind::Accepted(_) => Usage::Accepted(report),
            Kind::Other(Answer::Throttled(_)) => Usage::Throttled(report),
            _ => Usage::Other(report),
        };
        let stale_refusal = replay && (400..500).contains(&status) && status != 409;
        // With these 5xx, a gateway says that it has stopped waiting for Bird, or lost its connection.
        let may_still_run =
            matches!((status, code), (409, "E01004") | (504, _) | (502 | 520.., ""));
        Self { kind, stale_refusal, may_still_run, usage }
    }
}

/// A reply that neither takes the mail nor objects to it.
fn other(endpoint: Endpoint, status: u16, error: &Value, retry_after: Duration) -> Answer {
    let reason = reason(status, error);
    match (status, error["code"].as_str().unwrap_or_default()) {
        // A captive portal or the wrong server, perhaps. Calling this sent would lose mail.
        (200..300, _) => Answer::Ambiguous(format!("HTTP {status} that is not Bird's answer")),
        // With no code it is a proxy's, and about all mail.
        (429, "E01003" | "") => Answer::Throttled(reason),
        (429, _) => Answer::Capped(format!("Bird has capped this mail: {reason}"), retry_after),
        (409, "E01004") => {
            Answer::Locked("Bird is still working on an earlier attempt".into(), retry_after)
        }
        (409, "E01005") => Answer::Conflict(reason),
        (503, "E01033") => Answer::Unreached(reason),
        (402..=405 | 410 | 501, _) if endpoint == Endpoint::Batch => Answer::NoBatches(reason),
        (408 | 409 | 425 | 499.., _) => Answer::Ambiguous(reason),
        (300.., _) => Answer::Denied(reason),
        _ => Answer::Ambiguous(reason),
    }
}

fn id(item: &Value) -> String {
    let id = item["id"].as_str().unwrap_or_default();
    id.chars().filter(char::is_ascii_graphic).take(MAX_ID).collect()
}

fn details(error: &Value) -> impl Iterator<Item = &Value> {
    error["details"].as_array().into_iter().flatten()
}

/// Only Bird's own error fields are quoted: a proxy's page might echo the request.
pub(super) fn reason(status: u16, error: &Value) -> String {
    let mut reason = format!("HTTP {status}");
    if let Some(code) = error["code"].as_str() {
        reason += &format!(" {code}");
    }
    let usual = reqwest::StatusCode::from_u16(status).ok().and_then(|s| s.canonical_reason());
    if let Some(message) = error["message"].as_str().or(usual) {
        reason += &format!(": {message}");
    }
    for detail in details(error).take(3) {
        let text = |field: &str| detail[field].as_str().unwrap_or_default();
        reason += &match (text("param"), text("message")) {
            ("", message) if error["message"] == message => String::new(),
            (param, message) if error["message"] == message => format!(" ({param})"),
            (param, message) => format!(" ({param}: {message})"),
        };
    }
    tidy(&reason)
}

fn tidy(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_REASON)].replace(char::is_control, " ")
}

fn targets(code: &str, error: &Value) -> Vec<(Option<usize>, Target)> {
    let params = details(error).chain([error]).filter_map(|detail| detail["param"].as_str());
    let mut targets: Vec<_> = params.map(target).collect();
    let implied = match code {
        "E04006" => Target::Sender,
        "E04011" => Target::SomeRecipient,
        _ => return targets,
    };
    if targets.is_empty() {
        targets.push((None, Target::Other));
    }
    for (_, target) in targets.iter_mut().filter(|(_, target)| *target == Target::Other) {
        *target = implied.clone();
    }
    targets
}

/// Reads a path such as `messages[3].to[0].email`, `to.0` or `headers.X-Name`.
fn target(path: &str) -> (Option<usize>, Target) {
    fn step(path: &str) -> (&str, &str) {
        let path = path.trim_start_matches(['.', '[', ']', '/']);
        path.split_at(path.find(['.', '[', ']', '/']).unwrap_or(path.len()))
    }
    let (mut name, mut rest) = step(path);
    if name == "messages" {
        (name, rest) = step(rest);
    }
    let item = name.parse().ok();
    if item.is_some() {
        (name, rest) = step(rest);
    }
    let recipient = |field| match step(rest).0.parse() {
        Ok(index) => Target::Recipient(field, index),
        Err(_) => Target::SomeRecipient,
    };
    let target = match name {
        "from" => Target::Sender,
        "to" => recipient(Field::To),
        "cc" => recipient(Field::Cc),
        "bcc" => recipient(Field::Bcc),
        "ip_pool_id" | "tags" => Target::Setting,
        "headers" => Target::Header(rest.trim_matches(['.', '[', ']', '"', '\'', '/']).to_owned()),
        _ => Target::Other,
    };
    (item, target)
}
