//! Counts open connections, in all and by address, against their limits.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Counters;

/// Descriptors that clients may not take from the spool and the drain.
const RESERVED_FILES: u64 = 2048;

pub struct Census {
    counters: Arc<Counters>,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    /// The connections that the limit on open files leaves room for.
    ceiling: u64,
}

/// An open connection, counted until it is dropped.
pub struct Seat<'a> {
    census: &'a Census,
    address: Option<IpAddr>,
}

impl Census {
    /// Raises the limit on open files as far as the process may.
    pub fn new(counters: Arc<Counters>) -> Self {
        let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot raise the limit on open files");
            u64::MAX
        });
        let ceiling = files - RESERVED_FILES.min(files / 2);
        Self { counters, by_address: Mutex::default(), ceiling }
    }

    /// Counts a connection, or gives the limit that is in its way.
    pub fn enter(&self, max_connections: usize) -> Result<Seat<'_>, u64> {
        let max = self.ceiling.min(max_connections as u64);
        let take = |open| (open < max).then_some(open + 1);
        self.counters.open_sessions.fetch_update(Relaxed, Relaxed, take).map_err(|_| max)?;
        Ok(Seat { census: self, address: None })
    }
}

impl Seat<'_> {
    /// Counts the connection against `address` too, unless that has `max` open already.
    pub fn claim(&mut self, address: IpAddr, max: usize) -> bool {
        let address = site(address);
        let mut by_address = self.census.by_address.lock();
        let open = by_address.entry(address).or_default();
        if *open >= max {
            return false;
        }
        *open += 1;
        self.address = Some(address);
        true
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Some(address) = self.address {
            let mut by_address = self.census.by_address.lock();
            match by_address.get_mut(&address) {
                Some(open) if *open > 1 => *open -= 1,
                _ => drop(by_address.remove(&address)),
            }
        }
        self.census.counters.open_sessions.fetch_sub(1, Relaxed);
    }
}

/// What limits count as one client: an IPv6 host can use any address of its /64.
pub fn site(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
    }
}
