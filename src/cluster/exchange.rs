//! Keeps this relay in step with the shared ledger: reports its readings, and fetches its tickets.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tracing::warn;

use super::ledger::{Member, POLL, Shared};
use super::link::{LEASE_GONE, Link, Snapshot};
use super::member::{Cluster, Visit};
use super::roster::{Entry, Roster};
use super::view::{AbsentPeer, ClusterView};
use crate::clock::Moment;
use crate::engine::{Halted, SharedQuota};
use crate::quota::{Demand, Ticket};
use crate::scheduler::{LaneSnapshot, PeerLoad};
use crate::upstream::bird;

/// An idle relay renews its lease and its view of the peers this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// After losing this many races for the ledger, a relay takes a place in the line.
const RACES: u64 = 2;
/// A relay that cannot write for this many timeouts, even from the line, goes on alone.
const CROWDED_OUT: u32 = 5;
/// The best of so many readings of Redis's clock is good enough to order replies by.
const CLOCK_READINGS: usize = 8;

/// The shared value as it was read, on this relay's clock.
struct Reading {
    shared: Option<Shared>,
    version: String,
    roster: Roster,
    /// By Redis's clock.
    time: Moment,
    /// How far Redis's clock is ahead of this relay's.
    ahead: i64,
    now: Moment,
}

/// The shared value, unless there is none.
pub(super) fn decode(snapshot: &Snapshot, ahead: i64) -> anyhow::Result<Option<Shared>> {
    let Snapshot { time, value, .. } = snapshot;
    let shared = (!value.is_empty()).then(|| Shared::decode(value, *time, ahead)).transpose();
    shared.map_err(|_| {
        anyhow!("the ledger under cluster.prefix is not one that this release can read")
    })
}

impl Cluster {
    async fn read(&self, link: &Link, with_roster: bool) -> anyhow::Result<Reading> {
        let asked = self.engine.clock.now().running;
        let snapshot = link.read(with_roster).await?;
        let now = self.engine.clock.now().running;
        let ahead = link.ahead(snapshot.time, asked, now);
        let shared = decode(&snapshot, ahead)?;
        let roster = Roster::decode(&snapshot.roster, ahead);
        Ok(Reading { shared, version: snapshot.version, roster, time: snapshot.time, ahead, now })
    }

    /// What a new connection needs before it writes anything: that the ledger is one for this relay,
    /// and the time by Redis's clock.
    pub(super) async fn look_around(&self, link: &Link) -> anyhow::Result<()> {
        let Reading { roster, now, .. } = self.read(link, true).await?;
        roster.require_api(&self.api(), Some(self.instance), self.settings.lease, now)?;
        for _ in 1..CLOCK_READINGS {
            self.read(link, false).await?;
        }
        Ok(())
    }

    /// Gives the engine the shared ledger, which has heard the first `reported` settlements and has
    /// granted these tickets. The caller holds the lock on `view`.
    fn adopt(
        &self,
        view: &mut ClusterView,
        shared: Shared,
        reported: usize,
        granted: Vec<Ticket>,
        now: Moment,
    ) -> Result<(), Halted> {
        let peers = shared.peers(self.instance, now);
        let absent = self.roster.lock().absent(&peers, self.settings.lease, now);
        for AbsentPeer { name, backlog, left, .. } in &absent {
            if view.absent.iter().all(|peer| peer.name != *name) {
                warn!(name, backlog, left, "a peer is gone with mail that only it can send");
            }
        }
        let others = peers.iter().filter(|peer| !peer.is_self);
        let load = PeerLoad {
            admitted: others.clone().map(|peer| peer.admitted).sum(),
            backlogs: others.map(|peer| peer.waiting).collect(),
        };
        *view = ClusterView { fault: None, peers, absent };
        self.engine.share_quota(
            bird::NAME,
            Some(SharedQuota { ledger: shared.ledger, reported, granted, peers: load }),
        )
    }

    /// The engine numbers the tickets of its own ledger from 0, so these start half way.
    fn ticket_id(&self) -> u64 {
        u64::from(self.instance) << 32
            | u64::from(self.tickets.fetch_add(1, Ordering::Relaxed) | 1 << 31)
    }

    /// Brings what admission knows of the ledger and the peers up to date.
    pub(super) async fn refresh(&self, link: &Link) -> anyhow::Result<()> {
        let writes = self.writes.load(Ordering::Acquire);
        let Reading { shared: Some(shared), now, .. } = self.read(link, false).await? else {
            return Ok(());
        };
        let mut view = self.view.lock();
        // After a write of its own, this relay has a later copy than this one.
        if view.fault.is_none() && writes == self.writes.load(Ordering::Acquire) {
            self.adopt(&mut view, shared, 0, Vec::new(), now)?;
        }
        Ok(())
    }

