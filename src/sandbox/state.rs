//! Everything that a sandbox remembers, behind one lock.

use std::sync::Arc;

use parking_lot::Mutex;

use super::account::Caps;
use super::delivery::Outcome;
use super::faults::Faults;
use super::idempotency::Keys;
use super::inbox::{Inbox, Received};
use super::limiter::Limiter;
use super::request_log::RequestLog;
use super::settings::Settings;
use super::suppressions::Suppressions;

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
    pub(super) suppressions: Suppressions,
    pub(super) request_log: RequestLog,
    pub(super) faults: Faults,
}

impl State {
    /// Keeps a message that has been accepted, and plans what becomes of each recipient.
    pub(super) fn accept(&mut self, message: &Arc<Received>, settings: &Settings) {
        let after = jiff::SignedDuration::from_secs(settings.delivery_after.into());
        for (index, (_, _, address)) in message.mail.recipients().enumerate() {
            let is_blocked = self.suppressions.blocks(
                &address.email,
                message.mail.category,
                message.time,
                settings,
            );
            let usual = if is_blocked { Outcome::Suppressed } else { Outcome::Delivered };
            let outcome = Outcome::forced_by(address).unwrap_or(usual);
            message.timeline.plan(index, outcome, message.time, after);
            self.suppressions.note(message, index, outcome, message.time + after, settings);
            self.request_log.counters.recipients += 1;
        }
        self.request_log.counters.messages += 1;
        self.inbox.keep(message.clone(), settings);
    }
}

impl Sandbox {
    pub fn new(settings: Settings) -> Self {
        let state = State {
            settings: Arc::new(settings),
            limiter: Default::default(),
            keys: Default::default(),
            caps: Default::default(),
            inbox: Default::default(),
            suppressions: Default::default(),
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
