//! Takes a message through admission, the commit, and the wait for its upstream's first answer.

use tokio::sync::oneshot;

use super::core::{Engine, Result};
use super::state::State;
use crate::admission::{self, Admission, Verdict, below_floor, over_limit};
use crate::queue::{Need, NewMessage, NewPayload, Principal};

impl Engine {
    /// Why a message of `size` bytes would not be kept, as far as can be told before DATA.
    pub fn lacks_room(&self, user: Option<&str>, size: u64) -> Result<Option<String>> {
        let (limits, principal) = (&self.config.load().spool, Principal::of(user));
        let full = self.view(&[], |State { queue, scheduler, .. }| {
            // A retry needs no room. In a cluster, its receipt may be a peer's.
            let may_be_retry = queue.tally().load.receipts > 0 || scheduler.shares_a_quota();
            over_limit(limits, queue.tally(), principal, size).filter(|_| !may_be_retry)
        })?;
        Ok(below_floor(limits, self.free_bytes(), size).or(full))
    }

    /// The verdict is durable when this returns.
    pub async fn submit(&self, message: NewMessage, given: Admission) -> Result<Verdict> {
        let (config, free_bytes) = (self.config.load_full(), self.free_bytes());
        let mut needs = Vec::from_iter(message.receipt_keys().into_iter().map(Need::Receipt));
        let (wake, woken) = oneshot::channel();
        let Admission { mode, is_unattended, .. } = given;
        let (verdict, waits_for, wait, commit) = self.command(&needs, |state| {
            let State { queue, scheduler, waiting_clients, .. } = state;
            let wait_at =
                |it: &NewPayload| Some(scheduler.lane(&it.upstream).profile()?.verdict_wait);
            let wait = message.payloads.iter().filter_map(wait_at).max().unwrap_or_default();
            let room = (&config.spool, free_bytes);
            let (verdict, is_next) = admission::decide(message, given, room, queue, scheduler);
            let waits_for = verdict.id().filter(|_| is_next && !is_unattended && !wait.is_zero());
            waiting_clients.extend(waits_for.map(|id| (id.serial(), (Some(wake), Vec::new()))));
            (verdict, waits_for, wait, queue.commit_needed())
        })?;
        self.synced(commit).await?;
        let Some(id) = waits_for else { return Ok(verdict) };
        let _ = tokio::time::timeout(wait, woken).await;
        needs.push(Need::Message(id.serial()));
        let verdict =
            self.command(&needs, |State { queue, scheduler, waiting_clients, .. }| {
                let (_, results) = waiting_clients.remove(&id.serial()).unwrap_or_default();
                admission::review(id, mode, &results, queue, scheduler)
            })?;
        if !verdict.is_250() {
            self.sync().await?;
        }
        Ok(verdict)
    }
}
