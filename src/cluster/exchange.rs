//! Keeps this relay in step with each shared ledger: reports its readings, and fetches its tickets.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::future::try_join_all;
use tracing::warn;

use super::accounts::SharedAccount;
use super::ledger::{Member, POLL, Shared};
use super::link::{LEASE_GONE, Link, Snapshot};
use super::member::{Cluster, Visit};
use super::roster::{Entry, Roster};
use super::view::{AbsentPeer, ClusterView};
use crate::clock::Moment;
use crate::engine::{Halted, SharedQuota};
use crate::mail::Route;
use crate::quota::{Demand, Ticket};
use crate::scheduler::{LaneSnapshot, PeerLoad};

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
    async fn read(
        &self,
        link: &Link,
        account: &SharedAccount,
        with_roster: bool,
    ) -> anyhow::Result<Reading> {
        let asked = self.engine.clock.now().running;
        let snapshot = link.read(&account.key_start(), with_roster).await?;
        let now = self.engine.clock.now().running;
        let ahead = link.ahead(snapshot.time, asked, now);
        let shared = decode(&snapshot, ahead)?;
        let roster = Roster::decode(&snapshot.roster, ahead);
        Ok(Reading { shared, version: snapshot.version, roster, time: snapshot.time, ahead, now })
    }

    /// What a new connection needs before it writes anything: that the ledger is one for this relay,
    /// and the time by Redis's clock.
    pub(super) async fn look_around(&self, link: &Link) -> anyhow::Result<()> {
        let account = self.account(&Route::default());
        let Reading { roster, now, .. } = self.read(link, &account, true).await?;
        roster.require_api(&account.api, Some(self.instance), self.settings.lease, now)?;
        for _ in 1..CLOCK_READINGS {
            self.read(link, &account, false).await?;
        }
        Ok(())
    }

    /// Gives the engine the shared ledger, which has heard the first `reported` settlements and has
    /// granted these tickets. The caller holds the lock on `view`.
    fn adopt(
        &self,
        view: &mut ClusterView,
        route: &Route,
        shared: Shared,
        reported: usize,
        granted: Vec<Ticket>,
        now: Moment,
    ) -> Result<(), Halted> {
        let peers = shared.peers(self.instance, now);
        let others = peers.iter().filter(|peer| !peer.is_self);
        let load = PeerLoad {
            admitted: others.clone().map(|peer| peer.admitted).sum(),
            backlogs: others.map(|peer| peer.waiting).collect(),
        };
        // Every relay is a member of this ledger, whether or not it has mail for the account.
        if route.is_default() {
            let absent = self.roster.lock().absent(&peers, self.settings.lease, now);
            for AbsentPeer { name, backlog, left, .. } in &absent {
                if view.absent.iter().all(|peer| peer.name != *name) {
                    warn!(name, backlog, left, "a peer is gone with mail that only it can send");
                }
            }
            *view = ClusterView { fault: None, peers, absent };
        }
        let shared = SharedQuota { ledger: shared.ledger, reported, granted, peers: load };
        self.engine.share_quota(route, Some(shared))
    }

    /// The engine numbers the tickets of its own ledger from 0, so these start half way.
    fn ticket_id(&self) -> u64 {
        u64::from(self.instance) << 32
            | u64::from(self.tickets.fetch_add(1, Ordering::Relaxed) | 1 << 31)
    }

    /// Brings what admission knows of an account's ledger and the peers up to date.
    pub(super) async fn refresh(&self, link: &Link, route: &Route) -> anyhow::Result<()> {
        let writes = || self.writes.lock().get(route).copied();
        let before = writes();
        let Reading { shared, now, .. } = self.read(link, &self.account(route), false).await?;
        let mut view = self.view.lock();
        // After a write of its own, this relay has a later copy than this one.
        let is_latest = view.fault.is_none() && before.is_some() && before == writes();
        if let Some(shared) = shared.filter(|_| is_latest) {
            self.adopt(&mut view, route, shared, 0, Vec::new(), now)?;
        }
        Ok(())
    }

    fn roster_entry(
        &self,
        link: &Link,
        api: &str,
        visit: Visit,
        backlog: u64,
        now: Moment,
    ) -> Entry {
        Entry {
            instance: self.instance,
            lease: link.lease_name(),
            api: api.into(),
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
        route: &Route,
        visit: Visit,
    ) -> anyhow::Result<(Demand, Moment)> {
        let began = self.engine.clock.now().running;
        let (account, has_roster, mut lost) = (self.account(route), route.is_default(), 0);
        loop {
            let Reading { shared, version, mut roster, time, ahead, now } =
                self.read(link, &account, has_roster).await?;
            let (LaneSnapshot { quota, unmet: demand, admitted, sizes, .. }, pending) =
                self.engine.lane(route)?;
            let mut entries = Vec::new();
            if has_roster {
                let own = self.roster_entry(link, &account.api, visit, pending, now);
                roster.require_api(&own.api, Some(own.instance), self.settings.lease, now)?;
                entries = roster.update((&self.name, own), &self.roster.lock(), ahead);
            }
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
            let swapped =
                link.swap(&account.key_start(), &version, &value, &entries, lost >= RACES).await?;
            let needs_lease = visit == Visit::Usual || (visit == Visit::First && !has_roster);
            ensure!(swapped.lease_stood || !needs_lease, LEASE_GONE);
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
            if has_roster {
                *self.roster.lock() = roster;
            }
            let mut view = self.view.lock();
            *self.writes.lock().entry(route.clone()).or_default() += 1;
            self.adopt(&mut view, route, shared, quota.unreported().len(), grant.tickets, now)?;
            let idle = HEARTBEAT.min(self.settings.lease / 3);
            let next = grant.ready.map_or(now + idle, |ready| ready.min(now + POLL));
            return Ok((grant.unmet, next));
        }
    }

    /// Keeps the ledgers of the accounts beside `[api]`, whichever those are, until Redis fails.
    pub(super) async fn keep_further_ledgers(&self, link: &Link) -> anyhow::Result<()> {
        loop {
            let accounts = self.accounts().split_off(1);
            let keep = |route: Route| async move {
                let first = self.exchange(link, &route, Visit::First).await?;
                self.keep_ledger(link, route, first).await
            };
            let keeping = try_join_all(accounts.iter().map(|account| keep(account.route.clone())));
            let reloaded = async {
                while self.accounts()[1..] == accounts {
                    tokio::time::sleep(POLL).await;
                }
            };
            tokio::select! {
                Err(fault) = keeping => return Err(fault),
                () = reloaded => {}
            }
            for SharedAccount { route, .. } in &accounts {
                let _view = self.view.lock();
                self.writes.lock().remove(route);
                self.engine.share_quota(route, None)?;
            }
        }
    }

    /// Runs until Redis fails.
    pub(super) async fn keep_ledger(
        &self,
        link: &Link,
        route: Route,
        mut last: (Demand, Moment),
    ) -> anyhow::Result<()> {
        let mut visited = self.engine.clock.now().running;
        let mut changes = self.engine.watch_shared_quotas();
        loop {
            changes.mark_unchanged();
            let (unmet, mut next) = last;
            let (LaneSnapshot { quota, unmet: demand, admitted, .. }, _) =
                self.engine.lane(&route)?;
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
                last = self.exchange(link, &route, Visit::Usual).await?;
                visited = self.engine.clock.now().running;
            } else {
                let work = changes.changed();
                let _ = tokio::time::timeout_at(self.engine.clock.instant(next), work).await;
            }
        }
    }
}
