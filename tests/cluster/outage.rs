//! Redis dies, is wiped, freezes, fills up or is not there. Mail flows, and the relays join again.

use std::time::Instant;

use rustix::process::Signal;

use crate::receipts::wait_for_receipts;
use crate::*;

/// For a Redis that is going to hang.
fn hasty() -> String {
    format!("timeout = '3s'\n{HOLD}")
}

#[test]
fn backlogs_drain_while_redis_is_dead_and_nothing_is_lost_or_doubled() {
    let (api, mut redis) = (Sandbox::start("--quota 30 --window 3"), Redis::start());
    let [a, b] = relays(&api, &redis, QUEUE);
    let mut subjects = load(&[(&a, "a", 70), (&b, "b", 70)]);
    redis.kill();
    let before = api.counters().messages;
    subjects.extend(load(&[(&a, "c", 5), (&b, "d", 5)]));
    api.wait_for((before + 35).min(subjects.len()));
    redis.restart();
    for relay in [&a, &b] {
        relay.wait_for_log(&[ALONE, "duplicate"]);
        wait_for_joins(relay, 2);
    }
    assert_eq!(settle(&api, [a, b]), subjects);
}

#[test]
fn without_redis_at_the_start_receipts_are_local_and_are_shared_when_it_comes() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    redis.kill();
    let [a, b] = ["a", "b"].map(|name| Relay::start(&api, &config(&redis.url(), name, HOLD)));
    a.wait_for_log(&[ALONE, "refused"]);
    // Until Bird has named a limit, a relay assumes that it is 10.
    load(&[(&a, "a", 10), (&b, "b", 10)]);
    let [retried, waiting, both] = ["retried", "waiting", "both"].map(Mail::new);
    let id = a.send(&retried).expect("452").queue_id();
    a.send(&retried).expect("250").containing(&id);
    a.send(&waiting).expect("452");
    a.send(&both).expect("452");
    b.send(&both).expect("452");

    redis.restart();
    eventually("a copy to go", || [&a, &b].iter().any(|r| !r.log_lines(&["withdrawn"]).is_empty()));
    b.send(&waiting).expect("451");
    reopen(&api);
    insist(&b, &waiting).expect("250 2.0.0 already kept");
    assert_eq!(a.log_lines(&[ALONE]).len(), 1);
    assert_eq!(drained(&api, &[a, b])[20..], ["both", "retried", "waiting"]);
}

#[test]
fn after_a_wipe_the_receipts_and_the_ledger_come_back() {
    let (api, redis) = (Sandbox::start("--quota 1 --window 600"), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    a.send(&Mail::new("first")).expect("250");
    // More than are published at once.
    let people: Vec<_> = (0..50).map(|n| format!("user{n}@example.org")).collect();
    let people: Vec<_> = people.iter().map(String::as_str).collect();
    let mails: Vec<_> = (0..12).map(|_| Mail::new("held").to(&people)).collect();
    mails.iter().for_each(|mail| drop(a.send(mail).expect("452")));
    b.send(&mails[0]).expect("451");

    redis.cli(&["FLUSHALL"]);
    redis.cli(&["SCRIPT", "FLUSH"]);
    wait_for_receipts(&redis, "pending", 600);
    a.wait_for_log(&[ALONE, "wiped"]);
    wait_for_joins(&b, 2);
    mails.iter().for_each(|mail| drop(b.send(mail).expect("451")));
    assert!(b.send(&Mail::new("new")).expect("452").retry_after() > 400);
    assert_eq!(api.counters().sends, 1);
}

#[test]
fn a_frozen_redis_holds_up_no_reply_for_long() {
    let (api, mut redis) = (Sandbox::start(""), Redis::start());
    let [a, mut b] = relays(&api, &redis, &hasty());
    redis.freeze();
    let start = Instant::now();
    a.send(&Mail::new("first")).expect("250");
    println!("the first reply took {:?}", start.elapsed());
    // Far above the 3 s allowed, and far below the minutes for which TCP would wait.
    assert!(start.elapsed() < ms(30_000));
    a.wait_for_log(&[ALONE, "no answer within 3s"]);
    a.send(&Mail::new("second")).expect("250");
    assert!(b.terminate().success());
    b.restart();
    b.send(&Mail::new("third")).expect("250");

    redis.thaw();
    wait_for_joins(&a, 2);
    wait_for_joins(&b, 2);
    api.wait_for(3);
    assert_eq!(api.subjects(), ["first", "second", "third"]);
    api.set(json!({"quota": 0}));
    let mail = Mail::new("held");
    a.send(&mail).expect("452");
    b.send(&mail).expect("451");
}

#[test]
fn a_receipt_that_was_spent_during_an_outage_is_spent_after_it() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, &hasty());
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    reopen(&api);
    wait_for_receipts(&redis, "sent", 1);
    redis.freeze();
    a.wait_for_log(&[ALONE]);
    b.wait_for_log(&[ALONE]);
    a.send(&mail).expect("250").containing(&id);
    redis.thaw();
    wait_for_joins(&a, 2);
    wait_for_joins(&b, 2);
    b.send(&mail).expect("250 2.0.0 Ok: queued as");
    assert_eq!(settle(&api, [a, b]), ["held"; 2]);
}

