//! Attempts with no clear answer that outlast Bird's memory of the key, and a wall clock that jumps.

use std::collections::BTreeSet;

use crate::support::ms;
use crate::*;

/// A relay whose wall clock [`jump`] moves, while its monotonic clock is true.
pub fn with_fake_clock(api: &Sandbox, toml: &str) -> Relay {
    let faketime = [
        crate::support::FAKETIME,
        "-m",
        "--exclude-monotonic",
        "-f",
        "+0",
        "env",
        "-u",
        "FAKETIME",
    ];
    Relay::configure(&api.url, toml)
        .wrapper(&faketime)
        .env("FAKETIME_TIMESTAMP_FILE", "offset")
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
        .file("offset", "+0")
        .start()
}

/// `offset` is from the true time, such as `+3h`.
pub fn jump(relay: &Relay, offset: &str) {
    std::fs::write(relay.dir().join("next"), offset).unwrap();
    std::fs::rename(relay.dir().join("next"), relay.dir().join("offset")).unwrap();
}

fn keys(api: &Sandbox) -> usize {
    api.attempts().into_iter().map(|request| request.key).collect::<BTreeSet<_>>().len()
}

/// Leaves a relay down for `offset`, with one message whose attempt got no answer.
fn in_doubt_for(offset: &str, accept: bool) -> (Sandbox, Relay) {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": accept}));
    let mut relay = with_fake_clock(&api, QUEUEING);
    relay.send(&Mail::new("in doubt")).expect("250");
    eventually("the attempt", || api.counters().faults == 1);
    relay.kill();
    jump(&relay, offset);
    (api, relay)
}

const WARNING: &[&str] = &["it may be a duplicate"];

#[test]
fn within_two_and_a_half_hours_the_key_is_trusted() {
    let (api, mut relay) = in_doubt_for("+145m", true);
    api.fault(json!({"kind": "status", "status": 503, "endpoint": "read", "probability": 1}));
    relay.restart();
    assert_eq!(relay.settle(&api), ["in doubt"]);
    assert_eq!((relay.log_lines(WARNING).len(), api.counters().replays), (0, 1));
}

#[test]
fn after_that_mail_that_bird_has_is_found_and_not_sent_again() {
    let (api, mut relay) = in_doubt_for("+151m", true);
    api.forget_keys();
    // Newer mail to the same address pushes it off the list's first page.
    submit(&Relay::start(&api, "[api]\nverdict_wait = '60s'"), "other", 120, 10);
    api.fault(json!({"kind": "status", "status": 503, "endpoint": "read"}));
    relay.restart();
    relay.wait_for_log(&["INFO sent", &api.messages()[0].id]);
    assert_eq!(api.counters().sends, 121);
    assert_eq!(relay.log_lines(WARNING), [""; 0]);
}

#[test]
fn flushes_do_not_use_up_the_look_ups() {
    let (api, mut relay) = in_doubt_for("+4h", true);
    api.forget_keys();
    api.fault(json!({"kind": "status", "status": 503, "endpoint": "read", "count": 20}));
    relay.restart();
    eventually("the look-up to succeed", || {
        relay.run(&["queue", "flush"]).success();
        !relay.log_lines(&["INFO sent"]).is_empty()
    });
    assert_eq!(relay.settle(&api), ["in doubt"]);
}

#[test]
fn mail_that_is_not_found_goes_again_with_a_warning() {
    let (api, mut relay) = in_doubt_for("+3h", false);
    relay.restart();
    assert_eq!(relay.settle(&api), ["in doubt"]);
    assert_eq!((api.counters().reads, relay.log_lines(WARNING).len()), (1, 1));
}

#[test]
fn a_key_that_may_not_read_duplicates_rather_than_loses() {
    let (api, mut relay) = in_doubt_for("+4h", true);
    api.forget_keys();
    api.set(json!({"reads_forbidden": true}));
    relay.restart();
    assert_eq!(relay.settle(&api), ["in doubt", "in doubt"]);
    relay.wait_for_log(WARNING);
}

