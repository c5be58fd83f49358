//! Bird's error replies.
//!
//! Where Bird's code for an error is not published, the sandbox gives `E00` and the status.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Value, json};

use super::limiter::Reading;
use super::settings::Settings;

#[derive(Clone, Debug, Serialize)]
pub struct Detail {
    pub param: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    code: String,
    name: &'static str,
    message: String,
    details: Vec<Detail>,
    /// Boxed to keep every `Result` with a problem small.
    extras: Box<Extras>,
}

#[derive(Clone, Debug, Default)]
struct Extras {
    param: Option<String>,
    retry_after: Option<u64>,
    rate_limit: Option<Value>,
}

impl Problem {
    pub fn of_status(status: u16) -> Self {
        let (code, name, message) = match status {
            400 => (1002, "BadRequest", "The request is malformed."),
            401 => (401, "Unauthorized", "The API key is missing or not valid."),
            402 => (402, "PaymentRequired", "The wallet is empty."),
            403 => (403, "Forbidden", "The API key lacks the scope for this request."),
            404 => (404, "NotFound", "There is no such resource."),
            409 => (1004, "RequestInProgress", "A request with this key is in progress."),
            413 => (413, "PayloadTooLarge", "The message is larger than 20 MB."),
            421 => (1010, "WrongRegion", "The API key belongs to another region."),
            422 => (1001, "ValidationFailed", "The request is not valid."),
            429 => (1003, "RateLimited", "Too many requests."),
            503 => (1033, "IdempotencyUnavailable", "This attempt did not run. Try again."),
            other => (other, "Failure", "The request failed."),
        };
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            code: format!("E{code:05}"),
            name,
            message: message.into(),
            details: Vec::new(),
            extras: Box::default(),
        }
    }

    pub fn key_reused() -> Self {
        Self { name: "IdempotencyKeyReused", ..Self::of_status(409) }
            .with_code("E01005")
            .with_message("This idempotency key was used with another request.")
    }

    /// The 429 of a policy that is exhausted.
    pub fn rate_limited(reading: &Reading, window: u64) -> Self {
        let mut problem = Self::of_status(429);
        problem.extras.retry_after = Some(reading.reset);
        problem.extras.rate_limit = Some(json!({
            "policy": reading.policy,
            "scope": "organization",
            "limit": reading.quota,
            "window": window,
        }));
        problem
    }

    pub fn capped(settings: &Settings) -> Self {
        let mut problem = Self { name: "SendingCapReached", ..Self::of_status(429) };
        problem.extras.retry_after = settings.cap_retry_after;
        problem.with_code(&settings.cap_code).with_message("This sender has reached its cap.")
    }

    pub fn unverified(domain: &str) -> Self {
        Self { name: "DomainNotVerified", ..Self::of_status(422) }
            .with_code("E04006")
            .with_message(format!("The sending domain {domain} is not verified."))
    }

    pub fn undeliverable() -> Self {
        Self { name: "RecipientNotAllowed", ..Self::of_status(422) }
            .with_code("E04011")
            .with_message("A recipient cannot be sent to.")
    }

    pub fn with_code(self, code: &str) -> Self {
        Self { code: code.into(), ..self }
    }

    pub fn with_message(self, message: impl ToString) -> Self {
        Self { message: message.to_string(), ..self }
    }

    pub fn with_param(mut self, param: Option<String>) -> Self {
        self.extras.param = param;
        self
    }

    pub fn with_details(self, details: Vec<Detail>) -> Self {
        let param = details.first().map(|first| first.param.clone());
        Self { details, ..self }.with_param(param)
    }

    /// Roughly the memory that this takes.
    pub fn bytes(&self) -> usize {
        let details = self.details.iter().map(|d| 64 + d.param.len() + d.message.len());
        256 + self.message.len() + details.sum::<usize>()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let kind = match self.status.as_u16() {
            401 => "auth_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            409 => "conflict_error",
            413 => "payload_too_large_error",
            421 => "misdirected_error",
            422 => "validation_error",
            429 => "rate_limit_error",
            503 => "service_unavailable_error",
            500.. => "internal_error",
            _ => "bad_request_error",
        };
        let mut error = json!({
            "type": kind,
            "code": self.code,
            "name": self.name,
            "message": self.message,
            "doc_url": format!("https://sandbox.invalid/errors/{}", self.code),
            "request_id": format!("req_{:016x}", fastrand::u64(..)),
        });
        let Extras { param, retry_after, rate_limit } = *self.extras;
        if let Some(param) = param {
            error["param"] = json!(param);
        }
        if !self.details.is_empty() {
            error["details"] = json!(self.details);
        }
        if let Some(rate_limit) = rate_limit {
            error["rate_limit"] = rate_limit;
        }
        let retry_after = retry_after.map(|seconds| [(RETRY_AFTER, seconds)]);
        (self.status, retry_after, Json(json!({ "error": error }))).into_response()
    }
}
