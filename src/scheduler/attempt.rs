//! An attempt on its way: picked, begun, and ended with a result.

use std::sync::Arc;

use super::line::Queued;
use crate::clock::Moment;
use crate::mail::Route;
use crate::queue::{Ambiguity, IdempotencyKey, Need, Request, RequestId};
use crate::quota::{Endpoint, Pace, Ticket};
use crate::spool::Unreadable;
use crate::upstream::{CallResult, Upstream};

/// Requests whose turn it is, with permission to make one call.
pub struct Pick {
    pub lane: Route,
    pub(super) ticket: Ticket,
    pub(super) pace: Pace,
    pub(super) ids: Vec<RequestId>,
    /// The upstream is in trouble, and this is the one call that tries it.
    pub(super) is_probe: bool,
    /// For an open batch that goes again, its strikes so far.
    pub(super) resend: Option<u32>,
    /// The other half of a batch that was refused with no member named.
    pub(super) other_half: Vec<Queued>,
}

impl Pick {
    pub fn needs(&self) -> Vec<Need> {
        Need::messages_of(self.ids.iter().copied())
    }
}

/// Why the upstream is asked for the first request before sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookUp {
    /// The upstream may have taken it and never stored its reply. On a miss or an error, the key is
    /// still the best guard.
    Helpful,
    /// The key guards it no longer.
    Required,
}

pub struct Attempt {
    pub pick: Pick,
    pub upstream: Arc<dyn Upstream>,
    pub key: IdempotencyKey,
    /// One, or a batch's members, as they were when the attempt began.
    pub requests: Vec<Request>,
    pub look_up: Option<LookUp>,
    pub(super) started: Moment,
    /// The ambiguity from before this attempt.
    pub(super) earlier: Option<Ambiguity>,
    /// When the attempt before this one began, by the wall clock.
    pub(super) previous: Option<u64>,
}

impl Attempt {
    pub fn endpoint(&self) -> Endpoint {
        self.pick.ticket.endpoint
    }

    pub fn bytes(&self) -> u64 {
        self.requests.iter().map(|request| request.place.len).sum()
    }

    pub fn repeats_key(&self) -> bool {
        self.earlier.is_some() && !self.key_is_forgotten()
    }

    pub(super) fn key_is_forgotten(&self) -> bool {
        self.look_up == Some(LookUp::Required)
    }
}

pub enum AttemptResult {
    Answered(CallResult),
    /// A look-up showed that the upstream has the first request, under this id.
    Found(String),
    LookUpFailed(String),
    /// The request at this index.
    Unreadable(usize, Unreadable),
}

/// What a client needs to know, whose reply waits for the upstream's first answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FirstResult {
    /// A request failed, or goes again at once in another form. With the reason, if that is to find
    /// a recipient who was refused.
    Refusal(Option<String>),
    Throttled,
    Capped,
    /// It was sent, or will not be settled soon.
    StopWaiting,
}
