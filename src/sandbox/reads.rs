//! What all of the API's reads share: their queries, and pages.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::exchange::{Answer, Exchange, pause};
use super::limiter::Policy;
use super::problem::{Detail, Problem};

/// A bad query is refused only after the key and the rate limit have been checked.
pub type Parsed<T> = Result<Query<T>, QueryRejection>;

pub async fn read(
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
    pub fn cursor(&self) -> Result<Option<u64>, Problem> {
        let Some(cursor) = &self.starting_after else { return Ok(None) };
        let number = cursor.strip_prefix("cursor").and_then(|number| number.parse().ok());
        let bad = || invalid("starting_after", "is not a next_cursor").with_code("E01012");
        number.map(Some).ok_or_else(bad)
    }

    /// `rows` are those past the cursor, each with its number.
    pub fn page(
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
    pub fn page_of_all(&self, rows: impl Iterator<Item = Value>) -> Result<Value, Problem> {
        let after = self.cursor()?.unwrap_or(0);
        self.page((1..).zip(rows).filter(|(number, _)| *number > after))
    }
}

pub fn query<T>(parsed: Parsed<T>) -> Result<T, Problem> {
    parsed.map(|Query(value)| value).map_err(|error| invalid("query", error.body_text()))
}

pub fn invalid(param: &str, message: impl ToString) -> Problem {
    let detail = Detail { param: param.into(), message: message.to_string() };
    Problem::of_status(422).with_details(vec![detail])
}
