//! The commands by which a cluster shares quotas and receipts with other relays.

use tokio::sync::watch;

use super::core::{Engine, Result};
use super::state::State;
use crate::clock::Moment;
use crate::mail::Route;
use crate::queue::{Ending, Event, Need, QueueId, Receipt, ReceiptKey};
use crate::quota::{Ledger, Ticket};
use crate::scheduler::{LaneSnapshot, PeerLoad};

/// The shared ledger, and what it has done for this relay.
pub struct SharedQuota {
    pub ledger: Ledger,
    /// How many of the lane's unreported settlements it has heard.
    pub reported: usize,
    pub granted: Vec<Ticket>,
    pub peers: PeerLoad,
}

impl Engine {
    /// One lane, and how many requests the whole relay has yet to send.
    pub fn lane(&self, upstream: &Route) -> Result<(LaneSnapshot, u64)> {
        let State { queue, scheduler, .. } = &mut *self.lock_with(&[])?;
        Ok((scheduler.lane(upstream).snapshot(queue), queue.tally().pending()))
    }

    /// Changes with each command that may have changed a lane whose quota is shared.
    pub fn watch_shared_quotas(&self) -> watch::Receiver<()> {
        self.signals.shared_quota_changed.subscribe()
    }

    /// With `None`, the lane goes on alone from its last copy of the shared ledger.
    pub fn share_quota(&self, upstream: &Route, mut shared: Option<SharedQuota>) -> Result {
        self.command(&[], |State { queue, scheduler, .. }| {
            let lane = scheduler.lane(upstream);
            lane.peers = shared.as_mut().map(|it| it.peers.clone()).unwrap_or_default();
            match shared {
                Some(it) => lane.quota.share(it.ledger, it.reported, it.granted),
                None => lane.quota.unshare(queue.now.running),
            }
        })
    }

    /// For each key, the receipt that a message with this Date would be the retry of.
    pub fn receipts(&self, keys: &[ReceiptKey], date: Option<i64>) -> Result<Vec<Option<Receipt>>> {
        self.view(&Vec::from_iter(keys.iter().copied().map(Need::Receipt)), |state| {
            keys.iter().map(|key| state.queue.receipt(*key, date).cloned()).collect()
        })
    }

    /// Repeats the events of the receipts under these keys. As events, they cannot overtake a
    /// later change.
    pub fn repeat_receipts(&self, keys: &[ReceiptKey]) -> Result {
        let needs = Vec::from_iter(keys.iter().copied().map(Need::BareReceipt));
        self.command(&needs, |State { queue, .. }| {
            for &key in keys {
                let mut receipts = queue.stored_receipts(key).to_vec();
                receipts.retain(|receipt| !receipt.life_left(queue.now).is_zero());
                let event = |it: Receipt| Event::Receipt { key, id: it.id, receipt: Some(it) };
                queue.events.extend(receipts.into_iter().map(event));
            }
        })
    }

    /// The time at which a message is sent regardless, if it is being withheld.
    pub fn withheld_until(&self, id: QueueId) -> Result<Option<Moment>> {
        self.view(&[], |state| state.scheduler.withheld(id).next().map(|withheld| withheld.until))
    }

    /// Withholds what has not left yet of a message that was kept without that.
    pub fn withhold(&self, id: QueueId, until: Moment) -> Result {
        self.command(&[Need::Message(id.serial())], |State { queue, scheduler, .. }| {
            for request in queue.requests_of(id.serial()).filter(|request| request.is_unsent()) {
                scheduler.remove(request);
                scheduler.lane(&request.upstream).add(
                    &[request],
                    0,
                    Some(until),
                    queue.now.running,
                );
            }
        })
    }

    /// Lets a withheld message go, but for the recipients whose receipt keys are `covered`. They are
    /// withdrawn for `reason`. Gives their number.
    pub fn release(&self, id: QueueId, covered: &[ReceiptKey], reason: &str) -> Result<usize> {
        self.command(&[Need::Message(id.serial())], |State { queue, scheduler, .. }| {
            let (covered, mut withdrawn) = (queue.indexes_of(id.serial(), covered), 0);
            for withheld in Vec::from_iter(scheduler.withheld(id)) {
                let whole = queue.request(withheld.queued.id).expect("it is withheld").clone();
                let (gone, rest) = whole.indexes().partition(|index| covered.contains(index));
                let part = |indexes: &Vec<u16>| indexes.first().map(|first| id.request(*first));
                if let Some(part) = part(&gone) {
                    queue.divide(whole.id(), &[gone.clone(), rest.clone()], whole.edits());
                    queue.finish(part, Ending::Withdrawn(reason.into()));
                }
                scheduler.lane(&whole.upstream).release(whole.id(), part(&rest));
                withdrawn += gone.len();
            }
            withdrawn
        })
    }
}
