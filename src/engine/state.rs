//! All that the engine's lock guards, and the one place that dispatches.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::clock::Moment;
use crate::mail::Route;
use crate::queue::{Queue, Reader, Request};
use crate::scheduler::{Attempt, FirstResult, Pick, Scheduler};
use crate::spool::{self, Log};

pub(super) struct State {
    pub queue: Queue,
    pub scheduler: Scheduler,
    /// By their message's serial number, the clients whose reply waits for an upstream's answer:
    /// how to wake each, and the results so far.
    pub waiting_clients: HashMap<u64, (Option<oneshot::Sender<()>>, Vec<FirstResult>)>,
    /// When the timer is set to dispatch again.
    pub alarm: Option<Moment>,
}

/// Work for a task of its own.
pub(super) enum Start {
    /// Its requests have yet to be read.
    Load(Pick),
    Send(Box<Attempt>),
}

impl State {
    pub fn open(reader: &Reader, log: Log, seed: [u8; 32]) -> spool::Result<Self> {
        let mut scheduler = Scheduler::new(u64::from_le_bytes(std::array::from_fn(|i| seed[i])));
        let queue = Queue::open(reader, log, seed, |request, now| scheduler.enqueue(request, now))?;
        for (route, limits) in &queue.meta().limits {
            scheduler.lane(route).quota.ledger = postcard::from_bytes(limits).unwrap_or_default();
        }
        Ok(Self { queue, scheduler, waiting_clients: HashMap::new(), alarm: None })
    }

    /// Takes from every lane all that may go now. Mail that is in memory, as new mail is, begins its
    /// attempt at once, in the same commit as the decision that kept it.
    pub fn dispatch(&mut self, expire_after: Duration) -> Vec<Start> {
        let (queue, mut starts) = (&mut self.queue, Vec::new());
        for lane in self.scheduler.lanes_mut() {
            while let Some(pick) = lane.pick(queue.meta().is_paused(&lane.route), queue.now.running)
            {
                if !queue.loaded.missing(&pick.needs()).is_empty() {
                    starts.push(Start::Load(pick));
                } else if let Some(attempt) = lane.begin(pick, queue, expire_after) {
                    starts.push(Start::Send(Box::new(attempt)));
                }
            }
            lane.quota.return_grants(queue.now.running);
        }
        starts
    }

    /// Gives whether a lane wants to be woken sooner than the alarm was set for.
    pub fn bring_alarm_forward(&mut self) -> bool {
        let earliest = self.scheduler.lanes().filter_map(|lane| lane.wake).chain(self.alarm).min();
        std::mem::replace(&mut self.alarm, earliest) != earliest
    }

    /// A refusal of one request is no verdict while the message has others. Nor is an answer of one
    /// `upstream` while another is being asked, unless it is about the quota.
    pub fn tell_client(&mut self, serial: u64, upstream: &Route, result: FirstResult) {
        let Some((wake @ Some(_), results)) = self.waiting_clients.get_mut(&serial) else { return };
        let is_awaited = |it: &&Request| it.is_pending() && self.queue.count_addressed(it) > 0;
        let mut awaited = self.queue.requests_of(serial).filter(is_awaited);
        let waits_on = match result {
            FirstResult::Refusal(_) => awaited.next().is_some(),
            FirstResult::Throttled | FirstResult::Capped => false,
            _ => awaited.any(|it| it.upstream != *upstream && it.error.is_none()),
        };
        if !waits_on {
            wake.take().map(|wake| wake.send(()));
        }
        results.push(result);
    }
}
