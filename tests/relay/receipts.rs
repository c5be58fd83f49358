//! A client's retry of a held message sends nothing twice, and hides no refusal.

use crate::support::user;
use crate::*;

const A: &str = "a@example.org";
const B: &str = "b@example.org";
const C: &str = "c@example.org";

#[test]
fn a_retry_is_absorbed_while_the_copy_waits_and_the_same_bytes_again_are_new() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("held");
    let id = relay.send(&mail).expect("452").queue_id();
    relay.send(&mail).expect("250").containing(&format!("already kept as {id}"));
    assert_ne!(relay.send(&mail).expect("452").queue_id(), id);
    reopen(&api);
    assert_eq!(relay.settle(&api), ["held", "held"]);
}

#[test]
fn a_retry_is_absorbed_after_the_copy_has_gone_and_the_relay_has_crashed() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("held");
    let id = relay.send(&mail).expect("452").queue_id();
    reopen(&api);
    relay.wait_for_log(&[&id, &api.wait_for(1)[0].id]);
    relay.restart();
    relay.send(&mail).expect("250").containing(&format!("already kept as {id}"));
    assert_eq!(relay.settle(&api), ["held"]);

    relay.restart();
    assert_ne!(relay.send(&mail).expect("250").queue_id(), id);
    assert_eq!(relay.settle(&api), ["held", "held"]);
}

#[test]
fn held_for_a_and_b_then_retried_for_b_and_c_gives_one_mail_each() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("overlap").to(&[A, B, C]);
    relay.send(&mail.clone().envelope_to(&[A, B])).expect("452");
    let retry = mail.envelope_to(&[B, C]);
    // C is new, so this is held too, and B's receipt has to outlast it.
    relay.send(&retry).expect("452");
    relay.send(&retry).expect("250");
    reopen(&api);
    relay.settle(&api);
    assert_eq!(delivered(&api, "overlap"), [A, B, C]);
}

#[test]
fn a_held_message_that_bird_refused_never_turns_into_a_250() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("doomed").from("app@unverified.dev");
    let id = relay.send(&mail).expect("452").queue_id();
    reopen(&api);
    relay.wait_for_log(&[&id, "not verified"]);
    for _ in 0..2 {
        relay.send(&mail).expect("554").containing("not verified");
    }
    relay.restart();
    relay.send(&mail).expect("554").containing("not verified");
    assert_eq!(api.counters().messages, 0);
}

#[test]
fn another_id_content_or_user_is_another_message() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{}", user("app", "secret")));
    let mail = Mail::new("alert");
    relay.send(&mail).expect("452");
    relay.send(&Mail::new("alert")).expect("452");
    relay.send(&mail.clone().body("Another text.")).expect("452");
    let mut smtp = relay.smtp();
    smtp.login("app", "secret").expect("235");
    smtp.send(&mail).expect("452");
    reopen(&api);
    api.wait_for(4);
    assert_eq!(relay.settle(&api), ["alert"; 4]);
}

#[test]
fn two_identical_messages_that_were_accepted_are_two_mails() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    let mail = Mail::new("alert");
    assert_ne!(relay.send(&mail).expect("250").queue_id(), relay.send(&mail).queue_id());
    assert_eq!(relay.settle(&api), ["alert"; 2]);
}

#[test]
fn an_idempotency_header_makes_one_mail_of_many_submissions() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    // Rebuilt for each try, so with a new Message-ID.
    let order = |key| Mail::new(key).header("X-Bird-Idempotency-Key", key);
    let id = relay.send(&order("order-1")).expect("250").queue_id();
    relay.send(&order("order-1")).expect("250").containing(&id);
    relay.restart();
    relay.send(&order("order-1")).expect("250").containing(&id);
    relay.send(&order("order-2")).expect("250");
    assert_eq!(relay.settle(&api), ["order-1", "order-2"]);
    assert_eq!(api.messages()[0].header("X-Bird-Idempotency-Key"), None);
}

/// The same message with a Date on this day of a month, at this time.
fn dated(mail: &Mail, day: u8, time: &str) -> Mail {
    mail.clone().header("Date", &format!("{day} Mar 2026 {time} +0000"))
}

#[test]
fn an_alert_with_the_same_message_id_and_a_later_date_is_a_new_message() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let alert = Mail::new("alert");
    let id = relay.send(&dated(&alert, 2, "10:00:00")).expect("452").queue_id();
    reopen(&api);
    relay.wait_for_log(&[&id, &api.wait_for(1)[0].id]);
    // After a kill, the relay might still go by the quota of 0.
    assert!(relay.terminate().success());
    relay.restart();
    for (day, time) in [(5, "10:00:00"), (2, "10:15:01"), (2, "09:44:59")] {
        assert_ne!(relay.send(&dated(&alert, day, time)).expect("250").queue_id(), id);
    }
    relay.send(&dated(&alert, 2, "10:15:00")).expect("250").containing(&id);
    assert_eq!(relay.settle(&api), ["alert"; 4]);
}

#[test]
fn alerts_that_are_held_together_each_absorb_their_own_retry() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let alert = Mail::new("alert");
    let send = |relay: &Relay, time| relay.send(&dated(&alert, 2, time));
    let ids = ["10:00:00", "10:29:00", "11:00:00", "12:00:00"]
        .map(|time| send(&relay, time).expect("452").queue_id());
    relay.restart();
    send(&relay, "10:00:00").expect("250").containing(&ids[0]);
    send(&relay, "10:31:00").expect("250").containing(&ids[1]);
    eventually("it to be deleted", || relay.run(&["queue", "delete", &ids[3]]).status.success());
    reopen(&api);
    api.wait_for(3);
    send(&relay, "10:59:00").expect("250").containing(&ids[2]);
    assert_ne!(send(&relay, "12:00:00").queue_id(), ids[3]);
    assert_eq!(relay.settle(&api), ["alert"; 4]);
}

#[test]
fn an_idempotency_header_holds_whatever_the_date() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let order = Mail::new("order").header("X-Bird-Idempotency-Key", "order-1");
    let id = relay.send(&dated(&order, 2, "10:00:00")).expect("250").queue_id();
    relay.send(&dated(&order, 2, "12:00:00")).expect("250").containing(&id);
    assert_eq!(relay.settle(&api), ["order"]);
}
