//! The postmaster's notice of limits that have tripped.

use crate::rules::{Brake, Over};

/// Limits that one notice names, so that a flood from many senders takes bounded memory.
const MAX_LISTED: usize = 50;

/// Those that no notice has covered.
#[derive(Default)]
pub(super) struct TrippedLimits {
    listed: Vec<String>,
    count: usize,
}

impl TrippedLimits {
    /// Only the first message over a limit is news.
    pub fn add(&mut self, Brake { rule, over, whose, has_just_tripped, .. }: &Brake) {
        self.count += usize::from(*has_just_tripped);
        if *has_just_tripped && self.listed.len() < MAX_LISTED {
            let fate = if *over == Over::Defer { "deferred" } else { "quarantined" };
            self.listed.push(format!("{rule:?}: mail of {whose} is being {fate}.\n"));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn subject_and_text(&self) -> (String, String) {
        let subject = match self.count {
            1 => "A limit on mail has tripped".to_owned(),
            count => format!("{count} limits on mail have tripped"),
        };
        let mut text = format!("{subject} at bird-relay.\n\n{}", self.listed.concat());
        if self.count > self.listed.len() {
            text += &format!("And {} more.\n", self.count - self.listed.len());
        }
        text += "\nIf a program is in a loop, stop it. Deferred mail stays with its client. \
                 Quarantined mail is kept until you decide: `bird-relay queue list --state \
                 quarantined` lists it, and `queue release` and `queue delete` take the same \
                 filter.\n";
        (subject, text)
    }
}
