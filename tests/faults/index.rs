//! The index is one map, though its latest changes lie in a journal and the rest in sled.

use std::collections::BTreeMap;

use bird_relay::spool::{Commit, Directory, Disk, Purpose, Store};

use crate::damage::{edit, with_waiting_mail};
use crate::*;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

fn open(path: &Path) -> Disk {
    // Another test's child may hold a copy of the lock, between its fork and its exec.
    let open = || Disk::open(Directory::lock(path, Purpose::Bird)?);
    let mut disk = None;
    eventually("the spool to open", || open().map(|opened| disk = Some(opened)).is_ok());
    disk.unwrap()
}

fn key(number: u8) -> Vec<u8> {
    vec![b'k', number]
}

fn change(disk: &Disk, map: &mut Map, rng: &mut fastrand::Rng) {
    let mut commit = Commit::default();
    for _ in 0..rng.u8(1..20) {
        let (key, value) = (key(rng.u8(..100)), rng.bool().then(|| vec![rng.u8(1..); 2000]));
        commit.values.insert(key.clone(), value.clone());
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
    disk.commit(&commit).unwrap();
}

fn between(disk: &Disk, from: u8, to: u8) -> Vec<(Vec<u8>, Vec<u8>)> {
    disk.scan(&key(from), &key(to)).map(Result::unwrap).collect()
}

#[test]
fn reads_agree_with_a_plain_map_across_laps_and_restarts() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(1));
    let mut map = Map::new();
    for _ in 0..8 {
        let disk = open(folder.path());
        assert_eq!(between(&disk, 0, 100), Vec::from_iter(map.clone()));
        for _ in 0..rng.u8(..80) {
            change(&disk, &mut map, rng);
            let (from, to) = (rng.u8(..50), rng.u8(50..100));
            let wanted = map.range(key(from)..key(to)).map(|(k, v)| (k.clone(), v.clone()));
            assert_eq!(between(&disk, from, to), Vec::from_iter(wanted));
            assert_eq!(disk.get(&key(to)).unwrap().as_ref(), map.get(&key(to)));
        }
    }
}

#[test]
fn a_torn_commit_is_dropped_whole_and_those_before_it_stay() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(2));
    let (journal, mut map) = (folder.path().join("sled/journal"), Map::new());
    for _ in 0..8 {
        let disk = open(folder.path());
        assert_eq!(between(&disk, 0, 100), Vec::from_iter(map.clone()));
        (0..rng.u8(1..5)).for_each(|_| change(&disk, &mut map, rng));
        let before = std::fs::read(&journal).unwrap();
        change(&disk, &mut map.clone(), rng);
        drop(disk);
        edit(&journal, |after| {
            let written: Vec<_> = (0..after.len()).filter(|at| after[*at] != before[*at]).collect();
            let at = rng.choice(written).unwrap();
            after[at] = before[at];
        });
    }
}

#[test]
fn a_kill_while_the_journal_moves_to_sled_loses_nothing() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    relay.run(&["queue", "pause"]).success();
    let db = relay.spool().join("sled/db");
    // Counted by thread, so start-up's own is spared.
    inject(&mut relay, "fdatasync", "signal=KILL:when=2", &[db]);
    relay.restart();
    let mut smtp = relay.smtp();
    let taken = |n: &usize| smtp.try_send(&to_many(&format!("wide {n}"))).is_ok();
    let kept = (0..50).take_while(taken).count();
    assert!((1..50).contains(&kept), "{kept}");
    relay.set_wrapper(&[]);
    relay.restart();
    let waiting = listed(&relay, "waiting").len();
    assert!([kept, kept + 1].map(|count| count * WIDE).contains(&waiting), "{waiting}");
}

#[test]
fn an_index_that_has_visibly_lost_commits_is_refused_and_recovery_doubles_nothing() {
    let harms: [fn(&Path, &Path); 4] = [
        |index, _| std::fs::remove_file(index.join("journal")).unwrap(),
        |index, _| edit(&index.join("journal"), |bytes| bytes.truncate(4096)),
        |index, _| edit(&index.join("journal"), |bytes| bytes[20] ^= 1),
        |index, old| {
            std::fs::copy(index.join("journal"), old.join("journal")).unwrap();
            std::fs::remove_dir_all(index).unwrap();
            copy(old, index);
        },
    ];
    for harm in harms {
        let api = Sandbox::start("--quota 3 --window 3600");
        let (mut relay, subjects) = with_waiting_mail(&api, 6);
        let [index, old] = [relay.spool().join("sled"), relay.dir().join("old")];
        copy(&index, &old);
        // Enough to send the first at once, and no more within the hour.
        relay.restart();
        relay.wait_for_log(&["INFO sent"]);
        assert!(relay.terminate().success());
        harm(&index, &old);
        assert!(!starts(&mut relay));
        relay.wait_for_log(&["bird-relay queue recover"]);
        relay.run(&["queue", "recover"]).success();
        api.forget_keys();
        reopen(&api);
        relay.restart();
        assert_eq!(relay.settle(&api), subjects);
    }
}
