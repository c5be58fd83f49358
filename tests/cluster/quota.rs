//! Relays spend one quota between them: all of it, no more, and in turn.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use crate::support::Message;
use crate::*;

fn is_of(name: &str, message: &Message) -> bool {
    message.subject().starts_with(name)
}

#[track_caller]
fn wait_for_ledger(redis: &Redis, piece: &str) {
    let ledger = || redis.cli(&["HGET", "bird-relay:ledger", "value"]);
    eventually(&format!("{piece} in the ledger"), || ledger().contains(piece));
}

#[test]
fn three_backlogs_use_the_quota_in_equal_shares_and_an_idle_relay_takes_none() {
    let (api, redis) = (Sandbox::start("--quota 30 --window 6 --aligned"), Redis::start());
    let [a, b, c, idle] = relays(&api, &redis, QUEUE);
    let subjects = load(&[(&a, "a", 90), (&b, "b", 70), (&c, "c", 70)]);
    let loaded = jiff::Timestamp::now().as_second() / 6;
    let messages = api.wait_for(subjects.len());
    assert_eq!(api.counters().status(429), 0);
    assert_eq!(api.subjects(), subjects);

    let window = |message: &Message| message.time.as_second() / 6;
    let sent = |name: &str, number: i64| {
        messages.iter().filter(|m| is_of(name, m) && window(m) == number).count()
    };
    let ended = |name: &str| messages.iter().filter(|m| is_of(name, m)).map(window).max().unwrap();
    // The windows in which there was a backlog throughout.
    let full: Vec<_> = (loaded + 1..ended("")).map(|number| sent("", number)).collect();
    assert!(full.len() >= 2, "{full:?}");
    assert!(full.iter().sum::<usize>() * 100 >= full.len() * 30 * 95, "{full:?}");
    // The first of them begins with whatever was admitted in the rush.
    let contested = loaded + 2..ended("a").min(ended("b")).min(ended("c"));
    let shares: Vec<_> = contested.map(|n| ["a", "b", "c"].map(|name| sent(name, n))).collect();
    println!("sent in each window: {full:?}, by relay: {shares:?}");
    assert!(!shares.is_empty() && shares.iter().flatten().all(|sent| *sent >= 6), "{shares:?}");
    assert_eq!(idle.log_lines(&[ALONE]), [""; 0]);
}

#[test]
fn batches_share_their_own_quota_too() {
    let api = Sandbox::start("--quota 9 --batch-quota 3 --window 4");
    let redis = Redis::start();
    let toml = QUEUE.replace("[api]\n", "[api]\nbatch = true\n");
    let [a, b, c] = relays(&api, &redis, &toml);
    let subjects = load(&[(&a, "a", 300), (&b, "b", 300), (&c, "c", 300)]);
    let messages = api.wait_for(subjects.len());
    assert_eq!(api.counters().status(429), 0);
    assert_eq!(api.subjects(), subjects);
    // Each had its first batch before any had its last.
    let batched = |name| messages.iter().filter(move |m| m.batch && is_of(name, m));
    let first = ["a", "b", "c"].map(|name| batched(name).next().unwrap().number);
    let last = ["a", "b", "c"].map(|name| batched(name).next_back().unwrap().number);
    assert!(first.iter().max() < last.iter().min(), "{first:?} {last:?}");
}

