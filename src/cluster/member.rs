//! This relay as a member of the cluster: joins, goes on alone when Redis fails, and leaves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::accounts::SharedAccount;
use super::link::Link;
use super::replies::{LONGEST_WAIT, Replies};
use super::roster::{REMEMBERED, Roster};
use super::scripts::Update;
use super::view::ClusterView;
use crate::clock::Moment;
use crate::config::{self, Config};
use crate::engine::{Engine, Halted};
use crate::mail::Route;
use crate::queue::{Event, QueueId, Receipt, ReceiptKey};
use crate::quota::Demand;

/// The least time between two attempts to connect.
const RECONNECT: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub(super) engine: Arc<Engine>,
    pub(super) settings: config::Cluster,
    pub(super) name: String,
    /// While Redis is in use.
    pub(super) link: ArcSwapOption<Link>,
    /// There are receipts to publish.
    pub(super) news: Arc<Notify>,
    pub(super) receipt_changes: Arc<Mutex<Vec<ReceiptChange>>>,
    /// Tells this relay's tickets from its peers'.
    pub(super) instance: u32,
    pub(super) tickets: AtomicU32,
    /// Its lock is held while the engine's ledger is replaced.
    pub(super) view: Mutex<ClusterView>,
    /// How often this relay has written each ledger.
    pub(super) writes: Mutex<BTreeMap<Route, u64>>,
    /// Rounds of publishing.
    pub(super) rounds_begun: AtomicU64,
    pub(super) rounds_ended: watch::Sender<u64>,
    /// Updates that Redis has not confirmed, oldest first.
    pub(super) unpublished: Mutex<Vec<Update>>,
    /// As it was at the last exchange.
    pub(super) roster: Mutex<Roster>,
    /// With the configuration that they were found from.
    accounts: Mutex<(Arc<Config>, Vec<SharedAccount>)>,
    pub(super) replies: Mutex<Replies>,
    /// Locked for writing while withheld copies are merged.
    pub(super) merging: RwLock<()>,
    pub(super) leaving: CancellationToken,
    pub(super) task: TaskTracker,
}

/// A receipt for the copy with this id, or `None` once it is spent or void.
pub(super) type ReceiptChange = (ReceiptKey, QueueId, Option<Receipt>);

/// Which of a connection's exchanges with the shared ledger this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    First,
    Usual,
    Last,
}

/// A connection, and the result of its first exchange.
type Session = (Arc<Link>, (Demand, Moment));

impl Cluster {
    /// Returns after the first attempt to reach Redis, whether or not that worked.
    pub async fn join(
        engine: Arc<Engine>,
        settings: &config::Cluster,
        port: u16,
    ) -> Result<Arc<Self>, Halted> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (news, receipt_changes) = (Arc::new(Notify::new()), Arc::<Mutex<Vec<_>>>::default());
        let (signal, noted) = (news.clone(), receipt_changes.clone());
        engine.subscribe(move |event| {
            if let Event::Receipt { key, id, receipt } = event {
                noted.lock().push((*key, *id, receipt.clone()));
                signal.notify_one();
            }
        });
        let config = engine.config.load_full();
        let accounts = SharedAccount::all(&config);
        let cluster = Arc::new(Self {
            instance: engine.lane(&Route::default())?.0.quota.instance(),
            tickets: AtomicU32::new(0),
            view: Mutex::default(),
            receipt_changes,
            engine,
            settings: settings.clone(),
            name: settings.name.clone().unwrap_or_else(|| format!("{host}:{port}")),
            link: ArcSwapOption::empty(),
            news,
            writes: Mutex::default(),
            rounds_begun: AtomicU64::new(0),
            rounds_ended: watch::Sender::new(0),
            unpublished: Mutex::default(),
            roster: Mutex::default(),
            accounts: Mutex::new((config, accounts)),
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

    /// `[api]` first. A reload can change them.
    pub(super) fn accounts(&self) -> Vec<SharedAccount> {
        let config = self.engine.config.load_full();
        let (found_from, accounts) = &mut *self.accounts.lock();
        if !Arc::ptr_eq(found_from, &config) {
            (*accounts, *found_from) = (SharedAccount::all(&config), config);
        }
        accounts.clone()
    }

    /// One that a reload has just removed has no API.
    pub(super) fn account(&self, route: &Route) -> SharedAccount {
        let found = self.accounts().into_iter().find(|account| account.route == *route);
        found.unwrap_or_else(|| SharedAccount { route: route.clone(), api: String::new() })
    }

    async fn connect(&self) -> anyhow::Result<Session> {
        let link = Arc::new(Link::open(&self.settings).await?);
        self.look_around(&link).await?;
        link.try_scripts().await?;
        // Before any claim, which would else find the receipts that were spent here meanwhile.
        self.shelve_news();
        self.repeat_replies()?;
        self.tell(&link).await?;
        let exchanged = self.exchange(&link, &Route::default(), Visit::First).await?;
        for account in &self.accounts()[1..] {
            self.exchange(&link, &account.route, Visit::First).await?;
        }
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
                            self.keep_ledger(&link, Route::default(), exchanged),
                            self.keep_further_ledgers(&link),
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
        self.replies.lock().note_outage(self.engine.clock.now().running);
        let mut view = self.view.lock();
        if view.fault.as_ref() != Some(&reason) {
            warn!(
                reason,
                "Redis is unavailable; going on alone. New mail under `hold` waits up to {} s \
                 for it, and after that a client that fails over may cause a duplicate",
                LONGEST_WAIT.as_secs()
            );
        }
        // Nothing new can be known of absent peers, but what is too old is forgotten.
        let now = self.engine.clock.now().running;
        view.absent.retain(|peer| now.since(peer.seen) < REMEMBERED);
        (view.fault, view.peers) = (Some(reason), Vec::new());
        self.shelve_news();
        let routes = Vec::from_iter(self.writes.lock().keys().cloned());
        let accounts = self.accounts().into_iter().map(|account| account.route);
        accounts.chain(routes).try_for_each(|route| self.engine.share_quota(&route, None))
    }

    pub fn view(&self) -> ClusterView {
        self.view.lock().clone()
    }

    /// The lease is left to run out, so that a restart within it doubles nothing.
    pub async fn leave(&self) {
        self.published().await;
        self.leaving.cancel();
        self.task.close();
        self.task.wait().await;
        if let Some(link) = self.link.load_full() {
            for account in self.accounts() {
                let _ = self.exchange(&link, &account.route, Visit::Last).await;
            }
        }
    }
}
