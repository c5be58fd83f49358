//! Bird's lock on a key lapses although its request still runs, and a retry would then run too.

use crate::*;

#[test]
fn a_request_that_outlasts_its_lock_is_not_doubled_even_by_a_flush() {
    let faults = [
        json!({"kind": "delay", "ms": 12_000}),
        json!({"kind": "drop", "runs_on_ms": 12_000}),
        json!({"kind": "status", "status": 504, "runs_on_ms": 12_000}),
        json!({"kind": "not_json", "status": 502, "runs_on_ms": 12_000}),
        json!({"kind": "status", "status": 409, "code": "E01004", "retry_after": 1, "runs_on_ms": 12_000}),
        // No wait is long enough for this one. Only Bird's list shows that it went.
        json!({"kind": "slow_store", "ms": 600_000}),
    ];
    side_by_side(&faults, |fault| {
        // Bird promises only that a lock lapses within 30 seconds. This one lapses at once.
        let api = Sandbox::start("--key-lock 0");
        api.fault(fault.clone());
        let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}timeout = '2s'"));
        let id = relay.send(&Mail::new("slow")).expect("250").queue_id();
        relay.run(&["queue", "flush"]).success();
        relay.hang_up();
        relay.wait_for_log(&["INFO sent", &id]);
        if fault["kind"] != "slow_store" {
            eventually("the first request to end", || api.counters().faults == 1);
        }
        assert_eq!(api.subjects(), ["slow"], "{fault}");
    });
}

#[test]
fn birds_own_5xx_needs_no_such_wait() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 500}));
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("again")).expect("250");
    relay.wait_for_log(&["INFO sent"]);
    let [failed, accepted] = &api.requests()[..] else { panic!("{:?}", api.requests()) };
    assert!(accepted.time.duration_since(failed.time).as_secs() < 30);
}
