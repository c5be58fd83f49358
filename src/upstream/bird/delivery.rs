//! Bird's reads about sent mail, and what their rows mean. Every enum may grow, so a value that is not
//! known here says nothing.

use serde_json::Value;

use super::api::ReadError;
use super::client::Client;
use crate::clock::timestamp;
use crate::mail::line::{cut, one_line};
use crate::mail::{DeliveryNews, Status};
use crate::queue::Label;
use crate::quota::Report;

/// The statuses of a message in which some recipient has failed. A list takes only one at a time.
pub const FAILED_STATUSES: [&str; 4] = ["rejected", "bounced", "partial_failure", "complained"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    /// `created_after` is in milliseconds since 1970.
    Messages {
        status: &'static str,
        created_after: u64,
    },
    Suppressions,
    /// These two take Bird's id for a message.
    Recipients(String),
    Events(String),
}

#[derive(Default)]
pub struct Page {
    pub rows: Vec<Value>,
    pub next_cursor: Option<String>,
}

impl Read {
    /// Reads with the same name spend the same policies.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Messages { .. } => "messages",
            Self::Suppressions => "suppressions",
            Self::Recipients(_) => "recipients",
            Self::Events(_) => "events",
        }
    }
}

impl Client {
    /// Also gives what the reply says of the rate limits.
    pub async fn read_page(
        &self,
        read: &Read,
        cursor: Option<&str>,
    ) -> (Result<Page, ReadError>, Report) {
        let mut query = vec![("limit", "100".to_owned())];
        query.extend(cursor.map(|cursor| ("starting_after", cursor.into())));
        let path = match read {
            Read::Messages { status, created_after } => {
                let after = format!("{:.0}", timestamp(*created_after));
                query.extend([("status", (*status).into()), ("created_after", after)]);
                vec!["messages"]
            }
            Read::Suppressions => vec!["suppressions"],
            Read::Recipients(id) | Read::Events(id) => vec!["messages", id, read.name()],
        };
        let (body, report) = self.get_with_report(self.email_url(&path), &query).await;
        let page = |body: Value| Page {
            next_cursor: text(&body["next_cursor"]).map(Into::into),
            rows: body["data"].as_array().cloned().unwrap_or_default(),
        };
        (body.map(page), report)
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn time(value: &Value) -> Option<u64> {
    text(value)?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

/// Of a row of messages or of suppressions.
pub fn created_at(row: &Value) -> Option<u64> {
    time(&row["created_at"])
}

/// A row of the list of messages.
pub struct ListedMessage {
    pub id: String,
    /// What its metadata says, if a relay sent it.
    pub label: Option<Label>,
    /// Changes whenever another recipient fails.
    pub standing: String,
    /// How many have, at least.
    pub failures: u64,
}

impl ListedMessage {
    pub fn read(row: &Value) -> Option<Self> {
        let metadata = &row["metadata"];
        let id = text(&metadata["queue_id"]).and_then(|id| id.parse().ok());
        let part = metadata["part"].as_u64().and_then(|part| part.try_into().ok());
        let counts = ["bounced_count", "rejected_count", "complained_count"]
            .map(|it| row[it].as_u64().unwrap_or(0));
        Some(Self {
            id: text(&row["id"])?.into(),
            label: id.zip(part).map(|(id, part)| Label { id, part }),
            standing: format!("{} {counts:?}", cut(text(&row["status"]).unwrap_or_default(), 32)),
            failures: counts.into_iter().fold(0, u64::saturating_add).max(1),
        })
    }
}

/// A suppression that a message's bounce or a complaint about it has caused.
pub struct Suppression {
    pub message: String,
    recipient_id: Option<String>,
    pub news: DeliveryNews,
}

impl Suppression {
    pub fn read(row: &Value) -> Option<Self> {
        let (status, reason, code) = match text(&row["reason"])? {
            "hard_bounce" => {
                (Status::Bounced, Some("a hard bounce, after Bird had passed it on"), Some("5.0.0"))
            }
            "complaint" => (Status::Complained, None, None),
            _ => return None,
        };
        let (address, reason, code) =
            (text(&row["email"])?.into(), reason.map(Into::into), code.map(Into::into));
        Some(Self {
            message: text(&row["source_email_id"])?.into(),
            recipient_id: text(&row["source_recipient_id"]).map(Into::into),
            news: DeliveryNews { address, status, at: created_at(row), reason, code },
        })
    }

    /// Takes the remote server's words from its message's `events`, if they are there.
    pub fn explain(&mut self, events: &[Value]) {
        let is_it = |event: &&Value| {
            matches!(text(&event["type"]), Some("email.bounced" | "email.out_of_band_bounce"))
                && self.recipient_id.is_some()
                && text(&event["recipient_id"]) == self.recipient_id.as_deref()
        };
        if let Some((reason, code)) = events.iter().rfind(is_it).map(bounce) {
            (self.news.reason, self.news.code) = (Some(reason), Some(code));
        }
    }
}

/// What a row of a message's recipients says. `None` while nothing has happened.
pub fn recipient_news(row: &Value) -> Option<DeliveryNews> {
    let (status, failure) = match text(&row["status"])? {
        "deferred" => (Status::Deferred, None),
        "delivered" => (Status::Delivered, None),
        "complained" => (Status::Complained, None),
        "bounced" => (Status::Bounced, Some(bounce(row))),
        "rejected" => (Status::Rejected, Some(rejection(row))),
        _ => return None,
    };
    let (reason, code) = failure.unzip();
    let reason = reason.or_else(|| remote_words(row).filter(|_| status == Status::Deferred));
    let at = time(&row["delivered_at"]).filter(|_| status == Status::Delivered);
    Some(DeliveryNews { address: text(&row["recipient"])?.into(), status, at, reason, code })
}

fn remote_words(row: &Value) -> Option<String> {
    let (code, description) = (text(&row["bounce_code"]), text(&row["bounce_description"]));
    let is_quoted = |code: &&str| description.is_some_and(|it| it.contains(code));
    let words = Vec::from_iter(code.filter(|code| !is_quoted(code)).into_iter().chain(description));
    Some(one_line(cut(&words.join(" "), 1000))).filter(|words| !words.is_empty())
}

/// The reason and the status code of RFC 3463: the remote server's own, or else one for its kind.
fn bounce(row: &Value) -> (String, String) {
    let kind = cut(text(&row["bounce_type"]).unwrap_or("undetermined"), 32);
    let words = remote_words(row);
    let leading = Vec::from_iter(
        words
            .iter()
            .flat_map(|it| it.split([' ', '-', '#', ';', ':']))
            .filter(|it| !it.is_empty())
            .take(3),
    );
    let given = text(&row["bounce_code"])
        .into_iter()
        .chain(leading.iter().copied())
        .find(|it| is_status_code(it));
    let reply_class =
        leading.first().filter(|it| it.len() == 3 && it.parse::<u16>().is_ok()).map(|it| &it[..1]);
    let class = match (reply_class, kind) {
        (Some(class @ ("4" | "5")), _) => class,
        (_, "soft") => "4",
        _ => "5",
    };
    let detail = if matches!(kind, "block" | "admin") { "7.1" } else { "0.0" };
    let code = given.map_or_else(|| format!("{class}.{detail}"), Into::into);
    (words.unwrap_or_else(|| format!("a bounce of the type {kind}")), code)
}

fn is_status_code(word: &str) -> bool {
    let is_number =
        |part: &str| (1..=3).contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit());
    matches!(Vec::from_iter(word.split('.'))[..], ["4" | "5", subject, detail] if is_number(subject) && is_number(detail))
}

fn rejection(row: &Value) -> (String, String) {
    let name = cut(text(&row["rejection_reason"]).unwrap_or("no reason given"), 64);
    let (code, meaning) = match name {
        "recipient_suppressed" => {
            ("5.7.1", "Bird suppresses this address, after a bounce, a complaint or a wish")
        }
        "recipient_not_allowed" => ("5.7.1", "the account may not send to this address"),
        "policy_rejection" => ("5.7.1", "Bird's policy forbids this mail"),
        "domain_unverified" => ("5.7.1", "the sender's domain is not verified at Bird"),
        "generation_failure" => ("5.6.0", "Bird could not build the message"),
        "transmission_failed" => ("4.4.0", "Bird could not pass the message on"),
        "quota_exceeded" => ("4.3.1", "the account had used up its allowance"),
        _ => ("5.0.0", "Bird rejected this recipient"),
    };
    (format!("{meaning} ({name})"), code.into())
}
