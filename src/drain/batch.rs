//! When a batch is worth its unit, what goes into it, and how the bad item in a refused one is found.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tracing::warn;

use super::{Drain, Scene, line_up};
use crate::bird::wire::MAX_BATCH_ITEMS;
use crate::clock::Moment;
use crate::convert::MAX_REQUEST_BYTES;
use crate::quota::{Endpoint, Ledger};
use crate::spool::{Cause, Flow, IdempotencyKey, Key, Line, Record, Result, Spool};

/// A batch that is not full waits until the backlog has stopped growing for this long,
const QUIET: Duration = Duration::from_millis(500);
/// but no longer than this.
const LINGER: Duration = Duration::from_secs(5);
const UNAVAILABLE_FOR: Duration = Duration::from_secs(3600);
/// No new batch starts while so many are in doubt, which bounds the mail that a broken endpoint holds.
const IN_DOUBT: usize = 2;
const BARRED_FLOWS: usize = 64;

#[derive(Default)]
pub(super) struct Batching {
    suspects: VecDeque<Group>,
    /// Ambiguous single sends, which must keep their own key.
    loners: VecDeque<Key>,
    /// Flows whose sender Bird refused last. Each of their messages would spoil a batch.
    barred: Vec<Flow>,
    /// First attempts of batches, which are open but not yet in doubt.
    pub new_under_way: usize,
    /// For each open batch, how often it got no clear answer while other mail did.
    pub strikes: BTreeMap<IdempotencyKey, u32>,
    backlog_had_turn: bool,
    unavailable: Option<(Moment, String)>,
    gathering: Option<Gathering>,
}

/// Requests of which Bird refuses at least one.
#[derive(Default)]
struct Group {
    untried: VecDeque<Key>,
    /// Gone as single sends.
    tried: Vec<Key>,
}

struct Gathering {
    since: Moment,
    grew: Moment,
    size: usize,
}

impl Batching {
    /// How many requests are out of the backlog's line.
    pub fn set_apart(&self) -> usize {
        self.loners.len() + self.suspects.iter().map(|group| group.untried.len()).sum::<usize>()
    }

    pub fn try_again(&mut self) {
        self.unavailable = None;
    }

    /// Takes from the backlog and from what is set apart in turn.
    pub fn next_single(&mut self, backlog: &mut Line) -> Option<Key> {
        self.backlog_had_turn = !self.backlog_had_turn;
        if self.backlog_had_turn && !backlog.is_empty() {
            return backlog.pop();
        }
        self.loners.pop_front().or_else(|| self.next_suspect()).or_else(|| backlog.pop())
    }

    fn next_suspect(&mut self) -> Option<Key> {
        let smallest = self.suspects.iter_mut().min_by_key(|group| group.untried.len())?;
        let key = smallest.untried.pop_front()?;
        smallest.tried.push(key);
        self.suspects.retain(|group| !group.untried.is_empty());
        Some(key)
    }

    pub fn suspect(&mut self, keys: Vec<Key>) {
        if !keys.is_empty() {
            self.suspects.push_back(Group { untried: keys.into(), tried: Vec::new() });
        }
    }

    pub fn is_suspect(&self, key: Key) -> bool {
        self.suspects.iter().any(|group| group.untried.contains(&key))
    }

    /// Bird refused `culprit` when it went singly, which clears the rest of its group.
    pub fn acquit(&mut self, spool: &mut Spool, culprit: Key) -> Result<()> {
        let index = self.suspects.iter().position(|group| group.tried.contains(&culprit));
        let group = index.and_then(|index| self.suspects.remove(index));
        line_up(spool, group.into_iter().flat_map(|group| group.untried))
    }

    pub fn bar(&mut self, flow: Flow) {
        self.readmit(flow);
        self.barred.insert(0, flow);
        self.barred.truncate(BARRED_FLOWS);
    }

    pub fn readmit(&mut self, flow: Flow) {
        self.barred.retain(|barred| *barred != flow);
    }

    pub fn give_up(&mut self, reason: String, now: Moment) {
        warn!(reason, "batches are unavailable to this key; falling back to single sends");
        self.unavailable = Some((now + UNAVAILABLE_FOR, reason));
    }
}

/// How many single sends a batch's unit is worth, by the two limits that Bird reports.
fn exchange_rate(ledger: &Ledger) -> usize {
    let per_hour = |(limit, period): (u64, Duration)| limit as f64 * 3600.0 / period.as_secs_f64();
    let rates = ledger.rate(Endpoint::Send).zip(ledger.rate(Endpoint::Batch));
    let rate = rates.map_or(2.0, |(sends, batches)| per_hour(sends) / per_hour(batches));
    (rate.ceil() as usize).clamp(1, MAX_BATCH_ITEMS - 1)
}

