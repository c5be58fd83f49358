//! The value that a cluster keeps in Redis: the ledger, and whose turn it is. Each relay reads it,
//! applies the ledger's own rules and writes it back if nobody else has. Does no I/O.

use std::cmp::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::Peer;
use crate::clock::Moment;
use crate::mail::Priority;
use crate::quota::{Demand, Endpoint, Ledger, Pace, Ticket, instance_of};
use crate::scheduler::{PASSES_FOR_A_TURN, PeerBacklog};

/// A relay that wants tickets asks at least this often,
pub(super) const POLL: Duration = Duration::from_millis(100);
/// and sooner when only a peer's turn is in the way.
const TURN: Duration = Duration::from_millis(20);
/// A peer that has not asked for this long loses its turn.
const ABSENT: Duration = Duration::from_millis(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Member {
    pub instance: u32,
    pub name: String,
    pub backlog: u64,
    /// Requests that it has admitted, and has no tickets for.
    pub admitted: u64,
    pub seen: Moment,
    /// By endpoint: whether its backlog is waiting for tickets, and how many that has had.
    wants: [bool; 2],
    served: [u64; 2],
    /// Its admitted mail and its backlog, each by priority. An older release leaves them at 0.
    pub sizes: [[u64; 3]; 2],
    /// By endpoint: how often mail of a higher priority has passed its backlog, less what its turns
    /// have made up for.
    passed: [u64; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Shared {
    pub ledger: Ledger,
    members: Vec<Member>,
    /// By Redis's clock, always.
    written: Moment,
}

pub(super) struct Grant {
    pub tickets: Vec<Ticket>,
    pub unmet: Demand,
    /// When asking again may bring more.
    pub ready: Option<Moment>,
}

impl Member {
    pub fn new(instance: u32, name: String, backlog: u64) -> Self {
        Self { instance, name, backlog, ..Self::default() }
    }

    /// Of its most pressing mail that goes at this pace, if that is known.
    fn priority(&self, pace: Pace) -> Option<Priority> {
        let sizes = self.sizes[usize::from(pace == Pace::Spread)];
        Priority::ALL.into_iter().find(|priority| sizes[*priority as usize] > 0)
    }

    /// How its backlog ranks beside mail of this priority. `Less` goes first.
    fn rank(&self, other: Option<Priority>) -> Ordering {
        self.priority(Pace::Spread)
            .zip(other)
            .map_or(Ordering::Equal, |(own, other)| own.cmp(&other))
    }

    /// What of its backlog waits for single sends.
    fn waiting(&self, now: Moment) -> PeerBacklog {
        let sizes = self.priority(Pace::Spread).map_or([0, self.backlog, 0], |_| self.sizes[1]);
        let turns_owed = self.passed[Endpoint::Send as usize] / PASSES_FOR_A_TURN;
        let waits = self.waits_for(Endpoint::Send, now);
        if waits { PeerBacklog { sizes, turns_owed } } else { PeerBacklog::default() }
    }

    fn waits_for(&self, endpoint: Endpoint, now: Moment) -> bool {
        self.wants[endpoint as usize] && now.since(self.seen) < ABSENT
    }
}

impl Shared {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, ..Self::default() }
    }

    /// Reads the value at `time` by Redis's clock, which is `ahead` of this relay's.
    pub fn decode(value: &[u8], time: Moment, ahead: i64) -> serde_json::Result<Self> {
        let mut shared: Self = serde_json::from_slice(value)?;
        // Else a clock that was set back an hour would make every wait an hour longer.
        let set_back = shared.written.0.saturating_sub(time.0).max(0);
        shared.shift((-ahead).saturating_sub(set_back));
        Ok(shared)
    }

    pub fn encode(&self, time: Moment, ahead: i64) -> serde_json::Result<Vec<u8>> {
        let mut shared = Self { written: time, ..self.clone() };
        shared.shift(ahead);
        serde_json::to_vec(&shared)
    }

    /// Moves every time onto a clock that is `micros` ahead.
    fn shift(&mut self, micros: i64) {
        self.ledger.shift(micros);
        self.members.iter_mut().for_each(|m| m.seen.0 = m.seen.0.saturating_add(micros));
    }

    /// Forgets the members that fail `keep`, and the requests that they had under way.
    pub fn retain(&mut self, keep: impl Fn(&Member) -> bool) {
        self.members.retain(keep);
        let members = &self.members;
        self.ledger.retain_tickets(|id| members.iter().any(|m| m.instance == instance_of(id)));
    }

    pub fn peers(&self, own_instance: u32, now: Moment) -> Vec<Peer> {
        let peer = |member: &Member| Peer {
            name: member.name.clone(),
            is_self: member.instance == own_instance,
            backlog: member.backlog,
            waiting: member.waiting(now),
            admitted: if now.since(member.seen) < ABSENT { member.admitted } else { 0 },
            seen: member.seen,
        };
        let mut peers: Vec<_> = self.members.iter().map(peer).collect();
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        peers
    }

    /// Debits what `me` may have of `demand`. Admitted mail is served first come, first served.
    /// Backlogs of one priority take turns, and one of a lower priority gets a turn in ten.
    pub fn grant(
        &mut self,
        mut me: Member,
        demand: Demand,
        ids: &mut impl Iterator<Item = u64>,
        now: Moment,
    ) -> Grant {
        let before = self.members.iter().position(|member| member.instance == me.instance);
        let before = before.map(|index| self.members.swap_remove(index)).unwrap_or_default();
        (me.seen, me.served) = (now, before.served);
        me.passed = before
            .passed
            .map(|passed| passed.min(PASSES_FOR_A_TURN * me.sizes[1].iter().sum::<u64>()));
        let mut grant = Grant { tickets: Vec::new(), unmet: demand, ready: None };
        let Grant { tickets, unmet, ready } = &mut grant;
        let interval = now.since(before.seen).min(ABSENT);
        for (wanted, endpoint, pace) in unmet.wishes() {
            let lane = endpoint as usize;
            let take =
                |ledger: &mut Ledger, id| ledger.take_after(interval, id, endpoint, pace, now);
            let priority = me.priority(pace);
            let rivals = |rank| {
                let waiting = self.members.iter().filter(|m| m.waits_for(endpoint, now));
                waiting.filter(move |rival| rival.rank(priority) == rank)
            };
            let is_outranked = rivals(Ordering::Less).next().is_some();
            let least = rivals(Ordering::Equal).map(|member| member.served[lane]).min();
            let most_passed = rivals(Ordering::Greater).map(|member| member.passed[lane]).max();
            let mut allowed = u64::MAX;
            if pace == Pace::Spread && (is_outranked || least.or(most_passed).is_some()) {
                // Strict turns would hold the quota to the speed of polling, so a relay may get
                // ahead by a little of the budget, and by half of what is overdue.
                let mut trial = self.ledger.clone();
                let due = (0..*wanted).take_while(|_| take(&mut trial, 0).is_ok()).count() as u64;
                let lead = 1 + (self.ledger.budget(endpoint, now) / 32).min(1024) + due / 2;
                if let Some(least) = least {
                    if !before.waits_for(endpoint, now) || before.rank(priority).is_ne() {
                        // Time spent idle earns nothing, and time spent alone costs nothing.
                        me.served[lane] = me.served[lane].clamp(least, least + lead);
                    }
                    allowed = (least + lead).saturating_sub(me.served[lane]);
                }
                if is_outranked {
                    allowed = me.passed[lane] / PASSES_FOR_A_TURN;
                } else if let Some(passed) = most_passed {
                    allowed = allowed.min((PASSES_FOR_A_TURN * lead).saturating_sub(passed));
                }
            }
            let mut granted = 0;
            while *wanted > 0 {
                let taken = match granted < allowed {
                    true => take(&mut self.ledger, ids.next().unwrap_or_default()),
                    // The peer cannot take its turn before the ledger would allow this one.
                    false => Err(take(&mut self.ledger.clone(), 0).err().unwrap_or(now) + TURN),
                };
                match taken {
                    Ok(ticket) => tickets.push(ticket),
                    Err(at) => {
                        *ready = Some(ready.map_or(at, |ready| ready.min(at)));
                        break;
                    }
                }
                *wanted -= 1;
                granted += 1;
            }
            if pace == Pace::Spread {
                me.served[lane] += granted;
                me.passed[lane] = me.passed[lane].saturating_sub(PASSES_FOR_A_TURN * granted);
            }
            let lower = |m: &&mut Member| m.waits_for(endpoint, now) && m.rank(priority).is_gt();
            self.members.iter_mut().filter(lower).for_each(|member| member.passed[lane] += granted);
            me.wants[lane] |= pace == Pace::Spread && *wanted > 0;
        }
        me.admitted = me.admitted.saturating_sub((demand.admitted - grant.unmet.admitted) as u64);
        self.members.push(me);
        grant
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::{Report, Usage};

    /// What each of three relays with endless backlogs sends in ten windows, when Redis takes one
    /// write each `gap`. In a round, the relays write in any order, as often as they are in `round`.
    fn shares(
        quota: u64,
        window: u64,
        gap: Duration,
        round: &[u32],
        priorities: [Priority; 3],
    ) -> [u64; 3] {
        let (mut shared, mut now, mut ids) = (Shared::default(), Moment(0), 0..);
        let (mut rng, mut round) = (fastrand::Rng::with_seed(7), round.to_vec());
        let (mut sent, mut spent) = ([0; 3], [0; 10]);
        loop {
            rng.shuffle(&mut round);
            for &relay in &round {
                now = now + gap;
                let second = now.since(Moment(0)).as_secs();
                let Some(spent) = spent.get_mut((second / window) as usize) else { return sent };
                let demand = Demand { backlog: 32, ..Demand::default() };
                let mut me = Member::new(relay, String::new(), 1 << 20);
                me.sizes[1][priorities[relay as usize] as usize] = me.backlog;
                for ticket in shared.grant(me, demand, &mut ids, now).tickets {
                    assert!(*spent < quota, "a 429");
                    *spent += 1;
                    sent[relay as usize] += 1;
                    let state = format!("send;r={};t={}", quota - *spent, window - second % window);
                    let report = Report::parse([], [state.as_bytes()], None, std::time::UNIX_EPOCH);
                    shared.ledger.settle(&ticket, &Usage::Accepted(report), now);
                }
            }
        }
    }

    #[test]
    fn the_quota_is_used_in_equal_shares_however_seldom_each_relay_gets_to_write() {
        let paces = [(20, &[0, 1, 2][..]), (120, &[0, 1, 2]), (30, &[0, 0, 0, 0, 1, 1, 1, 1, 2])];
        for (quota, window) in [(10, 60), (100, 10), (1000, 60)] {
            for (gap, round) in paces {
                let sent =
                    shares(quota, window, Duration::from_millis(gap), round, [Priority::Normal; 3]);
                let case = format!("{quota} in {window} s, {gap} ms, {round:?}: {sent:?}");
                println!("{case}");
                assert!(sent.iter().sum::<u64>() * 100 >= quota * 10 * 98, "{case}");
                assert!(sent.iter().all(|sent| sent * 100 >= quota * 10 * 30), "{case}");
            }
        }
    }

    #[test]
    fn a_relay_with_a_lower_priority_gets_about_a_turn_in_ten() {
        use Priority::{Bulk, Normal, Urgent};
        for priorities in [[Urgent, Normal, Bulk], [Normal, Bulk, Bulk], [Urgent, Urgent, Bulk]] {
            for (quota, window) in [(10, 60), (100, 10), (1000, 60)] {
                let sent = shares(quota, window, Duration::from_millis(20), &[0, 1, 2], priorities);
                let case = format!("{quota} in {window} s, {priorities:?}: {sent:?}");
                assert!(sent.iter().sum::<u64>() * 100 >= quota * 10 * 98, "{case}");
                for (sent, _) in sent.iter().zip(priorities).filter(|(_, it)| *it != priorities[0])
                {
                    assert!((8..=11).contains(&(sent * 10 / quota)), "{case}");
                }
            }
        }
    }
}
