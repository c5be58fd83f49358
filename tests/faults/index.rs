//! The index is one map, though its latest changes lie in the log and the rest in sled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bird_relay::clock::Moment;
use bird_relay::spool::frame::{self, Frame, Kind};
use bird_relay::spool::{Directory, Disk, Log, Purpose, Spool, Survey};

use crate::damage::{edit, with_waiting_mail};
use crate::*;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn open(path: &Path) -> (Spool, Log) {
    // Another test's child may hold a copy of the lock, between its fork and its exec.
    let directory = eventually("the spool's lock", || Directory::lock(path, Purpose::Bird).ok());
    Spool::open(Arc::new(Disk::open(directory).unwrap())).unwrap()
}

fn key(number: u8) -> Vec<u8> {
    vec![b'k', number]
}

/// Commits an entry and some changes.
fn change((spool, log): &mut (Spool, Log), map: &mut Map, rng: &mut fastrand::Rng) {
    let entry = Frame::new(Kind::MANIFEST, vec![b'm'; rng.usize(..100)]);
    log.add_entry(entry.size() as u32, entry.0.into());
    for _ in 0..rng.u8(1..20) {
        let (key, value) = (key(rng.u8(..100)), rng.bool().then(|| vec![rng.u8(1..); 50]));
        log.set((key.clone(), value.clone()), None);
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
    spool.commit(log.take_commit()).unwrap();
}

fn all(spool: &Spool) -> Map {
    spool.scan(&key(0), &key(100), usize::MAX).unwrap().into_iter().collect()
}

#[test]
fn reads_agree_with_a_plain_map_across_checkpoints_and_restarts() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(1));
    let mut map = Map::new();
    for _ in 0..8 {
        let mut open = open(folder.path());
        assert_eq!(all(&open.0), map);
        for _ in 0..rng.u8(..80) {
            change(&mut open, &mut map, rng);
            open.0.checkpoint(rng.u8(..10) == 0).unwrap();
            let (from, to, limit) = (key(rng.u8(..50)), key(rng.u8(50..100)), rng.usize(1..40));
            let wanted = map.range(from.clone()..to.clone()).map(|(k, v)| (k.clone(), v.clone()));
            assert_eq!(open.0.scan(&from, &to, limit).unwrap(), Vec::from_iter(wanted.take(limit)));
            assert_eq!(open.0.get(&to).unwrap().as_ref(), map.get(&to));
        }
    }
}

#[test]
fn a_torn_commit_is_dropped_whole_and_those_before_it_stay() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(2));
    let mut map = Map::new();
    for round in 0..24 {
        let mut open = open(folder.path());
        assert_eq!(all(&open.0), map);
        (0..rng.u8(1..5)).for_each(|_| change(&mut open, &mut map, rng));
        let segment = segments(folder.path()).pop().unwrap();
        let before = segment.metadata().unwrap().len() as usize;
        change(&mut open, &mut map.clone(), rng);
        drop(open);
        edit(&segment, |bytes| {
            let at = rng.usize(before..bytes.len());
            match round % 3 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << rng.u8(..8),
                // The entry did not reach the disk, but the changes after it did.
                _ => bytes[before..][..frame::HEADER_LEN].fill(0),
            }
        });
    }
}

/// Damage that passed for something else would hide an attempt from `queue recover`.
#[test]
fn every_flipped_bit_of_a_segment_shows_as_damage() {
    let (folder, rng) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(3));
    let mut open = open(folder.path());
    (0..2).for_each(|_| change(&mut open, &mut Map::new(), rng));
    let whole = std::fs::read(&segments(folder.path())[0]).unwrap();
    assert_eq!(Survey::of(1, &whole).damaged, 0);
    for bit in 0..whole.len() * 8 {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Survey::of(1, &bytes).damaged > 0, "bit {bit}");
    }
}

