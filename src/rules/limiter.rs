//! Counts mail against the rules' limits.
//!
//! The arithmetic is governor's (GCRA). Its whole state for one sender is a single time: when that
//! sender's full burst is available again. Those times are kept here, since governor's own tables
//! have no bound, and cannot test a message against several limits before counting it in any.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use parking_lot::Mutex;

use super::rule::{Limit, Over, Per, Rule};
use super::rulings::Rulings;
use super::set::RuleSet;
use crate::mail::{Origin, Recipient, address, line};

/// Senders, or recipients, that one limit remembers.
pub const MAX_COUNTED: usize = 50_000;

/// A limit that a message is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Brake {
    pub rule: String,
    pub over: Over,
    pub retry_after: Duration,
    /// Whose limit it is, as in `client 10.0.0.7`.
    pub whose: String,
    /// No message was over it before, since it last had its full burst.
    pub has_just_tripped: bool,
    /// Those for whom the message is over it, by [`Recipient::intended`].
    pub recipients: HashSet<String>,
}

/// Counts a message that is about to be kept. Is given those of its recipients that are new.
pub type BrakeCheck = Box<dyn FnOnce(&[&Recipient]) -> Vec<Brake> + Send>;

#[derive(Default)]
pub struct Limiter {
    /// Makes keys of one size, which no client can choose to collide.
    hasher: RandomState,
    /// By [`Self::identity`].
    tables: Mutex<HashMap<u64, Table>>,
}

/// What one message owes one limit.
struct Charge {
    rule: Arc<Rule>,
    limit: Limit,
    table: u64,
    /// For each recipient that the rule covers, the key under which the message counts.
    keys: HashMap<String, u64>,
    /// `None` if each recipient has a limit of its own.
    whose: Option<String>,
}

impl Limiter {
    /// Stays the same when a rule moves in the file, or gets other actions.
    fn identity(&self, rule: &Rule) -> u64 {
        self.hasher.hash_one((&rule.name, &rule.when, rule.limit))
    }

    /// Forgets the counts of all other rules.
    pub fn keep_only(&self, rules: &RuleSet) {
        let kept: HashSet<u64> = rules.iter().map(|rule| self.identity(rule)).collect();
        self.tables.lock().retain(|identity, _| kept.contains(identity));
    }

    /// `from` is the From as it was submitted, and `now` the time since any fixed moment.
    pub fn brake(
        self: &Arc<Self>,
        rulings: &Rulings,
        origin: &Origin,
        from: &str,
        now: Duration,
    ) -> BrakeCheck {
        let key = |per, to: &str| match (per, &origin.user) {
            (Per::User, Some(user)) => self.hasher.hash_one(user),
            (Per::User | Per::Client, _) => self.hasher.hash_one(origin.client),
            (Per::From, _) => self.hasher.hash_one(address::key(from)),
            (Per::Recipient, _) => self.hasher.hash_one(address::key(to)),
        };
        let whose = |per| match (per, &origin.user) {
            (Per::User, Some(user)) => Some(format!("user {user}")),
            (Per::User | Per::Client, _) => origin.client.map(|client| format!("client {client}")),
            (Per::From, _) => Some(format!("From {}", line::quoted(from))),
            (Per::Recipient, _) => None,
        };
        let charge = |rule: &Arc<Rule>| {
            let limit = rule.limit?;
            let for_all = (limit.per != Per::Recipient).then(|| key(limit.per, ""));
            let covered = rulings.with(rule).flat_map(|ruling| &ruling.recipients);
            let keys =
                covered.map(|to| (to.clone(), for_all.unwrap_or_else(|| key(limit.per, to))));
            Some(Charge {
                rule: rule.clone(),
                limit,
                table: self.identity(rule),
                keys: keys.collect(),
                whose: whose(limit.per),
            })
        };
        let (limiter, charges) =
            (self.clone(), Vec::from_iter(rulings.matched().filter_map(charge)));
        Box::new(move |new| limiter.count(&charges, new, now))
    }

