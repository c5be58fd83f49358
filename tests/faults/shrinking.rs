//! The index gives disk back by a fresh copy, and no row is lost on the way.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bird_relay::spool::{Changes, Directory, Disk, Purpose, Store, Tree};

use crate::damage::with_waiting_mail;
use crate::*;

/// A copy of a small index is well under this.
const SMALL: u64 = 8 << 20;

fn open(spool: &Path) -> Disk {
    // Another test's child may hold a copy of the lock, between its fork and its exec.
    Disk::open(eventually("the spool's lock", || Directory::lock(spool, Purpose::Bird).ok()))
        .unwrap()
}

fn file_bytes(spool: &Path) -> u64 {
    spool.join("sled/db").metadata().unwrap().len()
}

fn key(number: u32) -> Vec<u8> {
    [&b"z"[..], &number.to_be_bytes()].concat()
}

/// Leaves the index of a stopped relay with the same rows, in a file that is mostly waste.
pub fn make_a_copy_due(spool: &Path) {
    let disk = open(spool);
    for value in [Some(vec![7; 5000]), None] {
        disk.write_index(&(0..2400).map(|number| (key(number), value.clone())).collect()).unwrap();
    }
    assert!(file_bytes(spool) > SMALL);
}

pub fn wait_for_the_copy(spool: &Path) {
    eventually("a small index", || file_bytes(spool) < SMALL && !spool.join("sled-copy").exists());
}

/// Every hundredth row lasts, as receipts do among the rows of mail that passes through.
#[test]
fn the_file_keeps_to_the_size_of_its_rows_and_a_reader_misses_none_meanwhile() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(4));
    let (disk, done) = (open(folder.path()), AtomicBool::new(false));
    let lasting = Vec::from_iter((0..6000).step_by(100).map(key));
    let mut map = BTreeMap::from_iter(lasting.iter().map(|key| (key.clone(), b"lasts".to_vec())));
    let all = |disk: &Disk| Vec::from_iter(disk.scan(b"z", b"{").map(Result::unwrap));
    disk.write_index(&map.iter().map(|(key, it)| (key.clone(), Some(it.clone()))).collect())
        .unwrap();
    let mut sizes = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // Bounded, so that a failure of the writer ends the test.
            for _ in (0..2000).take_while(|_| !done.load(SeqCst)) {
                let found = all(&disk).into_iter().filter(|(_, value)| value == b"lasts");
                assert_eq!(Vec::from_iter(found.map(|(key, _)| key)), lasting);
            }
        });
        for round in 0..24 {
            let (is_filling, largest) = (round % 8 < 4, [100, 1000, 6000, 6000][round % 4]);
            let mut changes = Changes::new();
            for number in (0..6000).filter(|number| number % 100 > 0) {
                if rng.u8(..3) > 0 {
                    let value = is_filling.then(|| vec![round as u8; rng.usize(..largest)]);
                    match &value {
                        Some(value) => map.insert(key(number), value.clone()),
                        None => map.remove(&key(number)),
                    };
                    changes.insert(key(number), value);
                }
            }
            disk.write_index(&changes).unwrap();
            // The first look may find the rows still leaving.
            (0..2).for_each(|_| disk.shrink_index(u64::MAX).unwrap());
            let rows: usize = map.iter().map(|(key, value)| key.len() + value.len()).sum();
            sizes.push(file_bytes(folder.path()));
            assert!(sizes[round] <= SMALL + 3 * rows as u64, "round {round}: {sizes:?}");
            let some = key(rng.u32(..6000));
            assert_eq!(disk.get(&some).unwrap().as_ref(), map.get(&some));
        }
        done.store(true, SeqCst);
    });
    assert!(sizes.iter().max() > Some(&(2 * SMALL)), "no copy was due: {sizes:?}");
    drop(disk);
    assert!(all(&open(folder.path())) == Vec::from_iter(map));
}

