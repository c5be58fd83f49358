//! What an administrator sees and steers: the control socket, the status page and the metrics.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use crate::relay::Relay;
use crate::sandbox::Sandbox;
use crate::server::front::Counters;

pub struct Parts {
    pub relay: Arc<Relay>,
    /// The spool's directory.
    pub spool: PathBuf,
    pub counters: Arc<Counters>,
    pub sandbox: Option<Sandbox>,
}

pub struct Admin {
    http: Option<SocketAddr>,
}

pub async fn start(parts: Parts) -> anyhow::Result<Admin> {
    let Some(address) = parts.relay.config.load().http.address else {
        return Ok(Admin { http: None });
    };
    let socket = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let address = socket.local_addr()?;
    tracing::info!(%address, "http listening");
    let routes = axum::Router::new().route("/healthz", axum::routing::get("ok\n"));
    tokio::spawn(axum::serve(socket, routes).into_future());
    Ok(Admin { http: Some(address) })
}

impl Admin {
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http
    }

    /// The relay is shutting down.
    pub fn stopping(&self) {}
}
