//! What the drain does with each of Bird's answers.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::*;

fn distinct_keys(api: &Sandbox) -> usize {
    api.attempts().into_iter().map(|request| request.key.unwrap()).collect::<BTreeSet<_>>().len()
}

fn statuses(api: &Sandbox) -> Vec<u16> {
    api.attempts().iter().map(|request| request.status).collect()
}

/// Waits until the relay has logged the API's only message as sent.
#[track_caller]
fn assert_sent_once_under_one_key(api: &Sandbox, relay: &Relay, id: &str) {
    relay.wait_for_log(&[id, &api.wait_for(1)[0].id]);
    assert_eq!((api.counters().messages, distinct_keys(api)), (1, 1));
    // Other bytes under the same key would have met a 409.
    assert_eq!(statuses(api).last(), Some(&202));
}

/// The relay's `queue list` still shows the message, and the relay does not try it again.
#[track_caller]
fn assert_kept_but_not_retried(api: &Sandbox, mut relay: Relay, id: &str) {
    // A kill could come before the outcome is written, and the request would rightly go again.
    assert!(relay.terminate().success());
    relay.restart();
    assert!(relay.run(&["queue", "list", "--json"]).success().stdout.contains(id));
    assert_eq!(relay.settle(api), [""; 0]);
    assert_eq!(api.counters().sends, 2);
}

#[test]
fn a_202_is_sent_as_transactional_mail_without_tracking() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    let mail = Mail::new("Hello {{ x }}").header("Reply-To", "help@example.com");
    let id = relay.send(&mail).expect("250 2.").queue_id();
    assert_sent_once_under_one_key(&api, &relay, &id);
    let message = &api.messages()[0];
    assert_eq!((message.sender(), message.subject()), ("app@example.com", "Hello {{ x }}"));
    assert_eq!(message.recipients(), ["alice@example.org"]);
    assert_eq!(message.addresses("reply_to"), ["help@example.com"]);
    assert_eq!((message.text().trim_end(), message.queue_id()), ("Hello.", id.as_str()));
    assert_eq!(message.request["category"], "transactional");
    assert!(message.request["track_opens"] == false && message.request["track_clicks"] == false);
}

#[test]
fn a_429_is_waited_out_under_the_same_key() {
    let api = Sandbox::start("--quota 50");
    api.fault(json!({"kind": "abuse", "retry_after": 3}));
    let relay = Relay::start(&api, NO_VERDICT);
    let id = relay.send(&Mail::new("throttled")).expect("250").queue_id();
    assert_sent_once_under_one_key(&api, &relay, &id);
    let [refused, accepted] = &api.attempts()[..] else { panic!("{:?}", api.attempts()) };
    assert!(accepted.time.as_millisecond() - refused.time.as_millisecond() >= 3000);
}

fn assert_retried_under_the_same_key(faults: &[Value]) {
    side_by_side(faults, |fault| {
        let api = Sandbox::start("");
        // So that the key alone must prevent a duplicate.
        api.set(json!({"reads_forbidden": true}));
        api.fault(fault.clone());
        let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}timeout = '3s'"));
        let id = relay.send(&Mail::new("ambiguous")).expect("250").queue_id();
        assert_sent_once_under_one_key(&api, &relay, &id);
        assert_eq!(api.counters().faults, 1, "{fault}");
    });
}

#[test]
fn a_lost_connection_or_a_timeout_is_retried_under_the_same_key() {
    assert_retried_under_the_same_key(&[
        json!({"kind": "drop"}),
        json!({"kind": "drop", "accept": true}),
        json!({"kind": "hang", "accept": true}),
    ]);
}

#[test]
fn a_408_or_5xx_is_retried_under_the_same_key() {
    assert_retried_under_the_same_key(&[
        json!({"kind": "status", "status": 408}),
        json!({"kind": "status", "status": 500, "accept": true}),
        json!({"kind": "status", "status": 503}),
    ]);
}

#[test]
fn a_reply_that_is_not_birds_is_retried_under_the_same_key() {
    assert_retried_under_the_same_key(&[
        json!({"kind": "not_json", "accept": true}),
        json!({"kind": "not_json", "status": 200}),
        json!({"kind": "oversized"}),
    ]);
}

#[test]
fn a_crash_during_an_attempt_is_retried_under_the_same_key() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": true}));
    let mut relay = Relay::start(&api, NO_VERDICT);
    let id = relay.send(&Mail::new("interrupted")).expect("250").queue_id();
    api.wait_for(1);
    relay.restart();
    assert_sent_once_under_one_key(&api, &relay, &id);
    assert_eq!(api.counters().replays, 1);
}

#[test]
fn a_locked_key_is_tried_again_after_the_lock() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 409, "code": "E01004"}));
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}timeout = '10s'"));
    let id = relay.send(&Mail::new("locked")).expect("250").queue_id();
    assert_sent_once_under_one_key(&api, &relay, &id);
    let [locked, accepted] = &api.attempts()[..] else { panic!("{:?}", api.attempts()) };
    assert!(accepted.time.as_millisecond() - locked.time.as_millisecond() >= 29_000);
}

