//! Lets several relays share one quota and one set of receipts, through Redis or Valkey.
//!
//! Redis is never the only place that knows of a message. When it fails, the relay goes on with its
//! own ledger and receipts, and joins again by itself.

mod exchange;
mod ledger;
mod link;
mod receipts;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::clock::Moment;
use crate::config;
use crate::quota::Demand;
use crate::relay::{ClusterView, Halted, Relay};
use exchange::Visit;
use link::{Link, Update};

/// The least time between two attempts to connect.
const RECONNECT: Duration = Duration::from_millis(500);

pub struct Cluster {
    relay: Arc<Relay>,
    settings: config::Cluster,
    name: String,
    /// While Redis is in use.
    link: ArcSwapOption<Link>,
    /// There are receipts to publish.
    news: Notify,
    /// How often this relay has written the ledger.
    writes: AtomicU64,
    /// Rounds of publishing.
    rounds_begun: AtomicU64,
    rounds_ended: watch::Sender<u64>,
    /// Updates that Redis has not confirmed, oldest first.
    unsaid: Mutex<Vec<Update>>,
    leaving: CancellationToken,
    task: TaskTracker,
}

/// A connection, and the result of its first exchange.
type Session = (Arc<Link>, (Demand, Moment));

impl Cluster {
    /// Returns after the first attempt to reach Redis, whether or not that worked.
    pub async fn join(
        relay: Arc<Relay>,
        settings: &config::Cluster,
        port: u16,
    ) -> Result<Arc<Self>, Halted> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        relay.inspect(|core, _| {
            core.spool.record_receipt_news();
            Ok(())
        })?;
        let cluster = Arc::new(Self {
            relay,
            settings: settings.clone(),
            name: settings.name.clone().unwrap_or_else(|| format!("{host}:{port}")),
            link: ArcSwapOption::empty(),
            news: Notify::new(),
            writes: AtomicU64::new(0),
            rounds_begun: AtomicU64::new(0),
            rounds_ended: watch::Sender::new(0),
            unsaid: Mutex::default(),
            leaving: CancellationToken::new(),
            task: TaskTracker::new(),
        });
        let first = cluster.connect().await;
        let running = cluster.clone();
        cluster
            .task
            .spawn(async move { running.leaving.run_until_cancelled(running.stay(first)).await });
        Ok(cluster)
    }

    async fn connect(&self) -> anyhow::Result<Session> {
        let link = Arc::new(Link::open(&self.settings).await?);
        // Before any claim, which would else find the receipts that were spent here meanwhile.
        self.shelve_news()?;
        self.tell(&link).await?;
        let exchanged = self.exchange(&link, Visit::First).await?;
        self.link.store(Some(link.clone()));
        info!(name = self.name, "joined the cluster; the quota and receipts are shared");
        Ok((link, exchanged))
    }

    async fn stay(&self, mut session: anyhow::Result<Session>) -> Result<(), Halted> {
        loop {
            let attempted = Instant::now();
            let fault = match session {
                Ok((link, exchanged)) => {
                    let work = async {
                        tokio::try_join!(
                            self.keep_ledger(&link, exchanged),
                            self.keep_receipts(&link)
                        )
                    };
                    let ended = link.broken.run_until_cancelled(work).await;
                    link.broken.cancel();
                    ended.and_then(Result::err).unwrap_or_else(|| link.fault())
                }
                Err(fault) => fault,
            };
            self.go_alone(format!("{fault:#}"))?;
            tokio::time::sleep_until(attempted + RECONNECT).await;
            session = self.connect().await;
        }
    }

    fn go_alone(&self, reason: String) -> Result<(), Halted> {
        self.link.store(None);
        self.relay.change(|core, now| {
            if core.cluster.as_ref().and_then(|view| view.fault.as_ref()) != Some(&reason) {
                warn!(
                    reason,
                    "Redis is unavailable; going on with the local ledger and receipts, so a client \
                     that fails over may cause a duplicate"
                );
            }
            core.cluster = Some(ClusterView { fault: Some(reason), peers: Vec::new() });
            core.quota.unshare(now.running);
            Ok(())
        })?;
        self.shelve_news()
    }

    /// The lease is left to run out, so that a restart within it doubles nothing.
    pub async fn leave(&self) {
        self.published().await;
        self.leaving.cancel();
        self.task.close();
        self.task.wait().await;
        if let Some(link) = self.link.load_full() {
            let _ = self.exchange(&link, Visit::Last).await;
        }
    }
}

/// Whether a relay could join. Leaves nothing in Redis but a lease, which vouches for nothing.
pub async fn check(settings: &config::Cluster) -> anyhow::Result<()> {
    let link = Link::open(settings).await?;
    exchange::decode(&link.read().await?, 0)?;
    // A replica or a full server reads as well as any. Versions are numbers, so this matches none.
    link.swap("check", &[], false).await.map(drop)
}
