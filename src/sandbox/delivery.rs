//! What becomes of each recipient after the 202.
//!
//! A message's events are planned when it is accepted. A read shows those whose time has come, so
//! nothing runs in the background.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::address::Address;

pub const MESSAGE_STATUSES: [&str; 10] = [
    "scheduled",
    "accepted",
    "processed",
    "deferred",
    "delivered",
    "canceled",
    "rejected",
    "bounced",
    "partial_failure",
    "complained",
];

/// Named like the local parts of Bird's test addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Delivered,
    Deferred,
    Bounce,
    Softbounce,
    Complaint,
    Suppressed,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Accepted,
    Processed,
    Reached(Outcome),
    /// A bounce that came after delivery. It changes no status.
    LateBounce(Outcome),
}

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Timestamp,
    /// Its index among the message's recipients.
    pub recipient: usize,
    kind: Kind,
    /// Fields that replace the usual ones of its kind, such as `bounce_description`.
    fields: Option<Arc<serde_json::Map<String, Value>>>,
}

/// One message's events, those to come too. Each recipient's are in the order of time.
#[derive(Debug, Default)]
pub struct Timeline(Mutex<Vec<Event>>);

impl Outcome {
    /// What a test address forces, such as `bounce+7@messagebird.dev`.
    pub fn forced_by(address: &Address) -> Option<Self> {
        if !address.domain().eq_ignore_ascii_case("messagebird.dev") {
            return None;
        }
        serde_json::from_value(address.email.split(['+', '@']).next()?.to_ascii_lowercase().into())
            .ok()
    }

    fn status(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Deferred => "deferred",
            Self::Bounce | Self::Softbounce => "bounced",
            Self::Complaint => "complained",
            Self::Suppressed | Self::Reject => "rejected",
        }
    }
}

impl Event {
    /// Its type, without `email.`.
    pub fn name(&self) -> &'static str {
        self.status().unwrap_or("out_of_band_bounce")
    }

    /// The status that it gives its recipient.
    pub fn status(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Accepted => Some("accepted"),
            Kind::Processed => Some("processed"),
            Kind::Reached(outcome) => Some(outcome.status()),
            Kind::LateBounce(_) => None,
        }
    }

    /// The fields that say why.
    pub fn details(&self) -> Value {
        let (Kind::Reached(outcome) | Kind::LateBounce(outcome)) = self.kind else {
            return json!({});
        };
        let bounce = |kind, code, text| json!({"bounce_type": kind, "bounce_code": code, "bounce_description": text});
        let mut details = match outcome {
            Outcome::Bounce => bounce("hard", "550", "5.1.1 No such mailbox"),
            Outcome::Softbounce => bounce("soft", "452", "4.2.2 The mailbox is full"),
            Outcome::Deferred => bounce("soft", "451", "4.7.1 Try again later"),
            Outcome::Suppressed => json!({"rejection_reason": "recipient_suppressed"}),
            Outcome::Reject => json!({"rejection_reason": "policy_rejection"}),
            Outcome::Delivered | Outcome::Complaint => json!({}),
        };
        self.fields
            .iter()
            .flat_map(|fields| fields.iter())
            .for_each(|(name, value)| details[name] = value.clone());
        details
    }
}

impl Timeline {
    /// For a recipient who was `accepted` then, and reaches its `outcome` so long `after`.
    pub fn plan(
        &self,
        recipient: usize,
        outcome: Outcome,
        accepted: Timestamp,
        after: SignedDuration,
    ) {
        let event = |kind, after: SignedDuration| Event {
            at: accepted + after,
            recipient,
            kind,
            fields: None,
        };
        let mut events = self.0.lock();
        events.push(event(Kind::Accepted, SignedDuration::ZERO));
        if outcome.status() != "rejected" {
            events.push(event(Kind::Processed, after / 2));
        }
        if outcome == Outcome::Complaint {
            events.push(event(Kind::Reached(Outcome::Delivered), after));
        }
        events.push(event(Kind::Reached(outcome), after));
    }

    /// Lets `outcome` happen `at` this time, in place of what was planned. Gives whether it still could.
    pub fn force(
        &self,
        recipient: usize,
        outcome: Outcome,
        at: Timestamp,
        fields: Arc<serde_json::Map<String, Value>>,
    ) -> bool {
        let kind = match (self.statuses(at)[recipient], outcome) {
            ("delivered" | "complained", Outcome::Bounce | Outcome::Softbounce) => {
                Kind::LateBounce(outcome)
            }
            ("delivered", Outcome::Complaint) | ("accepted" | "processed" | "deferred", _) => {
                Kind::Reached(outcome)
            }
            _ => return false,
        };
        let mut events = self.0.lock();
        events.retain(|event| event.recipient != recipient || event.at <= at);
        events.push(Event { at, recipient, kind, fields: Some(fields) });
        true
    }

    /// Oldest first.
    pub fn until(&self, time: Timestamp) -> Vec<Event> {
        let mut events =
            Vec::from_iter(self.0.lock().iter().filter(|event| event.at <= time).cloned());
        events.sort_by_key(|event| event.at);
        events
    }

    /// Of each recipient, at that time.
    pub fn statuses(&self, time: Timestamp) -> Vec<&'static str> {
        let mut statuses = Vec::new();
        for event in self.0.lock().iter() {
            statuses.resize(statuses.len().max(event.recipient + 1), "accepted");
            if let Some(status) = event.status().filter(|_| event.at <= time) {
                statuses[event.recipient] = status;
            }
        }
        statuses
    }
}

/// A message's status, from those of its recipients.
pub fn message_status(statuses: &[&'static str]) -> &'static str {
    let has_failed = |status: &&str| ["bounced", "rejected"].contains(status);
    let all_are = |wanted| statuses.iter().all(|status| *status == wanted);
    if statuses.contains(&"complained") {
        "complained"
    } else if all_are("rejected") {
        "rejected"
    } else if statuses.iter().all(has_failed) {
        "bounced"
    } else if statuses.iter().any(has_failed) {
        "partial_failure"
    } else if statuses.contains(&"deferred") {
        "deferred"
    } else {
        ["accepted", "delivered"].into_iter().find(|status| all_are(status)).unwrap_or("processed")
    }
}
