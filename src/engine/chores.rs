//! What happens by the clock: waits end, mail expires, and failures, endings and receipts are
//! forgotten. Each chore reads outside the lock, and changes a little at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::core::{Engine, Result};
use super::state::State;
use crate::clock::Moment;
use crate::config::Config;
use crate::queue::{Cause, Ending, Event, Finished, Need, Receipt, ReceiptKey, Request, RequestId};
use crate::scheduler::Lane;

/// Rows that one command looks at.
const STEP: usize = 250;
/// How long an ending stays after the history has it. By then the history has been synced, and no
/// peer asks about it.
const ENDING_LIFE: Duration = Duration::from_secs(120);
/// Rows of endings that stay while the history cannot be written.
const MAX_ENDINGS: u64 = 50_000;
/// Between two passes over the receipts lies this, or a millisecond for each if that is longer.
const RECEIPT_PASS: Duration = Duration::from_secs(30);
const RECEIPTS_A_ROUND: usize = 2000;
/// Time that a crash takes off the running clock is given to the mail, so this can be coarse.
const CLOCK_SAVE: Duration = Duration::from_secs(60);
/// For the saved limits of all upstreams together.
const LIMITS_BYTES: usize = 2000;

impl Engine {
    /// Dispatches whenever a lane's wait ends, until the engine halts.
    pub async fn keep_time(self: Arc<Self>) {
        let waking = async {
            loop {
                let alarm = self.view(&[], |state| state.alarm)?.map(|at| self.clock.instant(at));
                let changed = self.signals.alarm_changed.notified();
                if alarm.is_none() {
                    changed.await;
                } else if let Some(at) = alarm
                    && tokio::time::timeout_at(at, changed).await.is_err()
                {
                    self.command(&[], |state| state.alarm = None)?;
                }
            }
        };
        self.until_halted(waking).await
    }

    /// A round each `interval`, until the engine halts. Blocks on the disk.
    pub async fn do_chores(self: Arc<Self>, interval: Duration) {
        let (mut receipts_after, mut next_pass) = (None, Moment::default());
        let rounds = async {
            loop {
                let (config, now) = (self.config.load_full(), self.clock.now().running);
                self.command(&[], release_overdue)?;
                self.expire(&config, now).await?;
                while self.trim_endings().await? {}
                if now >= next_pass && !self.drop_lapsed_receipts(&mut receipts_after).await? {
                    let count = self.view(&[], |state| state.queue.tally().load.receipts)?;
                    next_pass = now + RECEIPT_PASS.max(Duration::from_millis(count));
                }
                self.command(&[], save_clock_and_limits)?;
                self.clean_log().await?;
                self.catch_up(false).await?;
                let spare = self.free_bytes().saturating_sub(config.spool.min_free.as_u64());
                self.or_halt(self.reader.0.store().shrink_index(spare))?;
                tokio::time::sleep(interval).await;
            }
        };
        self.until_halted(rounds).await
    }

    /// Before a stop: makes everything durable, and leaves the next start nothing to replay.
    pub async fn close(&self) -> Result {
        self.command(&[], save_clock_and_limits)?;
        self.catch_up(true).await
    }

    async fn expire(&self, config: &Config, now: Moment) -> Result {
        let (queued_by, failed_by) =
            (now - config.spool.expire_after, now - config.spool.keep_failed);
        for mut ids in
            self.command(&[], |it| it.queue.whereabouts.take_old(queued_by, failed_by))?
        {
            self.catch_up(false).await?;
            while let step @ [.., last] =
                &self.or_halt(self.reader.requests(ids.clone(), STEP))?[..]
            {
                ids.start = last.id().next();
                let (old, young): (Vec<_>, _) =
                    step.iter().cloned().partition(|it| is_old(it, config, now));
                self.reader.expect_manifests(&old);
                self.command(&Need::messages_of(old.iter().map(Request::id)), |state| {
                    young.iter().for_each(|request| state.queue.whereabouts.watch(request));
                    old.iter().for_each(|request| end_old(state, request.id(), config));
                })?;
                self.catch_up(false).await?;
            }
        }
        Ok(())
    }

