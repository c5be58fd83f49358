//! The addresses to which nothing more is sent, and `GET /v1/email/suppressions`.

use std::collections::BTreeMap;

use axum::response::Response;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::delivery::Outcome;
use super::exchange::Exchange;
use super::inbox::Received;
use super::limiter::Policy;
use super::reads::{Paging, Parsed, query, read};
use super::settings::{Settings, listed};
use super::workspace::{CREATED_AT, WORKSPACE};

const HARD_BOUNCE: &str = "hard_bounce";

struct Suppression {
    number: u64,
    /// It may be still to come.
    at: Timestamp,
    /// The ids of the message and the recipient that caused it.
    source: (String, String),
}

/// By address and reason. An address that fails again keeps its first row.
#[derive(Default)]
pub struct Suppressions(BTreeMap<(String, &'static str), Suppression>);

impl Suppressions {
    /// Notes what a recipient's `outcome` does to its address. A full list takes no more.
    pub fn note(
        &mut self,
        message: &Received,
        recipient: usize,
        outcome: Outcome,
        at: Timestamp,
        settings: &Settings,
    ) {
        let reason = match outcome {
            Outcome::Bounce => HARD_BOUNCE,
            Outcome::Complaint => "complaint",
            _ => return,
        };
        let number = self.0.len() as u64 + 1;
        if let Some((_, _, address)) = message.mail.recipients().nth(recipient)
            && self.0.len() < settings.remember
        {
            let source = (message.id.clone(), message.recipient_id(recipient));
            self.0.entry((address.email.to_lowercase(), reason)).or_insert(Suppression {
                number,
                at,
                source,
            });
        }
    }

    /// A complaint lets transactional mail pass.
    pub fn blocks(&self, email: &str, category: &str, now: Timestamp, settings: &Settings) -> bool {
        let has = |reason| {
            !self.0.is_empty()
                && self.0.get(&(email.to_lowercase(), reason)).is_some_and(|it| it.at <= now)
        };
        listed(&settings.suppressed, email)
            || has(HARD_BOUNCE)
            || category != "transactional" && has("complaint")
    }

    /// Oldest first.
    fn rows(&self, settings: &Settings) -> Vec<Value> {
        let row = |number: u64,
                   email: &str,
                   reason: &str,
                   at: Value,
                   source: Option<&(String, String)>| {
            let (origin, applies_to) = match reason {
                HARD_BOUNCE => ("bounce_event", "all"),
                "complaint" => ("complaint_event", "non_transactional"),
                _ => ("user", "all"),
            };
            json!({
                "id": format!("sup_{}{number:025}", u8::from(source.is_some())),
                "email": email.to_lowercase(),
                "scope": {"type": "workspace", "id": WORKSPACE},
                "reason": reason,
                "origin": origin,
                "applies_to": applies_to,
                "source_email_id": source.map(|ids| &ids.0),
                "source_recipient_id": source.map(|ids| &ids.1),
                "created_at": at,
            })
        };
        let manual = (1..)
            .zip(&settings.suppressed)
            .map(|(n, email)| row(n, email, "manual", CREATED_AT.into(), None));
        let now = Timestamp::now();
        let mut due = Vec::from_iter(self.0.iter().filter(|(_, it)| it.at <= now));
        due.sort_by_key(|(_, it)| (it.at, it.number));
        let caused = due.into_iter().map(|((email, reason), it)| {
            row(it.number, email, reason, json!(it.at), Some(&it.source))
        });
        manual.chain(caused).collect()
    }
}

#[derive(Deserialize)]
pub struct Filter {
    reason: Option<String>,
    /// A prefix.
    email: Option<String>,
}

/// Newest first.
pub async fn list(
    mut exchange: Exchange,
    filter: Parsed<Filter>,
    paging: Parsed<Paging>,
) -> Response {
    exchange.forbidden = exchange.settings.management_forbidden;
    read(exchange, Policy::List, |exchange| {
        let (Filter { reason, email }, paging) = (query(filter)?, query(paging)?);
        let (below, prefix) =
            (paging.cursor()?.unwrap_or(u64::MAX), email.unwrap_or_default().to_lowercase());
        let rows = exchange.sandbox.state.lock().suppressions.rows(&exchange.settings);
        let numbered = rows.into_iter().enumerate().rev().map(|(index, row)| (index as u64, row));
        paging.page(numbered.filter(|(number, row)| {
            *number < below
                && reason.as_ref().is_none_or(|reason| row["reason"] == *reason)
                && row["email"].as_str().is_some_and(|email| email.starts_with(&prefix))
        }))
    })
    .await
}
