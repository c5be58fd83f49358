//! A local stand-in for Bird's email API: it checks and keeps what it is sent, and delivers nothing.
//!
//! It shares no logic or types with the relay, so that their mistakes cannot agree.

mod account;
mod address;
mod connection;
mod control;
mod exchange;
mod faults;
mod idempotency;
mod inbox;
mod journal;
mod limiter;
mod problem;
mod reads;
mod schema;
mod send;
mod settings;
mod terminal;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

pub use address::Address;
pub use inbox::{Attachment, Mail, Received};
pub use settings::{HeaderMode, Settings};

use problem::Problem;

/// A handle on one sandbox. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    state: Arc<Mutex<State>>,
}

struct State {
    settings: Arc<Settings>,
    limiter: limiter::Limiter,
    keys: idempotency::Keys,
    caps: account::Caps,
    inbox: inbox::Inbox,
    journal: journal::Journal,
    faults: faults::Faults,
}

/// The kinds of API request, as faults and the journal know them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Endpoint {
    #[default]
    Send,
    Batch,
    Read,
}

impl Sandbox {
    pub fn new(settings: Settings) -> Self {
        let state = State {
            settings: Arc::new(settings),
            limiter: Default::default(),
            keys: Default::default(),
            caps: Default::default(),
            inbox: Default::default(),
            journal: Default::default(),
            faults: Default::default(),
        };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// Answers requests until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let routes = Router::new()
            .route("/v1/email/messages", post(send::single).get(reads::messages))
            .route("/v1/email/batches", post(send::batch))
            .route("/v1/email/messages/{id}", get(reads::message))
            .route("/v1/email/messages/{id}/recipients", get(reads::recipients))
            .route("/v1/email/domains", get(reads::domains))
            .route("/v1/workspace", get(reads::workspace))
            .merge(control::routes())
            .fallback(async || Problem::of_status(404))
            .with_state(self);
        let service = routes.into_make_service_with_connect_info::<connection::Line>();
        // axum retries a failed accept for ever, so there is no error to report.
        let _ = axum::serve(connection::Lines(listener), service).await;
    }

    /// The messages that are still remembered, newest first.
    pub fn inbox(&self) -> Vec<Arc<Received>> {
        self.state.lock().inbox.messages().rev().cloned().collect()
    }
}
