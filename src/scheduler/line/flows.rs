//! The waiting mail of one sender and priority: flow by flow in turn, oldest first within each.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::depths::Depths;
use crate::queue::{Flow, Request, RequestId};

/// All that the scheduler keeps of a request that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queued {
    pub flow: Flow,
    pub id: RequestId,
}

impl From<&Request> for Queued {
    fn from(request: &Request) -> Self {
        Self { flow: request.flow, id: request.id() }
    }
}

#[derive(Default)]
pub struct Flows {
    waiting: BTreeSet<Queued>,
    /// Every flow that has mail waiting, once, and those in `idle`.
    turns: VecDeque<Flow>,
    idle: HashSet<Flow>,
    /// Only of flows with two or more, since a million flows of one must fit in memory.
    sizes: HashMap<Flow, u32>,
    depths: Depths,
}

impl Flows {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn oldest(&self, flow: Flow) -> Option<Queued> {
        let from = Queued { flow, id: RequestId::default() };
        self.waiting.range(from..).next().copied().filter(|oldest| oldest.flow == flow)
    }

    pub fn waiting(&self, flow: Flow) -> u32 {
        self.sizes.get(&flow).copied().unwrap_or_else(|| self.oldest(flow).is_some().into())
    }

    /// How many requests would leave before one more of `flow`: its own `b`, and up to `b + 1` of
    /// each other flow's.
    pub fn ahead(&self, flow: Flow) -> u64 {
        self.depths.up_to(self.waiting(flow) as usize + 1)
    }

    /// Gives whether it is new here.
    pub fn push(&mut self, queued @ Queued { flow, .. }: Queued) -> bool {
        let size = self.waiting(flow) + 1;
        if !self.waiting.insert(queued) {
            return false;
        }
        self.depths.add(size as usize, 1);
        if size > 1 {
            self.sizes.insert(flow, size);
        } else if !self.idle.remove(&flow) {
            self.turns.push_back(flow);
        }
        true
    }

    /// Gives whether it was here.
    pub fn remove(&mut self, queued @ Queued { flow, .. }: Queued) -> bool {
        if !self.waiting.remove(&queued) {
            return false;
        }
        let size = self.sizes.remove(&flow).unwrap_or(1);
        self.depths.add(size as usize, -1);
        if size > 2 {
            self.sizes.insert(flow, size - 1);
        } else if self.waiting.is_empty() {
            *self = Self::default();
        } else if size == 1 {
            self.idle.insert(flow);
        }
        true
    }

    /// The oldest request of the flow whose turn it is. The `barred` flows keep their turn.
    pub fn pop(&mut self, barred: &[Flow]) -> Option<Queued> {
        loop {
            let turn = self.turns.iter().position(|flow| !barred.contains(flow))?;
            let flow = self.turns[turn];
            let popped = self.oldest(flow).filter(|oldest| self.remove(*oldest));
            self.turns.remove(turn);
            if !self.idle.remove(&flow) && !self.waiting.is_empty() {
                self.turns.push_back(flow);
            }
            if popped.is_some() {
                return popped;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ahead_is_the_formula_and_no_flow_gets_two_turns_in_a_round() {
        let mut rng = fastrand::Rng::with_seed(7);
        let mut line = Flows::default();
        let mut model: Vec<VecDeque<Queued>> = vec![VecDeque::new(); 6];
        let mut passed_over = [0; 6];
        for serial in 0..20_000 {
            let flow = rng.usize(..6).min(rng.usize(..6));
            match rng.u8(..10) + (serial / 500 % 2) as u8 * 2 {
                0..6 => {
                    let queued = Queued { flow: Flow(flow as u64), id: RequestId(serial) };
                    line.push(queued);
                    model[flow].push_back(queued);
                }
                6 => {
                    if let Some(key) = model[flow].pop_back() {
                        line.remove(key);
                    }
                }
                _ => {
                    let popped = line.pop(&[]);
                    assert_eq!(popped.is_none(), model.iter().all(VecDeque::is_empty));
                    for (keys, passed) in model.iter_mut().zip(&mut passed_over) {
                        let served = keys.pop_front_if(|key| Some(*key) == popped).is_some();
                        *passed = if served || keys.is_empty() { 0 } else { *passed + 1 };
                        assert!(*passed < 6);
                    }
                }
            }
            passed_over[flow] *= usize::from(!model[flow].is_empty());
            let own = model[flow].len();
            let ahead: usize = model.iter().map(|keys| keys.len().min(own + 1)).sum();
            assert_eq!(line.ahead(Flow(flow as u64)), ahead as u64);
            assert_eq!(line.len(), model.iter().map(VecDeque::len).sum::<usize>());
        }
    }
}
