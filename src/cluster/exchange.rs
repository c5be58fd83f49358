//! Keeps this relay in step with the shared ledger: reports its readings, and fetches its tickets.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::Cluster;
use super::ledger::{Member, POLL, Shared};
use super::link::{Link, Snapshot};
use crate::clock::Moment;
use crate::quota::Demand;
use crate::relay::ClusterView;

/// An idle relay renews its lease and its view of the peers this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Each lost race means that a peer made progress, so this is never reached in earnest.
const RACES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    First,
    Usual,
    Last,
}

impl Cluster {
    /// The shared value on this relay's clock, and how far Redis's clock is ahead of that.
    fn decode(&self, snapshot: &Snapshot, now: Moment) -> anyhow::Result<(Option<Shared>, i64)> {
        let ahead = snapshot.time.0 - now.0;
        if snapshot.value.is_empty() {
            return Ok((None, ahead));
        }
        let mut shared: Shared = serde_json::from_slice(&snapshot.value)
            .context("the ledger under cluster.prefix is not one that this release can read")?;
        shared.shift(-ahead);
        Ok((Some(shared), ahead))
    }

    /// Brings admission's copy of the ledger up to date.
    pub(super) async fn refresh(&self, link: &Link) -> anyhow::Result<()> {
        let snapshot = link.read().await?;
        if let (Some(shared), _) = self.decode(&snapshot, self.relay.clock.now().running)? {
            self.relay.inspect(|core, _| {
                if core.quota.is_shared() {
                    core.quota.share(shared.ledger, 0, Vec::new());
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Gives the demand that was not met, and when to come again.
    pub(super) async fn exchange(
        &self,
        link: &Link,
        visit: Visit,
    ) -> anyhow::Result<(Demand, Moment)> {
        for race in 0..RACES {
            let snapshot = link.read().await?;
            let now = self.relay.clock.now().running;
            let (shared, ahead) = self.decode(&snapshot, now)?;
            let (mut shared, grant, reported, instance) = self.relay.inspect(|core, stamp| {
                // Redis is new or was wiped, and this relay's copy is the best that there is.
                let mut shared = shared.unwrap_or_else(|| Shared::new(core.quota.ledger.clone()));
                let instance = core.quota.instance();
                shared.ledger.reserve = core.quota.ledger.reserve;
                for settlement in core.quota.unreported() {
                    shared.ledger.settle(&settlement.ticket, &settlement.usage, settlement.arrived);
                }
                // What it had under way before a break was settled without Redis.
                shared.retain(|member, seen| match member == instance {
                    true => visit == Visit::Usual,
                    false => now.since(seen) < self.settings.lease,
                });
                let demand = self.relay.demand(core, stamp);
                let me = Member::new(instance, self.name.clone(), core.spool.tally().pending());
                let mut ids = std::iter::repeat_with(|| core.quota.ticket_id());
                let grant = (visit != Visit::Last).then(|| shared.grant(me, demand, &mut ids, now));
                Ok((shared, grant, core.quota.unreported().len(), instance))
            })?;
            shared.shift(ahead);
            let swapped = link.swap(&snapshot.version, &serde_json::to_vec(&shared)?).await?;
            shared.shift(-ahead);
            ensure!(swapped.lease_stood || visit != Visit::Usual, "it has lost this relay's keys");
            if !swapped.written {
                tokio::time::sleep(Duration::from_micros(fastrand::u64(
                    ..=500 * race.min(20) as u64,
                )))
                .await;
                continue;
            }
            let Some(grant) = grant else { return Ok((Demand::default(), now)) };
            self.relay.change(|core, _| {
                core.cluster = Some(ClusterView { fault: None, peers: shared.peers(instance) });
                core.quota.share(shared.ledger, reported, grant.tickets);
                Ok(())
            })?;
            let idle = HEARTBEAT.min(self.settings.lease / 3);
            return Ok((
                grant.unmet,
                grant.ready.map_or(now + idle, |ready| ready.min(now + POLL)),
            ));
        }
        bail!("the ledger is changing too fast to write")
    }

    /// Runs until Redis fails.
    pub(super) async fn keep_ledger(
        &self,
        link: &Link,
        mut last: (Demand, Moment),
    ) -> anyhow::Result<()> {
        loop {
            let (unmet, next) = last;
            let (due, news) = self.relay.inspect(|core, now| {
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
            } else {
                let work = self.relay.cluster_work.notified();
                let _ = tokio::time::timeout_at(self.relay.clock.instant(next), work).await;
            }
        }
    }
}
