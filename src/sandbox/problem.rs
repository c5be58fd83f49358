//! Bird's error replies.
//!
//! Where Bird's code for an error is not published, the sandbox gives `E00` and the status.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;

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
        }
    }

    pub fn key_reused() -> Self {
        Self { name: "IdempotencyKeyReused", ..Self::of_status(409) }
            .coded("E01005")
            .saying("This idempotency key was used with another request.")
    }

    pub fn unverified(domain: &str, param: String) -> Self {
        let message = format!("The sending domain {domain} is not verified.");
        Self { name: "DomainNotVerified", ..Self::of_status(422) }
            .coded("E04006")
            .saying(&message)
            .detailing(vec![Detail { param, message }])
    }

    pub fn undeliverable(details: Vec<Detail>) -> Self {
        Self { name: "RecipientNotAllowed", ..Self::of_status(422) }
            .coded("E04011")
            .saying("A recipient cannot be sent to.")
            .detailing(details)
    }

    pub fn coded(self, code: &str) -> Self {
        Self { code: code.into(), ..self }
    }

    pub fn saying(self, message: impl ToString) -> Self {
        Self { message: message.to_string(), ..self }
    }

    pub fn detailing(self, details: Vec<Detail>) -> Self {
        Self { details, ..self }
    }

    /// Roughly the memory that this takes.
    pub fn bytes(&self) -> usize {
        let details = self.details.iter().map(|d| 64 + d.param.len() + d.message.len());
        128 + self.message.len() + details.sum::<usize>()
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
        if let Some(first) = self.details.first() {
            error["param"] = json!(first.param);
            error["details"] = json!(self.details);
        }
        (self.status, Json(json!({ "error": error }))).into_response()
    }
}
