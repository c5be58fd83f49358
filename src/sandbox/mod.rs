//! A local stand-in for Bird's email API: it checks and keeps what it is sent, and only plays at delivery.
//!
//! It shares no logic or types with the relay, so that their mistakes cannot agree. Its words
//! are Bird's: here a request is one HTTP request, and a message is one that Bird has accepted.

mod account;
mod address;
mod auth;
mod connection;
mod control;
mod delivery;
mod endpoint;
mod exchange;
mod faults;
mod idempotency;
mod inbox;
mod limiter;
mod messages;
mod problem;
mod reads;
mod request_log;
mod schema;
mod send;
mod settings;
mod state;
mod suppressions;
mod terminal;
mod workspace;

use axum::Router;
use axum::routing::{get, post};
use tokio::net::TcpListener;

pub use address::Address;
pub use inbox::{Attachment, Mail, Received};
pub use settings::{HeaderMode, Settings, Shape};
pub use state::Sandbox;

use problem::Problem;

impl Sandbox {
    /// Answers requests until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let routes = Router::new()
            .route("/v1/email/messages", post(send::single).get(messages::list))
            .route("/v1/email/batches", post(send::batch))
            .route("/v1/email/messages/{id}", get(messages::one))
            .route("/v1/email/messages/{id}/recipients", get(messages::recipients))
            .route("/v1/email/messages/{id}/events", get(messages::events))
            .route("/v1/email/suppressions", get(suppressions::list))
            .route("/v1/email/domains", get(workspace::domains))
            .route("/v1/workspace", get(workspace::workspace))
            .merge(control::routes())
            .merge(self.inbox_routes())
            .fallback(async || Problem::of_status(404))
            .with_state(self);
        let service = routes.into_make_service_with_connect_info::<connection::Hangup>();
        // axum retries a failed accept for ever, so there is no error to report.
        let _ = axum::serve(connection::HangupListener(listener), service).await;
    }
}
