//! Lets several relays share one quota and one set of receipts, through Redis or Valkey.
//!
//! Redis is never the only place that knows of a message. When it fails, the relay goes on with its
//! own ledger and receipts, and joins again by itself.

mod exchange;
mod ledger;
mod link;
mod receipts;
mod roster;
mod scripts;
mod withheld;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::bird::Account;
use crate::clock::Moment;
use crate::config::{self, Config};
use crate::quota::Demand;
use crate::relay::{ClusterView, Halted, Relay};
use exchange::Visit;
use link::Link;
use roster::{REMEMBERED, Roster};
use scripts::Update;
use withheld::{LONGEST_WAIT, Replies};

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
    /// As it was at the last exchange.
    roster: Mutex<Roster>,
    /// The origin of the API, and the configuration that it was found from.
    api: Mutex<(Arc<Config>, String)>,
    replies: Mutex<Replies>,
    /// Locked for writing while withheld copies are merged.
    merging: RwLock<()>,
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
        let config = relay.config.load_full();
        let api = api_origin(&config).unwrap_or_default();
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
            roster: Mutex::default(),
            api: Mutex::new((config, api)),
            replies: Mutex::default(),
            merging: RwLock::new(()),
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

    /// Where this relay sends, which a reload can change.
    fn api(&self) -> String {
        let config = self.relay.config.load_full();
        let (found_from, origin) = &mut *self.api.lock();
        if !Arc::ptr_eq(found_from, &config) {
            if let Some(new) = api_origin(&config) {
                *origin = new;
            }
            *found_from = config;
        }
        origin.clone()
    }

    async fn connect(&self) -> anyhow::Result<Session> {
        let link = Arc::new(Link::open(&self.settings).await?);
        self.look_around(&link).await?;
        link.try_scripts().await?;
        // Before any claim, which would else find the receipts that were spent here meanwhile.
        self.shelve_news()?;
        self.repeat_replies()?;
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
                            self.keep_receipts(&link),
                            self.check_withheld(&link)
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
        self.replies.lock().note_outage(self.relay.clock.now().running);
        self.relay.change(|core, now| {
            if core.cluster.as_ref().and_then(|view| view.fault.as_ref()) != Some(&reason) {
                warn!(
                    reason,
                    "Redis is unavailable; going on alone. New mail under `hold` waits up to {} s \
                     for it, and after that a client that fails over may cause a duplicate",
                    LONGEST_WAIT.as_secs()
                );
            }
            // Nothing new can be known of them, but what is too old is forgotten.
            let mut absent = core.cluster.take().unwrap_or_default().absent;
            absent.retain(|peer| now.running.since(peer.seen) < REMEMBERED);
            core.cluster = Some(ClusterView { fault: Some(reason), peers: Vec::new(), absent });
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

fn api_origin(config: &Config) -> Option<String> {
    Some(Account::find(&config.api).ok()??.base_url.origin().ascii_serialization())
}

/// Whether Redis would serve a relay. Leaves nothing there that vouches for anything, or lasts.
pub async fn check(settings: &config::Cluster) -> anyhow::Result<()> {
    let link = Link::open(settings).await?;
    exchange::decode(&link.read(true).await?, 0)?;
    // A replica or a full server reads as well as any.
    link.try_scripts().await?;
    link.try_swap().await
}

/// As [`check`], and whether the relays that use the prefix send to the same API as `config`.
pub async fn check_joining(settings: &config::Cluster, config: &Config) -> anyhow::Result<()> {
    check(settings).await?;
    let Some(api) = api_origin(config) else { return Ok(()) };
    let snapshot = Link::open(settings).await?.read(true).await?;
    Roster::decode(&snapshot.roster, 0).require_api(&api, None, settings.lease, snapshot.time)
}
