//! The API's reads: the workspace, its domains and the messages that are still remembered.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::response::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::exchange::{Answer, Exchange, pause};
use super::problem::{Detail, Problem};
use super::{Address, Endpoint, Received};

const WORKSPACE: &str = "ws_00000000000000000000000001";
const FOUNDED: &str = "2026-01-01T00:00:00Z";

/// A message as the API shows it.
#[derive(Serialize)]
pub struct View<'a> {
    id: &'a str,
    status: &'static str,
    from: &'a Address,
    to: &'a [Address],
    cc: &'a [Address],
    bcc: &'a [Address],
    reply_to: &'a [Address],
    subject: &'a str,
    category: &'a str,
    tags: Vec<Value>,
    metadata: &'a Option<Value>,
    attachments: Vec<Value>,
    track_opens: bool,
    track_clicks: bool,
    created_at: Timestamp,
    accepted_count: usize,
    processed_count: usize,
    delivered_count: usize,
    bounced_count: usize,
    complained_count: usize,
    deferred_count: usize,
    rejected_count: usize,
    open_count: usize,
    click_count: usize,
}

impl<'a> View<'a> {
    /// Nothing is delivered, so no message gets past this status.
    pub fn accepted(message: &'a Received) -> Self {
        let mail = &message.mail;
        let file = |file: &super::Attachment| {
            json!({
                "filename": file.filename,
                "content_type": file.content_type,
                "content_id": file.content_id,
                "inline": file.content_id.is_some(),
                "size": file.content.len(),
            })
        };
        Self {
            id: &message.id,
            status: "accepted",
            from: &mail.from,
            to: &mail.to,
            cc: &mail.cc,
            bcc: &mail.bcc,
            reply_to: &mail.reply_to,
            subject: &mail.subject,
            category: mail.category,
            tags: mail.tags.iter().map(|(n, v)| json!({"name": n, "value": v})).collect(),
            metadata: &mail.metadata,
            attachments: mail.attachments.iter().map(file).collect(),
            track_opens: mail.track_opens,
            track_clicks: mail.track_clicks,
            created_at: message.time,
            accepted_count: mail.recipients().count(),
            processed_count: 0,
            delivered_count: 0,
            bounced_count: 0,
            complained_count: 0,
            deferred_count: 0,
            rejected_count: 0,
            open_count: 0,
            click_count: 0,
        }
    }
}

async fn read(
    exchange: Exchange,
    look: impl FnOnce(&Exchange) -> Result<Value, Problem> + Send + 'static,
) -> Response {
    let work = |exchange: Arc<Exchange>, delay| async move {
        pause(delay).await;
        Answer::of(look(&exchange).map(Json))
    };
    exchange.run(Endpoint::Read, work).await
}

fn page(data: Vec<Value>, next_cursor: Option<String>) -> Value {
    json!({"data": data, "next_cursor": next_cursor, "prev_cursor": null, "refresh_cursor": null})
}

fn invalid(param: &str, message: impl ToString) -> Problem {
    let detail = Detail { param: param.into(), message: message.to_string() };
    Problem::of_status(422).detailing(vec![detail])
}

pub async fn workspace(exchange: Exchange) -> Response {
    let workspace = json!({
        "id": WORKSPACE,
        "organization_id": "org_00000000000000000000000001",
        "name": "Sandbox",
        "notification_emails": {},
        "created_at": FOUNDED,
        "updated_at": FOUNDED,
    });
    read(exchange, |_| Ok(workspace)).await
}

pub async fn domains(exchange: Exchange) -> Response {
    read(exchange, |Exchange { settings, .. }| {
        let samples = ["example.com".to_owned(), "unverified.example.com".to_owned()];
        let names = if settings.domains.is_empty() { &samples[..] } else { &settings.domains };
        let domain = |(index, name): (usize, &String)| {
            let status = if settings.verifies(name) { "verified" } else { "pending" };
            let unset = json!({"status": "not_configured"});
            json!({
                "id": format!("dom_{index:026}"),
                "workspace_id": WORKSPACE,
                "domain": name,
                "vendor": "other",
                "status": status,
                "settings": {},
                "dkim": {"mode": "txt", "selector": "sandbox", "key_size": 2048},
                "capabilities": {
                    "sending": {"status": status},
                    "return_path": unset,
                    "dmarc": unset,
                    "tracking": unset,
                },
                "receiving": {"state": "disabled", "managed_elsewhere": false},
                "dns_records": [],
                "created_at": FOUNDED,
                "updated_at": FOUNDED,
            })
        };
        Ok(page(names.iter().enumerate().map(domain).collect(), None))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    to: Option<String>,
    from: Option<String>,
    category: Option<String>,
    created_after: Option<Timestamp>,
    created_before: Option<Timestamp>,
    limit: Option<usize>,
    starting_after: Option<String>,
}

impl Filter {
    fn admits(&self, Received { mail, time, .. }: &Received) -> bool {
        let is = |address: &Address, email: &str| address.email.eq_ignore_ascii_case(email);
        self.to.as_ref().is_none_or(|to| mail.to.iter().any(|address| is(address, to)))
            && self.from.as_ref().is_none_or(|from| is(&mail.from, from))
            && self.category.as_ref().is_none_or(|category| category == mail.category)
            && self.created_after.is_none_or(|after| *time >= after)
            && self.created_before.is_none_or(|before| *time < before)
    }
}

/// Newest first.
pub async fn messages(
    exchange: Exchange,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Response {
    read(exchange, |exchange| {
        let Query(filter) = filter.map_err(|error| invalid("query", error.body_text()))?;
        let limit = filter.limit.unwrap_or(25);
        if !(1..=100).contains(&limit) {
            return Err(invalid("limit", "must be from 1 to 100"));
        }
        let below = match &filter.starting_after {
            None => u64::MAX,
            Some(cursor) => (cursor.strip_prefix("cursor").and_then(|n| n.parse().ok()))
                .ok_or_else(|| invalid("starting_after", "is not a next_cursor"))?,
        };
        let state = exchange.sandbox.state.lock();
        let mut found =
            state.inbox.messages().rev().filter(|m| m.number < below && filter.admits(m));
        let shown: Vec<_> = found.by_ref().take(limit).collect();
        let next = found.next().and(shown.last()).map(|last| format!("cursor{}", last.number));
        Ok(page(shown.iter().map(|message| json!(View::accepted(message))).collect(), next))
    })
    .await
}

fn find(exchange: &Exchange, id: &str) -> Result<Arc<Received>, Problem> {
    let state = exchange.sandbox.state.lock();
    let found = state.inbox.messages().rev().find(|message| message.id == id);
    found.cloned().ok_or_else(|| Problem::of_status(404))
}

pub async fn message(exchange: Exchange, Path(id): Path<String>) -> Response {
    read(exchange, move |exchange| find(exchange, &id).map(|m| json!(View::accepted(&m)))).await
}

pub async fn recipients(exchange: Exchange, Path(id): Path<String>) -> Response {
    read(exchange, move |exchange| {
        let message = find(exchange, &id)?;
        let recipient = |(index, (role, _, address)): (usize, (&str, usize, &Address))| {
            json!({
                "id": format!("er_{:023}{index:03}", message.number),
                "parent_id": id,
                "role": role,
                "recipient": address.email,
                "name": address.name,
                "status": "accepted",
                "open_count": 0,
                "click_count": 0,
            })
        };
        Ok(page(message.mail.recipients().enumerate().map(recipient).collect(), None))
    })
    .await
}
