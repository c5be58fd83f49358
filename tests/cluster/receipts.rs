//! A retry that goes to another relay sends nothing twice, and is never acknowledged too early.

use std::sync::Barrier;

use rustix::process::Signal;

use crate::*;

const ELSEWHERE: &str = "451 4.4.0 another relay holds this message";
const ABSORBED: &str = "250 2.0.0 already kept as";
const NEW: &str = "250 2.0.0 Ok: queued as";

/// Waits until Redis knows that so many receipts are in this state.
#[track_caller]
pub fn wait_for_receipts(redis: &Redis, state: &str, count: usize) {
    let script = "local count = 0
        for _, key in ipairs(redis.call('KEYS', '*:receipt:*')) do
          for _, copy in ipairs(redis.call('HVALS', key)) do
            if copy:match('^%S+') == ARGV[1] then count = count + 1 end
          end
        end
        return count";
    let what = format!("{count} {state} receipts in Redis");
    eventually(&what, || redis.cli(&["EVAL", script, "0", state]).trim() == count.to_string());
}

#[test]
fn a_retry_elsewhere_gets_451_until_the_copy_is_sent_and_then_one_250() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    b.send(&mail).expect(ELSEWHERE);
    b.send(&mail).expect(ELSEWHERE);
    reopen(&api);
    insist(&b, &mail).expect(ABSORBED).containing(&id);
    assert_eq!(api.subjects(), ["held"]);
    // The receipt is spent for the holder too.
    a.send(&mail).expect(NEW);
    b.send(&mail).expect(NEW);
    assert_eq!(settle(&api, [a, b]), ["held"; 3]);
}

#[test]
fn a_receipt_that_its_holder_spent_is_spent_for_all() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    a.send(&mail).expect(ABSORBED).containing(&id);
    assert_ne!(b.send(&mail).expect("452").queue_id(), id);
    reopen(&api);
    assert_eq!(settle(&api, [a, b]), ["held"; 2]);
}

#[test]
fn a_spent_receipt_stays_spent_when_another_relay_holds_the_same_bytes_again() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let mail = Mail::new("again");
    let first = a.send(&mail).expect("452").queue_id();
    api.set(json!({"quota": 1}));
    insist(&b, &mail).expect(ABSORBED).containing(&first);
    api.set(json!({"quota": 0}));
    let second = b.send(&mail).expect("452").queue_id();
    b.send(&mail).expect(ABSORBED).containing(&second);
    let third = a.send(&mail).expect("452").queue_id();
    assert!(third != first && third != second);
    reopen(&api);
    assert_eq!(settle(&api, [a, b]), ["again"; 3]);
}

#[test]
fn of_simultaneous_claims_exactly_one_gets_the_receipt() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b, c] = relays(&api, &redis, HOLD);
    let mails: Vec<_> = numbered("raced", 24).iter().map(|subject| Mail::new(subject)).collect();
    mails.iter().for_each(|mail| drop(a.send(mail).expect("452")));
    reopen(&api);
    wait_for_receipts(&redis, "sent", mails.len());
    let rivals = [&[&a, &b][..], &[&b, &c], &[&a, &a], &[&b, &b], &[&a, &a, &b, &b, &c, &c]];
    let mut expected = Vec::new();
    for ((mail, subject), rivals) in
        mails.iter().zip(numbered("raced", 24)).zip(rivals.iter().cycle())
    {
        let start = Barrier::new(rivals.len());
        let replies: Vec<Reply> = std::thread::scope(|scope| {
            let race = |relay: &&Relay| {
                let (mut smtp, start) = (relay.smtp(), &start);
                smtp.command("MAIL FROM:<app@example.com>").expect("250");
                smtp.command("RCPT TO:<alice@example.org>").expect("250");
                smtp.command("DATA").expect("354");
                smtp.write(mail.bytes());
                scope.spawn(move || {
                    start.wait();
                    smtp.command(".").expect("250")
                })
            };
            let racing: Vec<_> = rivals.iter().map(race).collect();
            racing.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let absorbed = replies.iter().filter(|reply| reply.text.starts_with(ABSORBED));
        assert_eq!(absorbed.count(), 1, "{replies:?}");
        expected.extend(vec![subject; rivals.len()]);
    }
    assert_eq!(settle(&api, [a, b, c]), expected);
}

#[test]
fn a_claim_that_ends_in_a_452_is_given_back() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b, c] = relays(&api, &redis, HOLD);
    let mail = Mail::new("list").to(&["x@example.org", "y@example.org"]);
    a.send(&mail.clone().envelope_to(&["x@example.org"])).expect("452");
    // All or nothing: the new recipient is not kept either.
    b.send(&mail).expect(ELSEWHERE);
    api.set(json!({"quota": 1}));
    wait_for_receipts(&redis, "sent", 1);
    api.set(json!({"quota": 0}));
    b.send(&mail).expect("452");
    c.send(&mail).expect(ELSEWHERE);
    reopen(&api);
    insist(&c, &mail).expect(ABSORBED);
    settle(&api, [a, b, c]);
    let lists = api.messages().into_iter().filter(|message| message.subject() == "list");
    let recipients: Vec<_> = lists.map(|message| message.recipients().join(" ")).collect();
    assert_eq!(recipients, ["x@example.org", "y@example.org"]);
}

