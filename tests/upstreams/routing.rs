//! Which mail goes which way, and that the rules hold on every way.

use crate::*;

const WAY_OUT: &str = "[[rule]]\nname = 'signed'\nwhen.unconvertible = true\nupstream = 'office'\n";

fn with_many_files() -> Mail {
    let file = |n| format!("--b\r\nContent-Type: image/png; name={n}.png\r\n\r\n{n}\r\n");
    let body = String::from_iter((0..30).map(file)) + "--b--\r\n";
    Mail::new("files").header("Content-Type", "multipart/mixed; boundary=b").body(&body)
}

#[test]
fn mail_that_bird_cannot_carry_takes_the_way_out_or_is_told_of_it() {
    let encrypted = "application/pkcs7-mime; smime-type=enveloped-data";
    let mails = [
        signed("signed"),
        Mail::new("encrypted").header("Content-Type", encrypted),
        with_many_files(),
    ];
    let without = Site::start("");
    let Site { us, office, relay, eu: _eu } = Site::start(WAY_OUT);
    for mail in &mails {
        let reply = without.relay.send(mail);
        assert!(reply.code >= 550 && reply.text.contains("when.unconvertible"), "{reply:?}");
        relay.send(mail).expect("250");
        assert_eq!(office.taken().pop().unwrap().message(), mail.bytes());
    }
    relay.wait_for_log(&["accepted", "rules=\"signed\"", "upstreams=\"office\""]);
    relay.send(&Mail::new("plain")).expect("250");
    assert_eq!((us.subjects(), office.taken().len()), (vec!["plain".into()], 3));
}

#[test]
fn a_signed_message_for_the_office_alone_needs_no_such_rule() {
    let site = Site::start("");
    site.relay.send(&signed("inside").to(&[OFFICE])).expect("250");
    site.relay.send(&signed("both").to(&[OFFICE, US])).expect("554");
    assert_eq!(site.office.subjects(), ["inside"]);
}

#[test]
fn the_way_out_is_no_way_round_a_restriction() {
    let only = "[[rule]]\nallowed_to = '*@office.example'\nallowed_from = '*@example.com'\n";
    let Site { office, relay, us: _us, eu: _eu } = Site::start(&format!("{only}{WAY_OUT}"));
    relay.send(&signed("out").to(&[US])).expect("550 5.7.1");
    relay.send(&signed("forged").from("ceo@other.example").to(&[OFFICE])).expect("550 5.7.1");
    let mut mail =
        signed("two senders").header("From", "app@example.com, ceo@other.example").to(&[OFFICE]);
    mail.from = "ceo@other.example".into();
    relay.send(&mail).expect("250");
    let [taken] = &office.taken()[..] else { panic!("not one message") };
    assert!(!(taken.text() + &taken.mail).contains("ceo@"), "{taken:?}");
}

#[test]
fn senders_headers_redirections_and_copies_follow_the_rules_at_a_host_too() {
    let rules = "[[rule]]\nfrom = 'Shop <*@corp.example>'\nremove_headers = 'X-Debug-*'\n\
        allowed_to = '*@eu.example'\nredirect_to = 'qa@office.example'\nbcc = 'archive@office.example'";
    let Site { us, eu, office, relay } = Site::start(rules);
    eu.set(json!({"domains": ["corp.example"]}));
    relay
        .send(&Mail::new("ruled").header("X-Debug-Id", "7").to(&[US, "bob@us.example", EU]))
        .expect("250");
    drain(&relay);
    assert_eq!((us.counters().sends, eu.messages()[0].recipients()), (0, vec![EU]));
    let mut taken = office.taken();
    taken.sort_by_key(|it| it.recipients.clone());
    let [copy, redirected] = &taken[..] else { panic!("{taken:?}") };
    assert_eq!(
        [&copy.recipients, &redirected.recipients],
        [&["archive@office.example"], &["qa@office.example"]]
    );
    assert_has(&redirected.text(), &["X-Original-To: ann@us.example,\r\n bob@us.example\r\n"]);
    assert_has(
        &copy.text(),
        &["Shop", "<app@corp.example>\r\n", "Reply-To: <app@example.com>\r\n"],
    );
    assert!(!copy.text().contains("X-Debug") && !copy.text().contains("X-Original-To"));
    assert!(copy.mail.starts_with("MAIL FROM:<app@corp.example>"));
}

