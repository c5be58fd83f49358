//! The real admission, ledger, drain and spool logic, run in virtual time against models of Bird
//! and an SMTP host, and a disk in memory. A seed decides everything, so a failure can be replayed:
//!
//!     SEEDS=100000 cargo test --release --test simulation promises
//!     FIRST_SEED=1234 SEEDS=1 cargo test --test simulation promises -- --nocapture

mod batches;
mod bird;
mod chaos;
mod client;
mod disk;
mod fields;
mod limiter;
mod office;
mod order;
mod pacing;
mod poison_messages;
mod promises;
mod read_ahead;
mod recovery;
mod shapes;
mod site;
mod states;
mod twins;

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Runs `story` on a clock that jumps ahead whenever every task waits.
fn in_virtual_time<T>(story: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(story)
}

/// Up to `longest`, with every order of magnitude from a millisecond up as likely as the next.
fn any_span(rng: &mut fastrand::Rng, longest: Duration) -> Duration {
    Duration::from_millis((longest.as_millis() as f64).powf(rng.f64()) as u64)
}
