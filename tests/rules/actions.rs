//! What each action does to the mail that leaves.

use crate::support::user;
use crate::*;

#[test]
fn redirected_mail_is_a_request_of_its_own_that_names_whom_it_was_for() {
    let (api, relay) = start(&format!("{ONLY_CORP}{TO_QA}"));
    let mail = Mail::new("order").to(&[ANN, QA, BOB]).envelope_to(&[ANN, QA, BOB, EVE]);
    relay.send(&mail.header("X-Original-To", "forged@corp.example")).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, QA, QA]);
    let mut messages = api.messages();
    messages.sort_by_key(|message| message.recipients().len());
    assert_eq!(messages[0].recipients(), [QA]);
    assert_eq!(messages[0].header("X-Original-To"), Some(&*format!("{BOB}, {EVE}")));
    assert_eq!(messages[1].header("X-Original-To"), None);
    assert!(!messages[1].request.to_string().contains("customer"));
}

#[test]
fn x_original_to_stays_within_birds_limits() {
    let (api, relay) = start(&format!("{ONLY_CORP}{TO_QA}"));
    let mail = Mail::new("many").to(&borrowed(&customers(60)));
    let mail = (0..30).fold(mail, |mail, n| mail.header(&format!("X-Filler-{n}"), "x"));
    relay.send(&mail).expect("250");
    assert_eq!(reached(&api, &relay), [QA, QA]);
    let named = String::from_iter(api.messages().iter().filter_map(|m| m.header("X-Original-To")));
    assert_eq!(named.matches("@shop.example").count(), 60);

    let long = Vec::from_iter(customers(50).iter().map(|it| format!("{}{it}", "x".repeat(40))));
    relay.send(&Mail::new("long").to(&borrowed(&long))).expect("250");
    assert!(
        api.wait_for_subject("long").header("X-Original-To").unwrap().ends_with("(and 34 more)")
    );
}

#[test]
fn a_redirect_address_that_bird_refuses_is_a_554_after_one_send() {
    let api = Sandbox::start("");
    api.set(json!({"refused_recipients": [QA]}));
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{ONLY_CORP}{TO_QA}"));
    relay.send(&Mail::new("order").to(&[BOB, EVE])).expect("554");
    assert_eq!(api.attempts().len(), 1);
}

#[test]
fn a_blind_copy_is_made_once_for_each_message() {
    let twice = "[[rule]]\nwhen.to = 'c00*@shop.example'\nbcc = 'Archive@vault.example'\n\
                 priority = 'urgent'";
    let (api, relay) = start(&format!("{COPY}{twice}"));
    let many = customers(120);
    for mail in [
        Mail::new("long list").to(&borrowed(&many)),
        Mail::new("all blind").envelope_to(&[ANN, BOB]),
        Mail::new("addressed").to(&[ANN, ARCHIVE]),
    ] {
        relay.send(&mail).expect("250");
    }
    let mut expected = [vec![ANN, ANN, ARCHIVE, ARCHIVE, ARCHIVE, BOB], borrowed(&many)].concat();
    expected.sort();
    assert_eq!(reached(&api, &relay), expected);
    for message in api.messages().iter().filter(|it| it.subject() != "addressed") {
        let is_shown =
            [message.addresses("to"), message.addresses("cc")].concat().contains(&ARCHIVE);
        assert!(!is_shown || message.recipients().len() == 1, "{message:?}");
    }
}

#[test]
fn naming_the_archive_as_a_recipient_does_not_divert_its_copy() {
    let (api, relay) = start(&format!("{COPY}{ONLY_CORP}{TO_QA}"));
    relay.send(&Mail::new("order").to(&[ANN, ARCHIVE])).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, ARCHIVE, QA]);
}

#[test]
fn a_rule_for_some_recipients_gives_them_a_version_of_their_own() {
    let (api, relay) = start(
        "[[rule]]\nwhen.to = '*@customer.example'\nfrom = 'Shop <*@shop.example>'\n\
         remove_headers = ['x-debug-*']\nsend.tags.audience = 'outside'",
    );
    let mail =
        Mail::new("order").to(&[ANN, BOB]).header("X-Debug-Host", "db1").header("X-App", "1");
    relay.send(&mail).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, BOB]);
    let messages = api.messages();
    let [inside, outside] =
        [ANN, BOB].map(|to| messages.iter().find(|it| it.recipients() == [to]).unwrap());
    assert_eq!((inside.sender(), inside.header("X-Debug-Host")), ("app@example.com", Some("db1")));
    assert_eq!(inside.request["tags"], Value::Null);
    assert_eq!(outside.request["from"], json!({"email": "app@shop.example", "name": "Shop"}));
    assert_eq!(outside.addresses("reply_to"), ["app@example.com"]);
    assert_eq!((outside.header("X-Debug-Host"), outside.header("X-App")), (None, Some("1")));
    assert_eq!(outside.request["tags"], json!([{"name": "audience", "value": "outside"}]));
}

