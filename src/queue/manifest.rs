//! A message as it is handed to the queue, and what is kept of it that never changes.

use serde::{Deserialize, Serialize};

use super::clues::Clue;
use super::id::{Flow, Principal, QueueId};
use super::receipt::{Fate, Fingerprint, Receipt, ReceiptKey};
use super::request::Request;
use super::rows::decode;
use crate::clock::{Moment, Stamp};
use crate::mail::{Origin, Priority, Recipient, Route};
use crate::rules::HeaderMatch;
use crate::spool::frame::Frame;

/// What the operator and the history need to know of a message, its recipients aside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub origin: Origin,
    /// Empty for the null sender.
    pub mail_from: String,
    /// The address that it is sent from.
    pub from: String,
    /// The From as it was submitted, if that was another.
    pub original_from: Option<String>,
    pub subject: String,
    pub message_id: Option<String>,
    pub fingerprint: Option<Fingerprint>,
    /// Written by the relay itself, about other mail.
    pub is_notice: bool,
    /// It is sound, and Bird cannot carry it.
    pub is_unconvertible: bool,
    /// The names of the rules that matched.
    pub rules: Vec<String>,
    /// Those of them that have a limit.
    pub limits: Vec<String>,
    /// The entries of their `when.header`, since not every header is kept.
    pub header_matches: Vec<HeaderMatch>,
}

impl Summary {
    pub fn principal(&self) -> Principal {
        Principal::of(self.origin.user.as_deref())
    }

    /// By the From as it was submitted, since a rule may give many programs one sender.
    pub fn flow(&self, priority: Priority) -> Flow {
        Flow::of(priority, &self.origin, self.original_from.as_ref().unwrap_or(&self.from))
    }

    /// Its client named it with an idempotency key.
    pub fn is_keyed(&self) -> bool {
        self.fingerprint.is_some_and(|fingerprint| fingerprint.known.is_keyed())
    }

    /// One for each recipient, in order. None if the message cannot be known again.
    fn receipt_keys<'a>(
        &self,
        of: impl IntoIterator<Item = &'a Recipient>,
    ) -> impl Iterator<Item = ReceiptKey> {
        of.into_iter().filter_map(|it| Some(self.fingerprint?.key(it)))
    }
}

pub struct NewMessage {
    pub summary: Summary,
    pub payloads: Vec<NewPayload>,
}

/// What one upstream prepared for some of a message's recipients.
pub struct NewPayload {
    pub upstream: Route,
    pub priority: Priority,
    pub recipients: Vec<Recipient>,
    /// How the upstream divides recipients among requests. Admission may take some out first.
    pub group: fn(Vec<Recipient>) -> Vec<Vec<Recipient>>,
    /// Only the upstream can read it.
    pub frame: Frame,
}

impl NewMessage {
    pub fn recipients(&self) -> impl Iterator<Item = &Recipient> {
        self.payloads.iter().flat_map(|payload| &payload.recipients)
    }

    pub fn receipt_keys(&self) -> Vec<ReceiptKey> {
        self.summary.receipt_keys(self.recipients()).collect()
    }

    pub fn size(&self) -> u64 {
        self.payloads.iter().map(|payload| payload.frame.size() as u64).sum()
    }
}

/// All that never changes about a message, but for its payloads. Lies in front of them in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: QueueId,
    pub summary: Summary,
    /// Group by group.
    pub recipients: Vec<Recipient>,
    pub groups: Vec<Group>,
}

/// One of the requests that a message began with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub upstream: Route,
    pub payload: u8,
    pub recipients: u8,
    pub priority: Priority,
}

impl Manifest {
    /// From the contents of its frame.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        decode(bytes).ok()
    }

    pub fn recipients_of(&self, request: &Request) -> Vec<&Recipient> {
        request.indexes().filter_map(|index| self.recipients.get(usize::from(index))).collect()
    }

    pub(super) fn clues_of(&self, request: &Request) -> Vec<Clue> {
        let recipients = self.recipients_of(request);
        let replaced = recipients.iter().filter(|it| it.is_stand_in()).map(|it| it.intended());
        let addresses = recipients.iter().map(|it| it.mailbox.email.as_str()).chain(replaced);
        let message_id = self.summary.message_id.as_deref().map(Clue::of_message_id);
        addresses.map(Clue::of_address).chain(message_id).collect()
    }

    pub fn receipt_keys(&self) -> impl Iterator<Item = ReceiptKey> {
        self.summary.receipt_keys(&self.recipients)
    }

    /// The receipts that a request is owed: all, if it awaits a retry or its message is keyed. A
    /// keyed receipt is not spent by the 250 that it brings about.
    pub fn receipts(&self, request: &Request, now: Stamp) -> Vec<(ReceiptKey, Receipt)> {
        let is_owed = request.awaits_retry() || (self.summary.is_keyed() && !request.has_failed());
        let Some(Fingerprint { known, date, .. }) = self.summary.fingerprint.filter(|_| is_owed)
        else {
            return Vec::new();
        };
        let (id, acknowledged) = (self.id, (!request.awaits_retry()).then_some(now));
        let new = |index| Receipt {
            id,
            index,
            known,
            date,
            issued: now,
            acknowledged,
            fate: Fate::Pending,
            principal: Some(request.principal),
        };
        self.summary
            .receipt_keys(self.recipients_of(request))
            .zip(request.indexes().map(new))
            .collect()
    }

    /// The requests of a message that has not been attempted. They have no place yet.
    pub fn first_requests(&self, now: Moment) -> Vec<Request> {
        let (principal, mut next) = (self.summary.principal(), 0..);
        let request = |group: &Group| {
            let indexes = Vec::from_iter(next.by_ref().take(group.recipients.into()));
            let mut request = Request::new(self.id, &indexes);
            (request.upstream, request.payload) = (group.upstream.clone(), group.payload);
            (request.principal, request.queued) = (principal, now);
            request.flow = self.summary.flow(group.priority);
            request
        };
        self.groups.iter().map(request).collect()
    }
}
