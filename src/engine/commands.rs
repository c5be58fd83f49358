//! The commands by which the server and the operator steer the engine. What they change is durable
//! after the next [`Engine::sync`].

use std::sync::Arc;

use super::core::{Engine, Result};
use super::state::State;
use crate::queue::{Ending, Need, NewMessage, QueueId, Request, RequestId};
use crate::upstream::Upstream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Action {
    Retry,
    Delete,
}

/// What an action did to one request.
#[derive(Debug)]
pub enum Effect {
    /// With the request as it was just before.
    Done(Box<Request>),
    /// It has left the queue, or is no longer one of those that were asked for.
    Gone,
    /// It is being sent, is in a batch whose outcome is open, or has just been divided.
    Busy,
}

impl Engine {
    /// Starts sending to the upstream of this name, or gives it new settings.
    pub fn connect(&self, name: &str, upstream: Arc<dyn Upstream>) -> Result {
        self.signals.runtime.get_or_init(tokio::runtime::Handle::current);
        self.command(&[], |it| it.scheduler.lane(name).connect(upstream, it.queue.now.running))
    }

    /// Starts no more attempts, and waits for those under way.
    pub async fn finish_attempts(&self) {
        let _ = self.command(&[], |it| it.scheduler.lanes_mut().for_each(|l| l.is_stopped = true));
        self.signals.attempts.close();
        self.signals.attempts.wait().await;
    }

    /// A pause outlasts a restart.
    pub fn set_paused(&self, paused: bool) -> Result {
        self.command(&[], |state| state.queue.meta_mut().paused = paused)
    }

    /// Ends every wait but those for the quota, and those that keep mail from going twice.
    pub fn flush(&self) -> Result {
        self.command(&[], |it| it.scheduler.lanes_mut().for_each(|l| l.flush(it.queue.now.running)))
    }

    /// Retries or deletes those of the `chosen` requests that are `still_wanted`, since the drain or
    /// another operator may have been at them.
    pub fn change(
        &self,
        action: Action,
        chosen: &[Request],
        still_wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Effect>> {
        let change = |State { queue, scheduler, .. }: &mut State, seen: &Request| {
            let request = match queue.request(seen.id()).cloned() {
                Some(it) if !it.is_idle() || !it.indexes().eq(seen.indexes()) => {
                    return Effect::Busy;
                }
                Some(request) if still_wanted(&request) => request,
                _ => return Effect::Gone,
            };
            scheduler.remove(&request);
            match action {
                Action::Delete => queue.finish(request.id(), Ending::Deleted),
                Action::Retry if request.is_pending() => {}
                Action::Retry => queue.retry(request.id()),
            }
            queue.request(request.id()).inspect(|it| scheduler.enqueue(it, queue.now.running));
            Effect::Done(Box::new(request))
        };
        let needs = Need::messages_of(chosen.iter().map(Request::id));
        self.command(&needs, |state| chosen.iter().map(|seen| change(state, seen)).collect())
    }

    /// Marks failures as reported, so that they may be discarded in time. The same commit keeps the
    /// `notices` that tell of them, past every limit of the spool.
    pub fn report(&self, ids: &[RequestId], notices: Vec<NewMessage>) -> Result<Vec<QueueId>> {
        self.command(
            &Need::messages_of(ids.iter().copied()),
            |State { queue, scheduler, .. }| {
                let present = Vec::from_iter(ids.iter().filter(|id| queue.request(**id).is_some()));
                present.into_iter().for_each(|id| _ = queue.update(*id, Request::mark_as_reported));
                let kept =
                    Vec::from_iter(notices.into_iter().map(|notice| queue.keep(notice, false)));
                let requests = kept.iter().flat_map(|id| queue.requests_of(id.serial()));
                requests.for_each(|request| scheduler.enqueue(request, queue.now.running));
                kept
            },
        )
    }
}
