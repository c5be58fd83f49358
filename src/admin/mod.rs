//! What an administrator sees and steers: the control socket, the status page and the metrics.

mod access;
pub mod control;
pub mod entry;
pub mod filter;
mod forecast;
mod http;
mod metrics;
mod page;
mod principals;
pub mod queue;
pub mod status;
mod trend;
pub mod words;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;

use crate::relay::Relay;
use crate::sandbox::Sandbox;
use crate::server::front::Counters;
use crate::spool::Purpose;
use control::{Desk, Reloads};
use http::{Phase, Site};

pub struct Parts {
    pub relay: Arc<Relay>,
    /// The spool's directory.
    pub spool: PathBuf,
    pub counters: Arc<Counters>,
    pub sandbox: Option<Sandbox>,
}

pub struct Admin {
    desk: Arc<Desk>,
    site: Option<Arc<Site>>,
}

pub async fn start(Parts { relay, spool, counters, sandbox }: Parts) -> anyhow::Result<Admin> {
    let socket = http::bind(relay.config.load_full().http.address, sandbox.is_some()).await?;
    let desk = Arc::new(Desk {
        started: Some(relay.clock.now().running),
        purpose: if sandbox.is_some() { Purpose::Sandbox } else { Purpose::Bird },
        path: spool,
        relay,
        reloads: Mutex::default(),
    });
    control::listen(desk.clone())
        .with_context(|| format!("cannot make the control socket in {}", desk.path.display()))?;
    let Some(socket) = socket else { return Ok(Admin { desk, site: None }) };
    let site = Arc::new(Site {
        address: socket.local_addr()?,
        desk: desk.clone(),
        counters,
        sandbox,
        trend: trend::follow(desk.clone()),
        phase: Mutex::new(Phase::Starting),
    });
    tracing::info!(address = %site.address, "http listening");
    tokio::spawn(http::serve(socket, site.clone()));
    Ok(Admin { desk, site: Some(site) })
}

impl Admin {
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.site.as_ref().map(|site| site.address)
    }

    /// The relay is taking mail.
    pub fn ready(&self) {
        self.enter(Phase::Ready);
    }

    /// The relay is shutting down.
    pub fn stopping(&self) {
        self.enter(Phase::Stopping);
    }

    /// `restart_for` are the changes since the start that only a restart applies.
    pub fn reloaded(&self, restart_for: Vec<String>) {
        *self.desk.reloads.lock() = Reloads { fault: None, restart_for };
    }

    pub fn reload_failed(&self, fault: String) {
        self.desk.reloads.lock().fault = Some(fault);
    }

    fn enter(&self, phase: Phase) {
        if let Some(site) = &self.site {
            *site.phase.lock() = phase;
        }
    }
}
