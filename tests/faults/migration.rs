//! The sample of format 1 is migrated whole, whichever step meets a kill or a full disk.
//!
//! `format.rs` shows that an undisturbed migration keeps the keys, bytes and receipts. Here every
//! disturbed one must end with just the same contents.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use bird_relay::queue::{Reader, Request, RequestId};

use crate::support::repository;
use crate::volume::Volume;
use crate::*;

const CALLS: &str = "/^(mkdir|rename|unlink|rmdir|f(data)?sync|p?write|ftruncate|fallocate)";

fn sample() -> PathBuf {
    repository("tests/faults/spool-1/spool")
}

fn with_sample(api: &Sandbox) -> Relay {
    let relay = Relay::configure(&api.url, "").stopped();
    copy(&sample(), &relay.spool());
    relay
}

/// Every request with its state and key, its manifest and its payload; every receipt; the history.
fn contents(spool: &Path) -> Vec<String> {
    let reader = Reader(Arc::new(index::open(spool).0));
    let describe = |mut request: Request| {
        let entry = reader.entry(&request).unwrap();
        // A relay that got as far as its chores may have moved the entry.
        request.place = Default::default();
        format!("{request:?} {entry:?}")
    };
    let requests = reader.requests(RequestId::ALL, usize::MAX).unwrap();
    let receipts = reader.receipts(None, usize::MAX).unwrap();
    let history = reader.finished(RequestId::ALL, usize::MAX).unwrap();
    assert_eq!((requests.len(), receipts.len(), history.len()), (11, 4, 2));
    let rest = [format!("{receipts:?}"), format!("{history:?}")];
    requests.into_iter().map(describe).chain(rest).collect()
}

/// What an undisturbed migration makes, and how often one thread makes each call that changes a file.
fn undisturbed(api: &Sandbox) -> (Vec<String>, HashMap<String, usize>) {
    let mut relay = with_sample(api);
    let calls = format!("trace={CALLS},bind");
    relay.set_wrapper(&["strace", "-f", "-o", "trace", "-e", &calls]);
    relay.restart();
    assert!(relay.terminate().success());
    let trace = std::fs::read_to_string(relay.dir().join("trace")).unwrap();
    let (mut by_thread, mut most) = (HashMap::new(), HashMap::new());
    // The first socket is bound once the spool is open.
    for line in trace.lines().take_while(|line| !line.contains("control")) {
        let (thread, call) = line.split_once(' ').unwrap();
        let Some((name, _)) = call.trim_start().split_once('(') else { continue };
        if name != "bind" && !name.contains(' ') {
            let count = by_thread.entry((thread, name)).or_insert(0);
            *count += 1;
            most.insert(name.to_owned(), most.get(name).copied().unwrap_or(0).max(*count));
        }
    }
    (contents(&relay.spool()), most)
}

fn is_of_format_1(spool: &Path) -> bool {
    std::fs::read_to_string(spool.join("FORMAT")).unwrap().contains("format = 1")
}

/// Until the label changes, the older release must find its mail as it left it.
fn assert_old_files_are_whole(spool: &Path) {
    for file in ["FORMAT", "sled/journal", "segments/000000000002.seg"] {
        let [now, before] = [spool, &sample()].map(|it| std::fs::read(it.join(file)).unwrap());
        assert!(now == before, "{file} has changed");
    }
    assert_eq!(segments(spool).len(), 1);
}

fn assert_next_start_migrates(relay: &mut Relay, spool: &Path, wanted: &[String]) {
    relay.set_wrapper(&[]);
    relay.restart();
    relay.kill();
    assert!(!spool.join("format-2").exists() && !spool.join("damaged").exists());
    assert_eq!(contents(spool), wanted);
    assert_eq!(relay.log_lines(&["queue recover"]), [""; 0]);
}

fn at_every_step(fault: &str) {
    let api = Sandbox::start("");
    let (wanted, calls) = undisturbed(&api);
    let (mut before_the_label, mut after_it) = (0, 0);
    for (call, count) in calls {
        // The first write is the harness's own.
        for step in 1 + usize::from(call == "write")..=count {
            println!("{fault} at {call} {step} of {count}");
            let mut relay = with_sample(&api);
            let spool = relay.spool();
            inject(&mut relay, &call, &format!("{fault}:when={step}"), &[]);
            relay.spawn();
            // The fault may take a line of the log, so that cannot tell.
            eventually("an exit or a start", || {
                !relay.is_running() || spool.join("control").exists()
            });
            let has_stopped = !relay.is_running();
            relay.kill();
            if is_of_format_1(&spool) {
                assert_old_files_are_whole(&spool);
                before_the_label += 1;
            } else {
                assert_eq!(relay.log_lines(&["is unchanged"]), [""; 0]);
                after_it += usize::from(has_stopped);
            }
            assert_next_start_migrates(&mut relay, &spool, &wanted);
        }
    }
    assert!(before_the_label > 20 && after_it > 10, "{before_the_label} and {after_it} steps");
    assert_eq!(api.counters().sends + api.counters().batches, 0, "the pause was lost");
}

#[test]
fn a_kill_at_any_step_loses_nothing() {
    at_every_step("signal=KILL");
}

#[test]
fn a_lack_of_space_at_any_step_loses_nothing() {
    at_every_step("error=ENOSPC");
}

#[test]
fn on_a_full_disk_it_says_so_and_gives_the_room_back_until_there_is_enough() {
    let (api, volume) = (Sandbox::start(""), Volume::in_memory(4));
    let (wanted, spool) = (undisturbed(&api).0, volume.path().join("spool"));
    copy(&sample(), &spool);
    let mut relay = Relay::configure(&api.url, &format!("[spool]\npath = {spool:?}")).stopped();
    let mut ballast = std::fs::File::create(volume.path().join("ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}
    while !starts(&mut relay) && is_of_format_1(&spool) {
        assert_old_files_are_whole(&spool);
        assert!(!spool.join("format-2").exists());
        ballast.set_len(ballast.metadata().unwrap().len() - 4096).unwrap();
    }
    assert!(relay.log_lines(&["could not be migrated", "No space left"]).len() > 2);
    ballast.set_len(0).unwrap();
    assert_next_start_migrates(&mut relay, &spool, &wanted);
}
