//! How much the spool holds, kept current so that no check has to count.

use std::collections::HashMap;

use super::id::Principal;
use super::record::State;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    requests: [u64; 5],
    /// Waiting and failed mail.
    pub load: Load,
    principals: HashMap<Principal, Load>,
    /// Entries in the history.
    pub(super) finished: u64,
}

fn adjust(figure: &mut u64, by: u64, up: bool) {
    *figure = if up { *figure + by } else { figure.saturating_sub(by) };
}

impl Tally {
    pub fn requests(&self, state: State) -> u64 {
        self.requests[state as usize]
    }

    /// Requests that the drain has yet to send.
    pub fn pending(&self) -> u64 {
        [State::Waiting, State::Held, State::Ambiguous]
            .map(|state| self.requests(state))
            .iter()
            .sum()
    }

    pub fn load_of(&self, principal: Principal) -> Load {
        self.principals.get(&principal).copied().unwrap_or_default()
    }

    pub(super) fn count_request(&mut self, state: State, up: bool) {
        adjust(&mut self.requests[state as usize], 1, up);
    }

    pub(super) fn count_message(&mut self, principal: Principal, bytes: u64, up: bool) {
        for load in [&mut self.load, self.principals.entry(principal).or_default()] {
            adjust(&mut load.messages, 1, up);
            adjust(&mut load.bytes, bytes, up);
        }
    }
}
