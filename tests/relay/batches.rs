//! A backlog leaves through the batch endpoint: each message once, whatever becomes of a batch.

use serde_json::json;

use crate::support::{Mail, Relay, Request, Sandbox, eventually};
use crate::{NO_VERDICT, numbered};

const QUEUE: &str = "[[listener]]\non_exhausted = 'queue'\n";

fn config(batch: bool) -> String {
    format!("{NO_VERDICT}batch = {batch}\n{QUEUE}")
}

/// A stopped relay with `count` messages waiting, and an API that takes batches but no single send.
fn backlog(count: usize, recipient: impl Fn(usize) -> &'static str) -> (Sandbox, Relay) {
    let api = Sandbox::start("--quota 0 --batch-quota 100 --window 1");
    let mut relay = Relay::start(&api, &config(false));
    let mut client = relay.smtp();
    for (n, subject) in numbered(count).iter().enumerate() {
        client.send(&Mail::new(subject).to(&[recipient(n)])).expect("250");
    }
    drop(client);
    assert!(relay.terminate().success());
    assert_eq!(api.counters().batches, 0, "batches are off unless asked for");
    relay.reconfigure(&config(true));
    (api, relay)
}

fn batches(api: &Sandbox) -> Vec<Request> {
    api.attempts().into_iter().filter(|request| request.endpoint == "batch").collect()
}

fn settle(relay: &mut Relay, api: &Sandbox, count: usize) -> Vec<String> {
    api.set(json!({"quota": 1000}));
    api.wait_for(count);
    relay.settle(api)
}

#[test]
fn a_backlog_goes_in_full_batches_and_admitted_mail_singly() {
    let (api, mut relay) = backlog(250, |_| "user@example.org");
    relay.restart();
    api.wait_for(250);
    let mut sizes: Vec<_> = batches(&api).iter().map(|batch| batch.accepted).collect();
    sizes.sort_unstable();
    assert_eq!(sizes[1..], [100, 100]);
    assert_eq!(settle(&mut relay, &api, 250), numbered(250));
    relay.restart();
    relay.send(&Mail::new("admitted")).expect("250");
    assert!(!api.wait_for(251).last().unwrap().batch);
}

#[test]
fn a_bad_item_fails_alone_whether_or_not_bird_names_it() {
    for named in [true, false] {
        let (api, mut relay) =
            backlog(100, |n| if n == 61 { "bad@example.org" } else { "a@b.org" });
        api.set(json!({"refused_recipients": ["bad@example.org"]}));
        api.set(json!({"batch_index": named, "recipient_index": named}));
        relay.restart();
        api.wait_for(90);
        api.set(json!({"quota": 1000}));
        relay.wait_for_log(&["failed", "E04011"]);
        let mut good = numbered(100);
        good.remove(61);
        assert_eq!(settle(&mut relay, &api, 99), good);
        // Each halving of 100 costs at most two batches: the bad half, and the other.
        let spent = batches(&api).len();
        assert!(spent <= if named { 2 } else { 14 }, "{spent} batches");
    }
}

#[test]
fn a_batch_in_doubt_keeps_its_key_across_a_crash_and_turning_batches_off() {
    let (api, mut relay) = backlog(60, |_| "user@example.org");
    api.fault(json!({"kind": "hang", "accept": true, "endpoint": "batch"}));
    relay.restart();
    let taken = api.wait_for(59).len();
    relay.kill();
    relay.reconfigure(&config(false));
    relay.restart();
    let replay = eventually("a replay", || batches(&api).into_iter().find(|batch| batch.replay));
    assert_eq!(replay.key, batches(&api)[0].key);
    eventually("the batch to be settled", || relay.log_lines(&["sent", "em_"]).len() >= taken);
    assert_eq!(settle(&mut relay, &api, 60), numbered(60));
}

#[test]
fn without_the_endpoint_the_backlog_goes_singly_and_the_log_says_so() {
    let (api, mut relay) = backlog(40, |_| "user@example.org");
    api.set(json!({"batch_unavailable": true}));
    relay.restart();
    relay.wait_for_log(&["batches are unavailable", "single sends"]);
    assert_eq!(settle(&mut relay, &api, 40), numbered(40));
    assert_eq!(batches(&api).len(), 1);
}

#[test]
fn large_messages_are_batched_within_birds_size_limit() {
    let api = Sandbox::start("--quota 0 --batch-quota 100 --window 1");
    let mut relay = Relay::start(&api, &config(false));
    let body = format!("{}\r\n", "x".repeat(98)).repeat(4_500);
    for subject in numbered(50) {
        relay.send(&Mail::new(&subject).body(&body)).expect("250");
    }
    assert!(relay.terminate().success());
    relay.reconfigure(&config(true));
    relay.restart();
    eventually("most to arrive", || api.counters().messages >= 40);
    assert_eq!(settle(&mut relay, &api, 50), numbered(50));
    assert!(batches(&api).iter().all(|batch| batch.status == 202));
}