/// If it stayed, `queue recover` would find its entries there, waiting, after they were sent.
#[test]
fn a_segment_whose_entries_have_moved_goes_at_once_however_much_it_has_to_carry() {
    let folder = tempfile::tempdir().unwrap();
    let (spool, mut log) = open(folder.path());
    let entry = |log: &mut Log, len: usize| {
        let place = log.add_entry(0, Frame::new(Kind::MANIFEST, vec![0; len]).0.into());
        log.count(place.segment, place.len, true);
        place
    };
    let older = entry(&mut log, 4 << 20);
    spool.commit(log.take_commit()).unwrap();
    let moved = entry(&mut log, 100);
    (0..100).for_each(|n| log.set((key(n), Some(vec![0; 2000])), Some(older.segment)));
    spool.commit(log.take_commit()).unwrap();
    let sent = entry(&mut log, 100);
    spool.commit(log.take_commit()).unwrap();
    log.count(sent.segment, sent.len, false);

    let now = Moment::default() + Duration::from_secs(10);
    assert!(log.due_for_cleaning(Moment::default()).is_empty());
    assert!(log.due_for_cleaning(now).iter().any(|due| due.segment == moved.segment));
    log.count(moved.segment, moved.len, false);
    let bytes = std::fs::read(&segments(folder.path())[1]).unwrap();
    let changes = Survey::of(moved.segment, &bytes).changes.into_values().collect();
    assert_eq!(log.retire(moved.segment, changes, now), Some(false));
}

#[test]
fn a_kill_during_a_checkpoint_loses_nothing() {
    let api = closed_api();
    // Counted by thread, so start-up's own is spared. A checkpoint takes three writes or more.
    for step in [2, 3] {
        let mut relay = Relay::start(&api, QUEUEING);
        relay.run(&["queue", "pause"]).success();
        submit(&relay, "first", 1, 100);
        assert!(relay.terminate().success());
        let db = relay.spool().join("sled/db");
        inject(&mut relay, "fdatasync", &format!("signal=KILL:when={step}"), &[db]);
        relay.restart();
        let mut smtp = relay.smtp();
        let taken = |n: &usize| smtp.try_send(&to_many(&format!("wide {n}"))).is_ok();
        let kept = (0..200).take_while(taken).count();
        assert!((1..200).contains(&kept), "{kept}");
        relay.set_wrapper(&[]);
        relay.restart();
        let waiting = listed(&relay, "waiting").len() - 1;
        assert!([kept, kept + 1].map(|count| count * WIDE).contains(&waiting), "{waiting}");
    }
}

/// Six messages, of which one or more were sent after the index was copied to `old`.
fn with_an_old_index(api: &Sandbox) -> (Relay, Vec<String>) {
    let (mut relay, subjects) = with_waiting_mail(api, 6);
    // Opening the spool brings the index up to date.
    listed(&relay, "waiting");
    copy(&relay.spool().join("sled"), &relay.dir().join("old"));
    // Enough to send the first at once, and no more within the hour.
    relay.restart();
    relay.wait_for_log(&["INFO sent"]);
    assert!(relay.terminate().success());
    std::fs::remove_dir_all(relay.spool().join("sled")).unwrap();
    copy(&relay.dir().join("old"), &relay.spool().join("sled"));
    api.forget_keys();
    reopen(api);
    (relay, subjects)
}

const SCARCE: &str = "--quota 3 --window 3600";

#[test]
fn an_old_index_catches_up_while_the_log_has_every_commit_since() {
    let api = Sandbox::start(SCARCE);
    let (mut relay, subjects) = with_an_old_index(&api);
    relay.restart();
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn an_index_that_has_visibly_lost_commits_is_refused_and_recovery_doubles_nothing() {
    type Harm = fn(&mut Vec<u8>, std::ops::Range<usize>);
    let harms: [Harm; 3] = [
        |bytes, commit| bytes[commit.end - 1] ^= 1,
        |bytes, commit| bytes[commit].fill(0),
        |bytes, commit| _ = bytes.drain(commit.start + 1..commit.end),
    ];
    for harm in harms {
        let api = Sandbox::start(SCARCE);
        let (mut relay, subjects) = with_an_old_index(&api);
        // The commit that began the attempt.
        let key = u128::from_str_radix(api.attempts()[0].key.as_ref().unwrap(), 16).unwrap();
        edit(&segments(&relay.spool()).pop().unwrap(), |bytes| {
            let at = memchr::memmem::find(bytes, &key.to_be_bytes()).unwrap();
            let commit = frame::walk(bytes).find(|(_, frame)| frame.contains(&at)).unwrap().1;
            harm(bytes, commit);
        });
        assert!(!starts(&mut relay));
        relay.wait_for_log(&["bird-relay queue recover"]);
        relay.run(&["queue", "recover"]).success();
        assert!(listed(&relay, "waiting").is_empty());
        relay.run(&["queue", "retry", "--state", "parked"]).success();
        relay.restart();
        assert_eq!(relay.settle(&api), subjects);
    }
}
