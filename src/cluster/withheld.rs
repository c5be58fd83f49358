//! Keeps an outage of Redis from doubling mail.
//!
//! Without the shared receipts, a relay cannot know that a submission is the retry of a message
//! that a peer holds. So what it keeps under `hold` is *withheld*: answered as usual, but not sent.
//! Every relay also remembers its latest *replies*, and publishes them beside its receipts. Once
//! all have done so, each asks Redis, copy by copy, whether another copy is the same message. If so
//! it withdraws its own, and otherwise releases it. After [`LONGEST_WAIT`] the engine releases it anyway.
//!
//! Two copies are one message if a working cluster would have taken one for the retry of the other:
//!
//! | Latest replies | Messages |
//! |---|---|
//! | 452 and 452 | One |
//! | 452, then 250 | One |
//! | 250, then 452 | Two, since a 250 ends a message |
//! | 250 and 250 | Two, unless they have an idempotency key |
//!
//! The copy that stays is one that is no longer withheld, else one with a 250, else the one with the
//! lower id. It takes over the other's reply, so it can stand in for one 250 only. It must be sent,
//! or on the disk of a relay that has vouched for it since the outage.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tracing::info;

use super::link::Link;
use super::member::Cluster;
use super::replies::{LONGEST_WAIT, Replies};
use super::scripts::{Change, REPLY_LIFE, Reply, Update};
use crate::clock::Moment;
use crate::engine::Halted;
use crate::queue::{Ending, QueueId, ReceiptKey};

/// This long before its time is up, a copy is checked against whatever has been published.
const LAST_CALL: Duration = Duration::from_secs(2);
/// Time for peers that this relay has never heard of to join as well.
const STRAGGLERS: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(200);
/// Recipients in one step, which bounds how long it holds up Redis and the lock.
const STEP: usize = 500;

/// Some withheld copies that can be judged now.
struct Due {
    /// The latest for each of their recipients.
    replies: Vec<(ReceiptKey, Reply)>,
    /// The leases of the peers whose receipts are up to date.
    trusted: Vec<String>,
}

/// A submission that has no reply yet.
pub(super) struct UnderWay<'a> {
    cluster: &'a Cluster,
    number: u64,
    pub began: Moment,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.cluster.replies.lock().under_way.remove(&self.number);
    }
}

