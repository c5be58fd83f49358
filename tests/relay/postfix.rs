//! Postfix, which does retry after a 452, with the relay as its smarthost.

use crate::support::Postfix;
use crate::*;

#[test]
fn three_windows_of_mail_from_postfix_arrive_exactly_once() {
    let api = Sandbox::start("--quota 10 --window 5");
    let mut relay = Relay::start(&api, "");
    let mut postfix = Postfix::start(relay.address(), &[]);
    let mut smtp = postfix.smtp();
    for subject in numbered(30) {
        smtp.send(&Mail::new(&subject)).expect("250");
    }
    eventually("Postfix's queue to empty", || postfix.queued() == 0);
    let held = relay.log_lines(&["quota exhausted"]).len();
    assert!(held > 0);
    assert_eq!(relay.log_lines(&["already kept as"]).len(), held);
    assert_eq!(relay.settle(&api), numbered(30));
}

#[test]
fn a_held_list_that_postfix_splits_reaches_everyone_once() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mut postfix = Postfix::start(relay.address(), &[]);
    let people: Vec<_> = (0..120).map(|n| format!("user{n:03}@example.org")).collect();
    let mail = Mail::new("list").to(&people.iter().map(String::as_str).collect::<Vec<_>>());
    postfix.smtp().send(&mail).expect("250");
    eventually("Postfix's queue to empty", || postfix.queued() == 0);
    reopen(&api);
    relay.settle(&api);
    assert_eq!(delivered(&api, "list"), people);
}
