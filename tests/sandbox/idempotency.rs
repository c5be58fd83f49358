//! Idempotency keys.

use crate::support::{eventually, ms};
use crate::*;

#[test]
fn a_replay_gives_the_same_reply_sends_nothing_and_costs_a_unit() {
    let api = Sandbox::start("--quota 10 --window 600");
    let first = Answer::to(keyed(&api, "k", &hello()));
    api.set(json!({"domains": ["other.dev"]}));
    let again = Answer::to(keyed(&api, "k", &hello()));
    assert_eq!((again.status, &again.body), (202, &first.body));
    assert_eq!(first.header("idempotency-replay"), None);
    assert_eq!(again.header("idempotency-replay"), Some("true"));
    assert_eq!(again.limit("r"), 8);
    assert_eq!((api.counters().messages, api.counters().replays), (1, 1));
}

#[test]
fn a_batch_is_replayed_with_its_ids() {
    let api = Sandbox::start("");
    let body = json!({"messages": [hello(), hello()]});
    let post =
        || Answer::to(api.api(Method::POST, BATCH).header("Idempotency-Key", "k").json(&body));
    assert_eq!(post().body["data"], post().body["data"]);
    assert_eq!(api.counters().messages, 2);
}

#[test]
fn a_refusal_is_replayed_after_its_cause_has_gone() {
    let api = Sandbox::start("--domain other.dev");
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).status, 422);
    api.set(json!({"domains": []}));
    let again = Answer::to(keyed(&api, "k", &hello()));
    assert_eq!(
        (again.error(), again.header("idempotency-replay")),
        ((422, "E04006"), Some("true"))
    );
    assert_eq!(Answer::to(keyed(&api, "new", &hello())).status, 202);
}

#[test]
fn a_429_or_5xx_leaves_the_key_unused() {
    let api = Sandbox::start("--quota 0");
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).status, 429);
    api.set(json!({"quota": 5}));
    api.fault(json!({"kind": "status", "status": 503}));
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).error(), (503, "E01033"));
    let answer = Answer::to(keyed(&api, "k", &hello()));
    assert_eq!((answer.status, answer.header("idempotency-replay")), (202, None));
}

#[test]
fn a_key_is_tied_to_the_exact_bytes() {
    let api = Sandbox::start("");
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).status, 202);
    let spaced = keyed(&api, "k", &hello()).body(format!("{} ", hello()));
    assert_eq!(Answer::to(spaced).error(), (409, "E01005"));
    assert_eq!(Answer::to(keyed(&api, &"k".repeat(256), &hello())).status, 400);
}

#[test]
fn a_key_is_locked_while_its_request_runs_even_if_the_client_has_gone() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "delay", "ms": 600_000}));
    let locked = eventually("the key to be locked", || {
        keyed(&api, "k", &hello()).timeout(ms(500)).send().ok()
    });
    assert_eq!(locked.status(), 409);
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).error(), (409, "E01004"));
    assert_eq!(api.counters().messages, 0);
}

#[test]
fn a_lock_lapses_and_a_slow_request_then_runs_twice() {
    for kind in ["delay", "slow_store"] {
        let api = Sandbox::start("--key-lock 1");
        api.fault(json!({"kind": kind, "ms": 5000}));
        assert!(keyed(&api, "k", &hello()).timeout(ms(2000)).send().unwrap_err().is_timeout());
        assert_eq!(api.counters().messages, usize::from(kind == "slow_store"));
        let second = Answer::to(keyed(&api, "k", &hello()));
        assert_eq!((second.status, second.header("idempotency-replay")), (202, None));
        eventually("both to finish", || api.counters().status(202) == 2);
        assert_eq!(Answer::to(keyed(&api, "k", &hello())).body["id"], second.body["id"]);
        assert_eq!(api.counters().messages, 2);
    }
}

#[test]
fn keys_are_forgotten_on_request_and_past_the_limit() {
    let api = Sandbox::start("--remember-keys 2");
    let replays =
        |key| Answer::to(keyed(&api, key, &hello())).headers.contains_key("idempotency-replay");
    assert_eq!(
        ["a", "b", "a", "c", "b", "a"].map(replays),
        [false, false, true, false, true, false]
    );
    api.forget_keys();
    assert!(!replays("a"));
}