#[test]
fn a_timeout_then_401_and_429_across_restarts_keep_the_key() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": true}));
    api.fault(json!({"kind": "status", "status": 401, "endpoint": "send"}));
    api.fault(json!({"kind": "abuse", "retry_after": 60}));
    // After the wait for Bird to finish, a look-up would find it, and the key go untested.
    api.set(json!({"reads_forbidden": true}));
    let mut relay = Relay::start(&api, &format!("{QUEUEING}timeout = '2s'"));
    relay.send(&Mail::new("once")).expect("250");
    for event in ["no clear answer", "the drain is paused", "throttled"] {
        relay.wait_for_log(&[event]);
        assert!(relay.terminate().success());
        relay.restart();
    }
    relay.wait_for_log(&["INFO sent"]);
    assert_eq!((api.counters().messages, keys(&api)), (1, 1));
}

#[test]
fn a_proxys_400_does_not_settle_a_lost_reply() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": true}));
    api.fault(json!({"kind": "not_json", "status": 400}));
    let mut relay = Relay::start(&api, QUEUEING);
    relay.send(&Mail::new("once")).expect("250");
    eventually("the attempt", || api.counters().faults == 1);
    // A crash loses the reply with no wait for Bird to finish.
    relay.restart();
    relay.wait_for_log(&["deferred", "HTTP 400"]);
    relay.wait_for_log(&["INFO sent"]);
    assert_eq!((api.counters().messages, keys(&api)), (1, 1));
}

#[test]
fn a_retry_after_a_refusal_that_bird_cached_takes_a_new_key() {
    let api = Sandbox::start("--domain other.example");
    let relay = Relay::start(&api, QUEUEING);
    let id = relay.send(&Mail::new("refused")).expect("250").queue_id();
    relay.wait_for_log(&["WARN failed", &id]);
    api.set(json!({"domains": ["example.com"]}));
    relay.run(&["queue", "retry", &id]).success();
    api.wait_for(1);
    assert_eq!((keys(&api), api.counters().replays), (2, 0));
}

#[test]
fn a_refusal_whose_reply_was_lost_is_not_taken_from_the_cache() {
    let api = Sandbox::start("--domain other.example");
    api.fault(json!({"kind": "hang", "accept": true}));
    let mut relay = Relay::start(&api, QUEUEING);
    relay.send(&Mail::new("refused")).expect("250");
    eventually("the attempt", || api.counters().faults == 1);
    api.set(json!({"domains": ["example.com"]}));
    relay.restart();
    api.wait_for(1);
    assert_eq!((keys(&api), api.counters().replays), (2, 1));
}

#[test]
fn a_jump_of_the_wall_clock_neither_bursts_the_drain_nor_expires_mail_or_receipts() {
    let api = Sandbox::start("--quota 2 --window 3600");
    let mut relay = with_fake_clock(&api, "[api]\nverdict_wait = '60s'");
    submit(&relay, "sent", 2, 10);
    let mut held = Vec::new();
    for offset in ["+400d", "-400d", "+2h"] {
        jump(&relay, offset);
        // Several rounds of chores.
        std::thread::sleep(ms(1500));
        held.push(Mail::new(&format!("held at {offset}")));
        let reply = relay.send(held.last().unwrap()).expect("452");
        assert!((3000..=3601).contains(&reply.retry_after()), "{reply:?}");
        let made = ulid::Ulid::from_string(&reply.queue_id()).unwrap().datetime();
        assert_eq!(made > std::time::SystemTime::now(), offset.starts_with('+'), "no jump");
    }
    assert_eq!(api.counters().sends, 2);

    assert!(relay.terminate().success());
    jump(&relay, "+800d");
    relay.restart();
    for mail in &held {
        relay.send(mail).expect("250").containing("already kept");
    }
    assert!(relay.terminate().success());
    api.reset();
    reopen(&api);
    relay.restart();
    assert_eq!(relay.settle(&api), ["held at +2h", "held at +400d", "held at -400d"]);
}
