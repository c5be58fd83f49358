//! `trace`: what it takes, what it covers and what it shows.

use crate::support::{FakeClock, Redis, user};
use crate::*;

#[test]
fn it_takes_an_address_a_domain_an_id_or_words() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "");
    let mail = Mail::new("Rechnung für Mai")
        .from("Shop@example.com")
        .header("Message-ID", "<may-7@shop.example>");
    let id = submit(&relay, mail.to(&["Ann@Customer.example"]));
    submit(&relay, Mail::new("Another matter").to(&["joann@other-customer.example"]));
    let bird_id = api.wait_for_subject("Rechnung für Mai").id;
    when_it_is(&relay, &id, "sent");
    for is_running in [true, false] {
        for query in [
            "ann@customer.example",
            "Ann <ANN@customer.example>",
            "customer.example",
            "@Customer.example",
            "a*@*.example",
            "shop@example.com",
            "<may-7@shop.example>",
            "may-7@shop.example",
            &id,
            &id.to_lowercase(),
            &bird_id,
            "mai FÜR",
            "rechnung",
        ] {
            assert_eq!(
                all(&traced(&relay, &[query]), "id"),
                [&id],
                "{query}, running: {is_running}"
            );
        }
        assert_eq!(all(&traced(&relay, &["Rechnung", "Mai"]), "id"), [&id]);
        relay.kill();
    }
}

#[test]
fn it_knows_every_recipient_with_client_user_senders_and_rules() {
    let api = prompt_sandbox();
    let rule = "[[rule]]\nname = 'shop first'\nwhen = { user = 'shop' }\npriority = 'urgent'\n";
    let relay = Relay::start(&api, &format!("{rule}{}", user("shop", "secret")));
    let to = Vec::from_iter((0..120).map(|n| format!("to{n}@example.org")));
    let mut smtp = relay.smtp();
    smtp.login("shop", "secret").expect("235");
    let mail = Mail::new("Many").from("return@example.com").header("From", "news@example.com");
    let id = smtp
        .send(&mail.to(&Vec::from_iter(to.iter().map(String::as_str))))
        .expect("250")
        .queue_id();
    eventually("all to be sent", || all(&traced(&relay, &[&id]), "status") == ["sent"; 120]);
    assert_eq!(all(&traced(&relay, &[&id]), "recipient"), to);
    let row = &traced(&relay, &["to119@example.org"])[0];
    let facts =
        ["client", "user", "mail_from", "from", "subject", "upstream"].map(|field| &row[field]);
    assert_eq!(
        facts,
        ["127.0.0.1", "shop", "return@example.com", "news@example.com", "Many", "bird"]
    );
    assert_eq!(row["rules"], json!(["shop first"]));
    let listed = relay
        .run(&["queue", "list", "--state", "sent", "--to", "to119@example.org", "--json"])
        .json();
    assert_eq!(all(listed.as_array().unwrap(), "id"), [&id]);
    assert_has(
        &relay.run(&["trace", &id, "--offline"]).success().stderr,
        &["the newest 100 recipients"],
    );
}

#[test]
fn it_covers_waiting_refused_and_finished_mail() {
    let api = prompt_sandbox();
    let closed = "[[rule]]\nname = 'closed'\nwhen = { from = 'test@example.com' }\nallowed_to = ['*@example.com']\n";
    let relay = Relay::start(&api, &format!("[api]\nverdict_wait = '60s'\n{closed}"));
    let to = |name: &str| Mail::new(name).to(&[&format!("{name}@example.org")]);
    relay.send(&to("unverified").from(UNVERIFIED)).expect("554");
    assert!(relay.send(&to("closed").from("test@example.com")).code >= 500);
    api.fault(json!({"kind": "status", "status": 503}));
    submit(&relay, to("delayed"));
    when_it_is(&relay, "delayed@example.org", "sent");
    say(&relay, &["queue", "pause"]);
    let [_, deleted, stopped] =
        ["waiting", "deleted", "stopped"].map(|name| submit(&relay, to(name)));
    say(&relay, &["queue", "delete", &deleted]);
    say(&relay, &["queue", "quarantine", &stopped]);
    for (name, status, wanted, reason) in [
        ("unverified", "withdrawn", &["kept", "failed", "withdrawn"][..], "554"),
        ("closed", "withdrawn", &["refused"], "5.7.1"),
        ("delayed", "sent", &["kept", "delayed", "sent"], "503"),
        ("waiting", "waiting", &["kept"], ""),
        ("deleted", "deleted", &["kept", "deleted"], ""),
        ("stopped", "quarantined", &["kept", "quarantined"], "by the operator"),
    ] {
        let address = format!("{name}@example.org");
        let row = &traced(&relay, &[&address])[0];
        assert_eq!((row["status"].as_str().unwrap(), steps(row)), (status, wanted.to_vec()));
        assert_has(
            &say(&relay, &["trace", "--offline", &address]),
            &[&format!("{address}: {status}"), reason],
        );
    }
}

#[test]
fn it_asks_bird_about_what_is_still_open_and_remembers_the_answer() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "[delivery]\npoll_every = '0s'");
    let done =
        submit(&relay, Mail::new("done").to(&["alice@example.org", "bounce@messagebird.dev"]));
    let open = submit(&relay, Mail::new("open").to(&["deferred@messagebird.dev"]));
    [&done, &open].into_iter().for_each(|id| drop(when_it_is(&relay, id, "sent")));
    assert_eq!(api.counters().reads, 0);
    for _ in 0..2 {
        let shown = say(&relay, &["trace", &done]);
        assert_has(
            &shown,
            &[
                "alice@example.org: delivered",
                "messagebird.dev: bounced",
                "550 5.1.1 No such mailbox",
                "through bird: em_",
            ],
        );
        assert_eq!(api.counters().reads, 1);
    }
    assert_has(&say(&relay, &["trace", &open]), &[": deferred", "Try again later"]);
    api.fault(json!({"kind": "hang", "endpoint": "read"}));
    assert_has(&relay.run(&["trace", &open]).success().stderr, &["did not answer in time"]);
    relay.kill();
    api.force("deferred@messagebird.dev", "delivered");
    assert_has(&say(&relay, &["trace", &open]), &[": delivered"]);
}

