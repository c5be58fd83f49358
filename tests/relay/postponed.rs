//! Mail that Bird will not take for now, because of a setting or a cap, waits alone.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Smtp, ms};
use crate::*;

const POOL: &str = "ipp_01jg3k5m7n9p1q3r5s7t9v1w3x";
const CAPPED: &str = "capped@example.com";

/// The first listener's mail names a pool and a tag. The second's does not.
fn two_listeners(mode: &str) -> String {
    let listener = format!("[[listener]]\non_exhausted = '{mode}'\n");
    format!("{listener}send = {{ ip_pool_id = '{POOL}', tags = {{ app = 'shop' }} }}\n{listener}")
}

fn api_without_the_pool(flags: &str) -> Sandbox {
    Sandbox::start(&format!("--ip-pool ipp_shared {flags}"))
}

fn api_with_a_cap(flags: &str, cap: u64) -> Sandbox {
    let api = Sandbox::start(flags);
    api.set(json!({"sender_caps": {CAPPED: cap}}));
    api
}

fn queue(relay: &Relay, state: &str) -> Vec<Value> {
    let list = relay.run(&["queue", "list", "--json", "--state", state]).success().json();
    list.as_array().unwrap().clone()
}

#[test]
fn a_refused_pool_or_tag_keeps_the_mail_says_why_and_lets_other_mail_go() {
    let cases = [
        ("hold", json!({"ip_pools": ["ipp_shared"]}), "(ip_pool_id: is not a pool"),
        ("queue", json!({"refused_tags": ["app"]}), "(tags[0].name: is not allowed"),
        ("refuse", json!({"ip_pools": ["ipp_shared"]}), "(ip_pool_id: is not a pool"),
    ];
    for (mode, settings, reason) in cases {
        let api = Sandbox::start("");
        api.set(settings);
        let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{}", two_listeners(mode)));
        let reply = relay.send(&Mail::new("kept")).expect("250").containing("will be sent later");
        let id = reply.containing(reason).queue_id();
        relay.wait_for_log(&["WARN", &id, reason]);
        for command in [&["queue", "list"][..], &["queue", "show", &id]] {
            assert!(relay.run(command).success().stdout.contains(reason));
        }
        let status = relay.run(&["status", "--check"]).failure().stdout;
        assert!(
            status.contains("not take 1 request for now") && !status.contains("about"),
            "{status}"
        );
        let reply = Smtp::open(relay.listeners[1]).send(&Mail::new("same sender")).expect("250");
        assert!(!reply.text.contains("later"), "{reply:?}");
        assert_eq!(api.subjects(), ["same sender"]);

        api.set(json!({"ip_pools": [], "refused_tags": []}));
        relay.run(&["queue", "flush"]).success();
        api.wait_for_subject("kept");
        assert_eq!(relay.settle(&api), ["kept", "same sender"]);
        assert_eq!(api.counters().replays, 0, "a key that Bird had refused was used again");
    }
}

#[test]
fn so_does_a_422_with_a_code_of_its_own_and_no_details() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 422, "code": "E04999", "param": "ip_pool_id"}));
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("kept")).expect("250").containing("E04999").containing("ip_pool_id");
    api.wait_for_subject("kept");
}

#[test]
fn the_wait_grows_and_a_flush_or_sighup_ends_it() {
    let api = api_without_the_pool("");
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{}", two_listeners("hold")));
    relay.send(&Mail::new("kept")).expect("250");
    // Without the flushes, ten tries would take half an hour.
    for tries in 1..10 {
        eventually("the next try", || relay.log_lines(&["WARN postponed"]).len() >= tries);
        relay.run(&["queue", "flush"]).success();
    }
    eventually("the last try", || relay.log_lines(&["WARN postponed"]).len() >= 10);
    api.set(json!({"ip_pools": [POOL]}));
    std::thread::sleep(ms(6000));
    assert_eq!(api.counters().messages, 0, "the wait is still as short as the first");
    relay.hang_up();
    api.wait_for_subject("kept");
}

