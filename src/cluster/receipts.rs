//! Shares receipts, so that a client that tries the next relay after a 452 sends nothing twice.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Cluster;
use super::link::{Change, Found, Link, Update};
use crate::admission::{Claim, Verdict, receipt_keys};
use crate::clock::Stamp;
use crate::config::OnExhausted;
use crate::relay::Halted;
use crate::spool::{Fate, Known, LIFE_KEYED, NewMessage, ReceiptKey, ReceiptNews};

const REPUBLISHED_AT_ONCE: usize = 500;
/// Spent receipts that are remembered while Redis is down.
const MAX_UNSAID: usize = 100_000;

fn update(news: ReceiptNews, now: Stamp) -> Update {
    match news {
        ReceiptNews::Gone(key, id) => Update { key, id, change: Change::Gone },
        ReceiptNews::Stands(key, receipt) => {
            // Not Bird's reason, which may quote an address.
            let state = match receipt.fate {
                Fate::Pending => "pending",
                Fate::Sent(_) => "sent",
                Fate::Refused { recipient_only: false, .. } => "refused",
                Fate::Refused { recipient_only: true, .. } => "recipient-refused",
            };
            Update { key, id: receipt.id, change: Change::Stands(state, receipt.life_left(now)) }
        }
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

impl Cluster {
    /// As [`crate::relay::Relay::submit`], with the receipts of the whole cluster.
    pub async fn submit(&self, message: NewMessage, mode: OnExhausted) -> Result<Verdict, Halted> {
        let keyed =
            message.fingerprint.is_some_and(|fingerprint| fingerprint.known == Known::ByKey);
        let (verdict, returned) = match self.working_link() {
            Some(link) => self.submit_over(&link, message, mode, keyed).await?,
            None => (self.relay.submit(message, mode, &[]).await?, false),
        };
        // The client may be at the next relay a moment after this reply.
        if returned || keyed || matches!(verdict, Verdict::Held { .. }) {
            self.published().await;
        }
        Ok(verdict)
    }

    fn working_link(&self) -> Option<Arc<Link>> {
        self.link.load_full().filter(|link| !link.broken.is_cancelled())
    }

    /// Also gives whether there are claims to give back.
    async fn submit_over(
        &self,
        link: &Link,
        message: NewMessage,
        mode: OnExhausted,
        keyed: bool,
    ) -> Result<(Verdict, bool), Halted> {
        let keys = receipt_keys(&message);
        let receipts: Vec<_> = self.relay.inspect(|core, now| {
            let own = |key: &ReceiptKey| {
                Ok((*key, core.spool.receipt(*key, now)?.map(|receipt| receipt.id)))
            };
            keys.iter().map(own).collect()
        })?;
        let grace = if keyed { LIFE_KEYED } else { Duration::ZERO };
        let found = match tokio::join!(link.claim(&receipts, grace), self.refresh(link)).0 {
            Ok(Some(found)) => found,
            Ok(None) => return Ok((Verdict::HeldElsewhere, false)),
            Err(_) => Vec::new(),
        };
        let claims: Vec<Claim> = found.iter().map(claim).collect();
        let verdict = self.relay.submit(message, mode, &claims).await?;
        // A receipt is spent only together with a 250.
        let returned = !verdict.is_250() && found.iter().any(|(.., ids)| !ids.is_empty());
        if returned {
            let change = Change::Unclaimed(link.lease);
            let mut unsaid = self.unsaid.lock();
            for (&key, (.., ids)) in keys.iter().zip(&found) {
                let ids = ids.iter().filter_map(|id| id.parse().ok());
                unsaid.extend(ids.map(|id| Update { key, id, change }));
            }
        }
        Ok((verdict, returned))
    }

    /// Returns once Redis has heard all the news so far, or is taking too long.
    pub(super) async fn published(&self) {
        let Some(link) = self.working_link() else { return };
        let round = self.rounds_begun.load(Ordering::Acquire) + 1;
        self.news.notify_one();
        let mut ended = self.rounds_ended.subscribe();
        let heard = link.broken.run_until_cancelled(ended.wait_for(|ended| *ended >= round));
        let _ = tokio::time::timeout(link.timeout, heard).await;
    }

    /// Publishes every receipt that the spool holds, and each change, until Redis fails.
    pub(super) async fn keep_receipts(&self, link: &Link) -> anyhow::Result<()> {
        let mut cursor = Some(ReceiptKey::default());
        loop {
            let round = self.rounds_begun.fetch_add(1, Ordering::AcqRel) + 1;
            cursor = self.gather_news(cursor)?;
            self.tell(link).await?;
            self.rounds_ended.send_replace(round);
            if cursor.is_none() {
                self.news.notified().await;
            }
        }
    }

    /// Takes the spool's news, and some of the receipts after `cursor`. Gives where to go on.
    fn gather_news(&self, cursor: Option<ReceiptKey>) -> Result<Option<ReceiptKey>, Halted> {
        self.relay.inspect(|core, now| {
            let review = |from| core.spool.review_receipts(from, REPUBLISHED_AT_ONCE, now);
            let (standing, cursor) = cursor.map(review).transpose()?.unwrap_or_default();
            let news = core.spool.take_receipt_news().into_iter().chain(standing);
            self.unsaid.lock().extend(news.map(|news| update(news, now)));
            Ok(cursor)
        })
    }

    /// Updates stay until Redis confirms them, since this future may be dropped on the way.
    pub(super) async fn tell(&self, link: &Link) -> anyhow::Result<()> {
        let updates = self.unsaid.lock().clone();
        link.publish(&updates).await?;
        self.unsaid.lock().drain(..updates.len());
        Ok(())
    }

    /// While Redis is down. Receipts that stand will be published again from the spool, but those
    /// that are gone from it must be remembered.
    pub(super) fn shelve_news(&self) -> Result<(), Halted> {
        self.gather_news(None)?;
        let mut unsaid = self.unsaid.lock();
        unsaid.retain(|update| !matches!(update.change, Change::Stands(..)));
        let excess = unsaid.len().saturating_sub(MAX_UNSAID);
        unsaid.drain(..excess);
        Ok(())
    }
}