#[test]
fn a_retry_mends_the_sender_at_a_host_and_holds_to_a_new_restriction() {
    let host = Host::start();
    host.answer("MAIL FROM:<app@example.com>", "553 5.7.1 not yours", usize::MAX);
    let toml = format!("{}verdict_wait = '0s'\n{ALL_TO_OFFICE}", host.toml("office"));
    let mut relay = Relay::configure("http://127.0.0.1:1", &toml).start();
    for to in [OFFICE, US] {
        relay.send(&Mail::new("order").to(&[to])).expect("250");
    }
    drain(&relay);
    reload(&mut relay, &format!("{toml}from = '*@corp.example'\nallowed_to = '*@office.example'"));
    relay.run(&["queue", "retry", "--all"]);
    drain(&relay);
    let [taken] = &host.taken()[..] else { panic!("not one message") };
    assert_has(
        &(taken.text() + &taken.mail),
        &["From: <app@corp.example>", "MAIL FROM:<app@corp.example>"],
    );
    assert_eq!(taken.text().matches("\nFrom:").count(), 1);
    assert_eq!(listed(&relay, &[])[0]["recipients"], json!([US]));
}

#[test]
fn the_sandbox_stands_in_for_every_upstream() {
    let (eu, office) = (Sandbox::start(""), Host::start());
    let relay = Relay::configure("", &three_lanes(&eu, &office)).flag("--sandbox").start();
    relay.send(&Mail::new("try").to(&[EU, OFFICE])).expect("250");
    let pieces = ["To: eva@eu.example", "for the SMTP host office", "RCPT TO: olaf@office.example"];
    eventually("both to be shown", || pieces.iter().all(|piece| relay.stdout().contains(piece)));
    assert_eq!((eu.requests().len(), office.state().connections), (0, 0));
}

#[test]
fn a_header_names_no_sender_that_is_not_allowed_also_after_a_retry() {
    let host = Host::start();
    let mut relay = only_to(&host, "").start();
    let plain = Mail::new("several").from("app@corp.example").to(&[OFFICE, US]);
    let forged = [
        plain.clone().without_header("From").header("From", "app@corp.example, ceo@bank.example"),
        plain.clone().header("Sender", "ceo@bank.example"),
        plain.clone().header("Resent-From", "ceo@bank.example"),
    ];
    host.answer(&format!("RCPT TO:<{OFFICE}"), "550 5.1.1 not yet", forged.len());
    forged.iter().for_each(|mail| _ = relay.send(mail).expect("250"));
    let restriction = "allowed_from = ['*@corp.example']\n";
    reload(&mut relay, &format!("{}{AWAIT}{ALL_TO_OFFICE}{restriction}", host.toml("office")));
    relay.run(&["queue", "retry", "--all"]).success();
    forged.iter().for_each(|mail| _ = relay.send(mail).expect("250"));
    assert!(host.wait_for(9)[3..].iter().all(|taken| !taken.text().contains("ceo@")));

    let allowed = plain.header("Sender", "clerk@corp.example");
    relay.send(&allowed).expect("250");
    assert_eq!(host.wait_for(10)[9].message(), allowed.bytes());
}

#[test]
fn an_archive_copy_in_another_lane_does_not_change_the_reply() {
    let archive = |address: &str| format!("[[rule]]\nbcc = '{address}'\non_exhausted = 'refuse'\n");
    let site = Site::start(&archive("archive@office.example"));
    site.relay.run(&["queue", "pause", "office"]).success();
    site.relay.send(&Mail::new("to a customer").to(&[US])).expect("250");
    site.us.wait_for(1);

    let site = Site::start(&archive("archive@us.example"));
    site.us.set(json!({ "quota": 0, "window": 60 }));
    for subject in ["meets the 429", "knows of it"] {
        site.relay.send(&Mail::new(subject).to(&[OFFICE])).expect("250");
    }
    site.office.wait_for(2);
}

#[test]
fn the_reply_to_a_split_message_waits_for_the_slower_upstream() {
    let site = Site::start("");
    site.eu.set(json!({ "refused_recipients": [EU] }));
    site.eu.fault(json!({ "kind": "delay", "ms": 500 }));
    let reply = site.relay.send(&Mail::new("split").to(&[OFFICE, EU]));
    reply.expect("250").containing("refused some of the recipients");
}
