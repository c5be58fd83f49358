//! Alerts with one Message-ID are told apart by their Date, at every relay.

use crate::receipts::wait_for_receipts;
use crate::*;

#[test]
fn each_date_has_a_receipt_of_its_own_also_after_a_wipe() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let alert = Mail::new("alert");
    let ids = [(&a, "10:00"), (&b, "10:16"), (&a, "12:00")]
        .map(|(relay, time)| relay.send(&dated(&alert, time)).expect("452").queue_id());
    b.send(&dated(&alert, "12:15")).expect("451");
    reopen(&api);
    wait_for_receipts(&redis, "sent", 3);
    redis.cli(&["FLUSHALL"]);
    wait_for_receipts(&redis, "sent", 3);
    wait_for_joins(&a, 2);
    wait_for_joins(&b, 2);
    b.send(&dated(&alert, "14:00")).expect("250 2.0.0").containing("queued as");
    for ((relay, time), id) in [(&b, "09:45"), (&a, "10:16"), (&b, "12:00")].iter().zip(&ids) {
        relay.send(&dated(&alert, time)).expect("250").containing(id);
    }
    assert_eq!(drained(&api, &[a, b]), ["alert"; 4]);
}

#[test]
fn a_receipt_that_was_published_with_no_date_matches_any() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let alert = Mail::new("alert");
    let id = a.send(&dated(&alert, "10:00")).expect("452").queue_id();
    reopen(&api);
    wait_for_receipts(&redis, "sent", 1);
    // What is left is all that the last release writes.
    for key in [redis.keys("*:date:*"), redis.keys("*:reply:*")].concat() {
        redis.cli(&["DEL", &key]);
    }
    b.send(&dated(&alert, "20:00")).expect("250").containing(&id);
}

#[test]
fn with_neither_date_nor_received_a_receipt_lasts_fifteen_minutes_after_the_send() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a] = relays(&api, &redis, HOLD);
    let mail = Mail::new("alert");
    for mail in [dated(&Mail::new("dated"), "10:00"), mail] {
        a.send(&mail).expect("452");
    }
    reopen(&api);
    wait_for_receipts(&redis, "sent", 2);
    let life = |key: &String| redis.cli(&["TTL", key]).trim().parse::<u64>().unwrap();
    let mut lives: Vec<_> = redis.keys("*:receipt:*").iter().map(life).collect();
    lives.sort();
    assert!((800..=900).contains(&lives[0]) && lives[1] > 6 * 86400, "{lives:?}");
}