#[test]
fn dates_are_read_as_people_type_them() {
    let (api, clock) = (prompt_sandbox(), FakeClock::new());
    let set = |time: &str| {
        let wanted: jiff::Timestamp = time.parse().unwrap();
        clock.set(&format!("{:+}", wanted.duration_since(jiff::Timestamp::now()).as_secs()));
    };
    set("2031-03-04T09:00:00Z");
    let relay = Relay::configure(&api.url, "").clock(&clock).env("TZ", "CET-1").start();
    for (subject, time) in [
        ("tuesday", "2031-03-04T09:30:00Z"),
        ("thursday", "2031-03-05T23:30:10Z"),
        ("friday", "2031-03-07T10:00:00Z"),
    ] {
        set(time);
        when_it_is(&relay, &submit(&relay, Mail::new(subject)), "sent");
    }
    set("2031-03-07T12:00:00Z");
    for (flags, wanted) in [
        (&["--since", "tuesday", "--until", "Tuesday"][..], &["tuesday"][..]),
        (&["--since", "last tuesday", "--until", "last tuesday"], &["tuesday"]),
        (&["--since", "yesterday"], &["friday", "thursday"]),
        (&["--since", "today"], &["friday"]),
        (&["--since", "10:00"], &["friday"]),
        (&["--since", "14:00"], &["friday"]),
        (&["--since", "3h"], &["friday"]),
        (&["--since", "2 days ago"], &["friday", "thursday"]),
        (&["--until", "2031-03-05"], &["tuesday"]),
        (&["--until", "6 Mar"], &["thursday", "tuesday"]),
        (&["--until", "March 4 10:00"], &[]),
        (&["--since", "22 Dec"], &["friday", "thursday", "tuesday"]),
        (&["--since", "2031-03-05T23:00:00Z", "--until", "2031-03-06 01:00"], &["thursday"]),
    ] {
        assert_eq!(
            all(&traced(&relay, &[&["alice@example.org"], flags].concat()), "subject"),
            wanted,
            "{flags:?}"
        );
    }
    assert_has(&say(&relay, &["trace", "--offline", "thursday"]), &["Thu 2031-03-06 00:30:"]);
    let refused = relay.run(&["trace", "x", "--since", "whenever"]);
    assert_eq!(refused.status.code(), Some(2));
    assert_has(&refused.stderr, &["whenever", "yesterday"]);
    assert_eq!(relay.run(&["trace", "x", "--until", "2026"]).status.code(), Some(2));
    let backwards = relay.run(&["trace", "x", "--since", "today", "--until", "tuesday"]).failure();
    assert_has(&backwards.stderr, &["--since", "later than --until"]);
}

#[test]
fn an_empty_answer_says_how_far_back_it_looked_and_that_peers_may_know() {
    let (api, redis) = (prompt_sandbox(), Redis::start());
    let relay = Relay::start(&api, "");
    let nothing = |relay: &Relay| {
        let finished = relay.run(&["trace", "nobody@example.org"]);
        assert_eq!(finished.status.code(), Some(3));
        finished.stdout
    };
    assert_has(&nothing(&relay), &["the history is empty", "30d"]);
    submit(&relay, Mail::new("hello"));
    let said = nothing(&relay);
    assert!(
        said.contains("as far back as the history goes") && !said.contains("cluster"),
        "{said}"
    );
    let member = Relay::start(&api, &format!("[cluster]\nredis_url = '{}'", redis.url()));
    assert_has(&nothing(&member), &["knows only its own mail"]);
}

#[test]
fn users_text_stays_text_in_the_query_and_on_the_terminal() {
    let api = prompt_sandbox();
    let relay = Relay::start(&api, "");
    submit(&relay, Mail::new("plain"));
    submit(&relay, Mail::new("100% o'clock_sale").to(&["o'brien@example.org"]));
    submit(
        &relay,
        Mail::new("=?utf-8?q?evil=1B[2J=E2=80=AE=C2=9B?=")
            .header("Message-ID", "<\x1b]0;x\x07@example.com>"),
    );
    for query in ["%", "_", "o'clock", "o'brien@example.org"] {
        assert_eq!(all(&traced(&relay, &[query]), "subject"), ["100% o'clock_sale"], "{query}");
    }
    for query in [
        "' OR 1=1 --",
        "%@example.org",
        "a_ice@example.org",
        "x'; DROP TABLE recipients; --@example.org",
        "\"",
        "\\",
    ] {
        assert_eq!(traced(&relay, &[query]), [Value::Null; 0], "{query}");
    }
    for words in
        [&["trace", "evil"][..], &["trace", "evil", "--json"], &["trace", "\x1b[2J\u{202e}none"]]
    {
        let finished = relay.run(words);
        let shown = finished.stdout + &finished.stderr;
        assert!(
            shown.contains("2J") && !shown.contains(['\x1b', '\x07', '\u{202e}', '\u{9b}']),
            "{shown:?}"
        );
    }
    assert_has(&relay.run(&["trace", &"x".repeat(3000)]).failure().stderr, &["longer than"]);
}
