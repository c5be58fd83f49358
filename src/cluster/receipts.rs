//! Shares receipts, so that a client that tries the next relay after a 452 sends nothing twice.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::join_all;

use super::link::{LEASE_GONE, Link};
use super::member::{Cluster, ReceiptChange};
use super::replies::LONGEST_WAIT;
use super::scripts::{Change, Claimed, Found, Reply, Update};
use crate::admission::{Admission, Claim, Verdict};
use crate::clock::{Moment, Stamp};
use crate::config::OnExhausted;
use crate::engine::Halted;
use crate::mail::Route;
use crate::queue::{Fate, Fingerprint, NewMessage, Receipt, ReceiptKey};

const REPUBLISHED_AT_ONCE: usize = 500;
/// Spent receipts that are remembered while Redis is down.
const MAX_UNPUBLISHED: usize = 100_000;

/// `receipt` is `None` once the receipt for the copy `id` is spent or void.
fn update((key, id, receipt): ReceiptChange, now: Stamp) -> Update {
    let Some(receipt) = receipt else { return Update { key, change: Change::Gone(id) } };
    // Not Bird's reason, which may quote an address.
    let state = match &receipt.fate {
        Fate::Pending => "pending",
        Fate::Sent(_) => "sent",
        Fate::Refused(refusal) if refusal.recipient_only => "recipient-refused",
        Fate::Refused(_) => "refused",
    };
    Update {
        key,
        change: Change::Stands { id, state, life: receipt.life_left(now), date: receipt.date },
    }
}

fn claim((state, id, _): &Found) -> Claim {
    match (state.as_str(), id.parse()) {
        ("sent", Ok(id)) => Claim::Sent(id),
        ("spent", Ok(id)) => Claim::Spent(id),
        ("refused", _) => Claim::Refused { recipient_only: false },
        ("recipient-refused", _) => Claim::Refused { recipient_only: true },
        _ => Claim::Local,
    }
}

/// What is known of a submission's recipients before its verdict.
struct Submission {
    fingerprint: Fingerprint,
    began: Moment,
    /// The Bird accounts that it is for.
    accounts: BTreeSet<Route>,
    /// Each recipient's receipt key, and its receipt in this relay's spool.
    receipts: Vec<(ReceiptKey, Option<Receipt>)>,
    /// For each recipient, what Redis said. Empty if it said nothing.
    found: Vec<Found>,
}

impl Submission {
    fn is_keyed(&self) -> bool {
        self.fingerprint.known.is_keyed()
    }

    /// Whether a peer holds the message, but has been silent for its lease.
    fn takes_over(&self) -> bool {
        self.found.iter().any(|(state, ..)| state == "orphan")
    }
}

impl Cluster {
    /// As [`crate::engine::Engine::submit`], with the receipts of the whole cluster.
    pub async fn submit(&self, message: NewMessage, given: Admission) -> Result<Verdict, Halted> {
        let Some(fingerprint) = message.summary.fingerprint else {
            return self.engine.submit(message, given).await;
        };
        let keys = message.receipt_keys();
        let under_way = self.begin_submission(&keys).await;
        let began = under_way.began;
        let receipts =
            keys.iter().copied().zip(self.engine.receipts(&keys, fingerprint.date)?).collect();
        let routes = message.payloads.iter().map(|payload| payload.upstream.clone());
        let accounts = routes.filter(|route| !route.is_smtp()).collect();
        let mut submission =
            Submission { fingerprint, began, accounts, receipts, found: Vec::new() };
        // Before the claim, since a peer may publish and end the wait while that is under way.
        let mut withhold_until = self.replies.lock().outage_wait(began);
        let claim_name = fastrand::u64(..);
        let link = self.working_link();
        let claimed = match &link {
            Some(link) => self.claim_receipts(link, claim_name, &submission).await,
            None => None,
        };
        match claimed {
            Some(Claimed::Found(found)) => submission.found = found,
            Some(Claimed::Wait) => return Ok(Verdict::HeldElsewhere),
            Some(Claimed::NoLease) | None => withhold_until = self.wait_for_outage(began),
        }
        if submission.takes_over() {
            withhold_until = Some(began + LONGEST_WAIT);
        }

        let claims: Vec<Claim> = submission.found.iter().map(claim).collect();
        let given = Admission {
            claims: claims.clone(),
            withhold_until: withhold_until.filter(|_| given.mode == OnExhausted::Hold),
            ..given
        };
        let verdict = self.engine.submit(message, given).await?;
        // A receipt is spent only together with a 250.
        let returned = match link.filter(|_| !verdict.is_250()) {
            Some(link) => self.return_claims(&link, claim_name, &submission),
            None => false,
        };
        self.note_replies(&submission, &claims, &verdict)?;
        // The client may be at the next relay a moment after this reply.
        if returned || submission.is_keyed() || matches!(verdict, Verdict::Held { .. }) {
            let published = self.published().await;
            // The connection broke after the claim, and no peer will find this receipt.
            if let Verdict::Held { id, .. } = verdict
                && !published
                && withhold_until.is_none()
                && let Some(until) = self.wait_for_outage(began)
            {
                self.engine.withhold(id, until)?;
                self.note_replies(&submission, &claims, &verdict)?;
            }
        }
        Ok(verdict)
    }

    /// For a submission that has met an outage: until when its mail is to be withheld.
    fn wait_for_outage(&self, began: Moment) -> Option<Moment> {
        let mut replies = self.replies.lock();
        replies.note_outage(began);
        replies.outage_wait(began)
    }

