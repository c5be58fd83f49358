//! What polling finds, what it costs, and what a key that may not read leaves unknown.

use reqwest::Method;

use crate::support::FakeClock;
use crate::*;

fn reads(api: &Sandbox) -> Vec<support::Request> {
    api.requests().into_iter().filter(|it| it.endpoint == "read").collect()
}

#[test]
fn birds_test_addresses_end_as_they_should_and_are_counted_by_kind() {
    let api = prompt_sandbox();
    let relay = Relay::start(&api, &format!("{POLLING}[api]\nverdict_wait = '0s'"));
    let fates = [
        ("bounce", "bounced"),
        ("softbounce", "bounced"),
        ("complaint", "complained"),
        ("suppressed", "rejected"),
        ("reject", "rejected"),
    ];
    for (name, _) in fates {
        submit(&relay, Mail::new(name).to(&[&format!("{name}@messagebird.dev")]));
    }
    when_it_is(&relay, &submit(&relay, Mail::new("own").from(UNVERIFIED)), "failed");
    for (name, fate) in fates {
        let row = when_it_is(&relay, &format!("{name}@messagebird.dev"), fate);
        assert_eq!(steps(&row), ["kept", "sent", fate]);
    }
    another_round(&relay);
    let counted =
        |(kind, count)| format!("bird_relay_delivery_failures_total{{kind=\"{kind}\"}} {count}\n");
    let metrics = relay.get("/metrics").1;
    for line in [("bounced", 2), ("rejected", 2), ("complained", 1), ("refused", 1), ("expired", 0)]
        .map(counted)
    {
        assert_has(&metrics, &[&line, "bird_relay_recipients_sent_total 5\n"]);
    }
}

#[test]
fn a_round_is_five_reads_however_much_was_sent_and_there_is_none_while_nothing_is_followed() {
    let (api, host) = (prompt_sandbox(), Host::start());
    let inside = "[[rule]]\nname = 'inside'\nwhen = { to = '*@inside.example' }\nupstream = 'mx'\n";
    let relay = Relay::start(&api, &format!("{POLLING}{}{inside}", host.toml("mx")));
    when_it_is(&relay, &submit(&relay, Mail::new("inside").to(&["a@inside.example"])), "sent");
    std::thread::sleep(ms(1000));
    assert_eq!(api.counters().reads, 0);

    let mut smtp = relay.smtp();
    (0..250).for_each(|n| drop(smtp.send(&Mail::new(&n.to_string())).expect("250")));
    api.wait_for(250);
    let (before, start) = (api.counters().reads, std::time::Instant::now());
    another_round(&relay);
    let (made, rounds) =
        (api.counters().reads - before, start.elapsed().as_millis() as usize / 200 + 2);
    assert!((5..=5 * rounds).contains(&made), "{made} reads in {rounds} rounds at most");
}

#[test]
fn it_is_on_by_default_and_zero_turns_it_off() {
    let api = prompt_sandbox();
    assert_eq!(status(&Relay::start(&api, ""))["delivery"]["poll_every_seconds"], 60.0);
    let mut relay = Relay::start(&api, "[delivery]\npoll_every = '0s'");
    let id = submit(&relay, Mail::new("dead").to(&["bounce@messagebird.dev"]));
    when_it_is(&relay, &id, "sent");
    std::thread::sleep(ms(1500));
    assert_eq!(api.counters().reads, 0);
    relay.reconfigure(POLLING);
    relay.hang_up();
    when_it_is(&relay, &id, "bounced");
}

#[test]
fn it_takes_a_tenth_of_each_policy_at_most() {
    let api = Sandbox::start("--delivery-after 0 --read-quota 30 --window 2");
    let relay = Relay::start(&api, POLLING);
    submit(&relay, Mail::new("fine"));
    let reads = eventually("ten reads", || Some(reads(&api)).filter(|reads| reads.len() >= 10));
    for four in reads.windows(4) {
        assert!(four[3].time.duration_since(four[0].time).as_millis() >= 2000, "{four:?}");
    }
}

