//! What an administrator sees and steers: the control socket, the status page and the metrics.

mod access;
pub mod brakes;
pub mod control;
pub mod counts;
pub mod describe;
mod describe_upstream;
pub mod entry;
pub mod filter;
pub mod following;
pub mod forecast;
pub mod format;
mod http;
mod http_state;
mod metrics;
mod page;
pub mod pickups;
mod principals;
pub mod queue;
mod sandbox_routes;
pub mod status;
pub mod trace;
mod trend;
pub mod upstreams;
pub mod when;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::cluster::Cluster;
use crate::delivery::Follower;
use crate::engine::Engine;
use crate::history::History;
use crate::process::Counters;
use crate::rules::Runaways;
use crate::sandbox::Sandbox;
use crate::spool::Purpose;
use control::ControlService;
use http_state::{HttpState, Phase};
use status::Reloads;

pub struct Parts {
    pub engine: Arc<Engine>,
    pub history: Arc<History>,
    pub follower: Arc<Follower>,
    /// The spool's directory.
    pub spool: PathBuf,
    pub counters: Arc<Counters>,
    pub sandbox: Option<Sandbox>,
}

pub struct Admin {
    control: Arc<ControlService>,
    http: Option<Arc<HttpState>>,
}

pub async fn start(parts: Parts) -> anyhow::Result<Admin> {
    let Parts { engine, history, follower, spool, counters, sandbox } = parts;
    let socket = http::bind(engine.config.load_full().http.address, sandbox.is_some()).await?;
    let purpose = if sandbox.is_some() { Purpose::Sandbox } else { Purpose::Bird };
    let control = ControlService::new(
        engine.clone(),
        history,
        follower,
        spool,
        purpose,
        Some(engine.clock.now().running),
    );
    control::listen(control.clone())
        .with_context(|| format!("cannot make the control socket in {}", control.path.display()))?;
    let Some(socket) = socket else { return Ok(Admin { control, http: None }) };
    let http = Arc::new(HttpState {
        address: socket.local_addr()?,
        control: control.clone(),
        counters,
        sandbox,
        trend: trend::follow(control.clone()),
        phase: Mutex::new(Phase::Starting),
    });
    tracing::info!(address = %http.address, "http listening");
    tokio::spawn(http::serve(socket, http.clone()));
    Ok(Admin { control, http: Some(http) })
}

impl Admin {
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|http| http.address)
    }

    pub fn show_cluster(&self, cluster: Arc<Cluster>) {
        self.control.cluster.get_or_init(|| cluster);
    }

    /// Where kept mail is to be counted, so that the status can warn of a runaway sender.
    pub fn runaways(&self) -> Arc<Mutex<Runaways>> {
        self.control.runaways.clone()
    }

    /// Where the pickup folders say how they stand.
    pub fn pickup_board(&self) -> &pickups::Board {
        &self.control.pickups
    }

    /// Each is a `bird-relay reload`, which waits to be told that it is done.
    pub fn reload_requests(&self) -> mpsc::UnboundedReceiver<oneshot::Sender<()>> {
        let (sender, requests) = mpsc::unbounded_channel();
        self.control.reloader.get_or_init(|| sender);
        requests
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
        *self.control.reloads.lock() = Reloads { fault: None, restart_for };
    }

    pub fn reload_failed(&self, fault: String) {
        self.control.reloads.lock().fault = Some(fault);
    }

    fn enter(&self, phase: Phase) {
        if let Some(http) = &self.http {
            *http.phase.lock() = phase;
        }
    }
}
