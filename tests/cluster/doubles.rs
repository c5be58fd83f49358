//! Clients fail over while Redis is away, and each message still arrives once.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::cable::Cable;
use crate::receipts::wait_for_receipts;
use crate::*;

/// Eight clients send 400 messages in about `seconds`, and `mishap` begins after the first 60.
/// A client tries each relay in turn, and comes back later to what none of them took.
fn assert_each_arrives_once(api: &Sandbox, relays: &[Relay], seconds: u64, mishap: impl FnOnce()) {
    let addresses: Vec<SocketAddr> = relays.iter().map(Relay::address).collect();
    let (subjects, begun) = (numbered("message", 400), AtomicUsize::new(0));
    let deliver = |mail: &Mail, first: usize| {
        let mut in_turn = addresses.iter().cycle().skip(first).take(addresses.len());
        in_turn.any(|address| Smtp::open(*address).send(mail).code == 250)
    };
    std::thread::scope(|scope| {
        for (seed, share) in (0..).zip(subjects.chunks(50)) {
            let (deliver, begun) = (&deliver, &begun);
            scope.spawn(move || {
                let (mut rng, mut queue) = (fastrand::Rng::with_seed(seed), Vec::new());
                for subject in share {
                    begun.fetch_add(1, Ordering::Relaxed);
                    queue.push(Mail::new(subject));
                    for index in [queue.len() - 1, 0] {
                        if queue.get(index).is_some_and(|mail| deliver(mail, rng.usize(..6))) {
                            queue.remove(index);
                        }
                    }
                    std::thread::sleep(ms(seconds * 20));
                }
                eventually("a client's queue to empty", || {
                    queue.retain(|mail| !deliver(mail, rng.usize(..6)));
                    queue.is_empty()
                });
            });
        }
        eventually("the first messages", || begun.load(Ordering::Relaxed) >= 60);
        mishap();
        reopen(api);
    });
    let mut arrived = drained(api, relays);
    let doubled = arrived.chunk_by(|a, b| a == b).filter(|copies| copies.len() > 1);
    let doubled: Vec<_> = doubled.map(|copies| copies[0].clone()).collect();
    assert!(doubled.is_empty(), "{} of 400 went twice or more: {doubled:?}", doubled.len());
    arrived.dedup();
    assert_eq!(arrived, subjects);
}

fn busy_api() -> Sandbox {
    Sandbox::start("--quota 20 --window 2")
}

#[test]
fn with_default_settings_a_redis_that_is_back_empty_after_30_seconds_doubles_nothing() {
    let (api, mut redis) = (busy_api(), Redis::start());
    let table = format!("[cluster]\nredis_url = {:?}", redis.url());
    let relays = [(); 2].map(|()| Relay::start(&api, &table));
    assert_each_arrives_once(&api, &relays, 36, || {
        redis.kill();
        std::thread::sleep(ms(30_000));
        redis.restart();
    });
}

#[test]
fn three_relays_double_nothing_when_redis_restarts_and_is_then_wiped() {
    let (api, mut redis) = (busy_api(), Redis::start());
    let relays: [_; 3] = relays(&api, &redis, "");
    assert_each_arrives_once(&api, &relays, 12, || {
        redis.kill();
        std::thread::sleep(ms(5000));
        redis.restart();
        std::thread::sleep(ms(4000));
        redis.cli(&["FLUSHALL"]);
    });
}

#[test]
fn three_relays_double_nothing_when_redis_hangs() {
    let (api, mut redis) = (busy_api(), Redis::start());
    let relays: [_; 3] = relays(&api, &redis, "timeout = '2s'");
    assert_each_arrives_once(&api, &relays, 8, || {
        redis.freeze();
        std::thread::sleep(ms(5000));
        redis.thaw();
    });
}

#[test]
fn a_relay_that_is_cut_off_for_longer_than_its_lease_doubles_nothing() {
    let (api, redis) = (busy_api(), Redis::start());
    let cable = Cable::to(redis.address);
    let relays = [("a", &cable.url), ("b", &redis.url()), ("c", &redis.url())]
        .map(|(name, url)| Relay::start(&api, &config(url, name, "lease = '4s'")));
    assert_each_arrives_once(&api, &relays, 12, || {
        cable.cut();
        std::thread::sleep(ms(8000));
        cable.mend();
    });
}