#[test]
fn without_headers_it_makes_ten_reads_a_minute_and_it_waits_out_a_429() {
    let api = prompt_sandbox();
    api.set(json!({"headers": "missing"}));
    api.fault(json!({"kind": "abuse", "retry_after": 2, "endpoint": "read"}));
    let relay = Relay::start(&api, POLLING);
    submit(&relay, Mail::new("fine"));
    eventually("ten reads", || api.counters().reads >= 10);
    std::thread::sleep(ms(1500));
    let reads = reads(&api);
    assert_eq!((reads.len(), reads[0].status), (10, 429));
    assert!(reads[1].time.duration_since(reads[0].time).as_millis() >= 2000);
}

#[test]
fn reads_that_hang_or_fail_hold_up_no_send_and_raise_no_alarm() {
    let api = prompt_sandbox();
    api.fault(json!({"kind": "status", "status": 500, "count": 1000, "endpoint": "read"}));
    let relay = Relay::start(&api, &format!("{POLLING}[api]\nconcurrency = 1\ntimeout = '10m'"));
    let id = submit(&relay, Mail::new("first").to(&["bounce@messagebird.dev"]));
    eventually("a note", || {
        say(&relay, &["status", "--check"]).contains("Note: The last poll of bird failed")
    });
    api.clear_faults();
    when_it_is(&relay, &id, "bounced");
    api.fault(json!({"kind": "hang", "endpoint": "read"}));
    submit(&relay, Mail::new("second"));
    eventually("the read that hangs", || reads(&api).iter().any(|it| it.status == 0));
    submit(&relay, Mail::new("third"));
    api.wait_for(3);
}

#[test]
fn with_a_key_that_may_not_read_it_stops_and_says_what_is_unknown() {
    let api = prompt_sandbox();
    api.set(json!({"reads_forbidden": true}));
    let mut relay = Relay::start(&api, POLLING);
    let id = submit(&relay, Mail::new("dead").to(&["bounce@messagebird.dev"]));
    let unknown = "key may not read messages, so it is unknown whether sent mail is delivered";
    eventually("a note", || say(&relay, &["status", "--check"]).contains(unknown));
    std::thread::sleep(ms(1000));
    assert_has(&relay.run(&["trace", &id]).success().stderr, &["Bird may know more"]);
    assert_eq!(api.counters().reads, 1);
    assert_eq!(relay.log_lines(&["WARN"]), [""; 0]);
    assert_has(&relay.run(&["check"]).stdout, &[unknown]);
    api.set(json!({"reads_forbidden": false}));
    relay.hang_up();
    when_it_is(&relay, &id, "bounced");
}

#[test]
fn with_a_key_that_may_not_read_suppressions_it_goes_on_without_them() {
    let api = prompt_sandbox();
    api.set(json!({"management_forbidden": true}));
    let relay = Relay::start(&api, POLLING);
    submit(&relay, Mail::new("both").to(&["bounce@messagebird.dev", "alice@example.org"]));
    when_it_is(&relay, "bounce@messagebird.dev", "bounced");
    another_round(&relay);
    assert_eq!(reads(&api).iter().filter(|it| it.status == 403).count(), 1);
    for words in [&["status", "--check"][..], &["check"]] {
        assert_has(
            &say(&relay, words),
            &["bounces that come after delivery are unknown", "email_management:read"],
        );
    }
}

#[test]
fn rows_of_other_senders_and_other_relays_are_ignored() {
    let api = prompt_sandbox();
    let relay = Relay::start(&api, &format!("{POLLING}{BOUNCES}"));
    let id = submit(&relay, Mail::new("ours").to(&["delivered@messagebird.dev"]));
    let mut copy = api.wait_for(1).remove(0).request;
    let other = Relay::start(&api, "");
    submit(&other, Mail::new("theirs").to(&["bounce@messagebird.dev"]));
    // The first has our own metadata, as if somebody had sent an export again.
    for metadata in [copy["metadata"].clone(), json!({"queue_id": 7, "part": "x"}), json!({})] {
        (copy["metadata"], copy["to"]) = (metadata, json!(["bounce@messagebird.dev"]));
        api.api(Method::POST, "/v1/email/messages")
            .json(&copy)
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
    }
    api.wait_for(5);
    another_round(&relay);
    assert_eq!(all(&traced(&relay, &["messagebird.dev"]), "id"), [&id]);
    assert_eq!((all(&traced(&relay, &[&id]), "status"), bounces_at(&api).len()), (vec!["sent"], 0));
}

