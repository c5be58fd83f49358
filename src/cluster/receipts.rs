//! Shares receipts, so that a client that tries the next relay after a 452 sends nothing twice.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Cluster;
use super::link::{Link, PATIENCE, Update};
use crate::admission::{Claim, Verdict, receipt_keys};
use crate::clock::Stamp;
use crate::config::OnExhausted;
use crate::relay::Halted;
use crate::spool::{Fate, Known, NewMessage, QueueId, ReceiptKey, ReceiptNews};

const REPUBLISHED_AT_ONCE: usize = 500;
/// Spent receipts that are remembered while Redis is down.
const MAX_UNSAID: usize = 100_000;

fn update(news: ReceiptNews, now: Stamp) -> Update {
    match news {
        ReceiptNews::Gone(key, id) => bare(key, id, "gone"),
        ReceiptNews::Stands(key, receipt) => Update {
            key,
            id: receipt.id,
            // Not Bird's reason, which may quote an address.
            state: match receipt.fate {
                Fate::Pending => "pending",
                Fate::Sent(_) => "sent",
                Fate::Refused { recipient_only: false, .. } => "refused",
                Fate::Refused { recipient_only: true, .. } => "recipient-refused",
            },
            lasting: receipt.known == Known::ByKey,
            life: receipt.life_left(now),
        },
    }
}

fn bare(key: ReceiptKey, id: QueueId, state: &'static str) -> Update {
    Update { key, id, state, lasting: false, life: Duration::ZERO }
}

impl Cluster {
    /// As [`crate::relay::Relay::submit`], with the receipts of the whole cluster.
    pub async fn submit(&self, message: NewMessage, mode: OnExhausted) -> Result<Verdict, Halted> {
        let Some(link) = self.link.load_full().filter(|link| !link.broken.is_cancelled()) else {
            return self.relay.submit(message, mode, &[]).await;
        };
        let keys = receipt_keys(&message);
        let receipts: Vec<_> = self.relay.inspect(|core, now| {
            let own = |key: &ReceiptKey| {
                Ok((*key, core.spool.receipt(*key, now)?.map(|receipt| receipt.id)))
            };
            keys.iter().map(own).collect()
        })?;
        let found = match tokio::join!(link.claim(&receipts), self.refresh(&link)).0 {
            Ok(found) if found.len() != keys.len() => return Ok(Verdict::HeldElsewhere),
            Ok(found) => found,
            Err(_) => Vec::new(),
        };
        let mut claimed = Vec::new();
        let read = |((state, id), key): (&(String, String), &ReceiptKey)| {
            let Ok(id) = id.parse() else { return Claim::Local };
            if matches!(state.as_str(), "own" | "sent") {
                claimed.push(bare(*key, id, "unclaimed"));
            }
            match state.as_str() {
                "sent" => Claim::Sent(id),
                "spent" => Claim::Spent(id),
                "refused" => Claim::Refused { recipient_only: false },
                "recipient-refused" => Claim::Refused { recipient_only: true },
                _ => Claim::Local,
            }
        };
        let claims: Vec<Claim> = found.iter().zip(&keys).map(read).collect();
        let keyed =
            message.fingerprint.is_some_and(|fingerprint| fingerprint.known == Known::ByKey);
        let verdict = self.relay.submit(message, mode, &claims).await?;
        // A receipt is spent only together with a 250.
        let returned = !verdict.is_250() && !claimed.is_empty();
        if returned {
            self.unsaid.lock().append(&mut claimed);
        }
        if returned || keyed || matches!(verdict, Verdict::Held { .. }) {
            let _ =
                tokio::time::timeout(PATIENCE, link.broken.run_until_cancelled(self.published()))
                    .await;
        }
        Ok(verdict)
    }

    /// Returns once Redis has heard all the news so far.
    pub(super) async fn published(&self) {
        let round = self.rounds_begun.load(Ordering::Acquire) + 1;
        self.news.notify_one();
        let _ = self.rounds_ended.subscribe().wait_for(|ended| *ended >= round).await;
    }

    /// Publishes every receipt that the spool holds, and each change, until Redis fails.
    pub(super) async fn keep_receipts(&self, link: &Link) -> anyhow::Result<()> {
        let mut cursor = Some(ReceiptKey::default());
        loop {
            let round = self.rounds_begun.fetch_add(1, Ordering::AcqRel) + 1;
            let mut updates = self.unsaid.lock().clone();
            let said = updates.len();
            self.relay.inspect(|core, now| {
                let mut standing = Vec::new();
                if let Some(from) = cursor {
                    (standing, cursor) =
                        core.spool.review_receipts(from, REPUBLISHED_AT_ONCE, now)?;
                }
                let news = core.spool.take_receipt_news();
                updates.extend(news.into_iter().chain(standing).map(|news| update(news, now)));
                Ok(())
            })?;
            // Kept until Redis confirms them, since this future may be dropped on the way.
            let said = {
                let mut unsaid = self.unsaid.lock();
                let gone: Vec<_> =
                    updates[said..].iter().filter(|u| u.state == "gone").cloned().collect();
                let kept = said + gone.len();
                unsaid.splice(said..said, gone);
                kept
            };
            link.publish(&updates).await?;
            self.unsaid.lock().drain(..said);
            self.rounds_ended.send_replace(round);
            if cursor.is_none() {
                self.news.notified().await;
            }
        }
    }

    /// While Redis is down. Receipts that stand are published again from the spool, but those that
    /// are gone from it must be remembered.
    pub(super) fn shelve_news(&self) -> Result<(), Halted> {
        let (news, now) =
            self.relay.inspect(|core, now| Ok((core.spool.take_receipt_news(), now)))?;
        let mut unsaid = self.unsaid.lock();
        unsaid.extend(news.into_iter().map(|news| update(news, now)).filter(|u| u.state == "gone"));
        let excess = unsaid.len().saturating_sub(MAX_UNSAID);
        unsaid.drain(..excess);
        Ok(())
    }
}