#[test]
fn over_eight_versions_are_refused() {
    let all = customers(9);
    let rule = |to| format!("[[rule]]\nwhen.to = '{to}'\nfrom = 'for-{to}'\n");
    let rules = String::from_iter(all.iter().map(rule));
    let mail = |count| Mail::new("each").to(&borrowed(&all[..count]));
    assert_eq!(converted(&rules, &mail(8), &[])["requests"].as_array().unwrap().len(), 8);
    assert_has(&convert(&rules, &mail(9), &[]).failure().stdout, &["554 5.5.3", "8 versions"]);
}

#[test]
fn the_later_value_wins_and_a_table_comes_after_the_short_forms() {
    let toml = format!(
        "[send]\ntrack_opens = true\ntags = {{ a = 'send', b = 'send', c = 'send' }}\n\
         [[mail.sender_rule]]\nmatch = '*'\nfrom = 'short@corp.example'\n\
         [[listener]]\nsend.tags.b = 'listener'\n{}send.category = 'marketing'\n\
         [[rule]]\nfrom = 'first@corp.example'\nsend.tags.c = 'first'\npriority = 'bulk'\n\
         [[rule]]\nfrom = 'last@corp.example'\nsend.category = 'transactional'\npriority = 'urgent'",
        user("shop", "secret")
    );
    let report = converted(&toml, &Mail::new("order"), &["--user", "shop"]);
    let request = &report["requests"][0];
    assert_eq!(request["from"]["email"], "last@corp.example");
    assert_eq!(
        (&request["category"], &request["track_opens"]),
        (&json!("transactional"), &json!(true))
    );
    let tags = request["tags"].as_array().unwrap().iter().map(|tag| &tag["value"]);
    assert_eq!(Vec::from_iter(tags), ["send", "listener", "first"]);
    assert_eq!(report["priorities"], json!(["urgent"]));
}

#[test]
fn marked_mail_is_bulk_unless_a_rule_says_otherwise() {
    let priority = |toml, name, value| {
        converted(toml, &Mail::new("news").header(name, value), &[])["priorities"][0].clone()
    };
    for (name, value, expected) in [
        ("Precedence", "bulk", "bulk"),
        ("precedence", " List ", "bulk"),
        ("Precedence", "JUNK", "bulk"),
        ("Precedence", "first-class", "normal"),
        ("List-Id", "<news.example.com>", "bulk"),
        ("List-Unsubscribe", "<https://example.com/u>", "bulk"),
        ("X-Priority", "1", "normal"),
    ] {
        assert_eq!(priority("", name, value), expected, "{name}: {value}");
    }
    assert_eq!(priority("send.category = 'marketing'", "X-App", "1"), "bulk");
    assert_eq!(priority("[[rule]]\nsend.category = 'marketing'", "X-App", "1"), "bulk");
    assert_eq!(priority("[[rule]]\nremove_headers = 'List-*'", "List-Id", "<a.b>"), "bulk");
    assert_eq!(priority("[[rule]]\npriority = 'normal'", "List-Id", "<a.b>"), "normal");
}

#[test]
fn a_rule_chooses_the_reply_at_an_exhausted_quota() {
    let api = exhausted_api();
    let rules = "[[rule]]\nwhen.header.X-App = '*'\non_exhausted = 'queue'\n\
                 [[rule]]\nwhen.to = '*@customer.example'\non_exhausted = 'refuse'";
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{rules}"));
    relay.send(&Mail::new("held")).expect("452").containing("kept as");
    relay.send(&Mail::new("queued").header("X-App", "1")).expect("250");
    relay.send(&Mail::new("refused").header("X-App", "1").to(&[ANN, BOB])).expect("452");
    reopen(&api);
    drain(&relay);
    assert_eq!(api.subjects(), ["held", "queued"]);
}

#[test]
fn a_signature_is_stripped_only_if_a_rule_allows_that_for_every_recipient() {
    let signed = Mail::new("signed").header("Content-Type", "multipart/signed; boundary=b").body(
        "--b\r\n\r\nHello.\r\n--b\r\nContent-Type: application/pgp-signature\r\n\r\nx\r\n--b--\r\n",
    );
    let rule = "[[rule]]\nwhen.to = '*@corp.example'\nsigned = 'strip'";
    assert_eq!(converted(rule, &signed.clone().to(&[ANN]), &[])["requests"][0]["text"], "Hello.");
    assert_has(&convert(rule, &signed.to(&[ANN, BOB]), &[]).failure().stdout, &["signed"]);
}
