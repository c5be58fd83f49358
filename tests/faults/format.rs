//! A spool of every released format stays readable, and one of a later format is left alone.
//!
//! `spool-1` and `spool-2` are never written again. A new format adds a sample of its own, which
//! `SAMPLE=tests/faults/spool-3 cargo test --test faults todays_format` writes.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use crate::damage::{edit, with_waiting_mail};
use crate::support::{repository, user};
use crate::*;

/// The samples grow older, so the history is kept for as long as it can be.
const CONFIG: &str = "[[listener]]\n[[listener]]\non_exhausted = 'queue'\n\
                      [api]\nverdict_wait = '0s'\nbatch = true\ntimeout = '10m'\n\
                      [history]\nkeep = '3650d'\n";

/// The same bytes in every run, so that a receipt from the sample knows it.
fn letter(subject: &str) -> Mail {
    Mail::new(subject).header("Message-ID", &format!("<{}@example.com>", subject.replace(' ', ".")))
}

/// Without a Date, a receipt lapses 15 minutes after the send. Only those of format 1 do not.
fn dated(subject: &str) -> Mail {
    letter(subject).header("Date", "Mon, 28 Dec 2026 09:00:00 +0000")
}

fn keyed() -> Mail {
    letter("held by key").header("X-Bird-Idempotency-Key", "order-17")
}

fn refused() -> Mail {
    letter("held and refused").from("app@unverified.example.com")
}

fn as_shop(relay: &Relay, mail: &Mail) -> support::Reply {
    let mut smtp = relay.smtp();
    smtp.login("shop", "secret").expect("235");
    smtp.send(mail)
}

fn configured(api: &Sandbox) -> Relay {
    Relay::configure(&api.url, &format!("{CONFIG}{}", user("shop", "secret"))).stopped()
}

/// Writes a spool with mail in every state, and beside it the requests that are in doubt.
fn write_sample(sample: &Path) {
    let api = Sandbox::start("--quota 0 --batch-quota 0 --window 1");
    let mut relay = configured(&api);
    relay.restart();
    let queue = |relay: &Relay, mail: &Mail| {
        support::Smtp::open(relay.listeners[1]).send(mail).expect("250").queue_id()
    };
    let exhaust = |relay: &Relay, mail: &Mail| {
        let id = queue(relay, mail);
        relay.wait_for_log(&["throttled", &id]);
        id
    };
    exhaust(&relay, &letter("sent"));
    relay.send(&dated("held and sent")).expect("452");
    relay.send(&refused()).expect("452");
    reopen(&api);
    api.wait_for(2);
    relay.wait_for_log(&["WARN failed"]);
    api.fault(json!({"kind": "status", "status": 409, "code": "E01005"}));
    relay.wait_for_log(&["ERROR parked", &queue(&relay, &letter("parked"))]);
    // So that some of the index is in sled, and the rest only in the log.
    assert!(relay.terminate().success());
    relay.restart();

    api.fault(json!({"kind": "hang", "accept": true}));
    let single = queue(&relay, &letter("ambiguous"));
    api.wait_for(3);
    api.set(json!({"quota": 0}));
    let first = exhaust(&relay, &letter("batched 0"));
    let batch = [first, queue(&relay, &letter("batched 1")), queue(&relay, &letter("batched 2"))];
    api.fault(json!({"kind": "hang", "accept": true, "endpoint": "batch"}));
    api.set(json!({"batch_quota": 100}));
    api.wait_for(6);
    api.set(json!({"batch_quota": 0}));

    queue(&relay, &letter("waiting").envelope_to(&["a@example.org", "b@example.org"]));
    relay.send(&letter("held")).expect("452");
    as_shop(&relay, &keyed()).expect("452");
    relay.run(&["queue", "pause"]).success();
    eventually("only the hung requests to be open", || listed(&relay, "sending").len() == 4);
    // Its commit takes with it all that came before.
    queue(&relay, &letter("waiting too"));

    let export =
        |id: &String| relay.run(&["queue", "export", id]).success().stdout.trim().to_owned();
    let hung = |request: support::Request| request.key.filter(|_| request.status == 0);
    let keys: Vec<_> = api.attempts().into_iter().filter_map(hung).collect();
    let batch = format!("{{\"messages\":[{}]}}", batch.each_ref().map(export).join(","));
    let in_doubt = json!([["messages", keys[0], export(&single)], ["batches", keys[1], batch]]);
    relay.kill();
    std::fs::create_dir_all(sample).unwrap();
    std::fs::write(sample.join("in-doubt.json"), format!("{in_doubt:#}\n")).unwrap();
    copy(&relay.spool(), &sample.join("spool"));
}

