//! Rate limits and their headers.

use crate::support::{FakeClock, eventually};
use crate::*;

#[test]
fn requests_are_counted_and_every_status_reports_the_policy() {
    let api = Sandbox::start("--quota 2 --window 600");
    let answers = [
        send(&api, &mail(json!({"cc": ["a@example.org", "b@example.org"]}))),
        Answer::to(support::http().post(format!("{}{SEND}", api.url))),
        send(&api, &json!({})),
        send(&api, &hello()),
    ];
    let seen = answers.each_ref().map(|answer| (answer.status, answer.limit("r")));
    assert_eq!(seen, [(202, 1), (401, 1), (422, 0), (429, 0)]);
    assert_eq!(answers[0].header("ratelimit"), Some("\"email_send\";r=1;t=600"));
    for answer in &answers {
        assert_eq!(answer.header("ratelimit-policy"), Some("\"email_send\";q=2;w=600"));
    }
    let limited = &answers[3];
    assert_eq!(limited.error(), (429, "E01003"));
    assert_eq!(limited.body["error"]["type"], "rate_limit_error");
    assert_eq!(limited.header("retry-after"), Some(&*limited.limit("t").to_string()));
    let policy =
        json!({"policy": "email_send", "scope": "organization", "limit": 2, "window": 600});
    assert_eq!(limited.body["error"]["rate_limit"], policy);
    assert_eq!(api.counters().messages, 1);
}

#[test]
fn a_senders_cap_is_a_429_with_quota_left_that_is_replayed() {
    let api = Sandbox::start("--quota 100 --window 600");
    api.set(json!({"sender_caps": {"App@example.com": 2}}));
    assert_eq!(send(&api, &hello()).status, 202);
    assert_eq!(batch(&api, &[hello(), hello()]).error(), (429, "E04010"));
    assert_eq!(send(&api, &hello()).status, 202);
    let capped = Answer::to(keyed(&api, "k", &hello()));
    assert_eq!((capped.error(), capped.limit("r")), ((429, "E04010"), 97));
    assert!(capped.header("retry-after").is_none() && capped.body["error"]["rate_limit"].is_null());
    assert_eq!(send(&api, &mail(json!({"from": "other@example.com"}))).status, 202);
    api.set(json!({"cap_code": "E04067", "cap_retry_after": 86_400}));
    let capped = send(&api, &hello());
    assert_eq!((capped.error(), capped.header("retry-after")), ((429, "E04067"), Some("86400")));
    api.set(json!({"sender_caps": {}}));
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).error(), (429, "E04010"));
    assert_eq!(send(&api, &hello()).status, 202);
}

#[test]
fn the_quota_is_back_when_retry_after_has_passed() {
    let api = Sandbox::start("--quota 1 --window 2");
    let limited = eventually("a 429", || Some(send(&api, &hello())).filter(|a| a.status == 429));
    std::thread::sleep(std::time::Duration::from_secs(limited.limit("t")));
    assert_eq!(send(&api, &hello()).status, 202);
    let [.., refused, accepted] = &api.requests()[..] else { panic!("two requests") };
    assert_eq!(accepted.window, refused.window + 1);
}

#[test]
fn aligned_windows_end_on_the_clock() {
    let api = Sandbox::start("--aligned --window 3600");
    let before = jiff::Timestamp::now().as_second();
    let reset = send(&api, &hello()).limit("t") as i64;
    let after = jiff::Timestamp::now().as_second();
    assert!((before..=after).any(|now| (now + reset) % 3600 == 0), "{before} + {reset}");
}

#[test]
fn each_shape_gives_the_quota_back_in_its_own_way() {
    for (shape, left) in [("fixed", [100, 100]), ("log", [60, 100]), ("weighted", [10, 50])] {
        let clock = FakeClock::new();
        let flags = format!("--quota 100 --window 36000 --shape {shape}");
        let monotonic_too = [("FAKETIME_DONT_FAKE_MONOTONIC", "0".into())];
        let api = Sandbox::start_with(&flags, &[&clock.env()[..], &monotonic_too].concat());
        api.spend(60);
        clock.set("+5h");
        assert_eq!(api.spend(100)["spent"], 40);
        for (time, left) in ["+11h", "+901m"].into_iter().zip(left) {
            clock.set(time);
            assert_eq!(api.spend(0)["remaining"], left, "{shape} at {time}");
        }
    }
}

#[test]
fn a_rival_and_a_new_quota_change_what_is_left() {
    let api = Sandbox::start("--quota 10 --window 600");
    assert_eq!(api.spend(4)["remaining"], 6);
    assert_eq!(send(&api, &hello()).limit("r"), 5);
    api.set(json!({"quota": 3}));
    assert_eq!(send(&api, &hello()).status, 429);
    api.set(json!({"quota": 8}));
    assert_eq!(api.spend(100)["spent"], 3);
}

#[test]
fn headers_can_be_missing_or_malformed_while_the_quota_holds() {
    let api = Sandbox::start("--quota 2 --window 600");
    api.set(json!({"headers": "malformed"}));
    let answer = send(&api, &hello());
    let policy = sfv::Parser::new(answer.header("ratelimit-policy").unwrap());
    assert!(policy.parse::<sfv::List>().is_err());
    api.set(json!({"headers": "missing"}));
    for status in [202, 429] {
        let answer = send(&api, &hello());
        assert_eq!((answer.status, answer.header("ratelimit")), (status, None));
    }
}
