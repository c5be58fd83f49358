//! `queue`, on a running relay.

use serde_json::json;

use crate::support::{BINARY, Mail, Relay, Sandbox, command, run};
use crate::*;

#[test]
fn filters_match_whole_addresses_in_any_case_and_all_must_hold() {
    let api = Sandbox::start("");
    let relay = paused(&api);
    assert_eq!(ask(&relay, "queue list"), "The queue is empty.\n");
    submit(&relay, Mail::new("a").from("bob@example.com"));
    submit(
        &relay,
        Mail::new("b").from("jimbob@example.com").to(&["x@one.example", "y@two.example"]),
    );
    submit(&relay, Mail::new("c").from("Bob@example.net").to(&["z@xn--bcher-kva.example"]));
    for (flags, subjects) in [
        ("", "abc"),
        ("--from BOB@example.com", "a"),
        ("--from example.com", "ab"),
        ("--state all", "abc"),
        ("--from bob@*", "ac"),
        ("--to @two.example", "b"),
        ("--to bücher.example", "c"),
        ("--from example.com --to example.org", "a"),
        ("--state Waiting,held", "abc"),
        ("--state failed", ""),
        ("--older-than 1h", ""),
        ("--newer-than 1h", "abc"),
    ] {
        assert_eq!(listed(&relay, flags).concat(), subjects, "{flags}");
    }
    assert_has(&ask(&relay, "queue list"), &["STATE", "x@one.example +1", "-- 3 requests"]);
    assert_has(&ask(&relay, "queue list --to nobody@example.org"), &["--state all"]);
    let named = relay.run(&["queue", "list", "--from", "Bob, B. <bob@example.com>"]).success();
    assert_has(&named.stdout, &["bob@example.com", "-- 1 request"]);
    submit(&relay, Mail::new("bounce").from("").header("From", "mailer-daemon@example.com"));
    assert_eq!(listed(&relay, "--from <>"), ["bounce"]);
}

#[test]
fn a_queue_of_several_pages_is_listed_whole_and_deleted_by_filter() {
    let api = Sandbox::start("");
    let relay = paused(&api);
    std::thread::scope(|scope| {
        for sender in 0..30 {
            let mut smtp = relay.smtp();
            let mail = Mail::new("bulk").from(&format!("app{sender}@d{}.example", sender % 2));
            scope.spawn(move || (0..70).for_each(|_| drop(smtp.send(&mail).expect("250"))));
        }
    });
    let entries = report(&relay, "queue list");
    let entries = entries.as_array().unwrap();
    let ids = std::collections::HashSet::<_>::from_iter(entries.iter().map(|entry| &entry["id"]));
    assert_eq!((entries.len(), ids.len()), (2100, 2100));

    let script = "set -o pipefail; \"$0\" --config relay.toml queue list | head -n 2";
    let cut = run(command("bash").args(["-c", script, BINARY]).current_dir(relay.dir())).success();
    assert_eq!((cut.stdout.lines().count(), cut.stderr.as_str()), (2, ""));
    assert_has(&relay.get("/").1, &["the oldest 10 of 2,100"]);

    assert_eq!(ask(&relay, "queue delete --from d1.example"), "1,050 requests deleted.\n");
    assert_eq!(listed(&relay, "--from d0.example").len(), 1050);
    assert_eq!(listed(&relay, "--state deleted").len(), 1050);
    assert_eq!(report(&relay, "status")["queue"]["pending"], 1050);
}

#[test]
fn mail_deep_in_a_long_queue_is_found_by_its_recipient_or_message_id() {
    let api = Sandbox::start("");
    let rule = "[[rule]]\nwhen.to = 'old@example.org'\nredirect_to = 'new@example.org'";
    let mut relay = Relay::start(&api, &format!("{NO_VERDICT}{rule}"));
    ask(&relay, "queue pause");
    let wanted = [
        Mail::new("a").to(&["Ann@Example.org", "z@xn--bcher-kva.example"]),
        Mail::new("b").to(&["old@example.org"]).header("Message-ID", "<Order-17@shop.example>"),
        Mail::new("c").envelope_to(&["bob@example.org", "ann@example.org"]),
    ];
    for mail in wanted {
        std::thread::scope(|scope| {
            for _ in 0..20 {
                let (mut smtp, other) = (relay.smtp(), Mail::new("other"));
                scope.spawn(move || (0..30).for_each(|_| drop(smtp.send(&other).expect("250"))));
            }
        });
        submit(&relay, mail);
    }
    let assert_found = |relay: &Relay| {
        for (to, subjects) in [
            ("aNN@example.org", "ac"),
            ("z@BÜCHER.example", "a"),
            ("old@example.org", "b"),
            ("new@example.org", "b"),
            ("nobody@example.org", ""),
        ] {
            assert_eq!(listed(relay, &format!("--to {to}")).concat(), subjects, "{to}");
        }
        assert_eq!(report(relay, "queue show Order-17@shop.example")[0]["subject"], "b");
    };
    assert_found(&relay);
    assert_eq!(ask(&relay, "queue delete --to alice@example.org"), "1,800 requests deleted.\n");
    assert_found(&relay);
    relay.restart();
    assert_found(&relay);
}

