//! What the limits of the rules do to one submission.

use super::verdict::Verdict;
use crate::mail::Recipient;
use crate::queue::{Event, NewMessage, Queue};
use crate::rules::{Brake, BrakeCheck, Over};

/// The limits that it is over. Those that defer leave no others.
pub struct Brakes {
    brakes: Vec<Brake>,
    stop_all: bool,
}

impl Brakes {
    /// Counts the message.
    pub fn apply(check: Option<BrakeCheck>, message: &NewMessage, queue: &mut Queue) -> Self {
        let recipients = Vec::from_iter(message.recipients());
        let brakes = check.map(|check| check(&recipients)).unwrap_or_default();
        queue.events.extend(brakes.iter().cloned().map(Event::Braked));
        let this = Self { brakes, stop_all: false };
        let mut addressed = recipients.into_iter().filter(|recipient| !recipient.is_copy());
        let stop_all = !this.brakes.is_empty() && addressed.all(|it| this.rule_for(it).is_some());
        Self { stop_all, ..this }
    }

    pub fn deferral(&self) -> Option<Verdict> {
        let deferring = self.brakes.iter().filter(|brake| brake.over == Over::Defer);
        let Brake { rule, retry_after, .. } = deferring.max_by_key(|brake| brake.retry_after)?;
        let retry_after = retry_after.as_secs_f64().ceil() as u64;
        Some(Verdict::OverLimit { rule: rule.clone(), retry_after })
    }

    /// The rule that quarantines this recipient's mail. A rule's blind copy stays with the message,
    /// unless some of that goes.
    pub fn rule_for(&self, recipient: &Recipient) -> Option<&String> {
        let covers = |it: &&Brake| self.stop_all || it.recipients.contains(recipient.intended());
        self.brakes.iter().find(covers).map(|brake| &brake.rule)
    }

    /// For the 250.
    pub fn remark(&self) -> Option<String> {
        let (rule, part) = (&self.brakes.first()?.rule, " for some of the recipients");
        let part = if self.stop_all { "" } else { part };
        Some(format!("quarantined{part}: over the limit of {rule:?}"))
    }
}