/// Bird has the requests that are in doubt, and cannot be asked: only the same key on the same
/// bytes keeps them from going twice.
fn api_that_remembers(sample: &Path) -> Sandbox {
    let api = Sandbox::start("");
    let in_doubt = std::fs::read(sample.join("in-doubt.json")).unwrap();
    for [path, key, body] in serde_json::from_slice::<Vec<[String; 3]>>(&in_doubt).unwrap() {
        let request = api.api(reqwest::Method::POST, &format!("/v1/email/{path}"));
        let request = request.header("content-type", "application/json");
        assert_eq!(request.header("idempotency-key", key).body(body).send().unwrap().status(), 202);
    }
    api.set(json!({"reads_forbidden": true}));
    api
}

fn subjects_in(relay: &Relay, state: &str) -> Vec<Value> {
    listed(relay, state).iter().map(|entry| entry["subject"].clone()).collect()
}

const IN_DOUBT: [&str; 4] = ["ambiguous", "batched 0", "batched 1", "batched 2"];
const UNSENT: [&str; 5] = ["held", "held by key", "waiting", "waiting", "waiting too"];

fn open_and_drain(sample: &Path, held_and_sent: &Mail) {
    let api = api_that_remembers(sample);
    let mut relay = configured(&api);
    copy(&sample.join("spool"), &relay.spool());
    relay.restart();
    assert_eq!(subjects_in(&relay, "ambiguous"), IN_DOUBT);
    assert_eq!(subjects_in(&relay, "held"), UNSENT[..2]);
    assert_eq!(subjects_in(&relay, "waiting"), UNSENT[2..]);
    assert_eq!(subjects_in(&relay, "failed"), ["held and refused"]);
    assert_eq!(subjects_in(&relay, "parked"), ["parked"]);
    assert_eq!(subjects_in(&relay, "sent"), ["sent", "held and sent"]);

    relay.send(&letter("held")).expect("250").containing("already kept");
    relay.send(held_and_sent).expect("250").containing("already kept");
    as_shop(&relay, &keyed()).expect("250").containing("already kept");
    relay.send(&refused()).expect("554").containing("E04006");

    relay.run(&["queue", "resume"]).success();
    eventually("the queue to drain", || {
        listed(&relay, "waiting,held,sending,ambiguous").is_empty()
    });
    assert_eq!(api.subjects(), [&IN_DOUBT[..], &UNSENT].concat());
    assert_eq!(api.counters().replays, 2);
    api.set(json!({"domains": ["example.com", "unverified.example.com"]}));
    retry_all(&relay, "failed,parked");
    eventually("the spool to empty", || segments(&relay.spool()).is_empty());
    assert_eq!(api.counters().messages, 11);
}

#[test]
fn the_sample_of_format_1_opens_and_drains() {
    open_and_drain(&repository("tests/faults/spool-1"), &letter("held and sent"));
}

#[test]
fn the_sample_of_format_2_opens_and_drains() {
    open_and_drain(&repository("tests/faults/spool-2"), &dated("held and sent"));
}

#[test]
fn the_sample_of_format_1_can_be_rebuilt_from_its_segments() {
    rebuild_and_drain("tests/faults/spool-1/spool");
}

#[test]
fn the_sample_of_format_2_can_be_rebuilt_from_its_segments() {
    rebuild_and_drain("tests/faults/spool-2/spool");
}

fn rebuild_and_drain(spool: &str) {
    let api = Sandbox::start("");
    let mut relay = configured(&api);
    copy(&repository(spool), &relay.spool());
    std::fs::remove_dir_all(relay.spool().join("sled")).unwrap();
    relay.run(&["queue", "recover"]).success();
    assert_eq!(subjects_in(&relay, "parked"), [&["parked"][..], &IN_DOUBT].concat());
    relay.restart();
    assert_eq!(relay.settle(&api), UNSENT);
}

#[test]
fn a_sample_of_todays_format_opens_and_drains() {
    let scratch = tempfile::tempdir().unwrap();
    let sample = std::env::var("SAMPLE").map_or(scratch.path().into(), |path| repository(&path));
    write_sample(&sample);
    open_and_drain(&sample, &dated("held and sent"));
}

/// The time of the last change to each file and folder, and to their modes.
fn changes(path: &Path) -> BTreeMap<PathBuf, (i64, i64)> {
    let file = path.metadata().unwrap();
    let own = (path.to_owned(), (file.ctime(), file.ctime_nsec()));
    files(path).iter().flat_map(|file| changes(file)).chain([own]).collect()
}

#[test]
fn a_newer_format_is_refused_untouched_by_every_command() {
    let api = Sandbox::start("");
    let (relay, _) = with_waiting_mail(&api, 3);
    let label = "format = 3\npurpose = { something = 'new' }\n";
    edit(&relay.spool().join("FORMAT"), |bytes| *bytes = label.into());
    let before = changes(&relay.spool());
    for command in ["serve", "status", "queue list", "queue pause", "queue recover --force"] {
        let refusal = relay.run(&Vec::from_iter(command.split(' '))).failure().stderr;
        assert!(refusal.contains("it has format 3") && refusal.contains("newer"), "{refusal}");
        assert_eq!(changes(&relay.spool()), before, "{command}");
    }
    assert_eq!(api.counters().sends, 0);
}
