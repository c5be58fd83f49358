//! The engine itself: how it opens and halts, and how a command runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::state::State;
use crate::clock::{Clock, Moment, WallClock};
use crate::config::Config;
use crate::queue::{Event, Need, Reader};
use crate::spool::{self, Spool, Store};

/// The spool can no longer be trusted, and the process is about to exit.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the spool failed: {0}")]
pub struct Halted(String);

pub type Result<T = ()> = std::result::Result<T, Halted>;
type Listener = Box<dyn Fn(&Event) + Send>;

pub struct Engine {
    state: Mutex<State>,
    pub clock: Clock,
    pub config: ArcSwap<Config>,
    /// Reads what is committed, and holds up nobody.
    pub reader: Reader,
    pub(super) me: Weak<Self>,
    pub(super) signals: Signals,
}

/// How the engine's tasks and threads keep in step.
#[derive(Default)]
pub(super) struct Signals {
    /// Events on their way to the listeners, in the order of their decisions.
    outbox: Mutex<Vec<Event>>,
    listeners: Mutex<Vec<Listener>>,
    /// Shared while a command reads what it needs. Nothing may leave memory meanwhile.
    pub loading: RwLock<()>,
    /// Commit numbers: the last that is durable, and the last that somebody waits for.
    pub durable: AtomicU64,
    pub wanted: AtomicU64,
    /// Not a `watch`, which wakes in a random order that a simulation's seed could not replay.
    pub committed: Notify,
    pub commit_now: Notify,
    pub commit_soon: Notify,
    pub alarm_changed: Notify,
    pub shared_quota_changed: watch::Sender<()>,
    /// Where attempts run, whichever thread's command started them.
    pub runtime: OnceLock<tokio::runtime::Handle>,
    pub attempts: TaskTracker,
    /// The history has all that happened before this.
    pub recorded: Mutex<Option<Moment>>,
    pub fault: OnceLock<Halted>,
    pub halted: CancellationToken,
}

impl Engine {
    /// Nothing is committed until [`Self::write`] runs, nor sent until [`Self::connect`] is called.
    pub fn open(
        store: Arc<dyn Store>,
        config: Arc<Config>,
        seed: [u8; 32],
        wall: WallClock,
    ) -> spool::Result<Arc<Self>> {
        let (spool, log) = Spool::open(store)?;
        let reader = Reader(Arc::new(spool));
        let state = State::open(&reader, log, seed)?;
        let clock = Clock::resume(state.queue.meta().running, wall);
        let signals = Signals { durable: state.queue.commit_needed().into(), ..Signals::default() };
        let (state, config) = (Mutex::new(state), ArcSwap::new(config));
        Ok(Arc::new_cyclic(|me| Self { state, clock, config, reader, me: me.clone(), signals }))
    }

    /// Loads what a command `needs`, lets it `decide`, and dispatches.
    pub(super) fn command<T>(
        &self,
        needs: &[Need],
        decide: impl FnOnce(&mut State) -> T,
    ) -> Result<T> {
        let (config, signals) = (self.config.load(), &self.signals);
        let mut state = self.lock_with(needs)?;
        state.queue.makes_bounces = config.bounces.is_some();
        let (value, starts) =
            self.guarded(|| (decide(&mut state), state.dispatch(config.spool.expire_after)))?;
        let commit = state.queue.commit_needed();
        if commit > state.queue.log.last_commit() {
            signals.commit_soon.notify_one();
        }
        if state.bring_alarm_forward() {
            signals.alarm_changed.notify_one();
        }
        if state.scheduler.shares_a_quota() {
            signals.shared_quota_changed.send_replace(());
        }
        // Counted under the lock, so that a shutdown waits for them.
        let starts = Vec::from_iter(starts.into_iter().map(|it| (it, signals.attempts.token())));
        let has_events = !state.queue.events.is_empty();
        signals.outbox.lock().append(&mut state.queue.events);
        drop(state);
        if has_events {
            self.deliver_events();
        }
        starts.into_iter().for_each(|(start, token)| self.spawn_attempt(start, commit, token));
        Ok(value)
    }

    /// For a question, which changes nothing.
    pub(super) fn view<T>(&self, needs: &[Need], look: impl FnOnce(&State) -> T) -> Result<T> {
        let state = self.lock_with(needs)?;
        self.guarded(|| look(&state))
    }

    /// Takes the lock with all that is needed in memory. Releases it for every read.
    pub(super) fn lock_with(&self, needs: &[Need]) -> Result<MutexGuard<'_, State>> {
        let _loading = (!needs.is_empty()).then(|| self.signals.loading.read());
        let mut state = self.state.lock();
        while let missing @ [_, ..] = &state.queue.loaded.missing(needs)[..] {
            let read = || self.or_halt(self.guarded(|| self.reader.load(missing))?);
            let read = MutexGuard::unlocked(&mut state, read)?;
            state.queue.loaded.install(read);
        }
        state.queue.now = self.clock.now();
        self.signals.fault.get().cloned().map_or(Ok(state), Err)
    }

    /// A change that stopped half way must never be committed.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(work));
        result.map_err(|_| self.halt("a change to it panicked".into()))
    }

    /// After a failed read of the index, or a failed write, the spool cannot be trusted.
    pub fn or_halt<T>(&self, result: spool::Result<T, impl Into<spool::Error>>) -> Result<T> {
        result.map_err(|error| self.halt(error.into().to_string()))
    }

    /// `listener` gets every event from now on. It must be quick, and must not call the engine.
    pub fn subscribe(&self, listener: impl Fn(&Event) + Send + 'static) {
        self.signals.listeners.lock().push(Box::new(listener));
    }

    /// For an event that is no decision's.
    pub fn publish(&self, event: Event) {
        self.signals.outbox.lock().push(event);
        self.deliver_events();
    }

    /// When this returns, every event so far has been delivered, by this thread or another.
    pub fn deliver_events(&self) {
        let listeners = self.signals.listeners.lock();
        let events = std::mem::take(&mut *self.signals.outbox.lock());
        events.iter().for_each(|event| listeners.iter().for_each(|listener| listener(event)));
    }

    /// Stops everything, as a crash would. Nothing more is committed or acknowledged.
    pub fn halt(&self, why: String) -> Halted {
        let fault = self.signals.fault.get_or_init(|| Halted(why)).clone();
        self.signals.committed.notify_waiters();
        self.signals.halted.cancel();
        fault
    }

    pub async fn halted(&self) -> Halted {
        self.signals.halted.cancelled().await;
        self.halt(String::new())
    }

    pub(super) async fn until_halted(&self, work: impl Future<Output = Result>) {
        self.signals.halted.run_until_cancelled(work).await;
    }
}
