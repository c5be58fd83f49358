//! `queue recover` rebuilds a destroyed index from the segments.

use crate::damage::{edit, spoil, with_waiting_mail};
use crate::*;

fn destroy_index(relay: &mut Relay) {
    relay.kill();
    std::fs::remove_dir_all(relay.spool().join("sled")).unwrap();
}

#[track_caller]
fn expect_advice_to_recover(relay: &Relay) {
    let before = segments(&relay.spool());
    let refusal = relay.run(&["serve"]).failure().stderr;
    assert!(refusal.contains("bird-relay queue recover"), "{refusal}");
    assert_eq!(segments(&relay.spool()), before);
}

#[test]
fn waiting_mail_is_sent_failures_stay_and_what_may_have_gone_is_parked() {
    let api = Sandbox::start("--window 1");
    let mut relay = Relay::start(&api, "[api]\nverdict_wait = '0s'");
    let failed = Mail::new("failed").from("app@unverified.example.com");
    let failed = relay.send(&failed).queue_id();
    relay.wait_for_log(&["WARN failed", &failed]);
    let sent = relay.send(&Mail::new("sent")).queue_id();
    relay.wait_for_log(&["INFO sent", &sent]);
    api.fault(json!({"kind": "hang", "accept": true}));
    let ambiguous = relay.send(&Mail::new("ambiguous")).queue_id();
    api.wait_for(2);
    api.set(json!({"quota": 0}));
    relay.send(&Mail::new("waiting").envelope_to(&["a@example.org", "b@example.org"]));
    relay.wait_for_log(&["throttled"]);
    let held = Mail::new("held");
    relay.send(&held).expect("452").containing("; kept as");
    relay.run(&["queue", "pause"]).success();
    eventually("one request under way", || listed(&relay, "sending").len() == 1);
    // Its commit takes with it all that came before.
    relay.send(&Mail::new("waiting too")).expect("250");

    destroy_index(&mut relay);
    expect_advice_to_recover(&relay);
    relay.run(&["queue", "recover"]).success();
    relay.restart();
    let ids = |state| -> Vec<_> { listed(&relay, state).iter().map(|e| e["id"].clone()).collect() };
    assert_eq!(ids("parked"), [ambiguous.as_str()]);
    assert!(ids("failed").contains(&failed.as_str().into()));
    relay.send(&held).expect("250").containing("already kept");
    reopen(&api);
    // Bird has forgotten the key, so only the look-up can keep the retry from doubling it.
    api.forget_keys();
    relay.run(&["queue", "retry", &ambiguous]).success();
    let all = ["ambiguous", "held", "sent", "waiting", "waiting", "waiting too"];
    assert_eq!(relay.settle(&api), all);
}

#[test]
fn the_members_of_an_open_batch_are_parked_and_then_found_at_bird() {
    let api = closed_api();
    let (mut relay, subjects) = with_waiting_mail(&api, 20);
    api.fault(json!({"kind": "hang", "accept": true, "endpoint": "batch"}));
    relay.reconfigure(&format!("{QUEUEING}batch = true"));
    relay.restart();
    let batched = api.wait_for(1).len();
    destroy_index(&mut relay);
    relay.run(&["queue", "recover"]).success();
    assert!(listed(&relay, "parked").len() >= batched);
    reopen(&api);
    retry_all(&relay, "parked");
    relay.restart();
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn a_recovery_that_is_killed_can_be_run_again() {
    let api = Sandbox::start("");
    let (mut relay, subjects) = with_waiting_mail(&api, 5);
    destroy_index(&mut relay);
    let mut strace = support::command("strace");
    strace.args(["-f", "-o", "/dev/null", "-e", "inject=fdatasync:signal=KILL", support::BINARY]);
    support::run(strace.args(["queue", "recover", "--config"]).arg(relay.config_path())).failure();
    expect_advice_to_recover(&relay);
    relay.run(&["queue", "recover"]).success();
    relay.restart();
    assert_eq!(relay.settle(&api), subjects);
}

/// Damage may have taken the change that began an attempt, so nothing beside it is known to be unsent.
#[test]
fn mail_beside_damage_is_parked() {
    let api = Sandbox::start("");
    let (mut relay, mut subjects) = with_waiting_mail(&api, 5);
    spoil(&segments(&relay.spool())[0], "belongs to kept 0004");
    destroy_index(&mut relay);
    relay.run(&["queue", "recover"]).success();
    assert_eq!(listed(&relay, "parked").len(), 5);
    retry_all(&relay, "parked");
    relay.restart();
    subjects.pop();
    assert_eq!(relay.settle(&api), subjects);
    relay.wait_for_log(&["ERROR damaged"]);
}

#[test]
fn a_segment_that_recovery_cannot_read_is_kept() {
    let api = Sandbox::start("");
    let (mut relay, _) = with_waiting_mail(&api, 2);
    let segment = segments(&relay.spool()).remove(0);
    edit(&segment, |bytes| bytes.retain(u8::is_ascii));
    let damaged = std::fs::read(&segment).unwrap();
    destroy_index(&mut relay);
    relay.run(&["queue", "recover"]);
    relay.restart();
    assert_eq!(relay.settle(&api), [""; 0]);
    let aside = relay.spool().join("damaged").join(segment.file_name().unwrap());
    assert!(std::fs::read(aside).unwrap() == damaged);
}