impl Cluster {
    /// Until the result is dropped, no copy for these recipients is merged: the submission may
    /// change its latest reply.
    pub(super) async fn begin_submission(&self, keys: &[ReceiptKey]) -> UnderWay<'_> {
        let _between_merges = self.merging.read().await;
        let mut replies = self.replies.lock();
        replies.submissions += 1;
        let (number, began) = (replies.submissions, self.engine.clock.now().running);
        replies.under_way.insert(number, (began, keys.to_vec()));
        UnderWay { cluster: self, number, began }
    }

    /// Redis has every receipt, and the reply to every submission that began before this moment.
    pub(super) fn published_until(&self, link: &Link, now: Moment) -> Option<Moment> {
        link.republished.get()?;
        // In this order, since a reply is queued before its submission ends.
        let under_way = self.replies.lock().under_way.values().next().map(|(began, _)| *began);
        let queued = self.unpublished.lock().iter().filter_map(Update::replied_at).min();
        [Some(now), under_way, queued].into_iter().flatten().min()
    }

    /// Queues the recent replies for a new connection.
    pub(super) fn repeat_replies(&self) -> Result<(), Halted> {
        let recent = Vec::from(self.replies.lock().recent.clone());
        let now = self.engine.clock.now().running;
        for (key, mut reply) in recent.into_iter().filter(|(_, it)| now.since(it.at) < REPLY_LIFE) {
            let endings = self
                .engine
                .or_halt(self.engine.reader.finished(reply.id.requests(), usize::MAX))?;
            if !endings.iter().any(|it| it.outline.id == reply.id && it.ending == Ending::Deleted) {
                reply.withheld = self.engine.withheld_until(reply.id)?.is_some();
                self.unpublished.lock().push(Update { key, change: Change::Replied(reply) });
            }
        }
        Ok(())
    }

    /// Withdraws or releases each withheld copy as soon as it can be judged, until Redis fails.
    pub(super) async fn check_withheld(&self, link: &Link) -> anyhow::Result<()> {
        loop {
            if let Some(&republished) = link.republished.get() {
                while self.merge_some(link, republished).await? {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Gives whether there was anything to merge.
    async fn merge_some(&self, link: &Link, republished: Moment) -> anyhow::Result<bool> {
        let idle = |replies: &Replies| replies.withheld.is_empty() && replies.outage_wait.is_none();
        if idle(&self.replies.lock()) {
            return Ok(false);
        }
        let _no_new_submissions = self.merging.write().await;
        let Due { replies: due, mut trusted } = self.due_copies(republished)?;
        if due.is_empty() {
            return Ok(false);
        }
        trusted.push(link.lease_name());
        let twins = link.merge(&due, &trusted).await?;
        self.apply_merge(&due, &twins)?;
        Ok(true)
    }

    /// Also ends the outage's wait, once every peer has published.
    fn due_copies(&self, republished: Moment) -> Result<Due, Halted> {
        let roster = self.roster.lock().clone();
        let (now, instance) = (self.engine.clock.now().running, Some(self.instance));
        let peers = |span| {
            roster.others(instance, span, now).map(|(_, peer)| peer).filter(|peer| !peer.left)
        };
        // A peer may have taken a message until this relay's receipt for it was published.
        let is_due = |since: Moment, until: Moment| {
            let all_heard = peers(LONGEST_WAIT).all(|peer| peer.has_published(since));
            (all_heard && now >= republished + STRAGGLERS) || now + LAST_CALL >= until
        };
        let trusted = peers(self.settings.lease).filter(|peer| peer.has_published(republished));
        let trusted = trusted.map(|peer| peer.lease.clone()).collect();

        let mut replies = self.replies.lock();
        replies.outage_wait.take_if(|until| is_due(republished, *until));
        let Replies { withheld, under_way, .. } = &mut *replies;
        let busy: HashSet<_> = under_way.values().flat_map(|(_, keys)| keys).collect();
        let (mut due, mut ended) = (Vec::new(), Vec::new());
        for (id, copy) in withheld.iter() {
            let since = copy.taken_over.map_or(republished, |at| at.max(republished));
            match self.engine.withheld_until(*id)? {
                None => ended.push(*id),
                Some(_) if copy.replies.keys().any(|key| busy.contains(key)) => {}
                Some(until) if is_due(since, until) => due.extend(copy.replies.clone()),
                Some(_) => {}
            }
            if due.len() >= STEP {
                break;
            }
        }
        ended.iter().for_each(|id| drop(withheld.remove(id)));
        Ok(Due { replies: due, trusted })
    }

    /// `twins` has, for each of `due`, the copy that makes it needless.
    fn apply_merge(
        &self,
        due: &[(ReceiptKey, Reply)],
        twins: &[Option<QueueId>],
    ) -> Result<(), Halted> {
        let mut by_copy = BTreeMap::<QueueId, BTreeMap<ReceiptKey, QueueId>>::new();
        for ((key, reply), twin) in due.iter().zip(twins) {
            by_copy.entry(reply.id).or_default().extend(twin.map(|twin| (*key, twin)));
        }
        for (&id, twins) in &by_copy {
            let reason = twins
                .values()
                .next()
                .map(|twin| format!("another relay has the same message as {twin}"));
            let reason = reason.unwrap_or_default();
            let recipients =
                self.engine.release(id, &Vec::from_iter(twins.keys().copied()), &reason)?;
            if recipients > 0 {
                info!(%id, recipients, reason, "withdrawn");
            }
        }
        let mut replies = self.replies.lock();
        by_copy.keys().for_each(|id| drop(replies.withheld.remove(id)));
        // Should Redis be wiped again, it must hear of a 250 that the twin has taken over, and
        // nothing of the copy that is gone.
        replies.recent.retain_mut(|(key, reply)| {
            let Some(twin) = by_copy.get(&reply.id).and_then(|twins| twins.get(key)) else {
                return true;
            };
            reply.id = *twin;
            reply.is_250 && !reply.keyed
        });
        Ok(())
    }
}
