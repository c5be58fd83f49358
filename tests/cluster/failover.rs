//! Clients that try the relays in any order until one says 250, with and without mishaps.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::*;

fn deliver(mail: &Mail, relays: &[SocketAddr], rng: &mut fastrand::Rng) -> bool {
    let relay = relays[rng.usize(..relays.len())];
    let reply = Smtp::try_open(relay).and_then(|mut smtp| smtp.try_send(mail));
    reply.inspect(|reply| assert!(reply.code < 500, "{reply:?}")).is_ok_and(|r| r.code == 250)
}

/// Four clients, each with a queue of its own. Gives the sorted subjects.
fn deliver_all(relays: &[SocketAddr], each: usize) -> Vec<String> {
    let queues: Vec<_> = (0..4).map(|client| numbered(&format!("client {client}"), each)).collect();
    std::thread::scope(|scope| {
        for (seed, subjects) in (0..).zip(&queues) {
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                let mut queue: Vec<_> = subjects.iter().map(|subject| Mail::new(subject)).collect();
                eventually("a client's queue to empty", || {
                    queue.retain(|mail| !deliver(mail, relays, &mut rng));
                    queue.is_empty()
                });
            });
        }
    });
    queues.concat()
}

#[test]
fn retries_at_any_relay_and_at_any_moment_double_nothing() {
    let (api, redis) = (Sandbox::start("--quota 20 --window 2"), Redis::start());
    let relays: [_; 3] = relays(&api, &redis, "");
    let subjects = deliver_all(&relays.each_ref().map(Relay::address), 30);
    assert!(relays.iter().any(|relay| !relay.log_lines(&["another relay holds"]).is_empty()));
    assert_eq!(settle(&api, relays), subjects);
}

#[test]
fn mishap_after_mishap_loses_nothing() {
    let (api, mut redis) = (Sandbox::start("--quota 15 --window 2"), Redis::start());
    let keys = "lease = '2s'\ntimeout = '1s'";
    let mut relays = ["a", "b", "c"].map(|name| mortal_relay(&api, &redis, name, keys));
    let addresses = relays.each_ref().map(Relay::address);
    let finished = AtomicBool::new(false);
    let subjects = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = fastrand::Rng::with_seed(7);
            for round in (0..15).take_while(|_| !finished.load(Ordering::Relaxed)) {
                std::thread::sleep(ms(rng.u64(100..700)));
                match round % 5 {
                    0 | 2 => relays[rng.usize(..3)].restart(),
                    1 => drop(redis.cli(&["FLUSHALL"])),
                    3 => redis.restart(),
                    _ => {
                        redis.freeze();
                        std::thread::sleep(ms(1500));
                        redis.thaw();
                    }
                }
            }
        });
        let subjects = deliver_all(&addresses, 25);
        finished.store(true, Ordering::Relaxed);
        subjects
    });
    let mut arrived = settle(&api, relays);
    println!("{} arrived for {}", arrived.len(), subjects.len());
    arrived.dedup();
    assert_eq!(arrived, subjects);
}