    /// Deferred mail will come again, so it counts nowhere. Quarantined mail counts wherever it is
    /// within the limit, so that a wider limit can still defer the flood.
    fn count(&self, charges: &[Charge], new: &[&Recipient], now: Duration) -> Vec<Brake> {
        let mut tables = self.tables.lock();
        let (mut within, mut over) = (Vec::new(), Vec::new());
        for charge in charges {
            let table = tables.entry(charge.table).or_insert_with(|| Table::new(&charge.limit));
            let mut by_key = BTreeMap::<u64, HashSet<String>>::new();
            for (to, key) in new.iter().filter_map(|it| charge.keys.get_key_value(it.intended())) {
                by_key.entry(*key).or_default().insert(to.clone());
            }
            for (key, recipients) in by_key {
                match table.test(key, now) {
                    Ok(full_at) => within.push((charge.table, key, full_at)),
                    Err(retry_after) => over.push((charge, key, retry_after, recipients)),
                }
            }
        }
        if over.iter().any(|(charge, ..)| charge.limit.over == Over::Defer) {
            over.retain(|(charge, ..)| charge.limit.over == Over::Defer);
            within.clear();
        }
        let brake = |(charge, key, retry_after, recipients): (&Charge, _, _, HashSet<String>)| {
            let recipient =
                || format!("recipient {}", String::from_iter(recipients.iter().take(1).cloned()));
            Brake {
                rule: charge.rule.label(),
                over: charge.limit.over,
                retry_after,
                whose: charge.whose.clone().unwrap_or_else(recipient),
                has_just_tripped: tables.get_mut(&charge.table).is_some_and(|it| it.brake(key)),
                recipients,
            }
        };
        let brakes = over.into_iter().map(brake).collect();
        for (identity, key, full_at) in within {
            tables.entry(identity).and_modify(|table| table.count(key, full_at, now));
        }
        brakes
    }
}

/// Where governor finds one sender's state, and leaves the next.
#[derive(Clone, Default)]
struct Slot(Arc<Mutex<Option<Nanos>>>);

impl StateStore for Slot {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, measure: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let mut state = self.0.lock();
        let (outcome, next) = measure(*state)?;
        *state = Some(next);
        Ok(outcome)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Count {
    /// It has been over the limit since it last had its full burst.
    is_braked: bool,
    full_at: Nanos,
}

/// The counts of one limit.
struct Table {
    /// Its clock is set by hand, to the latest time that it was given.
    governor: RateLimiter<NotKeyed, Slot, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    slot: Slot,
    counts: HashMap<u64, Count>,
    /// The same, with those that matter least in front.
    order: BTreeSet<(Count, u64)>,
}

impl Table {
    fn new(limit: &Limit) -> Self {
        let period = (limit.every / limit.messages.get()).max(Duration::from_nanos(1));
        let quota = Quota::with_period(period).expect("it is not zero").allow_burst(limit.messages);
        let slot = Slot::default();
        let governor = RateLimiter::new(quota, slot.clone(), FakeRelativeClock::default());
        Self { governor, slot, counts: HashMap::new(), order: BTreeSet::new() }
    }

    /// The state after one more message, or how long that must wait.
    fn test(&mut self, key: u64, now: Duration) -> Result<Nanos, Duration> {
        let (clock, known) = (self.governor.clock(), self.counts.get(&key).copied());
        clock.advance(now.saturating_sub(clock.now().into()));
        *self.slot.0.lock() = known.map(|count| count.full_at);
        let tested = self.governor.check().map_err(|over| over.wait_time_from(clock.now()));
        tested.map(|()| self.slot.0.lock().expect("governor has stored it"))
    }

    /// A message was over the limit. Gives whether it is the first.
    fn brake(&mut self, key: u64) -> bool {
        let unbraked = self.counts.get(&key).copied().filter(|count| !count.is_braked);
        unbraked.map(|count| self.set(key, Count { is_braked: true, ..count })).is_some()
    }

    fn count(&mut self, key: u64, full_at: Nanos, now: Duration) {
        let (now, known) = (Nanos::from(now), self.counts.get(&key).copied());
        if known.is_some() || self.make_room(now) {
            let is_braked = known.is_some_and(|count| count.is_braked && count.full_at > now);
            self.set(key, Count { is_braked, full_at });
        }
    }

    fn set(&mut self, key: u64, count: Count) {
        if let Some(old) = self.counts.insert(key, count) {
            self.order.remove(&(old, key));
        }
        self.order.insert((count, key));
    }

    /// Never forgets one that is being braked. Gives false if the table holds nothing else.
    fn make_room(&mut self, now: Nanos) -> bool {
        if self.counts.len() < MAX_COUNTED {
            return true;
        }
        let first_braked = (Count { is_braked: true, full_at: Nanos::from(0) }, 0);
        let recovered = self.order.range(first_braked..).next().filter(|(it, _)| it.full_at <= now);
        let least_used = self.order.first().filter(|(it, _)| !it.is_braked);
        let Some(&(count, key)) = recovered.or(least_used) else { return false };
        self.order.remove(&(count, key));
        self.counts.remove(&key);
        true
    }
}
