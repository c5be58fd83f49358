//! What a relay remembers of its latest replies, so that copies can be merged after an outage.
//! `withheld.rs` has the rules.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::scripts::{REPLY_LIFE, Reply};
use crate::clock::Moment;
use crate::queue::{QueueId, ReceiptKey};

/// An outage of 30 seconds, and time for every relay to join again and publish.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(45);
const MAX_REPLIES: usize = 200_000;

/// All that this relay has to know to merge copies. Does no I/O.
#[derive(Default)]
pub(super) struct Replies {
    /// From the start of an outage until all relays have published: the end of the wait.
    pub outage_wait: Option<Moment>,
    /// For a Redis that has lost them, or never heard. Oldest first.
    pub recent: VecDeque<(ReceiptKey, Reply)>,
    pub withheld: BTreeMap<QueueId, WithheldCopy>,
    /// Submissions that have no reply yet, by number: when they began, and their receipt keys.
    pub under_way: BTreeMap<u64, (Moment, Vec<ReceiptKey>)>,
    pub submissions: u64,
}

#[derive(Default)]
pub(super) struct WithheldCopy {
    /// The latest for each recipient.
    pub replies: BTreeMap<ReceiptKey, Reply>,
    /// When it was taken in place of the copy of a silent peer, which may yet come back.
    pub taken_over: Option<Moment>,
}

impl Replies {
    /// Redis is out of use. Starts the wait, unless this outage already has.
    pub fn note_outage(&mut self, now: Moment) {
        self.outage_wait.get_or_insert(now + LONGEST_WAIT);
    }

    /// Until when mail that is kept now is to be withheld because of an outage.
    pub fn outage_wait(&self, now: Moment) -> Option<Moment> {
        self.outage_wait.filter(|until| now < *until)
    }

    pub fn note(&mut self, key: ReceiptKey, reply: Reply, taken_over: bool) {
        while self.recent.front().is_some_and(|(_, oldest)| {
            reply.at.since(oldest.at) >= REPLY_LIFE || self.recent.len() >= MAX_REPLIES
        }) {
            // A copy whose reply is this old was released long ago.
            if let Some((_, oldest)) = self.recent.pop_front()
                && reply.at.since(oldest.at) >= REPLY_LIFE
            {
                self.withheld.remove(&oldest.id);
            }
        }
        self.recent.push_back((key, reply));
        if reply.withheld {
            let copy = self.withheld.entry(reply.id).or_default();
            let latest = copy.replies.entry(key).or_insert(reply);
            if !latest.is_250 {
                *latest = reply;
            }
            copy.taken_over = copy.taken_over.or(taken_over.then_some(reply.at));
        }
    }
}
