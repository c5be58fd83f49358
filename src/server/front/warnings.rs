//! Logs what clients get wrong, at a rate that a scanner cannot turn into a flood.

use std::fmt::Arguments;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, field, warn};

const PERIOD: Duration = Duration::from_secs(60);
const WARNINGS_PER_PERIOD: u32 = 60;

/// When the period began, and its warnings so far.
#[derive(Default)]
pub struct ClientWarnings(Mutex<Option<(Instant, u32)>>);

impl ClientWarnings {
    /// A warning, or a debug line once this period has had its share.
    pub fn log(&self, client: Option<IpAddr>, text: Arguments) {
        let client = client.map(field::display);
        let count = {
            let mut period = self.0.lock();
            period.take_if(|(start, _)| start.elapsed() >= PERIOD);
            let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
            *count = count.saturating_add(1);
            *count
        };
        if count <= WARNINGS_PER_PERIOD {
            warn!(client, "{text}");
        } else {
            debug!(client, "{text}");
        }
        if count == WARNINGS_PER_PERIOD {
            warn!("more warnings about clients are logged at debug level for up to a minute");
        }
    }
}
