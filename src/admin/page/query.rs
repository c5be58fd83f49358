//! The search form that the history and the sandbox's inbox share, and their paging.

use maud::{Markup, html};
use serde::Deserialize;

use crate::admin::trace::MAX_QUERY_BYTES;
use crate::admin::when::{self, Dates};

pub const PAGE_ROWS: usize = 50;

/// As it was typed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub q: String,
    since: String,
    until: String,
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

    /// `path` is the page that answers it.
    pub fn form(&self, path: &str, button: &str) -> Markup {
        html! {
            form.card action=(path) role="search" {
                label.main { "Address, domain, id or words of a subject" input type="search" name="q" value=(self.q) dir="auto"; }
                label { "Since" input name="since" value=(self.since) placeholder="tuesday"; }
                label { "Until" input name="until" value=(self.until) placeholder="22 Dec 14:00"; }
                button { (button) }
            }
        }
    }

    /// Links to the first page, and to the rows that are `older` than this page's.
    pub fn paging(&self, path: &str, older: Option<i64>) -> Markup {
        let fields = [("q", &self.q), ("since", &self.since), ("until", &self.until)];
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