#[test]
fn mail_that_waits_for_a_wrong_pool_goes_once_the_configuration_is_mended() {
    let api = api_without_the_pool("");
    let config = |pool| format!("{AWAIT_VERDICT}[[listener]]\nsend.ip_pool_id = '{pool}'");
    let mut relay = Relay::start(&api, &config(POOL));
    relay.send(&Mail::new("kept")).expect("250").containing("will be sent later");
    relay.reconfigure(&config("ipp_shared"));
    relay.hang_up();
    assert_eq!(api.wait_for_subject("kept").request["ip_pool_id"], "ipp_shared");
    assert_eq!(relay.settle(&api), ["kept"]);
}

#[test]
fn so_does_mail_whose_listener_has_moved_meanwhile() {
    let api = api_without_the_pool("");
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}[send]\nip_pool_id = '{POOL}'"));
    relay.send(&Mail::new("kept")).expect("250").containing("will be sent later");
    relay.reconfigure("send.ip_pool_id = 'ipp_shared'\n[[listener]]\naddress = '127.0.0.2:0'");
    relay.restart();
    assert_eq!(api.wait_for_subject("kept").request["ip_pool_id"], "ipp_shared");
}

#[test]
fn thousands_that_wait_leave_the_quota_and_the_batches_to_other_mail() {
    let api = api_without_the_pool("--window 1");
    let mut relay = Relay::start(&api, &format!("{NO_VERDICT}{}", two_listeners("queue")));
    // Each blind recipient is a request of its own.
    let blind: Vec<_> = (0..500).map(|n| format!("blind{n}@example.org")).collect();
    let blind: Vec<_> = blind.iter().map(String::as_str).collect();
    for _ in 0..4 {
        relay.send(&Mail::new("kept").envelope_to(&blind)).expect("250");
    }
    eventually("all to be tried", || {
        queue(&relay, "waiting").iter().filter(|entry| entry["error"].is_string()).count() == 2000
    });
    assert!(relay.terminate().success());
    api.reset();

    // At this quota, trying them all again would take over three minutes.
    api.set(json!({"quota": 100, "window": 10}));
    relay.reconfigure(&format!("{AWAIT_VERDICT}batch = true\n{}", two_listeners("hold")));
    relay.restart();
    eventually("a retry", || api.counters().status(422) > 0);
    let mut other = Smtp::open(relay.listeners[1]);
    for subject in numbered(20) {
        other.send(&Mail::new(&subject)).expect("250");
    }
    other.send(&Mail::new("wide").envelope_to(&blind[..300])).expect("250");
    api.wait_for(320);
    let attempts = api.attempts();
    let batches: Vec<_> = attempts.iter().filter(|request| request.endpoint == "batch").collect();
    assert!(!batches.is_empty() && batches.iter().all(|batch| batch.status == 202), "{batches:?}");
    assert_eq!(queue(&relay, "failed").len(), 0);

    drop(other);
    api.set(json!({"ip_pools": [POOL], "quota": 1_000_000, "window": 1}));
    relay.run(&["queue", "flush"]).success();
    api.wait_for(2320);
    assert_eq!(relay.settle(&api).len(), 2320);
}