#[test]
fn what_one_relay_has_spent_the_other_does_not_admit() {
    let (api, redis) = (Sandbox::start("--quota 3 --window 600"), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    for subject in numbered("a", 3) {
        a.send(&Mail::new(&subject)).expect("250");
    }
    let hint = b.send(&Mail::new("over")).expect("452").retry_after();
    assert!((500..=601).contains(&hint), "{hint}");
    assert_eq!(api.counters().sends, 3);
}

#[test]
fn what_one_relay_has_admitted_and_not_yet_sent_the_other_does_not_admit() {
    let (api, redis) = (Sandbox::start("--quota 10 --window 600"), Redis::start());
    // With no reading, ten are admitted and wait behind the probe.
    api.fault(json!({"kind": "delay", "ms": 60_000, "count": 20}));
    let [a, b] = relays(&api, &redis, &QUEUE.replace("queue", "refuse"));
    load(&[(&a, "a", 10)]);
    wait_for_ledger(&redis, r#""backlog":10"#);
    let replies = numbered("b", 9).into_iter().map(|subject| b.send(&Mail::new(&subject)));
    // A relay that a busy machine stalls counts as absent, so a few may slip through.
    assert!(replies.filter(|reply| reply.code == 452).count() > 4);
}

#[test]
fn what_a_relay_has_admitted_counts_while_all_its_request_slots_are_taken() {
    let (api, redis) = (Sandbox::start("--quota 10 --window 600"), Redis::start());
    let toml = QUEUE.replace("queue", "refuse").replace("[api]", "[api]\nconcurrency = 1");
    let [a, b] = relays(&api, &redis, &toml);
    a.send(&Mail::new("first")).expect("250");
    a.wait_for_log(&[" sent ", "bird_id"]);
    api.fault(json!({"kind": "delay", "ms": 60_000, "count": 20}));
    load(&[(&a, "a", 9)]);
    wait_for_ledger(&redis, r#""backlog":9,"admitted":8"#);
    let replies = numbered("b", 8).into_iter().map(|subject| b.send(&Mail::new(&subject)));
    assert!(replies.filter(|reply| reply.code == 452).count() > 0);
}

#[test]
fn one_relay_probes_a_new_window() {
    let (api, redis) = (Sandbox::start("--quota 1 --window 600"), Redis::start());
    api.fault(json!({"kind": "delay", "ms": 1500}));
    let [a, b, c] = relays(&api, &redis, QUEUE);
    load(&[(&a, "a", 2), (&b, "b", 2), (&c, "c", 2)]);
    api.wait_for(1);
    std::thread::sleep(ms(2000));
    assert_eq!(api.counters().sends, 1);
}

#[test]
fn a_429_at_one_relay_pauses_all() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    api.fault(json!({"kind": "abuse", "retry_after": 6}));
    a.send(&Mail::new("a")).expect("452");
    b.send(&Mail::new("b")).expect("250").containing("Bird has asked for a pause");
    api.wait_for(2);
    let attempts = api.attempts();
    assert_eq!(attempts.iter().map(|r| r.status).collect::<Vec<_>>(), [429, 202, 202]);
    assert!(attempts[1].time.duration_since(attempts[0].time).as_millis() >= 5900);
}

#[test]
fn another_prefix_has_another_ledger_and_other_receipts() {
    let (spent, ample, redis) = (exhausted_api(), Sandbox::start(""), Redis::start());
    let [one] = relays(&spent, &redis, &format!("prefix = 'one'\n{HOLD}"));
    let [two] = relays(&ample, &redis, &format!("prefix = 'two'\n{HOLD}"));
    let mail = Mail::new("for both");
    one.send(&mail).expect("452");
    two.send(&mail).expect("250 2.0.0 Ok: queued as");
    assert_eq!(ample.subjects(), ["for both"]);
    let mut owners = BTreeMap::<String, usize>::new();
    // Replies come and go.
    for key in redis.keys("*").iter().filter(|key| !key.contains(":reply:")) {
        *owners.entry(key.split(':').next().unwrap().into()).or_default() += 1;
    }
    // A ledger, a roster and a lease each, and one receipt.
    assert_eq!(owners, [("one".into(), 4), ("two".into(), 3)].into());
}

#[test]
fn a_wait_does_not_grow_when_the_clock_of_redis_is_set_back() {
    let (api, redis) = (Sandbox::start("--quota 1 --window 30"), Redis::start());
    let [a] = relays(&api, &redis, HOLD);
    a.send(&Mail::new("first")).expect("250");
    // Moving every stored time a day ahead is the same to a relay.
    let script = r#"
        local later = redis.call('HGET', KEYS[1], 'value'):gsub(':(1%d+)', function(digits)
          return #digits == 16 and (':%.0f'):format(digits + 86400e6) or nil
        end)
        redis.call('HSET', KEYS[1], 'value', later, 'version', 'moved')
        return later"#;
    let moved = redis.cli(&["EVAL", script, "1", "bird-relay:ledger"]);
    let written = serde_json::from_str::<serde_json::Value>(&moved).unwrap()["written"].as_i64();
    assert!(written.unwrap() > jiff::Timestamp::now().as_microsecond());
    assert!(a.send(&Mail::new("second")).expect("452").retry_after() <= 31);
}

/// Forwards to `target`, 20 ms late each way, for as long as the tests run.
pub fn far_from(target: SocketAddr) -> SocketAddr {
    fn forward(mut from: TcpStream, mut to: TcpStream) {
        let mut bytes = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            std::thread::sleep(ms(20));
            let _ = to.write_all(&bytes[..count]);
        }
        let _ = to.shutdown(Shutdown::Both);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(target) else { return };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(|| forward(from, to));
            }
        }
    });
    address
}

#[test]
fn a_relay_far_from_redis_is_not_crowded_out_by_near_ones() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, QUEUE);
    let url = format!("redis://{}", far_from(redis.address));
    let far = Relay::start(&api, &config(&url, "far", QUEUE));
    let subjects = load(&[(&a, "a", 400), (&b, "b", 400), (&far, "far", 60)]);
    api.set(json!({"quota": 400, "window": 5}));
    let messages = api.wait_for(subjects.len());
    let last = messages.iter().rposition(|message| is_of("far", message)).unwrap();
    println!("the far relay's last message was number {last}");
    assert!(last < 600, "{last}");
    assert_eq!(far.log_lines(&[ALONE]), [""; 0]);
    assert_eq!(api.subjects(), subjects);
}
