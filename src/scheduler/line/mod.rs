//! The order in which mail leaves, in three tiers:
//!
//! 1. Higher priority goes first, but each lower one gets a turn in ten.
//! 2. Within a priority, senders take turns. A sender is a user, or a client that did not log in.
//! 3. Within a sender, From addresses take turns, each with its oldest mail first.
//!
//! Held in memory, at about 40 bytes a request, and rebuilt from the index at start-up.

mod depths;
mod flows;
mod senders;

pub use flows::Queued;
use senders::Senders;

use crate::mail::Priority;
use crate::queue::Flow;

/// Waiting mail is owed a turn each time that so many others have passed it.
pub const PASSES_FOR_A_TURN: u64 = 9;

#[derive(Default)]
pub struct Line([Level; 3]);

/// The mail of one priority.
#[derive(Default)]
struct Level {
    senders: Senders,
    /// How often it has been passed, less what its turns have made up for.
    passed: u64,
}

impl Level {
    /// The turns that it is owed once `more` requests have passed it.
    fn turns_owed(&self, more: u64) -> u64 {
        ((self.passed + more) / PASSES_FOR_A_TURN).min(self.senders.len() as u64)
    }
}

impl Line {
    fn level(&self, priority: Priority) -> &Level {
        &self.0[priority as usize]
    }

    pub fn sizes(&self) -> [u64; 3] {
        self.0.each_ref().map(|level| level.senders.len() as u64)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|level| level.senders.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many requests are of a higher priority than this.
    pub fn above(&self, priority: Priority) -> u64 {
        self.sizes()[..priority as usize].iter().sum()
    }

    pub fn waiting(&self, flow: Flow) -> u32 {
        self.level(flow.priority()).senders.waiting(flow)
    }

    /// How many of these requests would leave before one more of `flow`, if so many `others` that are
    /// not in this line go first.
    pub fn ahead(&self, flow: Flow, others: u64) -> u64 {
        let own = flow.priority();
        let first = self.above(own) + self.level(own).senders.ahead(flow);
        let lower = self.0[own as usize + 1..].iter();
        first + lower.map(|level| level.turns_owed(first + others)).sum::<u64>()
    }

    pub fn push(&mut self, queued: Queued) {
        self.0[queued.flow.priority() as usize].senders.push(queued);
    }

    pub fn remove(&mut self, queued: Queued) {
        let level = &mut self.0[queued.flow.priority() as usize];
        level.senders.remove(queued);
        if level.senders.len() == 0 {
            level.passed = 0;
        }
    }

    pub fn is_owed_a_turn(&self) -> bool {
        self.0.iter().any(|level| level.turns_owed(0) > 0)
    }

    /// The request whose turn it is.
    pub fn pop(&mut self) -> Option<Queued> {
        self.pop_except(Priority::Urgent, &[])
    }

    /// Passes over mail above `highest`, and over the `barred` flows. They keep their turn.
    pub fn pop_except(&mut self, highest: Priority, barred: &[Flow]) -> Option<Queued> {
        let mut order = Priority::ALL;
        order.sort_by_key(|priority| self.level(*priority).turns_owed(0) == 0);
        let mut order = order.into_iter().filter(|priority| *priority >= highest);
        let popped = order.find_map(|priority| self.0[priority as usize].senders.pop(barred))?;
        self.note_turn(popped.flow.priority());
        Some(popped)
    }

    /// A request of this priority leaves, from this line or past it.
    pub fn note_turn(&mut self, of: Priority) {
        for priority in Priority::ALL {
            let is_outranked = priority > of || self.above(priority) > 0;
            let level = &mut self.0[priority as usize];
            let passed = match priority == of {
                true => level.passed.saturating_sub(PASSES_FOR_A_TURN),
                false => level.passed + u64::from(is_outranked),
            };
            level.passed = passed.min(PASSES_FOR_A_TURN * level.senders.len() as u64);
        }
    }

    /// Moves to `other` all of `flow`, and all that is of a higher priority.
    pub fn hand_over(&mut self, flow: Flow, other: &mut Self) {
        let (higher, rest) = self.0.split_at_mut(flow.priority() as usize);
        higher.iter_mut().for_each(|level| other.take_level(level));
        while let Some(oldest) = rest[0].senders.oldest(flow) {
            rest[0].senders.remove(oldest);
            other.push(oldest);
        }
    }

    /// Moves all of `other`'s requests here.
    pub fn take_over(&mut self, other: &mut Self) {
        other.0.iter_mut().for_each(|level| self.take_level(level));
    }

    fn take_level(&mut self, level: &mut Level) {
        let mut senders = std::mem::take(level).senders;
        std::iter::from_fn(|| senders.pop(&[])).for_each(|queued| self.push(queued));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mail::Origin;
    use crate::queue::RequestId;

    fn flow(priority: Priority, user: usize, from: usize) -> Flow {
        let origin = Origin { user: Some(user.to_string()), ..Origin::default() };
        Flow::of(priority, &origin, &from.to_string())
    }

    fn line_of(flows: impl Iterator<Item = Flow>) -> Line {
        let mut line = Line::default();
        flows.zip(0..).for_each(|(flow, id)| line.push(Queued { flow, id: RequestId(id) }));
        line
    }

    #[test]
    fn each_lower_priority_gets_one_turn_in_ten() {
        let mut line = line_of((0..3000).map(|n| flow(Priority::ALL[n % 3], 0, 0)));
        let order = Vec::from_iter(std::iter::from_fn(|| Some(line.pop()?.flow.priority())));
        let shares = |turns: &[Priority]| {
            Priority::ALL.map(|priority| turns.iter().filter(|it| **it == priority).count())
        };
        assert_eq!(order[..9], [Priority::Urgent; 9]);
        assert!(order[9..1200].windows(10).all(|ten| shares(ten) == [8, 1, 1]));
        assert!(order[1300..2000].windows(10).all(|ten| shares(ten) == [0, 9, 1]));
    }

    #[test]
    fn new_mail_never_waits_behind_more_than_was_foretold_for_its_priority() {
        let rng = &mut fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut any = || flow(Priority::Normal, rng.usize(..4), rng.usize(..4).pow(2) / 3);
            let (new, mut line) = (any(), line_of((0..60).map(|_| any())));
            (0..rng.usize(..50)).for_each(|_| _ = line.pop());
            let (foretold, new) = (line.ahead(new, 0), Queued { flow: new, id: RequestId(999) });
            line.push(new);
            let ahead = std::iter::from_fn(|| line.pop()).position(|it| it == new).unwrap() as u64;
            // Where each stands in the round of turns is not reckoned with.
            assert!(ahead <= foretold && foretold <= ahead + 16, "{ahead}, not {foretold}");
        }
    }
}
