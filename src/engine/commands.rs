//! The commands by which the server and the operator steer the engine. What they change is durable
//! after the next [`Engine::sync`].

use std::collections::BTreeSet;
use std::sync::Arc;

use super::core::{Engine, Result};
use super::state::State;
use crate::clock::Moment;
use crate::mail::Route;
use crate::queue::{Ending, Need, NewMessage, QueueId, Request, RequestId};
use crate::upstream::{Renewed, Upstream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Action {
    Retry,
    Delete,
    Quarantine,
    Release,
}

impl Action {
    /// Whether it means anything for a request in this state. A retry is no way out of quarantine.
    pub fn suits(self, request: &Request) -> bool {
        match self {
            Self::Retry => !request.is_quarantined(),
            Self::Delete => true,
            Self::Quarantine => request.is_pending(),
            Self::Release => request.is_quarantined(),
        }
    }
}

/// A request as the operator's command saw it, and what the present rules say of it.
pub struct Chosen {
    pub request: Request,
    /// Its new edits and sender, if it is to have another. Or why it must not be sent.
    pub ruling: std::result::Result<Option<Renewed>, String>,
}

impl From<Request> for Chosen {
    fn from(request: Request) -> Self {
        Self { request, ruling: Ok(None) }
    }
}

/// What an action did to one request.
#[derive(Debug)]
pub enum Effect {
    /// With the request as it was just before.
    Done(Box<Request>),
    /// It has left the queue, or is no longer one of those that were asked for.
    Gone,
    /// It is being sent, is in a batch whose outcome is open, or has just been changed.
    Busy,
    /// By a rule, so it stays as it is.
    Forbidden,
}

impl Engine {
    /// Starts sending to these upstreams, or gives them new settings. Mail for any other waits.
    pub fn connect(&self, upstreams: Vec<Arc<dyn Upstream>>) -> Result {
        self.signals.runtime.get_or_init(tokio::runtime::Handle::current);
        self.command(&[], |State { queue, scheduler, .. }| {
            scheduler.lanes_mut().for_each(|lane| lane.is_disconnected = true);
            for upstream in upstreams {
                scheduler
                    .lane(&upstream.profile().route)
                    .connect(upstream.clone(), queue.now.running);
            }
        })
    }

    /// Starts no more attempts, and waits for those under way.
    pub async fn finish_attempts(&self) {
        let _ = self.command(&[], |it| it.scheduler.lanes_mut().for_each(|l| l.is_stopped = true));
        self.signals.attempts.close();
        self.signals.attempts.wait().await;
    }

    /// Pauses or resumes `only` one upstream, or else all. A pause outlasts a restart.
    pub fn set_paused(&self, paused: bool, only: Option<&Route>) -> Result {
        self.command(&[], |State { queue, scheduler, .. }| {
            let meta = queue.meta_mut();
            match only {
                None => (meta.paused, meta.paused_upstreams) = (paused, BTreeSet::new()),
                Some(route) if paused => _ = meta.paused_upstreams.insert(route.clone()),
                Some(route) => {
                    // A pause of all goes on for the others.
                    if std::mem::take(&mut meta.paused) {
                        meta.paused_upstreams.extend(self.config.load().routes());
                        meta.paused_upstreams.extend(scheduler.lanes().map(|it| it.route.clone()));
                    }
                    meta.paused_upstreams.remove(route);
                }
            }
        })
    }

    /// Ends every wait but those for the quota, and those that keep mail from going twice.
    pub fn flush(&self, only: Option<&Route>) -> Result {
        self.command(&[], |State { queue, scheduler, .. }| {
            let lanes =
                scheduler.lanes_mut().filter(|it| only.is_none_or(|only| it.route == *only));
            lanes.for_each(|lane| lane.flush(queue.now.running))
        })
    }

    /// For when the embedded sandbox has been reset, and its whole quota is back.
    pub fn forget_quota(&self) -> Result {
        self.command(&[], |it| {
            it.scheduler.lanes_mut().for_each(|it| it.quota.ledger.forget_readings())
        })
    }

    /// Acts on those of the `chosen` requests that are `still_wanted`, since the drain or another
    /// operator may have been at them.
    pub fn change(
        &self,
        action: Action,
        chosen: &[Chosen],
        still_wanted: impl Fn(&Request) -> bool,
    ) -> Result<Vec<Effect>> {
        let needs = Need::messages_of(chosen.iter().map(|it| it.request.id()));
        let is_wanted = |request: &Request| action.suits(request) && still_wanted(request);
        self.command(&needs, |it| {
            chosen.iter().map(|one| change(it, action, one, is_wanted)).collect()
        })
    }

    /// Keeps `reports` that the relay has written, past every limit of the spool. The same commit gives
    /// the failures that they tell of their `mark`, so that no crash loses a report or repeats it.
    /// A report with a fingerprint is left out if it has been kept before, and its id is `None`.
    pub fn report(
        &self,
        failures: &[RequestId],
        mark: fn(&mut Request),
        reports: Vec<NewMessage>,
    ) -> Result<Vec<Option<QueueId>>> {
        let mut needs = Need::messages_of(failures.iter().copied());
        needs.extend(reports.iter().flat_map(NewMessage::receipt_keys).map(Need::Receipt));
        self.command(&needs, |state| {
            for id in failures {
                if state.queue.request(*id).is_some() {
                    state.queue.update(*id, mark);
                }
            }
            reports.into_iter().map(|report| keep_report(state, report)).collect()
        })
    }

    /// The history has all that happened before `until`, so the spool need not remember it.
    pub fn note_recorded(&self, until: Moment) {
        *self.signals.recorded.lock() = Some(until);
    }

    /// From now on, a history that is missing has been deleted.
    pub fn note_history(&self) -> Result {
        self.command(&[], |state| state.queue.meta_mut().has_history = true)
    }
}

fn keep_report(State { queue, scheduler, .. }: &mut State, report: NewMessage) -> Option<QueueId> {
    if report.receipt_keys().into_iter().any(|key| queue.receipt(key, None).is_some()) {
        return None;
    }
    let id = queue.keep(report, false, |_| None);
    queue
        .requests_of(id.serial())
        .for_each(|request| scheduler.enqueue(request, queue.now.running));
    Some(id)
}

fn change(
    State { queue, scheduler, .. }: &mut State,
    action: Action,
    Chosen { request: seen, ruling }: &Chosen,
    is_wanted: impl Fn(&Request) -> bool,
) -> Effect {
    let id = seen.id();
    let request = match queue.request(id).cloned() {
        Some(it) if !it.is_idle() || !it.indexes().eq(seen.indexes()) => return Effect::Busy,
        Some(request) if is_wanted(&request) => request,
        _ => return Effect::Gone,
    };
    // Out of its place, it would no longer be checked against the peers' mail.
    let is_withheld = scheduler.withheld(request.message).any(|it| it.queued.id == id);
    match (action, ruling) {
        (Action::Quarantine, _) if is_withheld => return Effect::Busy,
        (Action::Retry, _) if is_withheld => return Effect::Done(Box::new(request)),
        (Action::Delete, _) => queue.finish(id, Ending::Deleted),
        (Action::Quarantine, _) => queue.quarantine(id, None),
        _ if request.is_pending() => {}
        // The ruling is not about the request as it is now.
        _ if seen.is_pending() || seen.edits() != request.edits() => return Effect::Busy,
        (_, Err(reason)) => {
            queue.update(id, |request| request.error = Some(reason.clone()));
            return Effect::Forbidden;
        }
        (_, Ok(renewed)) => {
            queue.retry(id);
            // An attempt may have made it ambiguous since it was judged.
            if let Some(Renewed { edits, from }) =
                renewed.clone().filter(|_| request.ambiguity().is_none())
            {
                queue.change_sender(id, edits, from);
            }
        }
    }
    scheduler.remove(&request);
    let pending = queue.request(id).filter(|request| request.is_pending());
    pending.inspect(|request| scheduler.enqueue(request, queue.now.running));
    Effect::Done(Box::new(request))
}