#[test]
fn a_copy_that_bird_refused_never_turns_into_a_250_elsewhere() {
    let (api, mut redis) = (exhausted_api(), Redis::start());
    api.set(json!({"refused_recipients": ["nobody@example.org"]}));
    let [mut a, b] = relays(&api, &redis, HOLD);
    let mails = [
        Mail::new("doomed").from("app@unverified.dev"),
        Mail::new("unwanted").to(&["nobody@example.org"]),
    ];
    let refused_at = |relay: &Relay| {
        for mail in &mails {
            insist(relay, mail).expect("554");
        }
    };
    mails.iter().for_each(|mail| drop(a.send(mail).expect("452")));
    reopen(&api);
    refused_at(&b);
    let sends = api.counters().sends;
    refused_at(&b);
    refused_at(&a);
    redis.restart();
    wait_for_receipts(&redis, "refused", 1);
    wait_for_joins(&b, 2);
    a.kill();
    refused_at(&b);
    assert_eq!((api.counters().sends, api.counters().messages), (sends, 0));
}

#[test]
fn a_relay_whose_spool_is_full_still_absorbs_a_retry() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, &format!("{HOLD}[spool]\nmax_messages = 1"));
    b.run(&["queue", "pause"]).success();
    b.send(&Mail::new("filler")).expect("250");
    let mail = Mail::new("held");
    a.send(&mail).expect("452");
    b.send(&mail).expect(ELSEWHERE);
    reopen(&api);
    insist(&b, &mail).expect(ABSORBED);
    b.send(&mail).expect("452").containing("the spool is full");
    assert_eq!(api.subjects(), ["held"]);
}

#[test]
fn a_copy_that_the_operator_deleted_absorbs_nothing_elsewhere() {
    let (api, redis) = (Sandbox::start("--quota 1 --window 600"), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    a.send(&Mail::new("first")).expect("250");
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    b.send(&mail).expect(ELSEWHERE);
    a.run(&["queue", "delete", &id]).success();
    assert_ne!(insist(&b, &mail).expect("452").queue_id(), id);
}

#[test]
fn an_idempotency_header_holds_across_relays() {
    let (api, redis) = (Sandbox::start(""), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let order = || Mail::new("order").header("X-Bird-Idempotency-Key", "order-1");
    let id = a.send(&order()).expect(NEW).queue_id();
    for relay in [&b, &a, &b] {
        insist(relay, &order()).expect(ABSORBED).containing(&id);
    }
    assert_eq!(settle(&api, [a, b]), ["order"]);
}

#[test]
fn the_mail_of_a_dead_relay_is_taken_when_its_lease_ends_and_no_sooner() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [mut a, b] = relays(&api, &redis, &format!("lease = '4s'\n{HOLD}"));
    let mail = Mail::new("orphan");
    let id = a.send(&mail).expect("452").queue_id();
    // A living relay renews its lease.
    std::thread::sleep(ms(5000));
    b.send(&mail).expect(ELSEWHERE);
    a.kill();
    reopen(&api);
    let reply = insist(&b, &mail);
    assert_eq!(redis.keys("*:lease:*").len(), 1);
    assert_ne!(reply.queue_id(), id);
    if reply.code == 452 {
        b.send(&mail).expect(ABSORBED);
    }
    api.wait_for(1);
    // Its return costs a duplicate. Its receipt was settled by the other, and absorbs nothing.
    a.restart();
    wait_for_receipts(&redis, "sent", 1);
    a.send(&mail).expect(NEW);
    assert_eq!(settle(&api, [a, b]), ["orphan"; 3]);
}

#[test]
fn a_restart_within_the_lease_doubles_nothing() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [mut a, b] = relays(&api, &redis, &format!("lease = '10m'\n{HOLD}"));
    let mail = Mail::new("held");
    let id = a.send(&mail).expect("452").queue_id();
    assert!(a.terminate().success());
    b.send(&mail).expect(ELSEWHERE);
    a.restart();
    a.kill();
    b.send(&mail).expect(ELSEWHERE);
    a.restart();
    reopen(&api);
    insist(&b, &mail).expect(ABSORBED).containing(&id);
    assert_eq!(settle(&api, [a, b]), ["held"]);
}

