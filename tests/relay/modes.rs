//! What a client is told when the quota is exhausted, in each mode.

use crate::support::user;
use crate::*;

#[test]
fn hold_says_452_with_a_true_hint_and_keeps_the_mail_through_a_crash() {
    let api = Sandbox::start("--quota 3 --window 12");
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{}", user("app", "secret")));
    for _ in 0..9 {
        relay.smtp().login("app", "secret").expect("235");
    }
    let mut smtp = relay.smtp();
    smtp.login("app", "secret").expect("235");
    assert!(api.attempts().is_empty());

    let subjects = numbered(5);
    for subject in &subjects[..3] {
        smtp.send(&Mail::new(subject)).expect("250");
    }
    let seconds_left = || api.spend(0)["reset"].as_u64().unwrap();
    for subject in &subjects[3..] {
        let before = seconds_left();
        let reply = smtp.send(&Mail::new(subject)).expect("452 4.3.1 email_send quota exhausted");
        // The relay rounds up a figure that was rounded up already.
        assert!((seconds_left()..=before + 1).contains(&reply.retry_after()), "{reply:?}");
        let kept = format!("; kept as {} and will be sent", reply.queue_id());
        reply.containing(&kept);
    }
    assert_eq!((api.counters().messages, api.counters().status(429)), (3, 0));

    relay.restart();
    api.wait_for(5);
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn quota_is_never_signalled_before_the_end_of_data() {
    let api = exhausted_api();
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("first")).expect("452");
    relay.smtp().transcript(
        "C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<alice@example.org>
         S: 250
         C: DATA
         S: 354
         C: Subject: second
         C: .
         S: 452 4.3.1",
    );
}

#[test]
fn queue_says_250_and_sends_later() {
    let api = exhausted_api();
    let config = format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = 'queue'");
    let mut relay = Relay::start(&api, &config);
    for subject in numbered(20) {
        relay.send(&Mail::new(&subject)).expect("250");
    }
    assert_eq!(api.counters().messages, 0);
    reopen(&api);
    assert_eq!(relay.settle(&api), numbered(20));
}

#[test]
fn refuse_keeps_nothing_and_takes_the_retry_once_there_is_quota() {
    let api = exhausted_api();
    let config = format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = 'refuse'");
    let mut relay = Relay::start(&api, &config);
    let retried = Mail::new("retried");
    // The first meets Bird's 429, and the others the relay's own ledger.
    for mail in [&Mail::new("first"), &Mail::new("second"), &retried] {
        let reply = relay.send(mail).expect("452 4.3.1").containing("; not kept");
        assert!(reply.retry_after() >= 1);
    }
    reopen(&api);
    eventually("the retry to be taken", || relay.send(&retried).code == 250);
    relay.restart();
    assert_eq!(relay.settle(&api), ["retried"]);
}

#[test]
fn the_mode_is_the_users_or_else_the_listeners() {
    let api = exhausted_api();
    let listeners = "[[listener]]\n[[listener]]\non_exhausted = 'refuse'\n";
    let shop = user("shop", "secret") + "on_exhausted = 'queue'";
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{listeners}{shop}"));
    relay.send(&Mail::new("held")).expect("452").containing("kept as");
    let second = || support::Smtp::open(relay.listeners[1]);
    second().send(&Mail::new("refused")).expect("452").containing("not kept");
    let mut smtp = second();
    smtp.login("shop", "secret").expect("235");
    smtp.send(&Mail::new("queued")).expect("250");
}

#[test]
fn an_unverified_sender_domain_gets_554_in_the_dialogue() {
    let api = Sandbox::start("");
    for mode in ["hold", "queue", "refuse"] {
        let config = format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = '{mode}'");
        let reply = Relay::start(&api, &config).send(&Mail::new(mode).from("a@unverified.dev"));
        reply.expect("554").containing("unverified.dev is not verified");
    }
    assert_eq!((api.counters().sends, api.counters().messages), (3, 0));
}

#[test]
fn with_the_api_down_hold_says_250_and_refuse_says_451() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 503, "probability": 1}));
    let listeners = "[[listener]]\n[[listener]]\non_exhausted = 'refuse'\n";
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{listeners}"));
    for subject in numbered(15) {
        relay.send(&Mail::new(&subject)).expect("250");
    }
    support::Smtp::open(relay.listeners[1]).send(&Mail::new("refused")).expect("451");
    api.clear_faults();
    api.wait_for(15);
    assert_eq!(relay.settle(&api), numbered(15));
}
