//! What the sessions of all listeners have in common.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::settings::Settings;
use super::{body, limiter, logins, warnings};
use crate::process::Counters;

pub struct Shared {
    /// One for each bound socket.
    pub settings: Vec<ArcSwap<Settings>>,
    pub counters: Arc<Counters>,
    pub limiter: limiter::ConnectionLimiter,
    pub logins: logins::Logins,
    pub bodies: body::Store,
    pub warnings: warnings::ClientWarnings,
    pub tasks: TaskTracker,
    /// Cancelled when a shutdown begins: no new connection or message is taken.
    pub stopping: CancellationToken,
    /// Cancelled when the grace period ends: no client is waited for any longer.
    pub stopped: CancellationToken,
}
