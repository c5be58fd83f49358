//! The harness that all integration tests share: real processes, on loopback, that end with the test.
//!
//! ```ignore
//! let api = Sandbox::start("--quota 3 --window 5");
//! let relay = Relay::start(&api, "[[listener]]\non_exhausted = 'queue'");
//! relay.send(&Mail::new("hello")).expect("250");
//! assert_eq!(api.wait_for(1)[0].subject(), "hello");
//! ```

// Each test target uses its own part of the harness.
#![allow(dead_code, unused_imports)]

mod certificates;
mod clock;
mod host;
mod postfix;
mod process;
mod redis;
mod relay;
mod sandbox;
mod smtp;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use certificates::{Authority, Identity};
pub use clock::FakeClock;
pub use host::{Host, Taken};
pub use postfix::Postfix;
pub use process::{Finished, Process, command, run, run_with_input};
pub use redis::Redis;
pub use relay::{Relay, RelayBuilder, user};
pub use sandbox::{Counters, Message, Request, Sandbox};
pub use smtp::{Mail, Reply, Smtp};

pub const BINARY: &str = env!("CARGO_BIN_EXE_bird-relay");
pub const KEY: &str = "bk_us1_test";
/// How long anything may take. Generous, because tests share few cores.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// What a probe for [`eventually`] returns: `bool`, or an `Option` of what it waits for.
pub trait Probe {
    type Found;
    fn found(self) -> Option<Self::Found>;
}

impl Probe for bool {
    type Found = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Probe for Option<T> {
    type Found = T;
    fn found(self) -> Option<T> {
        self
    }
}

/// Polls until the probe succeeds, and fails the test after [`PATIENCE`].
#[track_caller]
pub fn eventually<P: Probe>(what: &str, mut probe: impl FnMut() -> P) -> P::Found {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().found() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(ms(5), ms(100)));
    }
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Use this in place of `faketime` itself.
pub const FAKETIME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/faketime");

/// An HTTP client that uses no proxy and follows no redirect.
pub fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

/// A port for a server that cannot be given port 0, or that must come back on the same one.
///
/// It lies below the kernel's ephemeral range, so no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    eventually("a free port", || Some(fastrand::u16(12_000..32_000)).filter(is_free))
}
