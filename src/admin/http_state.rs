//! What the handlers of the HTTP port share.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::control::ControlService;
use super::status::Status;
use super::trend::Trend;
use crate::config::variables_in_use;
use crate::engine::Halted;
use crate::process::Counters;
use crate::sandbox::Sandbox;

#[derive(Clone, Copy)]
pub enum Phase {
    Starting,
    Ready,
    Stopping,
}

pub struct HttpState {
    pub address: SocketAddr,
    pub control: Arc<ControlService>,
    pub counters: Arc<Counters>,
    pub sandbox: Option<Sandbox>,
    pub trend: Arc<Mutex<Trend>>,
    pub phase: Mutex<Phase>,
}

impl HttpState {
    /// Its commands name this relay's configuration, so that they can be pasted into any shell here.
    pub fn status(&self) -> Result<Status, Halted> {
        let config = self.control.engine.config.load();
        let is_set_outside = variables_in_use().iter().any(|it| it.starts_with("BIRD_RELAY_SPOOL"));
        let spool = Some(&config.spool.path).filter(|path| is_set_outside || path.is_relative());
        Ok(Status {
            config_file: config.source.as_ref().and_then(|it| std::path::absolute(it).ok()),
            spool_path: spool.and_then(|it| std::path::absolute(it).ok()),
            ..self.control.status()?
        })
    }

    /// Answers off the async threads, since `work` may wait for the lock or the disk. Its error is
    /// a 503.
    pub async fn answer<T: IntoResponse + Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> Response {
        let worked = tokio::task::spawn_blocking(move || work(&self)).await;
        match worked.unwrap_or_else(|_| Err(anyhow::anyhow!("internal error"))) {
            Ok(answer) => answer.into_response(),
            Err(fault) => (StatusCode::SERVICE_UNAVAILABLE, format!("{fault}\n")).into_response(),
        }
    }
}
