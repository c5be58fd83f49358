//! The API's reads: the workspace, its domains and the messages that are still remembered.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::response::Response;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::address::Address;
use super::exchange::{Answer, Exchange, pause};
use super::inbox::{Attachment, Received};
use super::limiter::Policy;
use super::problem::{Detail, Problem};
use super::settings::listed;

const WORKSPACE: &str = "ws_00000000000000000000000001";
const CREATED_AT: &str = "2026-01-01T00:00:00Z";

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
        let file = |file: &Attachment| {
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
    policy: Policy,
    look: impl FnOnce(&Exchange) -> Result<Value, Problem> + Send + 'static,
) -> Response {
    let work = |exchange: Arc<Exchange>, delay| async move {
        pause(delay).await;
        Answer::of(look(&exchange).map(Json))
    };
    exchange.run(policy, work).await
}

#[derive(Deserialize)]
pub struct Paging {
    limit: Option<usize>,
    starting_after: Option<String>,
}

impl Paging {
    /// The number of the last row of the page before.
    fn cursor(&self) -> Result<Option<u64>, Problem> {
        let Some(cursor) = &self.starting_after else { return Ok(None) };
        let number = cursor.strip_prefix("cursor").and_then(|number| number.parse().ok());
        let bad = || invalid("starting_after", "is not a next_cursor").with_code("E01012");
        number.map(Some).ok_or_else(bad)
    }

    /// `rows` are those past the cursor, each with its number.
    fn page(
        &self,
        mut rows: impl Iterator<Item = (u64, impl Serialize)>,
    ) -> Result<Value, Problem> {
        let limit = self.limit.unwrap_or(25);
        if !(1..=100).contains(&limit) {
            return Err(invalid("limit", "must be from 1 to 100"));
        }
        let (numbers, data): (Vec<_>, Vec<_>) = rows.by_ref().take(limit).unzip();
        let next = rows.next().and(numbers.last()).map(|last| format!("cursor{last}"));
        Ok(json!({"data": data, "next_cursor": next, "prev_cursor": null, "refresh_cursor": null}))
    }

    /// A page of a list whose rows keep their places.
    fn page_of_all(&self, rows: impl Iterator<Item = Value>) -> Result<Value, Problem> {
        let after = self.cursor()?.unwrap_or(0);
        self.page((1..).zip(rows).filter(|(number, _)| *number > after))
    }
}

fn query<T>(parsed: Result<Query<T>, QueryRejection>) -> Result<T, Problem> {
    parsed.map(|Query(value)| value).map_err(|error| invalid("query", error.body_text()))
}

fn invalid(param: &str, message: impl ToString) -> Problem {
    let detail = Detail { param: param.into(), message: message.to_string() };
    Problem::of_status(422).with_details(vec![detail])
}

pub async fn workspace(mut exchange: Exchange) -> Response {
    exchange.forbidden = exchange.settings.management_forbidden;
    let workspace = json!({
        "id": WORKSPACE,
        "organization_id": "org_00000000000000000000000001",
        "name": "Sandbox",
        "notification_emails": {},
        "created_at": CREATED_AT,
        "updated_at": CREATED_AT,
    });
    read(exchange, Policy::Get, |_| Ok(workspace)).await
}

pub async fn domains(
    mut exchange: Exchange,
    paging: Result<Query<Paging>, QueryRejection>,
) -> Response {
    exchange.forbidden = exchange.settings.management_forbidden;
    read(exchange, Policy::List, |Exchange { settings, .. }| {
        let samples = ["example.com".to_owned(), "unverified.example.com".to_owned()];
        let names = if settings.domains.is_empty() { &samples[..] } else { &settings.domains };
        let others = settings.warning_domains.iter().filter(|name| !listed(names, name));
        let domain = |(index, name): (usize, &String)| {
            let status = settings.sending_status(name);
            let unset = json!({"status": "not_configured"});
            json!({
                "id": format!("dom_{index:026}"),
                "workspace_id": WORKSPACE,
                "domain": name,
                "vendor": "other",
                "status": if status == "pending" { "pending" } else { "verified" },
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
                "created_at": CREATED_AT,
                "updated_at": CREATED_AT,
            })
        };
        query(paging)?.page_of_all(names.iter().chain(others).enumerate().map(domain))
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
    // These two are read by `Paging`.
    #[serde(rename = "limit")]
    _limit: Option<IgnoredAny>,
    #[serde(rename = "starting_after")]
    _starting_after: Option<IgnoredAny>,
}

impl Filter {
    fn admits(&self, Received { mail, time, .. }: &Received) -> bool {
        let is = |address: &Address, email: &str| address.email.eq_ignore_ascii_case(email);
        self.to.as_ref().is_none_or(|to| mail.recipients().any(|(_, _, address)| is(address, to)))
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
    paging: Result<Query<Paging>, QueryRejection>,
) -> Response {
    read(exchange, Policy::List, |exchange| {
        let (filter, paging) = (query(filter)?, query(paging)?);
        let below = paging.cursor()?.unwrap_or(u64::MAX);
        let state = exchange.sandbox.state.lock();
        let found = (state.inbox.messages().rev())
            .filter(|m| m.number < below && is_readable(m, exchange) && filter.admits(m));
        paging.page(found.map(|message| (message.number, View::accepted(message))))
    })
    .await
}

/// Reads lag behind sends.
fn is_readable(message: &Received, exchange: &Exchange) -> bool {
    let lag = i64::from(exchange.settings.read_lag);
    lag == 0 || Timestamp::now().duration_since(message.time).as_secs() >= lag
}

fn find(exchange: &Exchange, id: &str) -> Result<Arc<Received>, Problem> {
    let state = exchange.sandbox.state.lock();
    let found = state.inbox.messages().rev().find(|m| m.id == id && is_readable(m, exchange));
    found.cloned().ok_or_else(|| Problem::of_status(404))
}

pub async fn message(exchange: Exchange, Path(id): Path<String>) -> Response {
    read(exchange, Policy::MessageStatus, move |exchange| {
        find(exchange, &id).map(|m| json!(View::accepted(&m)))
    })
    .await
}

pub async fn recipients(
    exchange: Exchange,
    Path(id): Path<String>,
    paging: Result<Query<Paging>, QueryRejection>,
) -> Response {
    read(exchange, Policy::MessageStatus, move |exchange| {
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
        query(paging)?.page_of_all(message.mail.recipients().enumerate().map(recipient))
    })
    .await
}