    /// Gives whether there is more to trim.
    async fn trim_endings(&self) -> Result<bool> {
        let excess =
            self.view(&[], |state| state.queue.tally().finished.saturating_sub(MAX_ENDINGS))?;
        let recorded = *self.signals.recorded.lock();
        let oldest = self.or_halt(self.reader.finished(RequestId::ALL, STEP))?;
        let has_aged = |it: &&Finished| {
            recorded.is_some_and(|until| until.since(it.outline.at.running) >= ENDING_LIFE)
        };
        let count = oldest.iter().take_while(has_aged).count().max(excess as usize);
        self.command(&[], |state| oldest.iter().take(count).for_each(|it| state.queue.forget(it)))?;
        self.catch_up(false).await?;
        Ok(count.min(oldest.len()) == STEP)
    }

    /// Looks at the receipts `after` one, and moves that on. Goes on for as long as most have lapsed,
    /// so that they leave as fast as they can come. Gives whether there are more.
    async fn drop_lapsed_receipts(
        &self,
        after: &mut Option<(ReceiptKey, Receipt)>,
    ) -> Result<bool> {
        loop {
            let mut page = self.or_halt(self.reader.receipts(after.as_ref(), RECEIPTS_A_ROUND))?;
            *after = page.get(RECEIPTS_A_ROUND - 1).cloned();
            let now = self.clock.now();
            page.retain(|(_, receipt)| receipt.may_have_lapsed(now));
            for step in page.chunks(STEP) {
                let needs = Vec::from_iter(step.iter().map(|(key, _)| Need::Receipt(*key)));
                self.command(&needs, |it| {
                    step.iter().for_each(|(key, _)| it.queue.drop_lapsed(*key))
                })?;
            }
            if after.is_none() || page.len() < RECEIPTS_A_ROUND / 2 {
                return Ok(after.is_some());
            }
            self.catch_up(false).await?;
        }
    }
}

/// An open batch is expired whole, by its lane. Only the operator ends a quarantine.
fn is_old(request: &Request, config: &Config, now: Moment) -> bool {
    match request.failure() {
        Some(failure) if failure.awaiting_notice && config.notices.is_some() => false,
        Some(_) if request.awaits_bounce() && config.bounces.is_some() => false,
        Some(failure) => now.since(failure.at.running) >= config.spool.keep_failed,
        None if request.is_quarantined() => false,
        None => request.is_idle() && now.since(request.queued) >= config.spool.expire_after,
    }
}

/// Fails a request that has waited for too long, or discards one that failed too long ago.
fn end_old(State { queue, scheduler, .. }: &mut State, id: RequestId, config: &Config) {
    let Some(request) = queue.request(id).cloned() else { return };
    if !is_old(&request, config, queue.now.running) {
        return queue.whereabouts.watch(&request);
    } else if request.has_failed() {
        return queue.finish(id, Ending::Discarded(request.error.unwrap_or_default()));
    }
    let life = humantime::format_duration(config.spool.expire_after);
    let mut reason = format!("not sent within {life}");
    if request.ambiguity().is_some() {
        reason += ", unless an attempt with no clear answer went through";
    }
    if let Some(error) = &request.error {
        reason += &format!("; last error: {}", &error[..error.floor_char_boundary(300)]);
    }
    scheduler.remove(&request);
    queue.fail(id, Cause::Expired, reason, Duration::ZERO);
}

fn release_overdue(State { queue, scheduler, .. }: &mut State) {
    let messages = scheduler.lanes_mut().map(|lane| lane.release_overdue(queue.now.running)).sum();
    queue.events.extend((messages > 0).then_some(Event::ReleasedUnchecked(messages)));
}

/// What is known of the upstreams shares one row of the index, which must stay small.
fn save_clock_and_limits(State { queue, scheduler, .. }: &mut State) {
    let now = queue.now.running;
    if queue.tally().load.messages > 0 && now.since(queue.meta().running) >= CLOCK_SAVE {
        queue.meta_mut().running = now;
    }
    let (mut limits, mut paused, mut room) = (BTreeMap::new(), BTreeSet::new(), LIMITS_BYTES);
    let has_mail = |lane: &Lane| queue.tally().upstreams.contains_key(&lane.route);
    for lane in scheduler.lanes().filter(|lane| !lane.is_disconnected || has_mail(lane)) {
        paused.extend(queue.meta().paused_upstreams.get(&lane.route).cloned());
        let own = postcard::to_stdvec(&lane.quota.ledger.limits()).unwrap_or_default();
        if let Some(left) = room.checked_sub(lane.route.name().len() + own.len()) {
            room = left;
            limits.insert(lane.route.clone(), own.into());
        }
    }
    if (&limits, &paused) != (&queue.meta().limits, &queue.meta().paused_upstreams) {
        let meta = queue.meta_mut();
        (meta.limits, meta.paused_upstreams) = (limits, paused);
    }
}
