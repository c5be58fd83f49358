//! The page's search, and the page of one message.

use crate::*;

/// The text in each match's first group.
fn all(page: &str, pattern: &str) -> Vec<String> {
    let pattern = regex_lite::Regex::new(pattern).unwrap();
    pattern.captures_iter(page).map(|it| it[1].replace("&amp;", "&")).collect()
}

/// The recipients on this page and on each older one.
fn pages(relay: &Relay, path: &str) -> Vec<Vec<String>> {
    let page = relay.get(path).1;
    let older =
        all(&page, r#"rel="next" href="([^"]*)""#).into_iter().flat_map(|next| pages(relay, &next));
    [all(&page, r#"data-label="To" title="([^"]*)""#)]
        .into_iter()
        .chain(older)
        .filter(|it| !it.is_empty())
        .collect()
}

#[test]
fn it_finds_waiting_failed_refused_and_finished_mail_and_says_what_to_do() {
    let api = Sandbox::start("--delivery-after 0");
    let relay = Relay::start(&api, NO_VERDICT);
    let sent =
        submit(&relay, Mail::new("Invoice").to(&["alice@example.org", "bounce@messagebird.dev"]));
    let failed = submit(&relay, Mail::new("Reminder").from(UNVERIFIED));
    status_when(&relay, "/queue/failed", 1);
    status_when(&relay, "/queue/pending", 0);
    ask(&relay, "queue pause");
    let waiting = submit(&relay, Mail::new("Receipt"));
    relay.send(&Mail::new("Typo").to(&["alice@example"])).expect("553");

    let found = relay.get("/search?q=Alice%40example.org&since=yesterday&until=").1;
    assert_eq!(all(&found, r#"href="/message/(\w+)""#), [&*waiting, &failed, &sent]);
    assert_eq!(all(&found, r#"class="tag (\w+)""#), ["waiting", "failed", "sent"]);
    assert_has(&relay.get("/search?q=alice@example").1, &[">withdrawn<", "has no full domain"]);
    assert_eq!(api.counters().reads, 0);
    for (status, tags) in [("waiting", &["waiting"][..]), ("failed", &["withdrawn", "failed"])] {
        let found = relay.get(&format!("/search?status={status}")).1;
        assert_eq!(all(&found, r#"class="tag (\w+)""#), tags);
    }
    assert_has(&relay.get(&format!("/message/{waiting}")).1, &["paused by the operator"]);

    let page = relay.get(&format!("/message/{sent}")).1;
    assert_eq!(
        all(&page, "<strong>(\\w+)"),
        ["kept", "sent", "delivered", "kept", "sent", "bounced"]
    );
    assert_has(&page, &["server has taken it", "No such mailbox", "Check the recipient"]);

    // The command works as it stands, in another folder.
    let page = relay.get(&format!("/message/{failed}")).1;
    assert_has(&page, &["is not tried again by itself", "Verify the sender"]);
    let [line] = &all(&page, "<code>bird-relay ([^<]*)")[..] else { panic!("{page}") };
    assert_has(&relay.get("/").1, &[line]);
    support::run(support::command(support::BINARY).args(line.split(' ')).current_dir("/"))
        .success();
    status_when(&relay, "/queue/failed", 0);
}

#[test]
fn it_says_why_it_has_nothing_to_show() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    submit(&relay, Mail::new("hello"));
    for (path, status, words) in [
        ("/search?q=%22%3E%3Cb%3Enobody", 200, "as far back as the history goes"),
        ("/search?q=a&since=%3Cb%3E", 400, "Since: expected a time"),
        ("/search?since=today&until=3d", 400, "Since is later than Until"),
        (&format!("/search?q={}", "x".repeat(3000)), 400, "longer than 2000 bytes"),
        ("/search?before=-9223372036854775808", 200, "Nothing older"),
        ("/message/%3Cb%3E", 404, "Nothing matches"),
        ("/message/01JG3000000000000000000000", 404, "Nothing matches"),
        ("/inbox", 404, "inbox"),
    ] {
        let (code, page) = relay.get(path);
        assert!(
            code == status && page.contains(words) && !page.contains("<b>"),
            "{path}: {code} {page}"
        );
    }
}

#[test]
fn the_history_and_the_inbox_come_in_pages_that_miss_nothing() {
    let relay = Relay::configure("", "").flag("--sandbox").flag("--quota=100").start();
    let mut wanted = Vec::from_iter((0..70).map(|n| format!("to{n}@example.org")));
    let ids =
        Vec::from_iter(wanted.iter().map(|to| submit(&relay, Mail::new("Fish & chips").to(&[to]))));
    submit(&relay, Mail::new("Other"));
    eventually("all to arrive", || relay.get("/inbox").1.contains("71 messages"));
    wanted.sort();
    for path in ["/search", "/inbox"] {
        let found = pages(&relay, &format!("{path}?q=chips+%26&since=1h"));
        assert_eq!(Vec::from_iter(found.iter().map(Vec::len)), [50, 20], "{path}");
        let mut found = found.concat();
        found.sort();
        assert_eq!(found, wanted);
        for query in ["TO7@example.org", &ids[7]] {
            assert_eq!(
                pages(&relay, &format!("{path}?q={query}")),
                [["to7@example.org"]],
                "{path}"
            );
        }
        assert_eq!(pages(&relay, &format!("{path}?until=yesterday")).len(), 0);
    }
}

#[test]
fn many_failures_do_not_crowd_out_the_waiting_list() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, NO_VERDICT);
    let blind = Vec::from_iter((0..300).map(|n| format!("to{n}@example.org")));
    submit(
        &relay,
        Mail::new("failed")
            .from(UNVERIFIED)
            .envelope_to(&Vec::from_iter(blind.iter().map(String::as_str))),
    );
    status_when(&relay, "/queue/failed", 300);
    ask(&relay, "queue pause");
    (0..12).for_each(|_| drop(submit(&relay, Mail::new("waiting"))));
    assert_eq!(
        all(&relay.get("/").1, r#"class="tag (failed|waiting)" title"#),
        [["failed"; 10], ["waiting"; 10]].concat()
    );
}

#[test]
fn the_search_needs_the_token() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[http]\ntoken = 'a-long-random-word'");
    for path in ["/search", "/message/01JG3000000000000000000000", "/inbox"] {
        assert_eq!(relay.get(path).0, 401, "{path}");
    }
}

#[test]
fn a_command_names_the_spool_if_the_file_does_not() {
    let (api, spool) = (Sandbox::start(""), tempfile::tempdir().unwrap());
    let relay = Relay::configure(&api.url, "").env("BIRD_RELAY_SPOOL__PATH", spool.path()).start();
    ask(&relay, "queue pause");
    let [line] = &all(&relay.get("/").1, "<code>([^<]*resume[^<]*)")[..] else { panic!() };
    let line = line.replacen("bird-relay ", &format!("{} ", support::BINARY), 1);
    support::run(support::command("sh").args(["-c", &line]).current_dir("/")).success();
    assert!(!relay.get("/").1.contains("queue resume"));
}

#[test]
fn mail_that_was_refused_to_its_client_has_a_remedy_too() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[api]\nverdict_wait = '60s'");
    relay.send(&Mail::new("Reminder").from(UNVERIFIED)).expect("554");
    let [id] = &all(&relay.get("/search").1, r#"href="/message/(\w+)""#)[..] else { panic!() };
    assert_has(&relay.get(&format!("/message/{id}")).1, &[">withdrawn<", "have it sent again"]);
}