#[test]
fn failed_mail_shows_its_reason_and_goes_once_when_retried() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, NO_VERDICT);
    let id = submit(&relay, Mail::new("first").from(UNVERIFIED));
    submit(&relay, Mail::new("second").from(UNVERIFIED));
    status_when(&relay, "/queue/failed", 2);
    relay.terminate();
    relay.restart();
    assert_has(&ask(&relay, "queue list --state failed"), &[&id, "E04006", "-- 2 requests"]);
    assert_has(&ask(&relay, &format!("queue show {id}")), &["failed", "E04006", "queue retry"]);
    let reason = report(&relay, "queue list")[0]["error"].to_string();
    assert_eq!(reason.matches("is not verified").count(), 1, "{reason}");

    api.set(json!({"domains": ["unverified.example.com", "example.com"]}));
    assert_eq!(ask(&relay, &format!("queue retry {id}")), "1 request retried.\n");
    api.wait_for_subject("first");
    assert_eq!(listed(&relay, "--state failed,parked"), ["second"]);
    assert_eq!(report(&relay, "queue retry --state failed")["retried"], 1);
    status_when(&relay, "/spool/messages", 0);
    assert_eq!(relay.settle(&api), ["first", "second"]);
}

#[test]
fn mail_that_was_only_waiting_is_not_called_retried() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, NO_VERDICT);
    submit(&relay, Mail::new("failed").from(UNVERIFIED));
    status_when(&relay, "/queue/failed", 1);
    ask(&relay, "queue pause");
    let id = submit(&relay, Mail::new("waiting"));
    let said = ask(&relay, &format!("queue retry {id}"));
    assert!(said.starts_with("1 request already waiting") && !said.contains("retried"), "{said}");
    let counts = json!({
        "retried": 1, "already_waiting": 1, "maybe_sent": 0, "held": 0, "busy": 0, "forbidden": 0,
        "not_found": []
    });
    assert_eq!(report(&relay, "queue retry --all"), counts);
}

#[test]
fn sent_mail_is_found_by_any_of_its_three_ids() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    submit(&relay, Mail::new("other"));
    let id = submit(&relay, Mail::new("wanted").header("Message-ID", "<m1@example.com>"));
    let bird_id = api.wait_for_subject("wanted").id;
    status_when(&relay, "/queue/pending", 0);
    for name in [&id, &id.to_lowercase(), &bird_id, "m1@example.com", "<m1@example.com>"] {
        let found = report(&relay, &format!("queue show {name}"));
        assert_eq!(found.as_array().unwrap().len(), 1, "{name}");
        let facts = ["id", "state", "bird_id", "attempts"].map(|key| found[0][key].clone());
        assert_eq!(facts, [json!(id), json!("sent"), json!(bird_id), json!(1)]);
    }
    assert_eq!(listed(&relay, "--state sent"), ["other", "wanted"]);
    for verb in ["retry", "delete", "export"] {
        let late = attempt(&relay, &format!("queue {verb} {id}"));
        assert_eq!(late.status.code(), Some(3));
        assert_has(&late.stderr, &["it was sent"]);
    }
}

#[test]
fn a_delete_outlasts_a_crash_and_export_is_what_bird_gets() {
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    let [kept, doomed] = ["kept", "doomed"].map(|subject| submit(&relay, Mail::new(subject)));
    let exported = attempt(&relay, &format!("queue export {kept}")).success().json();
    ask(&relay, &format!("queue delete {doomed}"));
    relay.restart();
    assert_eq!(report(&relay, "status")["drain"]["cause"], "operator");
    assert_eq!(attempt(&relay, "queue flush").status.code(), Some(4));
    assert_eq!(api.counters().sends, 0);
    ask(&relay, "queue resume");
    assert_eq!(api.wait_for_subject("kept").request, exported);
    assert_eq!(relay.settle(&api), ["kept"]);
}

#[test]
fn mail_that_is_under_way_is_not_deleted() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "hang"}));
    let relay = Relay::start(&api, &format!("{NO_VERDICT}timeout = '5m'"));
    submit(&relay, Mail::new("slow"));
    status_when(&relay, "/queue/sending", 1);
    let refused = attempt(&relay, "queue delete --all");
    assert_eq!(refused.status.code(), Some(4));
    assert_has(&refused.stdout, &["1 request left alone"]);
    assert_eq!(listed(&relay, "--state sending"), ["slow"]);
}

#[test]
fn flush_stays_within_the_quota() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let mut relay = Relay::start(&api, NO_VERDICT);
    submit(&relay, Mail::new("first"));
    status_when(&relay, "/quota/0/remaining", 0);
    relay.send(&Mail::new("second")).expect("452");
    ask(&relay, "queue flush");
    ask(&relay, "queue retry --all");
    relay.terminate();
    assert_eq!(api.counters().sends, 1);
}

