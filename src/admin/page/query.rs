//! The search form that the history and the sandbox's inbox share, and their paging.

use maud::{Markup, html};
use serde::Deserialize;

use super::explain;
use crate::admin::trace::MAX_QUERY_BYTES;
use crate::admin::when::{self, Dates};
use crate::mail::Status;

pub const PAGE_ROWS: usize = 50;

/// What the search can be narrowed to, each with its label.
const GROUPS: [(&str, &str); 3] =
    [("waiting", "waiting"), ("failed", "failed or refused"), ("sent", "sent")];

/// As it was typed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub q: String,
    since: String,
    until: String,
    /// One of [`GROUPS`], or empty.
    status: String,
    /// Only rows with a lower number. Absent on the first page.
    pub before: Option<i64>,
}

impl Query {
    /// Or what is wrong with the query.
    pub fn dates(&self) -> Result<Dates, String> {
        let read = |label: &str, text: &str| {
            let given = Some(text).filter(|text| !text.trim().is_empty());
            given.map(when::parse).transpose().map_err(|fault| format!("{label}: {fault}."))
        };
        let dates =
            Dates { since: read("Since", &self.since)?, until: read("Until", &self.until)? };
        match dates {
            _ if self.q.len() > MAX_QUERY_BYTES => {
                Err(format!("The query is longer than {MAX_QUERY_BYTES} bytes."))
            }
            _ if dates.period().is_empty() => Err("Since is later than Until.".into()),
            _ => Ok(dates),
        }
    }

    pub fn is_empty(&self) -> bool {
        [&self.q, &self.since, &self.until, &self.status].iter().all(|it| it.trim().is_empty())
    }

    pub fn admits(&self, status: Status) -> bool {
        let is_waiting = explain::is_in_line(status) || status == Status::Quarantined;
        let is_sent = status.was_sent() && !status.is_undelivered();
        match self.status.as_str() {
            "waiting" => is_waiting,
            "sent" => is_sent,
            "failed" => {
                !is_waiting && !is_sent && !matches!(status, Status::Deleted | Status::Unknown)
            }
            _ => true,
        }
    }

    pub fn status_field(&self) -> Markup {
        html! {
            label { "Status" select name="status" {
                option value="" { "any" }
                @for (value, label) in GROUPS { option value=(value) selected[self.status == value] { (label) } }
            } }
        }
    }

    /// `path` is the page that answers it. `more` is any further field.
    pub fn form(&self, path: &str, more: Markup, button: &str) -> Markup {
        html! {
            form.card action=(path) role="search" {
                label.main { "Whole address, recipient's domain, id or words of a subject" input type="search" name="q" value=(self.q) dir="auto"; }
                label { "Since" input name="since" value=(self.since) placeholder="tuesday"; }
                label { "Until" input name="until" value=(self.until) placeholder="22 Dec 14:00"; }
                (more)
                button { (button) }
            }
        }
    }

    /// Links to the first page, and to the rows that are `older` than this page's.
    pub fn paging(&self, path: &str, older: Option<i64>) -> Markup {
        let fields = [
            ("q", &self.q),
            ("since", &self.since),
            ("until", &self.until),
            ("status", &self.status),
        ];
        let first = format!(
            "{path}?{}",
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
        );
        html! {
            nav {
                @if self.before.is_some() { a href=(first) { "Newest" } }
                @if let Some(before) = older { a rel="next" href={ (first) "&before=" (before) } { "Older" } }
            }
        }
    }
}