#[test]
fn a_failure_is_found_though_the_list_or_the_recipients_lag() {
    for lag in ["read_lag", "recipients_lag"] {
        let api = prompt_sandbox();
        api.set(json!({lag: 2}));
        let relay = Relay::start(&api, POLLING);
        when_it_is(
            &relay,
            &submit(&relay, Mail::new("dead").to(&["reject@messagebird.dev"])),
            "rejected",
        );
    }
}

#[test]
fn an_old_failure_is_found_below_pages_of_others_and_after_a_week_nothing_is_followed() {
    let clock = FakeClock::new();
    let api = Sandbox::start_with("--delivery-after 0", &clock.env());
    let relay = Relay::configure(&api.url, POLLING).clock(&clock).start();
    let id = submit(&relay, Mail::new("slow").to(&["deferred@messagebird.dev"]));
    api.wait_for(1);
    let other = json!({"from": "other@example.com", "to": ["reject@messagebird.dev", "softbounce@messagebird.dev"], "subject": "x", "text": "x"});
    for _ in 0..4 {
        let batch = json!({"messages": vec![&other; 100]});
        api.api(Method::POST, "/v1/email/batches")
            .json(&batch)
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
    }
    submit(&relay, Mail::new("fine"));
    clock.set("+3d");
    another_round(&relay);
    api.force("deferred@messagebird.dev", "softbounce");
    when_it_is(&relay, &id, "bounced");

    clock.set("+8d");
    eventually("the reads to end", || {
        let before = api.counters().reads;
        std::thread::sleep(ms(2000));
        api.counters().reads == before
    });
}

#[test]
fn mail_in_batches_and_at_a_second_account_is_followed_too() {
    let (api, second) = (prompt_sandbox(), prompt_sandbox());
    let toml = format!(
        "{POLLING}[api]\nbatch = true\nverdict_wait = '0s'\n\
         [[upstream]]\nname = 'shop'\nkind = 'bird'\nbase_url = '{}'\nkey_file = 'shop.key'\n\
         [[rule]]\nname = 'shop'\nwhen = {{ from = 'shop@example.com' }}\nupstream = 'shop'",
        second.url
    );
    api.set(json!({"quota": 1}));
    let relay = Relay::configure(&api.url, &toml).file("shop.key", "bk_us1_shop").start();
    say(&relay, &["queue", "pause"]);
    for (number, from) in ["app"; 30].into_iter().chain(["shop"]).enumerate() {
        submit(
            &relay,
            Mail::new("dead")
                .from(&format!("{from}@example.com"))
                .to(&[&format!("bounce+{number}@messagebird.dev")]),
        );
    }
    say(&relay, &["queue", "resume"]);
    eventually("all to bounce", || all(&traced(&relay, &["dead"]), "status") == ["bounced"; 31]);
    assert!(api.counters().batches > 0 && second.counters().messages == 1);
}

#[test]
fn a_message_whose_recipients_lag_for_long_is_not_given_up() {
    let api = prompt_sandbox();
    api.set(json!({"recipients_lag": 3600}));
    let relay = Relay::start(&api, POLLING);
    let id = submit(&relay, Mail::new("dead").to(&["reject@messagebird.dev"]));
    eventually("twenty rounds", || api.counters().reads > 110);
    assert_eq!(all(&traced(&relay, &[&id]), "status"), ["sent"]);
    api.set(json!({"recipients_lag": 0}));
    when_it_is(&relay, &id, "rejected");
}
