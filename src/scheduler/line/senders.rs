//! The waiting mail of one priority, whose senders take turns.

use std::collections::{HashMap, VecDeque};

use super::depths::Depths;
use super::flows::{Flows, Queued};
use crate::queue::Flow;

#[derive(Default)]
pub struct Senders {
    /// By [`Flow::sender`]. One whose mail has gone stays until its turn comes.
    flows: HashMap<u32, Flows>,
    /// Each key of `flows`, once.
    turns: VecDeque<u32>,
    depths: Depths,
    len: usize,
}

impl Senders {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn waiting(&self, flow: Flow) -> u32 {
        self.flows.get(&flow.sender()).map_or(0, |flows| flows.waiting(flow))
    }

    pub fn oldest(&self, flow: Flow) -> Option<Queued> {
        self.flows.get(&flow.sender())?.oldest(flow)
    }

    /// How many requests would leave before one more of `flow`: some number `n` of its sender's, and
    /// up to `n + 1` of each other sender's.
    pub fn ahead(&self, flow: Flow) -> u64 {
        let flows = self.flows.get(&flow.sender());
        let (own, all_own) = flows.map_or((0, 0), |it| (it.ahead(flow), it.len() as u64));
        own + self.depths.up_to(own as usize + 1) - all_own.min(own + 1)
    }

    pub fn push(&mut self, queued: Queued) {
        let flows = self.flows.entry(queued.flow.sender()).or_insert_with(|| {
            self.turns.push_back(queued.flow.sender());
            Flows::default()
        });
        if flows.push(queued) {
            self.depths.add(flows.len(), 1);
            self.len += 1;
        }
    }

    pub fn remove(&mut self, queued: Queued) {
        let sender = queued.flow.sender();
        if self.flows.get_mut(&sender).is_some_and(|flows| flows.remove(queued)) {
            self.count_out(self.flows[&sender].len());
        }
    }

    /// A request has gone, and its sender has so many `left`.
    fn count_out(&mut self, left: usize) {
        self.depths.add(left + 1, -1);
        self.len -= 1;
        if self.len == 0 {
            *self = Self::default();
        }
    }

    /// The request whose turn it is. The `barred` flows are passed over, and keep their turn.
    pub fn pop(&mut self, barred: &[Flow]) -> Option<Queued> {
        let mut turn = 0;
        loop {
            let sender = *self.turns.get(turn)?;
            let flows = self.flows.get_mut(&sender)?;
            let (popped, left) = (flows.pop(barred), flows.len());
            if popped.is_none() && left > 0 {
                turn += 1;
                continue;
            }
            self.turns.remove(turn);
            match left {
                0 => _ = self.flows.remove(&sender),
                _ => self.turns.push_back(sender),
            }
            if popped.is_some() {
                self.count_out(left);
                return popped;
            }
        }
    }
}