#[test]
fn a_mistaken_command_line_deletes_nothing() {
    let api = Sandbox::start("");
    let relay = paused(&api);
    submit(&relay, Mail::new("safe"));
    for (line, code, complaint) in [
        ("queue delete", 2, "--all"),
        ("queue delete ALL", 2, "take --all"),
        ("queue delete 4Bx7", 2, "26 letters"),
        ("queue delete --to alice@example.org,bob@example.org", 2, "one address"),
        ("queue delete --from=", 2, "ann@example.com"),
        ("queue delete --to alice", 2, "ann@example.com"),
        ("queue delete --older-than 5", 2, "unit"),
        ("queue delete --state lost", 2, "waiting"),
        ("queue delete --state failed", 3, "Nothing matches"),
        ("queue delete 01ARZ3NDEKTSV4RRFFQ69G5FAV", 3, "not in the queue"),
        ("queue show nothing@example.com", 3, "neither"),
    ] {
        let done = attempt(&relay, line);
        assert_eq!(done.status.code(), Some(code), "{line}");
        assert_has(&(done.stdout + &done.stderr), &[complaint]);
    }
    assert_eq!(listed(&relay, ""), ["safe"]);
}

#[test]
fn a_listing_fits_its_terminal_and_keeps_addresses_whole_on_a_narrow_one() {
    let api = Sandbox::start("");
    let relay = paused(&api);
    let subject = "請求書 and a great many more words ".repeat(5);
    submit(&relay, Mail::new(&subject).from("notifications@example.com").to(&["ann@example.org"]));
    for (columns, lines) in [(80, 4), (124, 4), (130, 3), (200, 3)] {
        let line = format!(
            "stty rows 24 cols {columns}; '{BINARY}' --config relay.toml queue list 2>/dev/null"
        );
        let mut script = command("script");
        script.args(["-qec", &line, "/dev/null"]).current_dir(relay.dir());
        let shown = run(&mut script).success().stdout;
        let table = Vec::from_iter(shown.lines());
        assert_eq!(table.len(), lines, "{shown}");
        assert_has(&shown, &["notifications@example.com", "ann@example.org", "請求書", "…"]);
        assert!(table.iter().all(|line| console::measure_text_width(line) <= columns), "{shown}");
    }
}

#[test]
fn a_subject_cannot_steer_the_terminal() {
    let api = Sandbox::start("");
    let relay = paused(&api);
    let id = submit(&relay, Mail::new("=?utf-8?q?a=1B[2Jb=C2=9Bc=E2=80=AEd=0Ae?="));
    for line in ["queue list", "queue list --json", &format!("queue show {id}")] {
        let shown = ask(&relay, line);
        assert_has(&shown, &["[2Jb"]);
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}

#[test]
fn deleting_held_mail_warns_of_its_clients_copy_and_state_all_lists_everything() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let relay = Relay::start(&api, NO_VERDICT);
    submit(&relay, Mail::new("sent"));
    status_when(&relay, "/queue/pending", 0);
    let mail =
        |subject| Mail::new(subject).header("Message-ID", &format!("<{subject}@example.com>"));
    let [first, ..] =
        ["a", "b", "c", "retried"].map(|s| relay.send(&mail(s)).expect("452").queue_id());
    assert_eq!(report(&relay, &format!("queue delete {first}"))["held"], 1);
    assert_eq!(listed(&relay, "--state ALL"), ["sent", "a", "b", "c", "retried"]);
    assert_eq!(listed(&relay, "--state held,all --to nobody@example.org"), [""; 0]);

    relay.send(&mail("retried")).expect("250");
    let deleted = ask(&relay, "queue delete --all");
    assert_has(&deleted, &["3 requests deleted.", "2 were held; ", "will send it again"]);
}

#[test]
fn a_suggested_command_names_the_config_and_can_be_pasted() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    let file = relay.dir().join("Ann's relay.toml");
    std::fs::copy(relay.config_path(), &file).unwrap();
    for words in [&["queue", "pause"][..], &["status"]] {
        ask(&relay, "queue pause");
        let said = run(command(BINARY).args(words).arg("--config").arg(&file)).success().stdout;
        let line = said.split('`').nth(1).unwrap().replacen("bird-relay", "\"$0\"", 1);
        assert_has(&line, &["queue resume --config '"]);
        run(command("sh").args(["-c", &line, BINARY])).success();
        assert_eq!(report(&relay, "status")["drain"]["paused"], false);
    }
}

#[test]
fn the_highest_id_is_not_found_like_any_other() {
    let relay = Relay::start(&Sandbox::start(""), "");
    for command in ["show", "export", "retry", "delete"] {
        let said = relay.run(&["queue", command, "7ZZZZZZZZZZZZZZZZZZZZZZZZZ"]).failure().stderr;
        assert!(said.contains("7ZZZ") && !said.contains("panic"), "{said}");
    }
}
