//! Failures that a test has asked for, and the choice of the requests that get them.

use axum::http::header::{CONTENT_TYPE, LOCATION, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;

use super::endpoint::Endpoint;
use super::problem::Problem;

const MAX_FAULTS: usize = 1000;
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Status,
    Redirect,
    NotJson,
    Abuse,
    Delay,
    SlowStore,
    Hang,
    Drop,
    Oversized,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    /// The request takes effect first, and only its reply is faulty.
    #[serde(default)]
    pub accept: bool,
    /// Unset: sends and batches.
    endpoint: Option<Endpoint>,
    /// Unset: one request, or with a probability, no end.
    count: Option<u64>,
    probability: Option<f64>,
    #[serde(default)]
    seed: u64,
    status: Option<u16>,
    code: Option<String>,
    param: Option<String>,
    retry_after: Option<u64>,
    location: Option<String>,
    pub ms: Option<u64>,
    /// The faulty reply comes at once, while the request goes on and takes effect after so long.
    pub runs_on_ms: Option<u64>,
    bytes: Option<usize>,
}

impl Fault {
    pub fn name(&self) -> &'static str {
        match self.kind {
            Kind::Status => "status",
            Kind::Redirect => "redirect",
            Kind::NotJson => "not_json",
            Kind::Abuse => "abuse",
            Kind::Delay => "delay",
            Kind::SlowStore => "slow_store",
            Kind::Hang => "hang",
            Kind::Drop => "drop",
            Kind::Oversized => "oversized",
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let location = self.location.as_deref().map(HeaderValue::from_str);
        match self.kind {
            Kind::Status if self.status.is_none() => Err("this fault needs a status"),
            Kind::Delay | Kind::SlowStore if self.ms.is_none() => Err("this fault needs ms"),
            Kind::Redirect if !matches!(location, Some(Ok(_))) => {
                Err("this fault needs a location")
            }
            Kind::Delay | Kind::SlowStore if self.runs_on_ms.is_some() => {
                Err("this fault takes ms, not runs_on_ms")
            }
            _ if self.status.is_some_and(|status| !(200..600).contains(&status)) => {
                Err("status must be from 200 to 599")
            }
            _ if self.probability.is_some_and(|p| !(0.0..=1.0).contains(&p)) => {
                Err("probability must be from 0 to 1")
            }
            _ if self.count == Some(0) => Err("count must be at least 1"),
            _ if self.bytes > Some(MAX_REPLY_BYTES) => Err("bytes must be at most 256 MiB"),
            _ => Ok(()),
        }
    }

    /// Whether Bird itself gives this reply, and so adds its rate-limit headers.
    pub fn comes_from_bird(&self) -> bool {
        !matches!(self.kind, Kind::Redirect | Kind::NotJson)
    }

    /// The reply that stands in for the true one, for the kinds that have one.
    pub fn reply(&self) -> Option<Response> {
        let status = |default| {
            self.status.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(default)
        };
        let mut reply = match self.kind {
            Kind::Delay | Kind::SlowStore | Kind::Hang | Kind::Drop => return None,
            Kind::Status | Kind::Abuse => {
                let problem = Problem::of_status(status(StatusCode::TOO_MANY_REQUESTS).as_u16());
                let problem = problem.with_param(self.param.clone());
                match &self.code {
                    Some(code) => problem.with_code(code).into_response(),
                    None => problem.into_response(),
                }
            }
            Kind::Redirect => {
                let location = [(LOCATION, self.location.as_deref()?)];
                (status(StatusCode::TEMPORARY_REDIRECT), location).into_response()
            }
            Kind::NotJson => {
                let page = Html("<html><body><h1>The proxy had no answer</h1></body></html>");
                (status(StatusCode::BAD_GATEWAY), page).into_response()
            }
            Kind::Oversized => {
                let body = vec![b' '; self.bytes.unwrap_or(16 << 20)];
                let usual =
                    if self.accept { StatusCode::ACCEPTED } else { StatusCode::BAD_GATEWAY };
                (status(usual), [(CONTENT_TYPE, "application/json")], body).into_response()
            }
        };
        if let Some(seconds) = self.retry_after.or((self.kind == Kind::Abuse).then_some(1)) {
            reply.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        Some(reply)
    }
}

#[derive(Default)]
pub struct Faults(Vec<(Fault, fastrand::Rng)>);

impl Faults {
    pub fn add(&mut self, mut fault: Fault) -> Result<(), &'static str> {
        fault.check()?;
        if self.0.len() == MAX_FAULTS {
            return Err("1000 faults are waiting already");
        }
        fault.count = fault.count.or(fault.probability.is_none().then_some(1));
        let random = fastrand::Rng::with_seed(fault.seed);
        self.0.push((fault, random));
        Ok(())
    }

    /// The first fault, in the order in which they were added, that applies to this request.
    pub fn draw(&mut self, endpoint: Endpoint) -> Option<Fault> {
        let index = self.0.iter_mut().position(|(fault, random)| {
            fault.endpoint.map_or(endpoint != Endpoint::Read, |only| only == endpoint)
                && fault.probability.is_none_or(|probability| random.f64() < probability)
        })?;
        let fault = &mut self.0[index].0;
        fault.count = fault.count.map(|count| count - 1);
        Some(if fault.count == Some(0) { self.0.remove(index).0 } else { fault.clone() })
    }
}
