//! Turns a pick into an attempt, once its requests are loaded.

use std::time::Duration;

use super::attempt::{Attempt, LookUp, Pick};
use super::lane::Lane;
use crate::queue::{Cause, Guard, Queue, Request, State};
use crate::quota::{Endpoint, Usage};
use crate::upstream::Profile;

const OTHER_ACCOUNT: &str = "it may have been sent through another account, with the API key or address that was in use before";
const BATCH_EXPIRED: &str =
    "it was in a batch that expired with no clear answer, and may have been sent";

/// The time that a retry is given to reach the upstream.
const LOCK_MARGIN: Duration = Duration::from_secs(5);

impl Lane {
    /// `None` if nothing is left to send. Otherwise the attempt must come back through
    /// [`Self::settle`], and may leave only once the queue's next commit is durable.
    pub fn begin(&mut self, mut pick: Pick, queue: &mut Queue, life: Duration) -> Option<Attempt> {
        let (now, in_batch) = (queue.now, pick.ticket.endpoint == Endpoint::Batch);
        let upstream = self.upstream.clone().expect("only a connected lane picks");
        let profile = upstream.profile();
        park_if_need_be(&pick, queue, profile, life);
        let mut requests = self.still_sendable(&pick, queue, profile);
        requests.sort_by_key(Request::id);
        let Some(first) = requests.first() else {
            self.waiting.suspect(std::mem::take(&mut pick.other_half));
            self.end_pick(&pick, Usage::Unused, now.running);
            return None;
        };
        let (earlier, previous, fresh) =
            (first.ambiguity().copied(), first.last_attempt, queue.new_key());
        let mut key = fresh;
        for request in &mut requests {
            key = request.begin_attempt(fresh, in_batch, profile.account, now);
            queue.update(request.id(), |stored| *stored = request.clone());
        }
        let look_up = earlier.and_then(|it| match (it.guard, now.at_most_since(it.since)) {
            (Guard::LookUp(_), _) => Some(LookUp::Required),
            (_, age) if age >= profile.key_trusted_for => Some(LookUp::Required),
            // One member in the list cannot vouch for the others, so a batch relies on its key.
            (Guard::OwnKey(_), age) if age >= profile.key_lock => Some(LookUp::Helpful),
            _ => None,
        });
        pick.ids = requests.iter().map(Request::id).collect();
        let started = now.running;
        let attempt =
            Attempt { pick, upstream, key, requests, look_up, started, earlier, previous };
        self.bytes += attempt.bytes();
        Some(attempt)
    }

    /// Gives the picked requests that can go now, and puts the others where they belong.
    fn still_sendable(&mut self, pick: &Pick, queue: &Queue, profile: &Profile) -> Vec<Request> {
        let is_open = self.profile().is_some()
            && !queue.meta().is_paused(&self.route)
            && self.has_room_for_bytes(pick.pace);
        let is_new_batch = pick.ticket.endpoint == Endpoint::Batch && pick.resend.is_none();
        let (mut sendable, mut bytes, now) = (Vec::new(), 0, queue.now.running);
        let safe_at = |request: &Request| {
            let own = request.ambiguity().map_or(now, |ambiguity| ambiguity.not_before);
            own.max(now + wait_after_interruption(request, profile, queue.now.wall))
        };
        // An open batch goes whole or not at all: under its key, a part of it is another request.
        let batch_safe_at = pick.resend.and_then(|_| picked(pick, queue).map(safe_at).max());
        for request in picked(pick, queue) {
            // At most its bytes in a batch, where its recipients are spelled out.
            bytes += request.place.len + u64::from(request.place.manifest_len).min(64 << 10) + 2048;
            let fits = sendable.is_empty() || profile.batch.is_some_and(|(_, most)| bytes <= most);
            let until = batch_safe_at.unwrap_or_else(|| safe_at(request));
            let may_go = match request.ambiguity() {
                Some(_) => !is_new_batch && until <= now,
                None => fits,
            };
            // The operator may have put it in line again meanwhile.
            self.waiting.remove(request.into());
            match is_open && may_go {
                true => sendable.push(request.clone()),
                false => self.waiting.push(request, pick.pace, until, now),
            }
        }
        sendable
    }
}

/// An attempt that a stop cut off may still be running at the upstream. While the lock on its key
/// holds, a retry meets that and is told to wait. Once it is about to lapse, only waiting helps.
fn wait_after_interruption(request: &Request, profile: &Profile, wall: u64) -> Duration {
    let Some(began) = request.interrupted.filter(|_| request.ambiguity().is_some()) else {
        return Duration::ZERO;
    };
    match Duration::from_millis(wall.saturating_sub(began)) {
        age if age + LOCK_MARGIN < profile.key_lock || profile.key_lock.is_zero() => Duration::ZERO,
        age => (profile.timeout + profile.key_lock).saturating_sub(age),
    }
}

/// The lock was released while they were read, so some may have failed, gone or set off since.
fn picked<'a>(pick: &Pick, queue: &'a Queue) -> impl Iterator<Item = &'a Request> {
    pick.ids.iter().filter_map(|id| queue.request(*id)).filter(|request| {
        matches!(request.state(), State::Waiting { .. } | State::Ambiguous(_))
            && request.batch().is_some() == pick.resend.is_some()
    })
}

/// An open batch cannot lose a member, so what parks one of them parks all.
fn park_if_need_be(pick: &Pick, queue: &mut Queue, profile: &Profile, life: Duration) {
    let has_expired = |it: &Request| queue.now.running.since(it.queued) >= life;
    let reason = picked(pick, queue).find_map(|request| match request.ambiguity()?.account {
        Some(account) if account != profile.account => Some(OTHER_ACCOUNT),
        _ => (request.batch().is_some() && has_expired(request)).then_some(BATCH_EXPIRED),
    });
    let Some(reason) = reason else { return };
    let ambiguous = picked(pick, queue).filter(|request| request.ambiguity().is_some());
    for id in Vec::from_iter(ambiguous.map(Request::id)) {
        queue.fail(id, Cause::Parked, reason.into(), profile.list_lag);
    }
}