/// Two relays, each with a cable of its own, that answer 452 until [`Self::finish`].
struct Pair {
    api: Sandbox,
    redis: Redis,
    cables: [Cable; 2],
    relays: [Relay; 2],
}

impl Pair {
    fn start() -> Self {
        let (api, redis) = (exhausted_api(), Redis::start());
        let cables = [(); 2].map(|()| Cable::to(redis.address));
        let relays =
            [0, 1].map(|n| Relay::start(&api, &config(&cables[n].url, ["a", "b"][n], HOLD)));
        // With a backlog, a relay knows without asking Bird that the quota is exhausted.
        for relay in &relays {
            for _ in 0..2 {
                relay.send(&Mail::new("backlog")).expect("452");
            }
        }
        for relay in &relays {
            eventually("it to see its peer", || status(relay)["cluster"]["peers"][1].is_object());
        }
        Self { api, redis, cables, relays }
    }

    fn cut(&self, which: usize) {
        self.cables[which].cut();
        self.relays[which].wait_for_log(&[ALONE]);
    }

    fn mend(&self, which: usize) {
        self.cables[which].mend();
        wait_for_joins(&self.relays[which], 2);
    }

    /// A relay whose drain is paused says 250, whatever the quota.
    fn accept(&self, which: usize, mail: &Mail) {
        self.relays[which].run(&["queue", "pause"]).success();
        self.relays[which].send(mail).expect("250 2.0.0 Ok: queued as");
        self.relays[which].run(&["queue", "resume"]).success();
    }

    fn finish(&self) -> Vec<String> {
        reopen(&self.api);
        drained(&self.api, &self.relays).into_iter().filter(|s| s != "backlog").collect()
    }
}

#[test]
fn every_order_of_replies_gives_one_mail_for_each_message() {
    for (cut, wiped) in [(&[0, 1][..], true), (&[1, 0], false), (&[0], false), (&[1], false)] {
        let pair = Pair::start();
        let [a, b] = &pair.relays;
        let [early, early_accepted] = ["early", "early, accepted"].map(Mail::new);
        a.send(&early).expect("452");
        a.send(&early_accepted).expect("452");
        cut.iter().for_each(|which| pair.cut(*which));
        if wiped {
            pair.redis.cli(&["FLUSHALL"]);
        }
        if cut.contains(&1) {
            b.send(&early).expect("452");
            pair.accept(1, &early_accepted);
        }
        let mail = Mail::new("accepted");
        a.send(&mail).expect("452");
        pair.accept(1, &mail);
        let [both, back, twins] = ["both", "came back", "two 250s"].map(Mail::new);
        for mail in [&both, &back, &twins] {
            a.send(mail).expect("452");
            b.send(mail).expect("452");
        }
        a.send(&back).expect("250");
        a.send(&twins).expect("250");
        b.send(&twins).expect("250");
        // A 250 ends a message, so the same bytes after it are another.
        let mail = Mail::new("250, then 452");
        pair.accept(0, &mail);
        b.send(&mail).expect("452");
        let keyed = Mail::new("keyed").header("X-Bird-Idempotency-Key", "order-1");
        pair.accept(0, &keyed);
        pair.accept(1, &keyed);
        let alert = Mail::new("two dates");
        a.send(&dated(&alert, "10:00")).expect("452");
        b.send(&dated(&alert, "10:20")).expect("452");

        cut.iter().for_each(|which| pair.mend(*which));
        let once = ["accepted", "both", "came back", "early", "early, accepted", "keyed"];
        let twice = ["250, then 452", "two 250s", "two dates"];
        let mut expected = [&once[..], &twice, &twice].concat();
        expected.sort();
        assert_eq!(pair.finish(), expected, "cut {cut:?}");
        // The copy that was left absorbs the retry that is still to come, and no more than that.
        insist(b, &both).expect("250 2.0.0 already kept");
        for (relay, mail) in [(a, &both), (b, &back)] {
            assert!(!relay.send(mail).text.contains("already kept"), "cut {cut:?}");
        }
    }
}

