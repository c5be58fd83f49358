//! kill -9 and power cuts: nothing that was acknowledged is lost, and nothing is sent twice.

use std::collections::BTreeSet;

use crate::rounds::{self, next_segments};
use crate::volume::Volume;
use crate::*;

/// With `POWER_CUTS` set, which needs root and loop devices, most kills take the page cache too.
#[test]
fn kill_rounds() {
    let report = rounds::run(|| std::env::var_os("POWER_CUTS").map(|_| Volume::on_image(128)));
    assert!(report.audit.unanswered > 0 && report.replays > 0, "no kill met mail: {report:?}");
}

#[test]
fn the_first_start_may_be_killed_at_any_step() {
    let api = Sandbox::start("");
    for call in ["mkdir", "write", "pwrite64", "fsync", "fdatasync", "rename", "renameat"] {
        // The first write is the harness's own.
        for step in 1 + usize::from(call == "write").. {
            let mut relay = Relay::configure(&api.url, "").stopped();
            inject(&mut relay, call, &format!("signal=KILL:when={step}"), &[]);
            if starts(&mut relay) || relay.logs().contains("spool open") {
                break;
            }
            relay.set_wrapper(&[]);
            relay.restart();
            relay.send(&Mail::new(&format!("{call} {step}"))).expect("250");
        }
    }
    assert!(api.counters().messages > 10, "few starts were killed");
}

/// Kills a compaction at `call`, on the old segment or the new, with so many `copies` of its entry.
fn kill_compaction_at(call: &str, paths: fn(&Path) -> Vec<PathBuf>, copies: usize) {
    let api = Sandbox::start("");
    api.set(json!({"refused_recipients": ["stuck@example.org"]}));
    let mut relay = Relay::start(&api, QUEUEING);
    relay.send(&sized("stuck", 1).to(&["stuck@example.org"])).expect("250");
    relay.wait_for_log(&["WARN failed"]);
    relay.run(&["queue", "pause"]).success();
    let mut subjects = submit(&relay, "sent", 5, 10_000);
    relay.run(&["queue", "resume"]).success();
    api.wait_for(5);
    assert!(relay.terminate().success());

    let paths = paths(&relay.spool());
    inject(&mut relay, call, "signal=KILL", &paths);
    relay.spawn();
    assert_eq!(relay.wait_for_exit().code(), None);
    assert_eq!(segments_with(&relay.spool(), "belongs to stuck").len(), copies);
    relay.set_wrapper(&[]);
    relay.restart();
    eventually("sent mail to leave the disk", || {
        segments_with(&relay.spool(), "belongs to sent").is_empty()
    });
    reopen(&api);
    retry_all(&relay, "failed");
    subjects.push("stuck".into());
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn a_compaction_may_be_killed_before_its_copy() {
    kill_compaction_at(WRITES, next_segments, 1);
}

#[test]
fn a_compaction_may_be_killed_between_its_copy_and_its_sync() {
    kill_compaction_at("fdatasync", next_segments, 2);
}

#[test]
fn a_compaction_may_be_killed_after_its_commit() {
    kill_compaction_at("unlink", |spool| segments_with(spool, "belongs to stuck"), 2);
}

#[test]
fn held_mail_that_was_written_but_not_synced_is_sent_and_absorbs_the_retry() {
    let api = closed_api();
    let mut relay = Relay::start(&api, "[api]\nverdict_wait = '60s'");
    relay.send(&Mail::new("first")).expect("452");
    assert!(relay.terminate().success());
    let paths = next_segments(&relay.spool());
    inject(&mut relay, "fdatasync", "delay_enter=3s", &paths);
    let throttled = relay.log_lines(&["throttled"]).len();
    relay.restart();
    eventually("the quota to be known", || relay.log_lines(&["throttled"]).len() > throttled);
    let mail = Mail::new("unanswered");
    let mut smtp = relay.smtp();
    std::thread::scope(|scope| {
        scope.spawn(|| smtp.try_send(&mail).expect_err("no reply comes before the sync"));
        eventually("the write", || !segments_with(&relay.spool(), "unanswered").is_empty());
        relay.kill();
    });
    relay.set_wrapper(&[]);
    relay.restart();
    relay.send(&mail).expect("250").containing("already kept");
    reopen(&api);
    assert_eq!(relay.settle(&api), ["first", "unanswered"]);
}

#[test]
fn an_ambiguous_batch_goes_again_whole_after_batches_are_turned_off() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    let subjects = submit(&relay, "batched", 30, 100);
    assert!(relay.terminate().success());
    api.fault(json!({"kind": "hang", "accept": true, "endpoint": "batch"}));
    relay.reconfigure(&format!("{QUEUEING}batch = true"));
    relay.restart();
    api.wait_for(1);
    relay.reconfigure(QUEUEING);
    relay.kill();
    reopen(&api);
    relay.restart();
    eventually("the spool to empty", || segments(&relay.spool()).is_empty());
    assert_eq!(relay.settle(&api), subjects);
    let batches: Vec<_> = api.attempts().into_iter().filter(|r| r.endpoint == "batch").collect();
    assert!(batches.last().unwrap().replay);
    assert_eq!(batches.iter().map(|request| &request.key).collect::<BTreeSet<_>>().len(), 1);
}