    fn working_link(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| !link.broken.is_cancelled())
    }

    /// `None` if Redis gave no answer.
    async fn claim_receipts(
        &self,
        link: &Link,
        claim: u64,
        submission: &Submission,
    ) -> Option<Claimed> {
        let receipts = submission.receipts.iter();
        let own: Vec<_> = receipts.map(|(key, own)| (*key, own.as_ref().map(|r| r.id))).collect();
        let claiming = link.claim(claim, &own, submission.is_keyed(), submission.fingerprint.date);
        let refreshing = join_all(submission.accounts.iter().map(|it| self.refresh(link, it)));
        let claimed = tokio::join!(claiming, refreshing).0.ok();
        match claimed {
            Some(Claimed::NoLease) => link.give_up(LEASE_GONE.into()),
            Some(_) => {}
            // Redis may have run it, or may still.
            None => {
                let change = Change::Abandoned { claim, lease: link.lease };
                self.unpublished.lock().extend(own.iter().map(|&(key, _)| Update { key, change }));
            }
        }
        claimed
    }

    /// Gives whether there were any.
    fn return_claims(&self, link: &Link, claim: u64, submission: &Submission) -> bool {
        let (lease, mut updates) = (link.lease, Vec::new());
        for (&(key, _), (.., ids)) in submission.receipts.iter().zip(&submission.found) {
            for id in ids.iter().filter_map(|id| id.parse().ok()) {
                let changes = [Change::Abandoned { claim, lease }, Change::Unclaimed { id, lease }];
                updates.extend(changes.map(|change| Update { key, change }));
            }
        }
        let returned = !updates.is_empty();
        self.unpublished.lock().extend(updates);
        returned
    }

    /// Remembers and publishes which copy has each recipient's mail, and what the client was told.
    fn note_replies(
        &self,
        submission: &Submission,
        claims: &[Claim],
        verdict: &Verdict,
    ) -> Result<(), Halted> {
        let Some(new_copy) = verdict.id() else { return Ok(()) };
        let (at, date, keyed) =
            (submission.began, submission.fingerprint.date, submission.is_keyed());
        let takes_over = submission.takes_over();
        for (index, &(key, ref own)) in submission.receipts.iter().enumerate() {
            let claim = claims.get(index).unwrap_or(&Claim::Local);
            let own = own.as_ref().filter(|own| *claim != Claim::Spent(own.id));
            let id = match (own, claim) {
                (Some(Receipt { fate: Fate::Refused(_), .. }), _) => continue,
                (Some(own), _) => own.id,
                (None, Claim::Refused { .. }) => continue,
                (None, Claim::Sent(id)) => *id,
                (None, Claim::Local | Claim::Spent(_)) => new_copy,
            };
            let withheld = self.engine.withheld_until(id)?.is_some();
            let reply = Reply { id, is_250: verdict.is_250(), at, date, keyed, withheld };
            self.replies.lock().note(key, reply, takes_over);
            self.unpublished.lock().push(Update { key, change: Change::Replied(reply) });
        }
        self.news.notify_one();
        Ok(())
    }

    /// Returns once Redis has heard all the news so far, or is taking too long. Gives whether it has.
    pub(super) async fn published(&self) -> bool {
        let Some(link) = self.working_link() else { return false };
        let round = self.rounds_begun.load(Ordering::Acquire) + 1;
        self.news.notify_one();
        let mut ended = self.rounds_ended.subscribe();
        let heard = link.broken.run_until_cancelled(ended.wait_for(|ended| *ended >= round));
        matches!(tokio::time::timeout(link.timeout, heard).await, Ok(Some(_)))
    }

    /// Publishes every receipt that the spool holds, and each change, until Redis fails.
    pub(super) async fn keep_receipts(&self, link: &Link) -> anyhow::Result<()> {
        // Only committed receipts are repeated, and the events of the others may have been shelved.
        self.engine.sync().await?;
        let (mut after, mut has_more) = (None, true);
        loop {
            let round = self.rounds_begun.fetch_add(1, Ordering::AcqRel) + 1;
            if has_more {
                let page = self.engine.reader.receipts(after.as_ref(), REPUBLISHED_AT_ONCE);
                let mut page = self.engine.or_halt(page)?;
                self.engine.repeat_receipts(&Vec::from_iter(page.iter().map(|(key, _)| *key)))?;
                (has_more, after) = (page.len() == REPUBLISHED_AT_ONCE, page.pop());
            }
            self.gather_changes();
            self.tell(link).await?;
            self.rounds_ended.send_replace(round);
            if !has_more {
                link.republished.get_or_init(|| self.engine.clock.now().running);
                self.news.notified().await;
            }
        }
    }

    /// Takes the changes to receipts that the engine's events have told of.
    fn gather_changes(&self) {
        self.engine.deliver_events();
        let (changes, now) =
            (std::mem::take(&mut *self.receipt_changes.lock()), self.engine.clock.now());
        self.unpublished.lock().extend(changes.into_iter().map(|change| update(change, now)));
    }

    /// Updates stay until Redis confirms them, since this future may be dropped on the way.
    pub(super) async fn tell(&self, link: &Link) -> anyhow::Result<()> {
        let updates = self.unpublished.lock().clone();
        link.publish(&updates).await?;
        self.unpublished.lock().drain(..updates.len());
        Ok(())
    }

    /// While Redis is down. Receipts that stand and recent replies will be published again, but
    /// receipts that are gone from the spool must be remembered.
    pub(super) fn shelve_news(&self) {
        self.gather_changes();
        let mut unpublished = self.unpublished.lock();
        unpublished
            .retain(|update| !matches!(update.change, Change::Stands { .. } | Change::Replied(_)));
        let excess = unpublished.len().saturating_sub(MAX_UNPUBLISHED);
        unpublished.drain(..excess);
    }
}
