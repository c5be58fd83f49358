//! Counts open connections, in all and by address, against their limits.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;
use crate::process::{Counters, descriptors};

pub struct ConnectionLimiter {
    counters: Arc<Counters>,
    by_address: Mutex<HashMap<IpAddr, usize>>,
    spare_sockets: Arc<Semaphore>,
}

/// Permission to have a socket open that has no [`Permit`]. Without it, a burst of connections
/// would use up the descriptors before any of them was turned away.
pub type SpareSocket = OwnedSemaphorePermit;

/// An open connection, counted until it is dropped.
pub struct Permit<'a> {
    limiter: &'a ConnectionLimiter,
    address: Option<IpAddr>,
}

impl ConnectionLimiter {
    pub fn new(counters: Arc<Counters>, config: &Config) -> Self {
        let spare_sockets = Arc::new(Semaphore::new(descriptors::spare_smtp_sockets(config)));
        Self { counters, by_address: Mutex::default(), spare_sockets }
    }

    pub async fn spare_socket(&self) -> SpareSocket {
        self.spare_sockets.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn try_spare_socket(&self) -> Option<SpareSocket> {
        self.spare_sockets.clone().try_acquire_owned().ok()
    }

    /// Counts a connection, or gives the limit that is in its way.
    pub fn acquire(&self, config: &Config) -> Result<Permit<'_>, u64> {
        let max = descriptors::smtp_sessions(config).min(config.limits.max_connections) as u64;
        let take = |open| (open < max).then_some(open + 1);
        self.counters.open_sessions.fetch_update(Relaxed, Relaxed, take).map_err(|_| max)?;
        Ok(Permit { limiter: self, address: None })
    }
}

impl Permit<'_> {
    /// Counts the connection against `address` too, unless that has `max` open already.
    pub fn count_against(&mut self, address: IpAddr, max: usize) -> bool {
        let address = client_network(address);
        let mut by_address = self.limiter.by_address.lock();
        let open = by_address.entry(address).or_default();
        if *open >= max {
            return false;
        }
        *open += 1;
        self.address = Some(address);
        true
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some(address) = self.address {
            let mut by_address = self.limiter.by_address.lock();
            match by_address.get_mut(&address) {
                Some(open) if *open > 1 => *open -= 1,
                _ => drop(by_address.remove(&address)),
            }
        }
        self.limiter.counters.open_sessions.fetch_sub(1, Relaxed);
    }
}

/// What limits count as one client: an IPv6 host can use any address of its /64.
pub fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
    }
}