#[test]
fn a_relay_that_is_back_first_waits_for_the_receipts_of_its_peer() {
    let pair = Pair::start();
    let [a, b] = &pair.relays;
    let [during, after] = ["during", "after"].map(Mail::new);
    a.send(&during).expect("452");
    a.send(&after).expect("452");
    reopen(&pair.api);
    wait_for_receipts(&pair.redis, "sent", 6);
    pair.cut(0);
    pair.cut(1);
    pair.redis.cli(&["FLUSHALL"]);
    pair.accept(1, &during);
    pair.mend(1);
    pair.accept(1, &after);
    std::thread::sleep(ms(5000));
    pair.mend(0);
    assert_eq!(pair.finish(), ["after", "during"]);
    assert_eq!(b.log_lines(&["withdrawn", "another relay"]).len(), 2);
}

#[test]
fn only_the_recipients_that_a_peer_has_are_withdrawn() {
    let pair = Pair::start();
    let people: Vec<_> = (0..70).map(|n| format!("user{n:02}@example.org")).collect();
    let people: Vec<_> = people.iter().map(String::as_str).collect();
    let mail = Mail::new("list").to(&people);
    let some: Vec<_> = people.iter().copied().step_by(3).collect();
    pair.relays[0].send(&mail.clone().envelope_to(&some)).expect("452");
    pair.cut(1);
    pair.accept(1, &mail.envelope_to(&people[1..]));
    pair.mend(1);
    pair.finish();
    let messages = pair.api.messages();
    let lists = messages.iter().filter(|message| message.subject() == "list");
    let mut reached: Vec<_> = lists.flat_map(|message| message.recipients()).collect();
    reached.sort();
    assert_eq!(reached, people);
}

#[test]
fn a_copy_that_was_deleted_stands_in_for_no_other() {
    let pair = Pair::start();
    let [a, b] = &pair.relays;
    let [early, held, absorbed] = ["early", "held", "absorbed"].map(Mail::new);
    let mut ids = vec![a.send(&early).expect("452").queue_id()];
    pair.cut(0);
    pair.cut(1);
    ids.extend([&held, &absorbed].map(|mail| a.send(mail).expect("452").queue_id()));
    pair.accept(1, &early);
    pair.accept(1, &held);
    b.send(&absorbed).expect("452");
    a.send(&absorbed).expect("250");
    for id in &ids {
        eventually("it to be deleted", || a.run(&["queue", "delete", id]).status.success());
    }
    pair.mend(1);
    pair.mend(0);
    assert_eq!(pair.finish(), ["absorbed", "early", "held"]);
}

#[test]
fn when_redis_stays_away_mail_flows_after_a_bounded_wait() {
    let (api, mut redis) = (Sandbox::start(""), Redis::start());
    let listeners = "[[listener]]\n[[listener]]\non_exhausted = 'queue'";
    let [a] = relays(&api, &redis, &format!("{HOLD}{listeners}"));
    redis.kill();
    a.wait_for_log(&[ALONE]);
    a.send(&Mail::new("waits")).expect("250");
    Smtp::open(a.listeners[1]).send(&Mail::new("queue mode")).expect("250");
    api.wait_for(1);
    assert_eq!(api.subjects(), ["queue mode"]);
    api.wait_for(2);
    a.wait_for_log(&["unchecked", "duplicate"]);
    // This reply waits for Bird's verdict again.
    a.send(&Mail::new("flows")).expect("250");
    assert_eq!(api.subjects(), ["flows", "queue mode", "waits"]);
}

#[test]
fn mail_that_waits_for_redis_counts_against_the_quota() {
    let (api, mut redis) = (Sandbox::start("--quota 4 --window 600"), Redis::start());
    let [a] = relays(&api, &redis, HOLD);
    a.send(&Mail::new("first")).expect("250");
    redis.kill();
    let codes = [(); 5].map(|()| a.send(&Mail::new("more")).code);
    assert_eq!(codes, [250, 250, 250, 452, 452]);
    redis.restart();
    api.wait_for(4);
}
