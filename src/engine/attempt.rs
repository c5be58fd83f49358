//! Carries out one attempt: reads its bytes, looks for it first if it may be there already, sends
//! it, and hands the result to its lane.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::core::{Engine, Result};
use super::state::{Start, State};
use crate::queue::{Event, Request};
use crate::quota::Endpoint;
use crate::scheduler::{Attempt, AttemptResult, FirstResult, LookUp};
use crate::upstream::{Call, CallResult, Item};

/// After this many look-ups that failed, which takes about an hour, mail goes without one.
const LOOK_UP_TRIES: u8 = 10;
/// Reading more than this would hold up the async threads.
const INLINE_READ: u64 = 1 << 20;

impl Engine {
    /// `commit` is the one that holds the decision to `start`.
    pub(super) fn spawn_attempt(&self, start: Start, commit: u64, token: TaskTrackerToken) {
        let engine = self.me.upgrade().expect("it is in use");
        self.signals.runtime.get().expect("only a connected lane picks").spawn(async move {
            engine.until_halted(engine.attempt(start, commit)).await;
            drop(token);
        });
    }

    async fn attempt(&self, start: Start, commit: u64) -> Result {
        let expire_after = self.config.load().spool.expire_after;
        let (attempt, commit) = match start {
            Start::Send(attempt) => (Some(*attempt), commit),
            Start::Load(pick) => {
                self.command(&pick.needs(), |State { queue, scheduler, .. }| {
                    let attempt = scheduler.lane(&pick.lane).begin(pick, queue, expire_after);
                    (attempt, queue.commit_needed())
                })?
            }
        };
        let Some(attempt) = attempt else { return Ok(()) };
        self.synced(commit).await?;
        let panicked = |_| AttemptResult::Answered(CallResult::lost("the attempt panicked".into()));
        let result = AssertUnwindSafe(self.send(&attempt)).catch_unwind().await;
        if !matches!(result, Ok(AttemptResult::Unreadable(..))) {
            self.await_manifests(&attempt).await?;
        }
        let knows_keys = !attempt.upstream.profile().key_trusted_for.is_zero();
        self.command(&attempt.pick.needs(), |state| {
            let serial = attempt.requests[0].message.serial();
            let is_single = attempt.endpoint() == Endpoint::Send;
            let is_only_a_copy = state.queue.count_addressed(&attempt.requests[0]) == 0;
            let route = attempt.pick.lane.clone();
            let lane = state.scheduler.lane(&route);
            let first = lane.settle(attempt, result.unwrap_or_else(panicked), &mut state.queue);
            // Of a rule's blind copy, only what holds for the client's own mail there concerns it.
            let is_own = |it: &Request| it.upstream == route && state.queue.count_addressed(it) > 0;
            let shares_quota =
                first == FirstResult::Throttled && state.queue.requests_of(serial).any(is_own);
            if is_single && (!is_only_a_copy || shares_quota) {
                state.tell_client(serial, &route, first);
            }
        })?;
        // With no key to guard it, mail whose sending a crash made the relay forget would go twice.
        if knows_keys { Ok(()) } else { self.sync().await }
    }

    /// Only a message's manifest names its receipts. Were it sent without their knowing, they would
    /// be void, and its client's retry a duplicate.
    async fn await_manifests(&self, attempt: &Attempt) -> Result {
        let lacks_one = |State { queue, .. }: &State| {
            attempt.requests.iter().any(|it| queue.is_unreadable_for_now(it.message.serial()))
        };
        while self.view(&attempt.pick.needs(), lacks_one)? {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    async fn send(&self, attempt: &Attempt) -> AttemptResult {
        let (reader, requests) = (self.reader.clone(), attempt.requests.clone());
        let read_one = move |(index, request): (usize, Request)| match reader.entry(&request) {
            Ok((manifest, payload)) => Ok(Item { request, manifest, payload }),
            Err(fault) => Err((index, fault)),
        };
        let read = move || requests.into_iter().enumerate().map(read_one).collect();
        let read = match attempt.bytes() {
            ..=INLINE_READ => read(),
            _ => tokio::task::spawn_blocking(read).await.expect("a panic is caught by the caller"),
        };
        let items: Vec<Item> = match read {
            Ok(items) => items,
            Err((index, fault)) => return AttemptResult::Unreadable(index, fault),
        };
        if let Some(result) = self.look_up(attempt, &items[0]).await {
            return result;
        }
        let (endpoint, repeats_key) = (attempt.endpoint(), attempt.repeats_key());
        let call = Call { endpoint, key: attempt.key, repeats_key, items };
        AttemptResult::Answered(attempt.upstream.send(call).await)
    }

    /// `None` to go on and send. A batch is all or nothing, so if its `first` member is missing, it
    /// did not go.
    async fn look_up(&self, attempt: &Attempt, first: &Item) -> Option<AttemptResult> {
        let (why, try_later) = match attempt.upstream.find(attempt.look_up.and(Some(first))?).await
        {
            Ok(Some(id)) => return Some(AttemptResult::Found(id)),
            _ if attempt.look_up == Some(LookUp::Helpful) => return None,
            Ok(None) => (format!("it is not in {}'s list", attempt.pick.lane.title()), false),
            Err(error) => (error.reason, error.is_temporary),
        };
        if try_later && first.request.failed_look_ups < LOOK_UP_TRIES {
            return Some(AttemptResult::LookUpFailed(why));
        }
        for request in &attempt.requests {
            let (upstream, why) = (request.upstream.clone(), why.clone());
            self.publish(Event::MayDuplicate { upstream, request: request.into(), why });
        }
        None
    }
}
