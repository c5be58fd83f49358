//! Group commit: whatever was staged while the last commit was being synced goes into the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use super::core::{Engine, Result};

/// How long a change that nobody waits for, such as "sent", may wait for company. Losing one to a
/// crash only repeats a request under its key.
const LAZY: Duration = Duration::from_millis(20);
/// How long freeing memory may wait for reads to end, and so keep new ones from beginning.
const TRIM_PATIENCE: Duration = Duration::from_millis(5);
/// Messages and receipts in memory, at which the writer frees them and does not wait for the chores.
const MOST_LOADED: usize = 1000;

impl Engine {
    /// Commits until the engine halts. Blocks on the disk, so it needs a thread of its own. `before`
    /// is awaited between taking a commit and writing it, which is where a simulation lets time pass.
    pub async fn write<F: Future>(self: Arc<Self>, before: impl Fn() -> F) {
        let committing = async {
            loop {
                self.commit_is_due().await;
                let (commit, loaded) = {
                    let queue = &mut self.lock_with(&[])?.queue;
                    (queue.take_commit(), queue.loaded.count())
                };
                let Some(commit) = commit else { continue };
                before().await;
                let number = commit.number();
                self.or_halt(self.guarded(|| self.reader.0.commit(commit))?)?;
                self.signals.durable.store(number, Release);
                self.signals.committed.notify_waiters();
                if loaded > MOST_LOADED {
                    self.free_loaded(Duration::ZERO)?;
                }
            }
        };
        self.until_halted(committing).await
    }

    async fn commit_is_due(&self) {
        let waited_for = async {
            while self.signals.wanted.load(Acquire) <= self.signals.durable.load(Acquire) {
                self.signals.commit_now.notified().await;
            }
        };
        let lazily = async {
            self.signals.commit_soon.notified().await;
            tokio::time::sleep(LAZY).await;
        };
        tokio::select! { biased; () = waited_for => {}, () = lazily => {} }
    }

    /// Returns once `commit` is durable.
    pub(super) async fn synced(&self, commit: u64) -> Result {
        loop {
            let committed = self.signals.committed.notified();
            if self.signals.durable.load(Acquire) >= commit {
                return Ok(());
            }
            self.signals.fault.get().cloned().map_or(Ok(()), Err)?;
            if self.signals.wanted.fetch_max(commit, AcqRel) < commit {
                self.signals.commit_now.notify_one();
            }
            committed.await;
        }
    }

    /// Returns once everything so far is durable, and so can be seen through [`Self::reader`].
    pub async fn sync(&self) -> Result {
        self.synced(self.view(&[], |state| state.queue.commit_needed())?).await
    }

    /// Lets the disk catch up with memory: commits, writes a checkpoint if one is due or `forced`,
    /// and frees what was loaded. Long jobs call this between their steps. It blocks.
    pub async fn catch_up(&self, forced: bool) -> Result {
        self.sync().await?;
        self.or_halt(self.reader.0.checkpoint(forced))?;
        self.free_loaded(TRIM_PATIENCE)
    }

    /// Does nothing if reads are under way for longer than `patience`.
    fn free_loaded(&self, patience: Duration) -> Result {
        if let Some(_no_reads) = self.signals.loading.try_write_for(patience) {
            self.lock_with(&[])?.queue.loaded.trim(self.signals.durable.load(Acquire));
        }
        Ok(())
    }

    /// Runs [`Self::write`] on a thread that ends when the engine halts.
    pub fn spawn_writer(self: &Arc<Self>) -> std::io::Result<JoinHandle<()>> {
        self.spawn_thread("spool-writer", self.clone().write(|| std::future::ready(())))
    }

    /// For work that blocks on the disk. The thread ends with it, or when the engine halts.
    pub fn spawn_thread(
        &self,
        name: &str,
        work: impl Future + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let work = self.signals.halted.clone().run_until_cancelled_owned(work);
        std::thread::Builder::new().name(name.into()).spawn(move || drop(runtime.block_on(work)))
    }
}
