//! Trouble with one upstream holds up no other.

use crate::*;

#[test]
fn with_any_of_the_lanes_in_trouble_the_others_send_at_once_and_all_arrives_once() {
    // One bit for each: the first account is exhausted, the second revoked, the host down.
    let run = |troubles: u8| {
        let Site { us, eu, mut office, relay } = Site::start("");
        let is_troubled = [1, 2, 4].map(|bit| troubles & bit != 0);
        if is_troubled[0] {
            us.set(json!({"quota": 0}));
        }
        if is_troubled[1] {
            eu.set(json!({"revoked": 401}));
        }
        if is_troubled[2] {
            office.go_down();
        }
        let subjects = Vec::from_iter((0..5).map(|n| format!("mail {n}")));
        for (sent, subject) in (1..).zip(&subjects) {
            for (lane, to) in [US, EU, OFFICE].into_iter().enumerate() {
                let reply = relay.send(&Mail::new(subject).to(&[to]));
                reply.expect(if lane == 0 && is_troubled[0] { "452 4.3.1" } else { "250" });
                // The reply has waited for the upstream's answer, so nothing is waited for here.
                let arrived =
                    [us.counters().messages, eu.counters().messages, office.taken().len()];
                assert_eq!(arrived[lane], if is_troubled[lane] { 0 } else { sent }, "{troubles}");
            }
        }
        assert_eq!(upstream(&relay, "eu")["drain"]["cause"] == "account", is_troubled[1]);
        assert_eq!(upstream(&relay, "office")["drain"]["cause"] == "outage", is_troubled[2]);

        [&us, &eu].iter().for_each(|api| api.set(json!({"quota": 1000, "revoked": null})));
        if is_troubled[2] {
            office.come_up();
        }
        drain(&relay);
        assert_eq!([us.subjects(), eu.subjects(), office.subjects()], [&subjects[..]; 3]);
        assert_eq!(listed(&relay, &[]), [Value::Null; 0]);
    };
    std::thread::scope(|scope| (1..8).for_each(|troubles| _ = scope.spawn(move || run(troubles))));
}

#[test]
fn each_account_has_its_own_key_quota_and_batches() {
    let us = Sandbox::start(&format!("--quota 2 --window 3600 --key {}", support::KEY));
    let eu = Sandbox::start(&format!("--quota 3 --window 3600 --key {EU_KEY}"));
    let toml = format!(
        "[api]\n{AWAIT}{}{AWAIT}batch = true\n[[rule]]\nwhen.to = '*@eu.example'\nupstream = 'eu'",
        eu_table(&eu)
    );
    let relay =
        Relay::configure(&us.url, &toml).file("eu.key", format!("\u{feff}{EU_KEY}\r\n")).start();
    let taken = |to| (0..20).filter(|_| relay.send(&Mail::new("a").to(&[to])).code == 250).count();
    assert_eq!([US, EU].map(taken), [2, 3]);
    eu.wait_for(20);
    assert_eq!((us.counters().messages, us.counters().batches), (2, 0));
    assert_eq!([&us, &eu].map(|api| api.counters().status(429)), [0, 0]);
    assert_eq!(upstream(&relay, "eu")["quota"][0]["limit"], 3);
}

