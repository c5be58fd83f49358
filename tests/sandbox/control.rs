//! The control routes, the bounds on memory, and what is printed.

use crate::support::{BINARY, command, run};
use crate::*;

#[test]
fn old_messages_are_forgotten_but_counted() {
    let api = Sandbox::start("--remember 3 --remember-bytes 100KB");
    for n in 1..=5 {
        send(&api, &mail(json!({"subject": n.to_string()})));
    }
    assert_eq!(api.subjects(), ["3", "4", "5"]);
    assert_eq!((api.requests().len(), api.messages_after(4).len()), (3, 1));
    for subject in ["large 1", "large 2"] {
        send(&api, &mail(json!({"subject": subject, "text": "a".repeat(40_000)})));
    }
    assert_eq!(api.subjects(), ["large 2"]);
    let counters = api.counters();
    assert_eq!((counters.messages, counters.sends, counters.status(202)), (7, 7, 7));
}

#[test]
fn a_reset_forgets_mail_keys_faults_and_spent_quota() {
    let api = Sandbox::start("--quota 1 --window 600");
    Answer::to(keyed(&api, "k", &hello()));
    api.fault(json!({"kind": "status", "status": 500}));
    api.reset();
    assert!(api.messages().is_empty() && api.requests().is_empty());
    assert_eq!(Answer::to(keyed(&api, "k", &hello())).status, 202);
    assert_eq!((api.counters().messages, api.counters().replays), (1, 0));
}

#[test]
fn a_mistake_is_named() {
    let api = Sandbox::start("");
    for (route, body, cause) in [
        ("settings", r#"{"qouta": 1}"#, "qouta"),
        ("settings", r#"{"quota": -1}"#, "quota"),
        ("settings", r#"{"window": 0}"#, "window"),
        ("settings", r#"{"revoked": 200}"#, "revoked"),
        ("faults", r#"{"kind": "status"}"#, "status"),
        ("faults", r#"{"kind": "hang", "probability": 2}"#, "probability"),
        ("faults", r#"{"kind": "fire"}"#, "fire"),
        ("spend", "{}", "units"),
    ] {
        let answer = Answer::to(api.api(Method::POST, &format!("/sandbox/{route}")).body(body));
        assert_eq!(answer.status, 400);
        assert!(answer.body["error"]["message"].as_str().unwrap().contains(cause), "{answer:?}");
    }
    let refused =
        run(command(BINARY).args(["sandbox", "--listen", "127.0.0.1:0", "--window", "0"]));
    assert!(refused.failure().stderr.contains("window"));
}

#[test]
fn a_web_page_cannot_steer_it() {
    let api = Sandbox::start("");
    let request = api.api(Method::POST, "/sandbox/reset").header("Origin", "https://example.com");
    assert_eq!(Answer::to(request).status, 403);
}

#[test]
fn mail_is_printed_on_request_without_control_characters() {
    let api = Sandbox::start("");
    send(&api, &mail(json!({"subject": "unseen"})));
    api.set(json!({"print": true}));
    send(&api, &mail(json!({"subject": "Grüße \u{1b}[2J", "text": "one\u{7}\r\ntwo\u{202e}"})));
    let shown = api.process.stdout();
    for line in ["From: App <app@example.com>", r"Subject: Grüße \u{1b}[2J", r"  two\u{202e}"] {
        assert!(shown.lines().any(|other| other == line), "{line} in {shown}");
    }
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n') && !shown.contains("unseen"));
}
