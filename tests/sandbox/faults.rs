//! Faults on request.

use crate::support::{eventually, ms};
use crate::*;

#[test]
fn faults_befall_the_next_sends_in_order() {
    let api = Sandbox::start("--quota 10");
    api.fault(json!({"kind": "status", "status": 500, "count": 2}));
    api.fault(json!({"kind": "status", "status": 409, "code": "E01005"}));
    api.fault(json!({"kind": "redirect", "location": "/elsewhere"}));
    api.fault(json!({"kind": "not_json"}));
    api.fault(json!({"kind": "abuse", "retry_after": 7}));
    assert_eq!(get(&api, "/v1/workspace").status, 200);
    let answers = [(); 7].map(|()| send(&api, &hello()));
    assert_eq!(answers.each_ref().map(|a| a.status), [500, 500, 409, 307, 502, 429, 202]);
    let [_, _, conflict, redirect, page, abuse, _] = &answers;
    assert_eq!(conflict.error(), (409, "E01005"));
    assert_eq!(redirect.header("location"), Some("/elsewhere"));
    assert!(page.body.is_null() && page.header("ratelimit").is_none());
    assert_eq!((abuse.limit("r"), abuse.header("retry-after")), (10, Some("7")));
    assert_eq!((api.counters().messages, api.counters().faults), (1, 6));
}

#[test]
fn a_dropped_connection_loses_the_request_or_only_the_reply() {
    let api = Sandbox::start("");
    for (accept, kept) in [(false, 0), (true, 1)] {
        api.fault(json!({"kind": "drop", "accept": accept}));
        assert!(!keyed(&api, "k", &hello()).send().unwrap_err().is_timeout());
        assert_eq!(api.counters().messages, kept);
    }
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).body["id"], api.messages()[0].id);
    let log: Vec<_> = api.requests().iter().map(|r| (r.status, r.accepted, r.replay)).collect();
    assert_eq!(log, [(0, 0, false), (0, 1, false), (202, 0, true)]);
}

#[test]
fn a_hung_request_gets_no_reply_and_holds_up_no_other() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang", "accept": true}));
    assert!(keyed(&api, "k", &hello()).timeout(ms(1000)).send().unwrap_err().is_timeout());
    api.wait_for(1);
    assert_eq!(send(&api, &hello()).status, 202);
}

#[test]
fn a_delayed_request_takes_effect_though_its_client_gave_up() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "delay", "ms": 2000}));
    assert!(keyed(&api, "k", &hello()).timeout(ms(1000)).send().unwrap_err().is_timeout());
    eventually("the request to finish", || api.counters().status(202) == 1);
    assert_eq!(api.counters().messages, 1);
}

#[test]
fn a_reply_can_be_oversized() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "oversized", "bytes": 3_000_000, "accept": true}));
    let reply = keyed(&api, "k", &hello()).send().unwrap();
    assert_eq!((reply.status().as_u16(), reply.bytes().unwrap().len()), (202, 3_000_000));
    assert_eq!(api.counters().messages, 1);
}

#[test]
fn a_probability_repeats_with_its_seed_until_it_is_cleared() {
    let api = Sandbox::start("");
    let statuses = || (0..40).map(|_| send(&api, &hello()).status).collect::<Vec<_>>();
    let with_seed = |seed: u64| {
        api.fault(json!({"kind": "status", "status": 500, "probability": 0.5, "seed": seed}));
        let seen = statuses();
        api.clear_faults();
        seen
    };
    let first = with_seed(1);
    assert!(first.contains(&500) && first.contains(&202));
    assert_eq!(first, with_seed(1));
    assert_ne!(first, with_seed(2));
    assert_eq!(statuses(), [202; 40]);
}

#[test]
fn the_account_can_refuse_keys_headers_and_recipients() {
    let api = Sandbox::start("");
    for status in [401, 402, 403, 421] {
        api.set(json!({ "revoked": status }));
        assert_eq!(send(&api, &hello()).status, status);
        for path in ["/v1/workspace", "/v1/email/domains", SEND] {
            assert_eq!(get(&api, path).status, status);
        }
    }
    api.set(json!({"revoked": null, "refused_headers": ["x-odd"]}));
    assert_eq!(send(&api, &mail(json!({"headers": {"X-Odd": "1"}}))).params(), ["headers.X-Odd"]);
    api.set(json!({"refused_recipients": ["bob@example.org"], "recipient_index": true}));
    assert_eq!(send(&api, &mail(json!({"bcc": ["Bob@example.org"]}))).params(), ["bcc[0].email"]);
    assert_eq!(send(&api, &hello()).status, 202);
}