#[test]
fn a_452_waits_until_its_receipt_is_in_redis() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [near] = relays(&api, &redis, HOLD);
    let url = format!("redis://{}", crate::quota::far_from(redis.address));
    let far = Relay::start(&api, &config(&url, "far", HOLD));
    let (mut first, mut second) = (far.smtp(), near.smtp());
    for subject in numbered("held", 10) {
        let mail = Mail::new(&subject);
        first.send(&mail).expect("452");
        second.send(&mail).expect(ELSEWHERE);
    }
}

#[test]
fn a_receipt_absorbs_only_the_same_message_of_the_same_user_for_the_same_recipient() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, &format!("{HOLD}{}", support::user("shop", "word")));
    let mail = Mail::new("bare").without_header("Message-ID");
    a.send(&mail).expect("452");
    reopen(&api);
    wait_for_receipts(&redis, "sent", 1);
    let mut shop = b.smtp();
    shop.login("shop", "word").expect("235");
    shop.send(&mail).expect(NEW);
    b.send(&mail.clone().envelope_to(&["bob@example.org"])).expect(NEW);
    b.send(&mail.clone().body("Other words.")).expect(NEW);
    b.send(&Mail::new("bare")).expect(NEW);
    b.send(&mail).expect(ABSORBED);
    drop(shop);
    assert_eq!(settle(&api, [a, b]), ["bare"; 5]);
}

#[test]
fn an_idempotency_key_lapses_three_hours_after_its_250_at_another_relay() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [a, b] = relays(&api, &redis, HOLD);
    let mails = ["one", "two"].map(|key| Mail::new(key).header("X-Bird-Idempotency-Key", key));
    mails.iter().for_each(|mail| drop(a.send(mail).expect("452")));
    reopen(&api);
    let pass = |minutes: u32| {
        let script = "for _, key in ipairs(redis.call('KEYS', '*:receipt:*')) do
              local id, copy = unpack(redis.call('HGETALL', key))
              local function earlier(ms) return ('%.0f'):format(ms - ARGV[1] * 60000) end
              redis.call('HSET', key, id, (copy:gsub('%d+$', earlier)))
            end";
        assert_eq!(redis.cli(&["EVAL", script, "0", &minutes.to_string()]).trim(), "");
    };
    for minutes in [170, 10] {
        mails.iter().for_each(|mail| drop(insist(&b, mail).expect(ABSORBED)));
        pass(minutes);
    }
    a.send(&mails[0]).expect(NEW);
    b.send(&mails[1]).expect(NEW);
    assert_eq!(settle(&api, [a, b]), ["one", "one", "two", "two"]);
}

#[test]
fn a_relay_that_hangs_is_not_waited_for_beyond_its_lease_and_joins_again() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let [mut a] = relays(&api, &redis, &format!("lease = '2s'\n{HOLD}"));
    let b = Relay::start(&api, &config(&redis.url(), "b", QUEUE));
    let [taken, left] = ["taken", "left"].map(Mail::new);
    a.send(&taken).expect("452");
    a.send(&left).expect("452");
    a.signal(Signal::STOP);
    insist(&b, &taken).expect(NEW);
    a.signal(Signal::CONT);
    a.wait_for_log(&[ALONE, "lease is gone"]);
    reopen(&api);
    wait_for_receipts(&redis, "sent", 2);
    b.send(&left).expect(ABSORBED);
    assert_eq!(settle(&api, [a, b]), ["left", "taken", "taken"]);
}
