//! Shares out the limit on open files, so that no client can take a descriptor that the spool or a
//! request to an upstream needs. Those two come first, the HTTP port and the control socket have a small
//! share each, and SMTP has the rest.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use crate::config::Config;

/// The standard streams, the runtime, the spool's index and writer, Redis, and what a reload reads.
const FIXED: usize = 48;
/// A request's connection, a spare one in the pool, and a segment or a DNS query.
const PER_REQUEST: usize = 3;
/// A pickup folder, its two subfolders, its lock and its watch, and a listing or a file.
const PER_PICKUP: usize = 7;
/// A client's socket, and a file: the large message that it sends, or the segment that it is shown.
const PER_CLIENT: usize = 2;
/// SMTP sockets that have no session: they are just accepted, or being turned away or closed.
const SPARE_SOCKETS: usize = 16;

/// The limit, raised as far as the process may.
static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
});

/// Raises the limit if that is still to do, and warns if it is too low for `config`.
pub fn check(config: &Config) {
    if sessions_that_fit(config) < smtp_sessions(config) {
        tracing::warn!(
            limit = *LIMIT,
            concurrency = concurrency(config),
            "the limit on open files is too low for api.concurrency; raise the one or lower the other"
        );
    }
}

pub fn http_connections() -> usize {
    (*LIMIT / 32).clamp(4, 256)
}

pub fn control_connections() -> usize {
    (*LIMIT / 64).clamp(2, 64)
}

/// Each listener holds one of these while it waits for a client.
pub fn spare_smtp_sockets(config: &Config) -> usize {
    SPARE_SOCKETS + config.listener.len()
}

/// Never so few that the relay would be of no use.
pub fn smtp_sessions(config: &Config) -> usize {
    sessions_that_fit(config).max(*LIMIT / 32)
}

/// Of all upstreams together.
fn concurrency(config: &Config) -> usize {
    let accounts = config.accounts().map(|account| account.concurrency);
    accounts.chain(config.smtp_hosts().map(|host| host.concurrency)).sum()
}

fn sessions_that_fit(config: &Config) -> usize {
    let mail = FIXED + PER_PICKUP * config.pickup.len() + PER_REQUEST * concurrency(config);
    let listeners = config.listener.len() + spare_smtp_sockets(config);
    let admin = PER_CLIENT * (http_connections() + control_connections());
    LIMIT.saturating_sub(mail + listeners + admin) / PER_CLIENT
}