#[test]
fn in_a_batch_such_mail_is_found_and_kept_whether_or_not_bird_names_it() {
    for cause in ["pool", "pool, named", "cap"] {
        let api = api_without_the_pool("--quota 0 --batch-quota 100 --window 1");
        api.set(json!({"batch_index": cause == "pool, named", "sender_caps": {CAPPED: 0}}));
        let config = |batch| format!("{NO_VERDICT}batch = {batch}\n{}", two_listeners("queue"));
        let mut relay = Relay::start(&api, &config(false));
        let subjects = numbered(60);
        for (number, subject) in subjects.iter().enumerate() {
            let (listener, mail) = match (number % 20, cause) {
                (7, "cap") => (1, Mail::new(subject).from(CAPPED)),
                (7, _) => (0, Mail::new(subject)),
                _ => (1, Mail::new(subject)),
            };
            Smtp::open(relay.listeners[listener]).send(&mail).expect("250");
        }
        assert!(relay.terminate().success());
        relay.reconfigure(&config(true));
        relay.restart();
        eventually("a batch", || api.counters().batches > 0);
        reopen(&api);
        api.wait_for(57);
        eventually("three to wait", || relay.log_lines(&["WARN postponed"]).len() >= 3);
        assert_eq!(queue(&relay, "failed").len(), 0, "{cause}");
        api.set(json!({"ip_pools": [], "sender_caps": {}}));
        relay.run(&["queue", "flush"]).success();
        api.wait_for(60);
        assert_eq!(relay.settle(&api), subjects, "{cause}");
    }
}

#[test]
fn one_senders_cap_holds_up_no_other_and_a_flush_tries_it_again() {
    let cases = [("hold", "E04010", json!(86_400)), ("queue", "E04067", json!(null))];
    for (mode, code, retry_after) in cases {
        let api = api_with_a_cap("--quota 100 --window 3600", 1);
        api.set(json!({"cap_code": code, "cap_retry_after": retry_after}));
        let config = format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = '{mode}'");
        let mut relay = Relay::start(&api, &config);
        relay.send(&Mail::new("first").from(CAPPED)).expect("250");
        for subject in ["over 1", "over 2"] {
            let reply = relay.send(&Mail::new(subject).from(CAPPED)).expect("250");
            let reply = reply.containing(code).containing("reached its cap");
            assert!(!reply.text.contains("quota"), "{reply:?}");
            relay.wait_for_log(&["WARN", &reply.queue_id(), code]);
        }
        let reply = relay.send(&Mail::new("other")).expect("250");
        assert!(!reply.text.contains("later"), "{reply:?}");
        assert_eq!(api.subjects(), ["first", "other"]);
        assert!(relay.run(&["queue", "list"]).success().stdout.contains(code));

        api.set(json!({"sender_caps": {}}));
        relay.run(&["queue", "flush"]).success();
        api.wait_for(4);
        assert_eq!(relay.settle(&api), ["first", "other", "over 1", "over 2"]);
    }
}

#[test]
fn under_refuse_capped_mail_gets_451_and_is_not_kept() {
    let api = api_with_a_cap("", 0);
    let config = format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = 'refuse'");
    let mut relay = Relay::start(&api, &config);
    let reply = relay.send(&Mail::new("over").from(CAPPED)).expect("451");
    let reply = reply.containing("E04010").containing("not kept");
    assert!(!reply.text.contains("quota"), "{reply:?}");
    relay.send(&Mail::new("other")).expect("250");
    api.set(json!({"sender_caps": {}}));
    relay.run(&["queue", "flush"]).success();
    assert_eq!(relay.settle(&api), ["other"]);
}

#[test]
fn a_cap_does_not_settle_an_earlier_attempt_that_had_no_clear_answer() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 500, "accept": true}));
    api.fault(json!({"kind": "status", "status": 429, "code": "E04015"}));
    let relay = Relay::start(&api, NO_VERDICT);
    relay.send(&Mail::new("once")).expect("250");
    relay.wait_for_log(&["INFO sent"]);
    let keys: BTreeSet<_> = api.attempts().into_iter().map(|request| request.key).collect();
    assert_eq!((api.counters().messages, api.counters().faults, keys.len()), (1, 2, 1));
}

#[test]
fn a_proxys_429_is_still_the_rate_limit() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "not_json", "status": 429, "retry_after": 600}));
    let relay = Relay::start(&api, AWAIT_VERDICT);
    for sender in ["a@example.com", "b@example.com"] {
        relay.send(&Mail::new("held").from(sender)).expect("452").containing("quota exhausted");
    }
    assert_eq!(api.counters().sends, 1);
}
