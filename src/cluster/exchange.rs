//! Keeps this relay in step with the shared ledger: reports its readings, and fetches its tickets.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tracing::warn;

use super::Cluster;
use super::ledger::{Member, POLL, Shared};
use super::link::{LEASE_GONE, Link, Snapshot};
use super::roster::{Entry, Roster};
use crate::clock::Moment;
use crate::quota::Demand;
use crate::relay::{AbsentPeer, ClusterView, Core};

/// An idle relay renews its lease and its view of the peers this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// After losing this many races for the ledger, a relay takes a place in the line.
const RACES: u64 = 2;
/// A relay that cannot write for this many timeouts, even from the line, goes on alone.
const CROWDED_OUT: u32 = 5;
/// The best of so many readings of Redis's clock is good enough to order replies by.
const CLOCK_READINGS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    First,
    Usual,
    Last,
}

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

/// The admitted requests that the peers should leave room for. A paused drain has no such claim.
fn admitted(core: &Core, now: Moment) -> u64 {
    match core.drain.stalled(&core.spool, &core.quota, now) {
        Some(_) => 0,
        None => core.spool.admitted.len() as u64,
    }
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
        let asked = self.relay.clock.now().running;
        let snapshot = link.read(with_roster).await?;
        let now = self.relay.clock.now().running;
        let ahead = link.ahead(snapshot.time, asked, now);
        let shared = decode(&snapshot, ahead)?;
        let roster = Roster::decode(&snapshot.roster, ahead);
        Ok(Reading { shared, version: snapshot.version, roster, time: snapshot.time, ahead, now })
    }

    /// What a new connection needs before it writes anything: that the ledger is one for this relay,
    /// and the time by Redis's clock.
    pub(super) async fn look_around(&self, link: &Link) -> anyhow::Result<()> {
        let Reading { roster, now, .. } = self.read(link, true).await?;
        let instance = self.relay.inspect(|core, _| Ok(core.quota.instance()))?;
        roster.require_api(&self.api(), Some(instance), self.settings.lease, now)?;
        for _ in 1..CLOCK_READINGS {
            self.read(link, false).await?;
        }
        Ok(())
    }

    fn update_view(&self, core: &mut Core, shared: &Shared, now: Moment) {
        let peers = shared.peers(core.quota.instance(), now);
        let absent = self.roster.lock().absent(&peers, self.settings.lease, now);
        let known = core.cluster.take().unwrap_or_default().absent;
        for AbsentPeer { name, backlog, left, .. } in &absent {
            if known.iter().all(|peer| peer.name != *name) {
                warn!(name, backlog, left, "a peer is gone with mail that only it can send");
            }
        }
        core.cluster = Some(ClusterView { fault: None, peers, absent });
    }

    /// Brings what admission knows of the ledger and the peers up to date.
    pub(super) async fn refresh(&self, link: &Link) -> anyhow::Result<()> {
        let writes = self.writes.load(Ordering::Acquire);
        let Reading { shared: Some(shared), now, .. } = self.read(link, false).await? else {
            return Ok(());
        };
        Ok(self.relay.inspect(|core, _| {
            // After a write of its own, this relay has a later copy than this one.
            if core.quota.is_shared() && writes == self.writes.load(Ordering::Acquire) {
                self.update_view(core, &shared, now);
                core.quota.share(shared.ledger, 0, Vec::new());
            }
            Ok(())
        })?)
    }

    fn roster_entry(&self, link: &Link, visit: Visit, now: Moment) -> anyhow::Result<Entry> {
        let (instance, backlog) = self
            .relay
            .inspect(|core, _| Ok((core.quota.instance(), core.spool.tally().pending())))?;
        Ok(Entry {
            instance,
            lease: link.lease_name(),
            api: self.api(),
            backlog,
            seen: now,
            published: self.published_until(link, now),
            left: visit == Visit::Last,
        })
    }

    /// Gives the demand that was not met, and when to come again.
    pub(super) async fn exchange(
        &self,
        link: &Link,
        visit: Visit,
    ) -> anyhow::Result<(Demand, Moment)> {
        let began = self.relay.clock.now().running;
        let mut lost = 0;
        loop {
            let Reading { shared, version, mut roster, time, ahead, now } =
                self.read(link, true).await?;
            let own = self.roster_entry(link, visit, now)?;
            roster.require_api(&own.api, Some(own.instance), self.settings.lease, now)?;
            let entries = roster.update((&self.name, own), &self.roster.lock(), ahead);
            let (shared, grant, reported) = self.relay.inspect(|core, stamp| {
                let mut shared = match shared {
                    Some(mut shared) => {
                        if visit == Visit::First {
                            core.quota.catch_up(&mut shared.ledger);
                        }
                        core.quota.report_to(&mut shared.ledger);
                        shared
                    }
                    // Redis is new or was wiped, and this relay's copy is the best that there is.
                    None => Shared::new(core.quota.ledger.clone()),
                };
                let instance = core.quota.instance();
                shared.retain(|member| match visit {
                    // What it had under way before a break or a crash was settled without Redis.
                    Visit::First if member.name == self.name => false,
                    _ if member.instance == instance => visit == Visit::Usual,
                    _ => now.since(member.seen) < self.settings.lease,
                });
                let demand = self.relay.demand(core, stamp);
                let mut me = Member::new(instance, self.name.clone(), core.spool.tally().pending());
                me.admitted = admitted(core, stamp.running);
                let mut ids = std::iter::repeat_with(|| core.quota.ticket_id());
                let grant = (visit != Visit::Last).then(|| shared.grant(me, demand, &mut ids, now));
                Ok((shared, grant, core.quota.unreported().len()))
            })?;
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
            self.relay.change(|core, _| {
                self.writes.fetch_add(1, Ordering::AcqRel);
                self.update_view(core, &shared, now);
                core.quota.share(shared.ledger, reported, grant.tickets);
                Ok(())
            })?;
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
        let mut visited = self.relay.clock.now().running;
        loop {
            let (unmet, mut next) = last;
            let (due, news) = self.relay.inspect(|core, now| {
                // Also while every request slot is taken, when it asks for no tickets.
                if admitted(core, now.running) > 0 {
                    next = next.min(visited + POLL);
                }
                let demand = self.relay.demand(core, now);
                let new_demand = demand.admitted > unmet.admitted
                    || (demand.backlog > 0 && unmet.backlog == 0)
                    || demand.batches > unmet.batches;
                let due = new_demand || now.running >= next || !core.quota.unreported().is_empty();
                Ok((due, core.spool.has_receipt_news()))
            })?;
            if news {
                self.news.notify_one();
            }
            if due {
                last = self.exchange(link, Visit::Usual).await?;
                visited = self.relay.clock.now().running;
            } else {
                let work = self.relay.cluster_work.notified();
                let _ = tokio::time::timeout_at(self.relay.clock.instant(next), work).await;
            }
        }
    }
}