#[test]
fn a_key_that_was_used_for_other_mail_is_parked() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 409, "code": "E01005"}));
    let relay = Relay::start(&api, AWAIT_VERDICT);
    let id = relay.send(&Mail::new("parked")).expect("250").queue_id();
    relay.wait_for_log(&[&id, "E01005"]);
    assert_kept_but_not_retried(&api, relay, &id);
}

#[test]
fn a_fault_of_the_account_pauses_the_drain_and_keeps_everything() {
    for status in [401, 402, 403, 404, 421] {
        let api = Sandbox::start("");
        let mut relay = Relay::start(&api, AWAIT_VERDICT);
        api.fault(json!({"kind": "status", "status": status, "probability": 1}));
        for subject in numbered(10) {
            relay.send(&Mail::new(&subject)).expect("250");
        }
        relay.wait_for_log(&[&format!("HTTP {status}")]);
        assert!(relay.terminate().success());
        assert!(api.counters().sends < 5, "the drain went on after {status}");
        api.clear_faults();
        relay.restart();
        api.wait_for(10);
        assert_eq!(relay.settle(&api), numbered(10));
    }
}

#[test]
fn a_paused_drain_resumes_by_itself_and_a_lost_reply_keeps_its_key() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "drop", "accept": true}));
    api.fault(json!({"kind": "status", "status": 401}));
    // Only the key can show that Bird has it, and Bird's time to finish is the life of its lock.
    api.set(json!({"reads_forbidden": true}));
    let relay = Relay::start(&api, "[api]\ntimeout = '30s'");
    let id = relay.send(&Mail::new("sticky")).expect("250").queue_id();
    assert_sent_once_under_one_key(&api, &relay, &id);
    assert_eq!(statuses(&api), [0, 401, 202]);
}

#[test]
fn a_redirect_is_not_followed() {
    let [api, elsewhere] = [""; 2].map(Sandbox::start);
    let location = format!("{}/v1/email/messages", elsewhere.url);
    api.fault(json!({"kind": "redirect", "location": location, "probability": 1}));
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("stays")).expect("250");
    relay.wait_for_log(&["HTTP 307"]);
    api.clear_faults();
    relay.restart();
    api.wait_for_subject("stays");
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_header_that_bird_refuses_is_dropped_and_the_mail_sent_under_a_new_key() {
    let api = Sandbox::start("");
    api.set(json!({"refused_headers": ["X-Odd"]}));
    let relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("odd").header("X-Odd", "1").header("X-Fine", "2");
    let id = relay.send(&mail).expect("250").queue_id();
    let message = &api.wait_for(1)[0];
    assert_eq!((message.header("X-Odd"), message.header("X-Fine")), (None, Some("2")));
    assert_eq!((statuses(&api), distinct_keys(&api)), (vec![422, 202], 2));
    relay.wait_for_log(&[&id, "X-Odd"]);
}

#[test]
fn a_refusal_has_the_status_code_of_its_cause_and_its_retry_the_same() {
    let fault = |status, param| json!({"kind": "status", "status": status, "param": param});
    let causes = [
        (json!({"kind": "status", "status": 422, "code": "E04006"}), "554 5.1.8 "),
        (fault(422, "from"), "554 5.1.7 "),
        (json!({"kind": "status", "status": 422, "code": "E04011", "param": "to"}), "554 5.1.2 "),
        (fault(422, "to[0]"), "554 5.1.3 "),
        (fault(413, "html"), "554 5.3.4 "),
        (fault(422, "subject"), "554 5.6.0 "),
    ];
    side_by_side(&causes, |(fault, reply)| {
        let api = Sandbox::start("");
        let relay = Relay::start(&api, AWAIT_VERDICT);
        api.fault(fault.clone());
        relay.send(&Mail::new("at once")).expect(reply);

        api.set(json!({"quota": 0, "window": 1}));
        let held = Mail::new("held");
        let id = relay.send(&held).expect("452").queue_id();
        relay.run(&["queue", "pause"]).success();
        reopen(&api);
        api.fault(fault.clone());
        relay.run(&["queue", "resume"]).success();
        relay.wait_for_log(&[&id, "failed"]);
        relay.send(&held).expect(reply);
    });
}

#[test]
fn any_other_refusal_is_a_554_while_the_client_waits() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    for (status, reason) in [(400, "malformed"), (413, "larger than"), (422, "not valid")] {
        api.fault(json!({"kind": "status", "status": status}));
        relay.send(&Mail::new("refused")).expect("554 5.").containing(reason);
    }
    assert_eq!(relay.settle(&api), [""; 0]);
}

#[test]
fn a_refusal_after_the_250_is_kept_with_its_reason() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, NO_VERDICT);
    let id = relay.send(&Mail::new("failed").from("a@unverified.dev")).expect("250").queue_id();
    relay.wait_for_log(&[&id, "not verified"]);
    assert!(relay.run(&["queue", "show", &id]).success().stdout.contains("not verified"));
    assert_kept_but_not_retried(&api, relay, &id);
}
