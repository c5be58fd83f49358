//! Runs admission and the drain over one spool and one quota.
//!
//! Every decision is taken under one lock and does no network I/O, so none can race another.
//! Nothing that the outside can see, a reply or a request, happens before the commit that holds
//! the decision is durable. A simulation runs this same code on another [`Store`] and [`Api`].

mod chores;
mod submit;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::bird::{Api, Client, Response};
use crate::clock::{Clock, Moment, Stamp, WallClock};
use crate::config::Config;
use crate::drain::{Attempt, Drain, Heard, Outcome, Scene};
use crate::notice::Postmaster;
use crate::quota::{Demand, Quota};
use crate::spool::{self, Spool, Store};

/// The spool can no longer be trusted, and the process is about to exit.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the spool failed: {0}")]
pub struct Halted(String);

/// The cluster, as this relay last saw it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterView {
    /// Why Redis is not in use. Until it is again, the ledger and the receipts are local.
    pub fault: Option<String>,
    /// This relay too.
    pub peers: Vec<Peer>,
    /// Relays that are gone with mail waiting, by name. Each stays until it is back, or for a day.
    pub absent: Vec<AbsentPeer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AbsentPeer {
    pub name: String,
    /// Requests that it had yet to send, which no other relay can.
    pub backlog: u64,
    pub seen: Moment,
    /// It was stopped in good order. Otherwise its lease ran out.
    pub left: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub is_self: bool,
    /// Requests that it has yet to send.
    pub backlog: u64,
    /// Those of them that are waiting for the quota, and for nothing else.
    pub waiting: u64,
    /// Those that it has admitted, which go before any backlog.
    pub admitted: u64,
    pub seen: Moment,
}

/// All that the lock guards.
pub struct Core {
    pub spool: Spool,
    pub quota: Quota,
    pub drain: Drain,
    /// Submissions since the start, by the name of their verdict.
    pub verdicts: BTreeMap<&'static str, u64>,
    pub cluster: Option<ClusterView>,
    postmaster: Postmaster,
    /// Messages, by serial, whose clients have not had their reply yet.
    waiting_clients: HashMap<u64, Option<oneshot::Sender<Heard>>>,
    /// When the timer is set to wake the drain.
    alarm: Option<Moment>,
}

impl Core {
    pub fn scene<'a>(&'a mut self, config: &'a Config, now: Stamp) -> (&'a mut Drain, Scene<'a>) {
        (&mut self.drain, Scene { spool: &mut self.spool, quota: &mut self.quota, config, now })
    }
}

pub struct Relay<A = Client> {
    core: Mutex<Core>,
    pub clock: Clock,
    pub config: ArcSwap<Config>,
    /// While there is none, nothing is sent.
    api: ArcSwapOption<A>,
    store: Arc<dyn Store>,
    reader: spool::Reader,
    /// Commit numbers: the last that is durable, and the last that somebody waits for.
    durable: AtomicU64,
    wanted: AtomicU64,
    /// Not a `watch`, which wakes in a random order that a simulation's seed could not replay.
    committed: Notify,
    commit_now: Notify,
    commit_soon: Notify,
    alarm_changed: Notify,
    /// Woken when the cluster has something to tell or to ask.
    pub(crate) cluster_work: Notify,
    attempts: TaskTracker,
    fault: OnceLock<Halted>,
    halted: CancellationToken,
}

impl<A: Api> Relay<A> {
    /// Nothing is written or sent until [`Self::write`] runs and [`Self::connect`] is called.
    pub fn open(
        store: Arc<dyn Store>,
        config: Arc<Config>,
        seed: [u8; 32],
        wall: WallClock,
    ) -> spool::Result<Arc<Self>> {
        let spool = Spool::open(store.clone(), seed, wall())?;
        let mut rng =
            fastrand::Rng::with_seed(u64::from_le_bytes(std::array::from_fn(|i| seed[i])));
        Ok(Arc::new(Self {
            clock: Clock::resume(spool.running(), wall),
            config: ArcSwap::new(config),
            api: ArcSwapOption::empty(),
            store,
            reader: spool.reader(),
            durable: AtomicU64::new(0),
            wanted: AtomicU64::new(0),
            committed: Notify::new(),
            commit_now: Notify::new(),
            commit_soon: Notify::new(),
            alarm_changed: Notify::new(),
            cluster_work: Notify::new(),
            attempts: TaskTracker::new(),
            fault: OnceLock::new(),
            halted: CancellationToken::new(),
            core: Mutex::new(Core {
                quota: Quota::new(spool.remembered().unwrap_or_default(), rng.u32(..)),
                drain: Drain::new(&spool, rng.u64(..)),
                spool,
                verdicts: BTreeMap::new(),
                cluster: None,
                postmaster: Postmaster::default(),
                waiting_clients: HashMap::new(),
                alarm: None,
            }),
        }))
    }

    /// Starts the drain, or gives it a new key. Either is a reason to try at once.
    pub fn connect(self: &Arc<Self>, api: A) {
        self.api.store(Some(Arc::new(api)));
        let _ = self.change(|core, now| {
            core.drain.flush(now.running);
            Ok(())
        });
    }

