//! Counts of SMTP connections and logins, which the listeners write and the metrics read.

use std::sync::atomic::AtomicU64;

/// All but `open_sessions` only grow.
#[derive(Debug, Default)]
pub struct Counters {
    pub open_sessions: AtomicU64,
    pub connections: AtomicU64,
    pub refused_connections: AtomicU64,
    pub failed_logins: AtomicU64,
}
