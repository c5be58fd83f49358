//! The reads of the messages that are still remembered, with their recipients and events.

use std::sync::Arc;

use axum::extract::Path;
use axum::response::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::address::Address;
use super::delivery::{MESSAGE_STATUSES, message_status};
use super::exchange::Exchange;
use super::inbox::{Attachment, Received};
use super::limiter::Policy;
use super::problem::Problem;
use super::reads::{Paging, Parsed, invalid, query, read};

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
    /// As the 202 shows it.
    pub fn accepted(message: &'a Received) -> Self {
        Self::new(message, vec!["accepted"; message.mail.recipients().count()])
    }

    fn at(message: &'a Received, time: Timestamp) -> Self {
        Self::new(message, message.timeline.statuses(time))
    }

    fn new(message: &'a Received, statuses: Vec<&'static str>) -> Self {
        let mail = &message.mail;
        let count = |status| statuses.iter().filter(|other| **other == status).count();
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
            status: message_status(&statuses),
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
            accepted_count: statuses.len(),
            processed_count: statuses.len() - count("accepted") - count("rejected"),
            delivered_count: count("delivered"),
            bounced_count: count("bounced"),
            complained_count: count("complained"),
            deferred_count: count("deferred"),
            rejected_count: count("rejected"),
            open_count: 0,
            click_count: 0,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    status: Option<String>,
    to: Option<String>,
    from: Option<String>,
    category: Option<String>,
    created_after: Option<Timestamp>,
    created_before: Option<Timestamp>,
    /// Each is a name, or `name:value`. A message must have them all.
    #[serde(skip)]
    tags: Vec<String>,
}

impl Filter {
    /// Only `tag` may be repeated.
    fn new(pairs: Vec<(String, String)>) -> Result<Self, Problem> {
        let (mut tags, mut others) = (Vec::new(), Map::new());
        for (name, value) in pairs {
            match name.as_str() {
                "limit" | "starting_after" => {}
                "tag" => tags.push(value),
                _ if others.contains_key(&name) => return Err(invalid(&name, "may be given once")),
                _ => drop(others.insert(name, value.into())),
            }
        }
        let filter: Self =
            serde_json::from_value(others.into()).map_err(|error| invalid("query", error))?;
        if filter.status.as_deref().is_some_and(|status| !MESSAGE_STATUSES.contains(&status)) {
            return Err(invalid("status", "is not a status of a message"));
        }
        Ok(Self { tags, ..filter })
    }

    fn admits(&self, Received { mail, time, timeline, .. }: &Received, now: Timestamp) -> bool {
        let is = |address: &Address, email: &str| address.email.eq_ignore_ascii_case(email);
        let has_tag = |tag: &String| {
            mail.tags.iter().any(|(name, value)| tag == name || *tag == format!("{name}:{value}"))
        };
        self.to.as_ref().is_none_or(|to| mail.recipients().any(|(_, _, address)| is(address, to)))
            && self.from.as_ref().is_none_or(|from| is(&mail.from, from))
            && self.category.as_ref().is_none_or(|category| category == mail.category)
            && self.created_after.is_none_or(|after| *time >= after)
            && self.created_before.is_none_or(|before| *time < before)
            && self.tags.iter().all(has_tag)
            && self
                .status
                .as_ref()
                .is_none_or(|status| status == message_status(&timeline.statuses(now)))
    }
}

/// Newest first.
pub async fn list(
    exchange: Exchange,
    filter: Parsed<Vec<(String, String)>>,
    paging: Parsed<Paging>,
) -> Response {
    read(exchange, Policy::List, |exchange| {
        let (filter, paging, now) =
            (Filter::new(query(filter)?)?, query(paging)?, Timestamp::now());
        let below = paging.cursor()?.unwrap_or(u64::MAX);
        let state = exchange.sandbox.state.lock();
        let found = (state.inbox.messages().rev())
            .filter(|m| m.number < below && is_readable(m, exchange) && filter.admits(m, now));
        paging.page(found.map(|message| (message.number, View::at(message, now))))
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

pub async fn one(exchange: Exchange, Path(id): Path<String>) -> Response {
    read(exchange, Policy::MessageStatus, move |exchange| {
        find(exchange, &id).map(|message| json!(View::at(&message, Timestamp::now())))
    })
    .await
}

pub async fn recipients(
    exchange: Exchange,
    Path(id): Path<String>,
    paging: Parsed<Paging>,
) -> Response {
    read(exchange, Policy::MessageStatus, move |exchange| {
        let message = find(exchange, &id)?;
        let lag = jiff::SignedDuration::from_secs(exchange.settings.recipients_lag.into());
        let events = message.timeline.until(Timestamp::now() - lag);
        let recipient = |(index, (role, _, address)): (usize, (&str, usize, &Address))| {
            let own = || events.iter().filter(|event| event.recipient == index);
            let time_of = |name| own().find(|event| event.name() == name).map(|event| event.at);
            let latest = own().rfind(|event| event.status().is_some());
            let mut row = latest.map_or(json!({}), |event| event.details());
            let fields = json!({
                "id": message.recipient_id(index),
                "parent_id": id,
                "role": role,
                "recipient": address.email,
                "name": address.name,
                "status": latest.and_then(|event| event.status()).unwrap_or("accepted"),
                "processed_at": time_of("processed"),
                "delivered_at": time_of("delivered"),
                "open_count": 0,
                "click_count": 0,
            });
            fields
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| row[name] = value.clone());
            row
        };
        query(paging)?.page_of_all(message.mail.recipients().enumerate().map(recipient))
    })
    .await
}

#[derive(Deserialize)]
pub struct EventFilter {
    r#type: Option<String>,
}

/// Oldest first.
pub async fn events(
    exchange: Exchange,
    Path(id): Path<String>,
    filter: Parsed<EventFilter>,
    paging: Parsed<Paging>,
) -> Response {
    read(exchange, Policy::MessageStatus, move |exchange| {
        let (message, wanted) = (find(exchange, &id)?, query(filter)?.r#type);
        let events = message.timeline.until(Timestamp::now());
        let rows = events.iter().enumerate().map(|(index, event)| {
            let mut row = event.details();
            row["id"] = format!("ev_{:020}{index:06}", message.number).into();
            row["type"] = format!("email.{}", event.name()).into();
            row["occurred_at"] = json!(event.at);
            row["recipient_id"] = message.recipient_id(event.recipient).into();
            row
        });
        query(paging)?
            .page_of_all(rows.filter(|row| wanted.as_ref().is_none_or(|it| row["type"] == *it)))
    })
    .await
}
