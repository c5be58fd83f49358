//! Group commit: whatever was staged while the last commit was being synced goes into the next.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Halted, Relay};
use crate::bird::Api;

/// How long a change that nobody waits for, such as "sent", may wait for company. Losing one to a
/// crash only repeats a request under its key.
const LAZY: Duration = Duration::from_millis(20);

impl<A: Api> Relay<A> {
    /// Commits until the relay halts. Blocks on the disk, so it needs a thread of its own. `before`
    /// is awaited between taking a commit and writing it, which is where a simulation lets time pass.
    pub async fn write<F: Future>(self: Arc<Self>, before: impl Fn() -> F) {
        let committing = async {
            loop {
                self.commit_is_due().await;
                if self.commit(before()).await.is_err() {
                    return;
                }
            }
        };
        self.halted.run_until_cancelled(committing).await;
    }

    async fn commit_is_due(&self) {
        let waited_for = async {
            while self.wanted.load(Ordering::Acquire) <= self.durable.load(Ordering::Acquire) {
                self.commit_now.notified().await;
            }
        };
        let lazily = async {
            self.commit_soon.notified().await;
            tokio::time::sleep(LAZY).await;
        };
        tokio::select! {
            biased;
            () = waited_for => {}
            () = lazily => {}
        }
    }

    async fn commit(&self, before: impl Future) -> Result<(), Halted> {
        let taken = self.inspect(|core, now| Ok(core.spool.take_commit(now.running)))?;
        let Some((number, commit)) = taken else { return Ok(()) };
        before.await;
        let write = std::panic::AssertUnwindSafe(|| self.store.commit(&commit));
        match std::panic::catch_unwind(write) {
            Ok(Ok(())) => {}
            // After a failed write or sync, sled and the page cache cannot be trusted.
            Ok(Err(error)) => return Err(self.halt(error.to_string())),
            Err(_) => return Err(self.halt("writing it panicked".into())),
        }
        self.durable.store(number, Ordering::Release);
        self.committed.notify_waiters();
        self.inspect(|core, _| {
            core.spool.committed();
            Ok(())
        })
    }

    /// Runs [`Self::write`] on a thread that ends when the relay halts.
    pub fn spawn_writer(self: &Arc<Self>) -> std::io::Result<std::thread::JoinHandle<()>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let writing = self.clone().write(|| std::future::ready(()));
        std::thread::Builder::new()
            .name("spool-writer".into())
            .spawn(move || runtime.block_on(writing))
    }

    /// Returns once everything so far is durable, the quota's latest limits too.
    pub async fn sync(&self) -> Result<(), Halted> {
        let commit = self.inspect(|core, _| {
            core.spool.remember(&core.quota.ledger.limits());
            Ok(core.spool.commit_needed())
        })?;
        self.synced(commit).await
    }
}
