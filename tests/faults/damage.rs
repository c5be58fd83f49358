//! Damage to the spool's files costs the mail that it hit and no more, and is never silent.

use std::collections::BTreeSet;

use crate::*;

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(file).unwrap();
    change(&mut bytes);
    std::fs::write(file, bytes).unwrap();
}

/// Flips a bit where `text` first stands.
pub fn spoil(file: &Path, text: &str) {
    edit(file, |bytes| {
        let at = memchr::memmem::find(bytes, text.as_bytes()).unwrap();
        bytes[at] ^= 1;
    });
}

/// A stopped relay with mail that has never been attempted.
pub fn with_waiting_mail(api: &Sandbox, count: usize) -> (Relay, Vec<String>) {
    let mut relay = Relay::start(api, QUEUEING);
    relay.run(&["queue", "pause"]).success();
    let subjects = submit(&relay, "kept", count, 1000);
    assert!(relay.terminate().success());
    relay.run(&["queue", "resume"]).success();
    (relay, subjects)
}

#[test]
fn a_damaged_entry_is_set_aside_and_reported_and_the_rest_drains() {
    for batch in [false, true] {
        let api = Sandbox::start(if batch { "--quota 2 --window 1" } else { "" });
        let (mut relay, mut subjects) = with_waiting_mail(&api, 20);
        let segment = &segments(&relay.spool())[0];
        // The envelope of one, and the content of another.
        spoil(segment, "kept 0012");
        spoil(segment, "belongs to kept 0015");
        subjects.retain(|subject| !["kept 0012", "kept 0015"].contains(&subject.as_str()));
        let notices = "[notices]\nfrom = 'relay@example.com'\npostmaster = 'ops@example.com'";
        relay.reconfigure(&format!("{QUEUEING}batch = {batch}\n{notices}\ninterval = '1s'"));
        relay.restart();
        eventually("two failures", || listed(&relay, "failed").len() == 2);
        for entry in listed(&relay, "failed") {
            let id = entry["id"].as_str().unwrap();
            relay.wait_for_log(&["ERROR damaged", id, "checksum"]);
            eventually("a notice", || api.messages().iter().any(|m| m.text().contains(id)));
            assert!(relay.run(&["queue", "show", id]).success().stdout.contains("damaged"));
            relay.run(&["queue", "delete", id]).success();
        }
        eventually("the spool to empty", || segments(&relay.spool()).is_empty());
        assert_eq!(api.subjects().iter().filter(|s| s.starts_with("kept")).count(), 18);
        assert!(api.subjects().ends_with(&subjects));
        let aside = relay.spool().join("damaged").join(segment.file_name().unwrap());
        spoil(&aside, "belongs to kept 0012");
    }
}

#[test]
fn a_segment_that_is_cut_short_or_missing_fails_only_its_own_mail() {
    let api = Sandbox::start("");
    let (mut relay, subjects) = with_waiting_mail(&api, 10);
    relay.run(&["queue", "pause"]).success();
    relay.restart();
    submit(&relay, "missing", 2, 100);
    relay.terminate();
    let [first, second] =
        ["kept", "missing"].map(|name| segments_with(&relay.spool(), name).remove(0));
    assert_ne!(first, second);
    edit(&first, |bytes| {
        bytes.truncate(memchr::memmem::find(bytes, b"belongs to kept 0007").unwrap());
    });
    std::fs::remove_file(second).unwrap();
    relay.restart();
    relay.run(&["queue", "resume"]).success();
    eventually("five failures", || listed(&relay, "failed").len() == 5);
    assert_eq!(relay.settle(&api), subjects[..7]);
}

/// sled takes damage for the end of its log, and so may come back as it was long ago.
#[test]
fn an_index_that_falls_back_in_time_loses_nothing() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, QUEUEING);
    relay.terminate();
    let [index, old] = [relay.spool().join("sled"), relay.dir().join("old")];
    copy(&index, &old);
    relay.restart();
    submit(&relay, "sent", 1, 50_000);
    api.wait_for(1);
    relay.run(&["queue", "pause"]).success();
    let mut subjects = submit(&relay, "a moved message", 1, 100);
    // After this start, the older message is compacted to behind the newer.
    relay.restart();
    let first = segments(&relay.spool()).remove(0);
    subjects.extend(submit(&relay, "a newer message", 1, 100));
    relay.restart();
    eventually("a compaction", || !first.exists());
    relay.terminate();
    std::fs::remove_dir_all(&index).unwrap();
    copy(&old, &index);
    // The commits that it lacks went with their segment.
    assert!(!starts(&mut relay));
    relay.wait_for_log(&["bird-relay queue recover"]);
    relay.run(&["queue", "recover"]).success();
    relay.restart();
    subjects.push("sent 0000".into());
    assert_eq!(relay.settle(&api), subjects);
}

/// Whatever sled makes of it, the relay either sends all or stops and names the remedy.
#[test]
fn damage_anywhere_in_the_index_loses_nothing() {
    let api = Sandbox::start("");
    let (mut relay, mut subjects) = with_waiting_mail(&api, 100);
    relay.run(&["queue", "pause"]).success();
    relay.restart();
    subjects.extend(submit(&relay, "later", 100, 100));
    api.set(json!({"revoked": 401}));
    relay.run(&["queue", "resume"]).success();
    relay.terminate();
    assert_eq!(api.counters().messages, 0);
    reopen(&api);
    let (spool, whole) = (relay.spool(), relay.dir().join("whole"));
    copy(&spool, &whole);
    let rounds = std::env::var("ROUNDS").map_or(10, |n| n.parse().unwrap());
    for round in 0..rounds {
        api.reset();
        std::fs::remove_dir_all(&spool).unwrap();
        copy(&whole, &spool);
        let snapshot = files(&spool.join("sled")).pop().unwrap();
        let conf = spool.join("sled/conf");
        let db = spool.join("sled/db");
        let bytes = std::fs::read(&db).unwrap();
        let used: Vec<_> = (0..bytes.len()).filter(|at| ![0, 1].contains(&bytes[*at])).collect();
        let at = used[fastrand::usize(..used.len())];
        println!("round {round}, byte {at}");
        match round % 10 {
            0 => std::fs::remove_file(snapshot).unwrap(),
            1 => edit(&snapshot, |bytes| bytes[20] ^= 1),
            2 => edit(&conf, |bytes| bytes.fill(b'x')),
            3 | 4 => edit(&db, |bytes| bytes.truncate(at)),
            5 | 6 => {
                edit(&db, |bytes| bytes[at & !4095..].iter_mut().take(4096).for_each(|b| *b = 0))
            }
            _ => edit(&db, |bytes| bytes[at] ^= 0x10),
        }
        let advised = |relay: &Relay| relay.log_lines(&["bird-relay queue recover"]).len();
        let before = advised(&relay);
        starts(&mut relay);
        if relay.is_running() {
            relay.run(&["queue", "resume"]);
        }
        eventually("an end", || !relay.is_running() || segments(&spool).is_empty());
        if !relay.is_running() {
            assert!(advised(&relay) > before, "it stopped, and named no remedy");
            relay.run(&["queue", "recover"]).success();
            relay.restart();
            retry_all(&relay, "parked");
            eventually("the spool to empty", || segments(&spool).is_empty());
        }
        relay.kill();
        let sent = BTreeSet::from_iter(api.subjects());
        let lost: Vec<_> = subjects.iter().filter(|subject| !sent.contains(*subject)).collect();
        assert!(lost.is_empty() && api.counters().messages == subjects.len(), "lost: {lost:?}");
    }
}