#[test]
fn a_message_that_splits_has_one_id_one_reply_and_one_set_of_receipts() {
    let Site { us, eu, office, mut relay } = Site::start("");
    let id = relay.send(&Mail::new("first").to(&[US, EU, OFFICE])).expect("250").queue_id();
    assert_eq!([us.wait_for(1)[0].queue_id(), eu.wait_for(1)[0].queue_id()], [&id, &id]);
    assert_eq!(office.wait_for(1)[0].queue_id(), id);
    assert_eq!(
        (us.messages()[0].recipients(), eu.messages()[0].recipients()),
        (vec![US], vec![EU])
    );
    assert_eq!(office.taken()[0].recipients, [OFFICE]);

    us.set(json!({"quota": 0}));
    relay.send(&Mail::new("finds out").to(&[US])).expect("452");
    let mail = Mail::new("held").to(&[US, EU, OFFICE]);
    let id = eventually("a 452", || Some(relay.send(&mail).expect("452").queue_id()));
    relay.send(&Mail::new("no quota").to(&[OFFICE])).expect("250");
    eventually("the others to leave", || listed(&relay, &[]).len() == 2);
    assert!(relay.terminate().success());
    relay.restart();
    relay.send(&mail).expect("250").containing(&format!("already kept as {id}"));
    us.set(json!({"quota": 1000}));
    drain(&relay);
    assert_eq!(us.subjects(), ["finds out", "first", "held"]);
    assert_eq!(eu.subjects(), ["first", "held"]);
    assert_eq!(office.subjects(), ["first", "held", "no quota"]);
}

#[test]
fn under_refuse_nothing_of_a_split_message_is_kept_while_one_account_is_exhausted() {
    let Site { us, office, relay, eu: _eu } = Site::start("[[listener]]\non_exhausted = 'refuse'");
    us.set(json!({"quota": 0, "window": 3600}));
    relay.send(&Mail::new("finds out").to(&[US])).expect("452");
    relay.send(&Mail::new("split").to(&[US, OFFICE])).expect("452").containing("not kept");
    relay.send(&Mail::new("alone").to(&[OFFICE])).expect("250");
    assert_eq!(office.subjects(), ["alone"]);
}

#[test]
fn a_retry_is_not_refused_whole_for_what_only_one_upstream_refused() {
    let Site { us, office, relay, eu: _eu } = Site::start("");
    us.set(json!({"quota": 0}));
    relay.send(&Mail::new("finds out").to(&[US])).expect("452");
    let mail = Mail::new("split").from("app@unverified.dev").to(&[US, OFFICE]);
    relay.send(&mail).expect("452");
    us.set(json!({"quota": 1000}));
    drain(&relay);
    relay.send(&mail).expect("250").containing("Bird refused 1 of the recipients");
    assert_eq!(office.subjects(), ["split"]);
}

#[test]
fn mail_whose_upstream_has_left_the_configuration_waits_for_it_and_goes_nowhere_else() {
    let Site { us, eu, mut office, mut relay } = Site::start("");
    office.go_down();
    relay.send(&Mail::new("waits").to(&[OFFICE])).expect("250");
    // Its name is even given to an account.
    let without = eu_table(&eu).replace("'eu'", "'office'") + ALL_TO_OFFICE;
    reload(&mut relay, &without);
    office.come_up();
    for _ in 0..2 {
        relay.run(&["queue", "flush"]).success();
        let status = relay.run(&["status", "--check"]).failure().stdout;
        assert_has(
            &status,
            &["1 request for the SMTP host office cannot leave", "not in the config"],
        );
        assert_has(
            &relay.get("/metrics").1,
            &["upstream_paused{cause=\"removed\",upstream=\"office\"} 1"],
        );
        relay.restart();
    }
    assert_eq!([us.counters().sends, eu.counters().sends, office.taken().len()], [0; 3]);
    reload(&mut relay, &three_lanes(&eu, &office));
    assert_eq!(office.wait_for(1)[0].subject(), "waits");
}

#[test]
fn a_rate_spaces_the_messages_and_connections_are_used_again() {
    let host = Host::start();
    let relay = only_to(&host, "rate = { messages = 5, every = '1s' }\nconcurrency = 1").start();
    let began = jiff::Timestamp::now();
    (0..6).for_each(|_| drop(relay.send(&Mail::new("paced")).expect("250")));
    assert!(host.wait_for(6)[5].at.duration_since(began).as_millis() >= 1000);
    assert_eq!(host.state().connections, 1);
    eventually("the idle connection to end", || host.state().commands.contains(&"QUIT".into()));
}
