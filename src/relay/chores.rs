//! What happens by the clock: the drain's waits end, mail expires, notices go, space is given back.

use std::sync::Arc;
use std::time::Duration;

use tracing::{info, warn};

use super::{Halted, Relay};
use crate::bird::Api;
use crate::spool::Record;

/// Segments rewritten in one round, which bounds the disk time taken from new mail.
const REWRITES: usize = 4;

impl<A: Api> Relay<A> {
    /// Runs until the relay halts, with a round of chores each `interval`.
    pub async fn keep_time(self: Arc<Self>, interval: Duration) {
        let both = async { tokio::try_join!(biased; self.wake_drain(), self.do_chores(interval)) };
        self.halted.run_until_cancelled(both).await;
    }

    async fn wake_drain(self: &Arc<Self>) -> Result<(), Halted> {
        loop {
            let Some(alarm) = self.inspect(|core, _| Ok(core.alarm))? else {
                self.alarm_changed.notified().await;
                continue;
            };
            let changed = self.alarm_changed.notified();
            if tokio::time::timeout_at(self.clock.instant(alarm), changed).await.is_err() {
                self.change(|core, _| Ok(core.alarm.take()))?;
            }
        }
    }

    async fn do_chores(self: &Arc<Self>, interval: Duration) -> Result<(), Halted> {
        loop {
            while let (true, commit) = self.change(|core, now| self.sweep(core, now))? {
                self.synced(commit).await?;
            }
            self.reclaim().await?;
            tokio::time::sleep(interval).await;
        }
    }

    /// Gives whether there is more to do.
    fn sweep(
        &self,
        core: &mut super::Core,
        now: crate::clock::Stamp,
    ) -> crate::spool::Result<bool> {
        let config = self.config.load();
        let messages = core.spool.release_overdue(now.running);
        if messages > 0 {
            warn!(messages, "sending mail unchecked; if a peer has it too, that is a duplicate");
        }
        let swept = core.spool.sweep(&config, now)?;
        for Record { id, part, error, .. } in &swept.expired {
            core.drain.counts.failed += 1;
            warn!(%id, part, last_error = error, "failed: expired");
        }
        for Record { id, part, error, .. } in &swept.discarded {
            info!(%id, part, reason = error, "discarded: failed longer ago than spool.keep_failed");
        }
        if !swept.more {
            let waiting = &core.waiting_clients;
            core.postmaster.tell(
                &mut core.spool,
                &config,
                |key| !waiting.contains_key(&key.serial()),
                now,
            )?;
        }
        core.spool.remember(&core.quota.ledger.limits());
        Ok(swept.more)
    }

    async fn reclaim(self: &Arc<Self>) -> Result<(), Halted> {
        let (segments, commit) =
            self.change(|core, now| Ok(core.spool.worth_rewriting(now.running)))?;
        for (segment, len) in segments.into_iter().take(REWRITES) {
            // A rewrite needs room before it gives any back.
            if self.free_bytes() < 2 * len {
                break;
            }
            self.synced(commit).await?;
            // It may have emptied and gone meanwhile. If it is damaged, the drain will say so.
            let Ok(bytes) = self.reader.segment(segment, len) else { continue };
            let ((), commit) = self.change(|core, _| core.spool.rewrite(segment, &bytes))?;
            self.synced(commit).await?;
        }
        Ok(())
    }
}