/// sled never syncs a blob.
#[test]
fn the_largest_values_side_by_side_make_no_blob() {
    let folder = tempfile::tempdir().unwrap();
    let (disk, rng) = (open(folder.path()), &mut fastrand::Rng::with_seed(5));
    for _ in 0..12 {
        let change = |number| (key(number), rng.bool().then(|| vec![7; 6000]));
        disk.write_index(&(0..300).map(change).collect()).unwrap();
        assert!(files(&folder.path().join("sled/blobs")).is_empty());
    }
}

#[test]
fn a_copy_may_be_killed_at_any_step() {
    let steps = [
        ("mkdir", "sled-copy"),
        ("fsync", "sled-copy"),
        ("fdatasync", "sled-copy/db"),
        ("renameat2", "sled-copy"),
        // Of the old index, which has the copy's name by then.
        ("unlinkat", "sled-copy"),
    ];
    for (call, file) in steps {
        let api = Sandbox::start("");
        let (mut relay, subjects) = with_waiting_mail(&api, 30);
        relay.run(&["queue", "pause"]).success();
        make_a_copy_due(&relay.spool());
        let path = relay.spool().join(file);
        inject(&mut relay, call, "signal=KILL", &[path]);
        relay.spawn();
        assert_eq!(relay.wait_for_exit().code(), None, "{call}");
        relay.set_wrapper(&[]);
        relay.restart();
        wait_for_the_copy(&relay.spool());
        relay.run(&["queue", "resume"]).success();
        assert_eq!(relay.settle(&api), subjects);
    }
}

#[test]
fn a_copy_that_fails_stops_no_mail() {
    let failures = [
        ("renameat2", "sled-copy", "EINVAL"),
        ("fdatasync", "sled-copy/db", "ENOSPC"),
        ("unlinkat", "sled-copy", "EBUSY"),
    ];
    for (call, file, error) in failures {
        let api = Sandbox::start("");
        let (mut relay, mut subjects) = with_waiting_mail(&api, 3);
        make_a_copy_due(&relay.spool());
        let path = relay.spool().join(file);
        inject(&mut relay, call, &format!("error={error}"), &[path]);
        relay.restart();
        relay.wait_for_log(&["WARN the index could not be made smaller", "os error"]);
        assert_eq!(relay.spool().join("sled-copy").exists(), call == "unlinkat");
        subjects.push("sent afterwards".into());
        relay.send(&Mail::new(&subjects[3])).expect("250");
        assert_eq!(relay.settle(&api), subjects);
        assert_eq!(relay.log_lines(&["could not be made smaller"]).len(), 1);
        assert!(starts(&mut relay));
    }
}

#[test]
fn a_copy_waits_for_room() {
    let folder = tempfile::tempdir().unwrap();
    make_a_copy_due(folder.path());
    let disk = open(folder.path());
    disk.shrink_index(1 << 20).unwrap();
    assert!(file_bytes(folder.path()) > SMALL);
    disk.shrink_index(2 * SMALL).unwrap();
    assert!(file_bytes(folder.path()) < SMALL);
}

#[test]
fn rows_that_sled_has_lost_in_silence_are_noticed_and_recovered() {
    let api = Sandbox::start("");
    let (mut relay, subjects) = with_waiting_mail(&api, 100);
    // Opening the spool brings the index up to date.
    listed(&relay, "waiting");
    let tree = Tree::open(&relay.spool().join("sled")).unwrap();
    let (middle, _) = tree.pairs_from(b"q").nth(2).unwrap().unwrap();
    let loss = Changes::from([(middle, None)]);
    tree.apply(&loss).and_then(|()| tree.sync(&loss)).unwrap();
    drop(tree);
    assert!(!starts(&mut relay));
    relay.wait_for_log(&["sled lacks some of its rows", "bird-relay queue recover"]);
    relay.run(&["queue", "recover"]).success();
    relay.restart();
    assert_eq!(relay.settle(&api), subjects);
}
