//! Everything that a sandbox remembers, behind one lock.

use std::sync::Arc;

use parking_lot::Mutex;

use super::account::Caps;
use super::faults::Faults;
use super::idempotency::Keys;
use super::inbox::{Inbox, Received};
use super::limiter::Limiter;
use super::request_log::RequestLog;
use super::settings::Settings;

/// A handle on one sandbox. Clones share it.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) state: Arc<Mutex<State>>,
}

pub(super) struct State {
    pub(super) settings: Arc<Settings>,
    pub(super) limiter: Limiter,
    pub(super) keys: Keys,
    pub(super) caps: Caps,
    pub(super) inbox: Inbox,
    pub(super) request_log: RequestLog,
    pub(super) faults: Faults,
}

impl Sandbox {
    pub fn new(settings: Settings) -> Self {
        let state = State {
            settings: Arc::new(settings),
            limiter: Default::default(),
            keys: Default::default(),
            caps: Default::default(),
            inbox: Default::default(),
            request_log: Default::default(),
            faults: Default::default(),
        };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// The messages that are still remembered, newest first.
    pub fn inbox(&self) -> Vec<Arc<Received>> {
        self.state.lock().inbox.messages().rev().cloned().collect()
    }
}