    fn roster_entry(&self, link: &Link, visit: Visit, backlog: u64, now: Moment) -> Entry {
        Entry {
            instance: self.instance,
            lease: link.lease_name(),
            api: self.api(),
            backlog,
            seen: now,
            published: self.published_until(link, now),
            left: visit == Visit::Last,
        }
    }

    /// Gives the demand that was not met, and when to come again.
    pub(super) async fn exchange(
        &self,
        link: &Link,
        visit: Visit,
    ) -> anyhow::Result<(Demand, Moment)> {
        let began = self.engine.clock.now().running;
        let mut lost = 0;
        loop {
            let Reading { shared, version, mut roster, time, ahead, now } =
                self.read(link, true).await?;
            let (LaneSnapshot { quota, unmet: demand, admitted, sizes, .. }, pending) =
                self.engine.lane(bird::NAME)?;
            let own = self.roster_entry(link, visit, pending, now);
            roster.require_api(&own.api, Some(own.instance), self.settings.lease, now)?;
            let entries = roster.update((&self.name, own), &self.roster.lock(), ahead);
            let mut shared = match shared {
                Some(mut shared) => {
                    if visit == Visit::First {
                        quota.catch_up(&mut shared.ledger);
                    }
                    quota.report_to(&mut shared.ledger);
                    shared
                }
                // Redis is new or was wiped, and this relay's copy is the best that there is.
                None => Shared::new(quota.ledger.clone()),
            };
            shared.retain(|member| match visit {
                // What it had under way before a break or a crash was settled without Redis.
                Visit::First if member.name == self.name => false,
                _ if member.instance == self.instance => visit == Visit::Usual,
                _ => now.since(member.seen) < self.settings.lease,
            });
            let mut me = Member::new(self.instance, self.name.clone(), pending);
            (me.admitted, me.sizes) = (admitted, sizes);
            let mut ids = std::iter::repeat_with(|| self.ticket_id());
            let grant = (visit != Visit::Last).then(|| shared.grant(me, demand, &mut ids, now));
            let value = shared.encode(time, ahead)?;
            let swapped = link.swap(&version, &value, &entries, lost >= RACES).await?;
            ensure!(swapped.lease_stood || visit != Visit::Usual, LEASE_GONE);
            if !swapped.written {
                ensure!(
                    now.since(began) < CROWDED_OUT * link.timeout,
                    "the ledger is changing too fast to write"
                );
                lost += 1;
                if lost > RACES {
                    tokio::time::sleep(Duration::from_millis((lost / 4).min(10))).await;
                }
                continue;
            }
            let Some(grant) = grant else { return Ok((Demand::default(), now)) };
            *self.roster.lock() = roster;
            let mut view = self.view.lock();
            self.writes.fetch_add(1, Ordering::AcqRel);
            self.adopt(&mut view, shared, quota.unreported().len(), grant.tickets, now)?;
            let idle = HEARTBEAT.min(self.settings.lease / 3);
            let next = grant.ready.map_or(now + idle, |ready| ready.min(now + POLL));
            return Ok((grant.unmet, next));
        }
    }

    /// Runs until Redis fails.
    pub(super) async fn keep_ledger(
        &self,
        link: &Link,
        mut last: (Demand, Moment),
    ) -> anyhow::Result<()> {
        let mut visited = self.engine.clock.now().running;
        loop {
            let (unmet, mut next) = last;
            let (LaneSnapshot { quota, unmet: demand, admitted, .. }, _) =
                self.engine.lane(bird::NAME)?;
            // Also while every request slot is taken, when it asks for no tickets.
            if admitted > 0 {
                next = next.min(visited + POLL);
            }
            let new_demand = demand.admitted > unmet.admitted
                || (demand.backlog > 0 && unmet.backlog == 0)
                || demand.batches > unmet.batches;
            if new_demand
                || self.engine.clock.now().running >= next
                || !quota.unreported().is_empty()
            {
                last = self.exchange(link, Visit::Usual).await?;
                visited = self.engine.clock.now().running;
            } else {
                let work = self.engine.shared_quota_changed();
                let _ = tokio::time::timeout_at(self.engine.clock.instant(next), work).await;
            }
        }
    }
}