/// At most the bytes of its request: JSON spells out what the manifest packs.
fn size_in_batch(record: &Record) -> usize {
    record.place.content_len as usize
        + 2 * (record.place.manifest_len as usize).min(64 << 10)
        + 2048
}

impl Drain {
    /// Why batches are not being used, though they are turned on.
    pub fn batches_unavailable(&self, now: Moment) -> Option<&str> {
        let unavailable = self.batching.unavailable.as_ref();
        unavailable.filter(|(until, _)| now < *until).map(|(_, reason)| reason.as_str())
    }

    /// A group of suspects that is cheaper to halve than to send singly.
    fn group_to_halve(&self, ledger: &Ledger) -> Option<usize> {
        let crowded = self.batching.set_apart() > MAX_BATCH_ITEMS;
        let few = if crowded { 3 } else { (2 * exchange_rate(ledger)).max(3) };
        self.batching.suspects.iter().position(|group| group.untried.len() > few)
    }

    pub(super) fn batch_is_due(&mut self, scene: &Scene) -> bool {
        let (ledger, now) = (&scene.quota.ledger, scene.now.running);
        if !scene.config.api.batch || self.batches_unavailable(now).is_some() {
            return false;
        }
        if scene.spool.open_batches().count() >= self.batching.new_under_way + IN_DOUBT {
            return false;
        }
        if self.group_to_halve(ledger).is_some() {
            return true;
        }
        let backlog = &scene.spool.backlog;
        let barred: u32 = self.batching.barred.iter().map(|flow| backlog.waiting(*flow)).sum();
        let size = backlog.len() - barred as usize;
        let singles_suffice = size as u64 <= ledger.budget(Endpoint::Send, now);
        if singles_suffice || size <= exchange_rate(ledger) {
            self.batching.gathering = None;
            return false;
        }
        let gathering =
            self.batching.gathering.get_or_insert(Gathering { since: now, grew: now, size });
        if size > gathering.size {
            gathering.grew = now;
        }
        gathering.size = size;
        let ready = (gathering.grew + QUIET).min(gathering.since + LINGER);
        let due = size >= MAX_BATCH_ITEMS || now >= ready;
        self.wake_at((!due).then_some(ready));
        due
    }

    /// The members of the next batch, with their key stored, and the suspects left out of it.
    pub(super) fn next_batch(&mut self, scene: &mut Scene) -> Result<(Vec<Record>, Vec<Key>)> {
        if let Some(key) = self.resends.pop_front() {
            return Ok((self.unexpired(scene.spool.batch(key)?, scene)?, Vec::new()));
        }
        self.batching.gathering = None;
        let mut other_half = Vec::new();
        let mut half = None;
        if let Some(index) = self.group_to_halve(&scene.quota.ledger) {
            let mut group = self.batching.suspects.remove(index).unwrap_or_default().untried;
            other_half = group.split_off(group.len() / 2).into();
            half = Some(group.into_iter());
        }
        let (mut members, mut bytes) = (Vec::<Record>::new(), 0);
        while members.len() < MAX_BATCH_ITEMS {
            let key = match &mut half {
                Some(half) => half.next(),
                None => scene.spool.backlog.pop_except(&self.batching.barred),
            };
            let Some(key) = key else { break };
            let Some(record) = self.unless_postponed(scene.spool, key)? else { continue };
            if record.doubt.is_some() {
                self.batching.loners.push_back(key);
                continue;
            }
            bytes += size_in_batch(&record);
            if bytes > MAX_REQUEST_BYTES && !members.is_empty() {
                line_up(scene.spool, half.take().into_iter().flatten().chain([key]))?;
                break;
            }
            members.push(record);
        }
        if members.is_empty() {
            self.batching.suspect(std::mem::take(&mut other_half));
        }
        members.sort_by_key(Record::key);
        members.dedup_by_key(|member| member.key());
        let key = scene.spool.new_key();
        let join = |record: &mut Record| (record.batched, record.idempotency_key) = (true, key);
        Ok((members.iter().map(|member| scene.spool.update(member, join)).collect(), other_half))
    }

    /// An open batch cannot lose a member, so when one expires the others are parked.
    fn unexpired(&mut self, members: Vec<Record>, scene: &mut Scene) -> Result<Vec<Record>> {
        let (after, now) = (scene.config.spool.expire_after, scene.now);
        if members.iter().all(|member| now.running.since(member.queued) < after) {
            return Ok(members);
        }
        for member in &members {
            let reason =
                "it was in a batch that expired with no clear answer, and may have been sent";
            self.fail(scene, member, Cause::Parked, reason.into())?;
        }
        Ok(Vec::new())
    }
}
