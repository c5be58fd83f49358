//! A backlog drains at the quota's pace, and gets through whatever the headers say.

use std::collections::BTreeMap;

use crate::support::{Smtp, ms};
use crate::*;

/// The first listener queues, and the second holds.
fn relay_with_backlog(api: &Sandbox, count: usize) -> Relay {
    let listeners = "[[listener]]\non_exhausted = 'queue'\n[[listener]]\n";
    let relay = Relay::start(api, &format!("{NO_VERDICT}{listeners}"));
    let address = relay.address();
    std::thread::scope(|scope| {
        for subjects in numbered(count).chunks(count.div_ceil(8)).map(<[_]>::to_vec) {
            scope.spawn(move || {
                let mut smtp = Smtp::open(address);
                for subject in subjects {
                    smtp.send(&Mail::new(&subject)).expect("250");
                }
            });
        }
    });
    relay
}

#[track_caller]
fn assert_all_arrive_once(api: &Sandbox, mut relay: Relay, count: usize) {
    api.wait_for(count);
    assert!(relay.terminate().success());
    assert_eq!(api.subjects(), numbered(count));
}

/// `window_of` numbers the windows, so that one with no request at all would show as a gap.
fn assert_quota_is_used(flags: &str, window_of: fn(&support::Request) -> i64) {
    let api = Sandbox::start(&format!("--quota 20 --window 6 {flags}"));
    assert_all_arrive_once(&api, relay_with_backlog(&api, 100), 100);
    assert_eq!(api.counters().status(429), 0);
    let mut sent = BTreeMap::<i64, usize>::new();
    for request in api.attempts() {
        *sent.entry(window_of(&request)).or_default() += request.accepted;
    }
    // The first and the last window did not have a backlog throughout.
    let full = sent.keys().next().unwrap() + 1..*sent.keys().last().unwrap();
    let used: usize = sent.range(full.clone()).map(|(_, count)| count).sum();
    assert!(used * 100 >= full.count() * 20 * 95, "sent in each window: {sent:?}");
}

#[test]
fn a_backlog_uses_the_quota_of_windows_that_start_at_a_request() {
    assert_quota_is_used("", |request| request.window as i64);
}

#[test]
fn a_backlog_uses_the_quota_of_windows_on_the_clock() {
    assert_quota_is_used("--aligned", |request| request.time.as_second() / 6);
}

#[test]
fn a_backlog_drains_once_under_windows_that_roll() {
    for shape in ["log", "weighted"] {
        let api = Sandbox::start(&format!("--quota 20 --window 5 --shape {shape}"));
        assert_all_arrive_once(&api, relay_with_backlog(&api, 60), 60);
    }
}

#[test]
fn a_quiet_sender_passes_a_backlog() {
    let api = exhausted_api();
    let relay = relay_with_backlog(&api, 150);
    // The backlog is now due one message a minute, far slower than this test waits.
    api.set(json!({"quota": 60, "window": 3600}));
    api.wait_for(1);
    relay.wait_for_log(&[&api.messages()[0].id]);

    let mut smtp = Smtp::open(relay.listeners[1]);
    smtp.send(&Mail::new("reset your password").from("login@example.com")).expect("250");
    api.wait_for_subject("reset your password");
    smtp.send(&Mail::new("more bulk")).expect("452");
    // Up to ten were admitted before the relay had read a quota, and those do go at once.
    assert!(api.counters().messages <= 13, "{:?}", api.subjects());
}

#[test]
fn everything_arrives_beside_a_rival() {
    let api = Sandbox::start("--quota 30 --window 3");
    let relay = relay_with_backlog(&api, 70);
    let mut stolen = 0;
    eventually("the backlog to drain", || {
        stolen += api.spend(1)["spent"].as_u64().unwrap();
        std::thread::sleep(ms(100));
        api.counters().messages >= 70
    });
    assert!(stolen > 0);
    assert_all_arrive_once(&api, relay, 70);
}

#[test]
fn everything_arrives_when_the_quota_falls_and_rises() {
    let api = Sandbox::start("--quota 20 --window 3");
    let relay = relay_with_backlog(&api, 200);
    api.wait_for(25);
    api.set(json!({"quota": 2}));
    api.wait_for(api.counters().messages + 2);
    // At either of the earlier quotas, the rest would take many more windows.
    api.set(json!({"quota": 500}));
    let raised_in = api.attempts().last().unwrap().window;
    assert_all_arrive_once(&api, relay, 200);
    assert!(api.attempts().last().unwrap().window <= raised_in + 4);
}

fn assert_arrival_with_headers(mode: &str) {
    let api = Sandbox::start("--quota 20 --window 2");
    api.set(json!({ "headers": mode }));
    assert_all_arrive_once(&api, relay_with_backlog(&api, 60), 60);
}

#[test]
fn everything_arrives_with_no_headers() {
    assert_arrival_with_headers("missing");
}

#[test]
fn everything_arrives_with_malformed_headers() {
    assert_arrival_with_headers("malformed");
}

#[test]
fn a_reserve_is_left_to_other_senders() {
    let api = Sandbox::start("--quota 5 --window 3600");
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}quota_reserve = 2"));
    let codes = numbered(4).into_iter().map(|subject| relay.send(&Mail::new(&subject)).code);
    assert_eq!(codes.collect::<Vec<_>>(), [250, 250, 250, 452]);
    assert_eq!(api.spend(5)["spent"], 2);
}