#[test]
fn a_claim_that_redis_ran_late_does_not_cost_the_holder_its_receipt() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    let [a] = relays(&api, &redis, &hasty());
    let mail = Mail::new("list").to(&["x@example.org", "y@example.org"]);
    a.send(&mail.clone().envelope_to(&["x@example.org"])).expect("452");
    redis.freeze();
    // The claim for x waits in the socket, and the 452 for y must leave that receipt unspent.
    a.send(&mail).expect("452");
    redis.thaw();
    wait_for_joins(&a, 2);
    a.send(&mail).expect("250 2.0.0 already kept");
    reopen(&api);
    assert_eq!(settle(&api, [a]), ["list"; 2]);
}

#[test]
fn a_full_redis_is_named_as_the_cause() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let [a] = relays(&api, &redis, HOLD);
    redis.cli(&["CONFIG", "SET", "maxmemory", "1"]);
    a.wait_for_log(&[ALONE, "maxmemory"]);
    a.send(&Mail::new("sent")).expect("250");
    redis.cli(&["CONFIG", "SET", "maxmemory", "0"]);
    wait_for_joins(&a, 2);
    assert_eq!(settle(&api, [a]), ["sent"]);
}

#[test]
fn a_ledger_that_cannot_be_read_is_left_to_expire() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let [a] = relays(&api, &redis, &format!("lease = '4s'\n{HOLD}"));
    redis.cli(&["HSET", "bird-relay:ledger", "version", "other", "value", "[1]"]);
    a.wait_for_log(&[ALONE, "not one that this release can read"]);
    a.send(&Mail::new("sent")).expect("250");
    wait_for_joins(&a, 2);
    assert_eq!(settle(&api, [a]), ["sent"]);
}

#[test]
fn what_a_relay_learnt_alone_it_brings_to_a_ledger_that_another_began() {
    let (api, mut redis) = (Sandbox::start("--quota 1 --window 600"), Redis::start());
    let mut a = Relay::start(&api, &config(&redis.url(), "a", QUEUE));
    let b = Relay::start(&api, &config(&redis.url(), "b", HOLD));
    redis.kill();
    assert!(!a.wait_for_log(&[ALONE]).contains("TLS"));
    a.send(&Mail::new("first")).expect("250");
    a.wait_for_log(&["sent", "bird_id"]);
    a.signal(Signal::STOP);
    redis.restart();
    wait_for_joins(&b, 2);
    a.signal(Signal::CONT);
    wait_for_joins(&a, 2);
    assert!(b.send(&Mail::new("second")).expect("452").retry_after() > 400);
    assert_eq!(api.counters().sends, 1);
}

/// The limit that the manual states.
#[test]
fn after_a_wipe_a_receipt_that_was_spent_elsewhere_absorbs_one_more_message_and_no_more() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    reopen(&api);
    insist(&b, &mail).expect("250").containing(&id);
    redis.restart();
    wait_for_receipts(&redis, "sent", 1);
    wait_for_joins(&b, 2);
    b.send(&mail).expect("250").containing(&id);
    a.send(&mail).expect("250 2.0.0 Ok: queued as");
    assert_eq!(settle(&api, [a, b]), ["held"; 2]);
}