    pub fn reader(&self) -> &spool::Reader {
        &self.reader
    }

    pub fn free_bytes(&self) -> u64 {
        // A volume that cannot say must not stop the mail.
        self.store.free_bytes().unwrap_or(u64::MAX)
    }

    /// Runs `work` under the lock, and starts no request.
    pub fn inspect<T>(
        &self,
        work: impl FnOnce(&mut Core, Stamp) -> spool::Result<T>,
    ) -> Result<T, Halted> {
        let mut core = self.core.lock();
        if let Some(fault) = self.fault.get() {
            return Err(fault.clone());
        }
        // A transition that stopped half way must never be committed.
        let work = std::panic::AssertUnwindSafe(|| work(&mut core, self.clock.now()));
        match std::panic::catch_unwind(work) {
            Ok(result) => result.map_err(|error| self.halt(error.to_string())),
            Err(_) => Err(self.halt("a change to it panicked".into())),
        }
    }

    /// Runs `work` under the lock, then starts whatever requests may go. Also gives the commit to
    /// pass to [`Self::synced`].
    pub fn change<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Core, Stamp) -> spool::Result<T>,
    ) -> Result<(T, u64), Halted> {
        let config = self.config.load();
        let mut attempts = Vec::new();
        let mut api = None;
        let (value, commit) = self.inspect(|core, now| {
            core.quota.ledger.reserve = config.api.quota_reserve;
            let value = work(core, now)?;
            for id in core.spool.withhold_new() {
                // Bird's verdict will not come soon enough to wait for.
                core.tell_client(id, Heard::Enough)?;
            }
            api = self.api.load_full();
            if api.is_some() {
                let (drain, mut scene) = core.scene(&config, now);
                while let Some(attempt) = drain.next(&mut scene)? {
                    attempts.push((attempt, self.attempts.token()));
                }
            }
            core.quota.return_grants(now.running);
            if core.drain.wake().is_some_and(|wake| core.alarm.is_none_or(|alarm| wake < alarm)) {
                core.alarm = core.drain.wake();
                self.alarm_changed.notify_one();
            }
            if core.spool.has_staged() {
                self.commit_soon.notify_one();
            }
            if core.quota.is_shared() {
                self.cluster_work.notify_one();
            }
            Ok((value, core.spool.commit_needed()))
        })?;
        for ((attempt, token), api) in attempts.into_iter().zip(api.iter().cycle()) {
            let attempt = self.clone().attempt(attempt, api.clone(), commit);
            let halted = self.halted.clone();
            tokio::spawn(async move {
                halted.run_until_cancelled(attempt).await;
                drop(token);
            });
        }
        Ok((value, commit))
    }

    async fn attempt(
        self: Arc<Self>,
        attempt: Attempt,
        api: Arc<A>,
        commit: u64,
    ) -> Result<(), Halted> {
        self.synced(commit).await?;
        let outcome = caught(attempt.run(self.reader.clone(), &*api)).await.unwrap_or_else(|| {
            Outcome::Answered(Response::lost("the attempt panicked"), Vec::new())
        });
        self.settle(attempt, outcome)
    }

    fn settle(self: &Arc<Self>, attempt: Attempt, outcome: Outcome) -> Result<(), Halted> {
        let config = self.config.load();
        let settled = self.change(|core, now| {
            let (drain, mut scene) = core.scene(&config, now);
            match drain.settle(&mut scene, attempt, outcome)? {
                Some((id, heard)) => core.tell_client(id, heard),
                None => Ok(()),
            }
        });
        settled.map(drop)
    }

    /// The requests that the drain would start now, if it were granted tickets.
    pub(crate) fn demand(&self, core: &mut Core, now: Stamp) -> Demand {
        let config = self.config.load();
        let (drain, mut scene) = core.scene(&config, now);
        if self.api.load().is_some() { drain.demand(&mut scene) } else { Demand::default() }
    }

    /// Returns once `commit` is durable.
    pub async fn synced(&self, commit: u64) -> Result<(), Halted> {
        loop {
            let committed = self.committed.notified();
            if self.durable.load(Ordering::Acquire) >= commit {
                return Ok(());
            }
            if let Some(fault) = self.fault.get() {
                return Err(fault.clone());
            }
            if self.wanted.fetch_max(commit, Ordering::AcqRel) < commit {
                self.commit_now.notify_one();
            }
            committed.await;
        }
    }

    /// Stops everything, as a crash would. Nothing more is committed or acknowledged.
    pub fn halt(&self, why: String) -> Halted {
        let fault = self.fault.get_or_init(|| Halted(why)).clone();
        self.committed.notify_waiters();
        self.halted.cancel();
        fault
    }

    pub async fn halted(&self) -> Halted {
        self.halted.cancelled().await;
        self.halt(String::new())
    }

    /// Starts no more requests, and waits for those under way.
    pub async fn finish_attempts(&self) {
        let _ = self.inspect(|_, _| {
            self.api.store(None);
            Ok(())
        });
        self.attempts.close();
        self.attempts.wait().await;
    }
}

/// `None` if `work` panics.
async fn caught<T>(work: impl Future<Output = T>) -> Option<T> {
    futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(work)).await.ok()
}
