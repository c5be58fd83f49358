//! Mail that may have been sent is not doubled by a reload, a `queue retry` or a restart.

use crate::ambiguity::{jump, with_fake_clock};
use crate::*;

fn at(api: &Sandbox, toml: &str) -> String {
    format!("{toml}\nbase_url = '{}'", api.url)
}

/// An API that answers every batch with 500, and a relay with one batch open there.
fn with_open_batch(accept: bool) -> (Sandbox, Relay) {
    let api = closed_api();
    let mut relay = with_fake_clock(&api, QUEUEING);
    submit(&relay, "batched", 20, 100);
    assert!(relay.terminate().success());
    let fault = json!({
        "kind": "status", "status": 500, "endpoint": "batch", "accept": accept, "probability": 1
    });
    api.fault(fault);
    relay.reconfigure(&format!("{QUEUEING}batch = true"));
    relay.restart();
    relay.wait_for_log(&["no clear answer"]);
    reopen(&api);
    (api, relay)
}

/// Whatever the operator does, these `count` requests are neither looked for nor sent, while other
/// mail goes.
#[track_caller]
fn assert_wait_holds(relay: &mut Relay, api: &Sandbox, count: usize) {
    let (sent, reads) = (relay.settle(api), api.counters().reads);
    for commands in [&["retry --all", "flush"][..], &[]] {
        relay.restart();
        for command in commands {
            relay.run(&Vec::from_iter(["queue"].into_iter().chain(command.split(' ')))).success();
        }
        assert_eq!(relay.settle(api), sent);
        let waiting = listed(relay, "ambiguous");
        assert_eq!((waiting.len(), api.counters().reads), (count, reads));
        assert!(waiting.iter().all(|entry| entry["maybe_sent"] == true));
    }
}

#[test]
fn a_reload_to_another_account_parks_ambiguous_mail_and_moves_the_rest() {
    let [old, new] = [(); 2].map(|()| Sandbox::start(""));
    old.fault(json!({"kind": "status", "status": 500, "accept": true, "probability": 1}));
    let mut relay = Relay::start(&old, QUEUEING);
    let id = relay.send(&Mail::new("ambiguous")).expect("250").queue_id();
    relay.wait_for_log(&["no clear answer"]);
    relay.run(&["queue", "pause"]).success();
    relay.send(&Mail::new("never tried")).expect("250");
    relay.reconfigure(&at(&new, QUEUEING));
    relay.hang_up();
    relay.wait_for_log(&["reloaded"]);
    relay.run(&["queue", "resume"]).success();
    relay.wait_for_log(&["ERROR parked", &id, "another account"]);
    assert_eq!(relay.settle(&new), ["never tried"]);
    assert_eq!(old.subjects(), ["ambiguous"]);

    // Sending it there all the same is the operator's choice.
    relay.run(&["queue", "retry", &id]).success();
    relay.restart();
    assert_eq!(relay.settle(&new), ["ambiguous", "never tried"]);
}

#[test]
fn so_does_a_restart_with_another_key() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": true}));
    let mut relay = Relay::start(&api, QUEUEING);
    let id = relay.send(&Mail::new("ambiguous")).expect("250").queue_id();
    api.wait_for(1);
    relay.set_env("BIRD_API_KEY", Some("bk_us1_another".as_ref()));
    api.forget_keys();
    relay.restart();
    relay.wait_for_log(&["ERROR parked", &id, "another account"]);
    assert_eq!(relay.settle(&api), ["ambiguous"]);
}

#[test]
fn a_retry_of_a_parked_batch_keeps_the_wait_for_birds_list() {
    let (api, mut relay) = with_open_batch(true);
    // Bird has the batch, and a look-up would not show it yet.
    api.set(json!({"read_lag": 300}));
    relay.set_env("BIRD_API_KEY", Some("bk_us1_another".as_ref()));
    relay.restart();
    let parked = eventually("the batch to be parked", || {
        Some(listed(&relay, "parked").len()).filter(|count| *count > 1)
    });
    assert_wait_holds(&mut relay, &api, parked);
    assert_eq!(api.subjects().iter().filter(|it| it.starts_with("batched")).count(), 20);
}

#[test]
fn a_restart_after_a_batch_was_broken_up_keeps_that_wait() {
    let (api, mut relay) = with_open_batch(false);
    jump(&relay, "+3h");
    // An open batch goes on without batching, and the other mail stays out of new ones.
    relay.reconfigure(QUEUEING);
    relay.restart();
    // A batch is given up once its key is forgotten and it keeps failing while other mail goes.
    eventually("the batch to be broken up", || {
        relay.send(&Mail::new("other")).expect("250");
        relay.run(&["queue", "flush"]).success();
        !relay.log_lines(&["its messages go singly"]).is_empty()
    });
    let line = relay.wait_for_log(&["its messages go singly"]);
    let members = line.rsplit("requests=").next().unwrap().parse().unwrap();
    assert_wait_holds(&mut relay, &api, members);
}

#[test]
fn a_restart_does_not_repeat_a_slow_request_whose_lock_has_lapsed() {
    let api = Sandbox::start("--key-lock 0");
    api.fault(json!({"kind": "delay", "ms": 8000}));
    let mut relay = with_fake_clock(&api, QUEUEING);
    let id = relay.send(&Mail::new("slow")).expect("250").queue_id();
    eventually("the attempt", || listed(&relay, "sending").len() == 1);
    std::thread::sleep(crate::support::ms(500));
    relay.kill();
    // Of the 90 seconds that the request is given, 20 are left.
    jump(&relay, "+70");
    relay.restart();
    relay.run(&["queue", "flush"]).success();
    relay.wait_for_log(&["INFO sent", &id]);
    api.wait_for(1);
    eventually("the first request to end", || api.counters().faults == 1);
    assert_eq!(api.subjects(), ["slow"]);
}

#[test]
fn a_restart_after_a_reload_to_a_new_key_parks_nothing() {
    let api = Sandbox::start("");
    let config = format!("{QUEUEING}key_file = 'key'");
    let relay = Relay::configure(&api.url, &config).without_env("BIRD_API_KEY");
    let mut relay = relay.file("key", "bk_us1_old").start();
    let moved = Sandbox::start("");
    std::fs::write(relay.dir().join("key"), "bk_us1_new").unwrap();
    relay.reconfigure(&at(&moved, &config));
    relay.hang_up();
    relay.wait_for_log(&["reloaded"]);
    moved.fault(json!({"kind": "hang", "accept": true}));
    let id = relay.send(&Mail::new("ambiguous")).expect("250").queue_id();
    moved.wait_for(1);
    relay.restart();
    relay.wait_for_log(&["INFO sent", &id]);
    assert_eq!(moved.subjects(), ["ambiguous"]);
}
