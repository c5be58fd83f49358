//! There is no way round `allowed_to` and `allowed_from`.

use crate::support::user;
use crate::*;

const ALIASES: &str = "[mail]\ndefault_domain = 'customer.example'\n[mail.aliases]\n\
    'sales@corp.example' = ['ann@corp.example', 'partners']\npartners = ['bob@customer.example']\n\
    'boss@customer.example' = ['ann@corp.example']\n";

fn sendmail(relay: &Relay, args: &[&str], input: &str) -> Finished {
    run_with_input(relay.command(&["sendmail"]).args(args), input)
}

#[test]
fn a_closed_recipient_gets_550_at_rcpt_and_the_others_their_mail() {
    let (api, relay) = start(ONLY_CORP);
    relay.smtp().transcript(
        r#"C: MAIL FROM:<app@example.com>
        S: 250
        C: RCPT TO:<bob@customer.example>
        S: 550 5.7.1 the rule "staging" allows no mail to "bob@customer.example"
        C: RCPT TO:<ANN@Corp.Example>
        S: 250
        C: DATA
        S: 354
        C: To: bob@customer.example, ann@corp.example
        C:
        C: .
        S: 250"#,
    );
    assert_eq!(reached(&api, &relay), ["ANN@Corp.Example"]);
    assert!(!api.messages()[0].request.to_string().contains("customer"));
}

#[test]
fn no_spelling_look_alike_or_alias_gets_through() {
    let (api, relay) = start(&format!("{ALIASES}{ONLY_CORP}"));
    for address in [
        "BOB@CUSTOMER.EXAMPLE",
        "bob@customer.example.",
        "bob@evilcorp.example",
        "bob@corp.example.evil.example",
        "bob@eu.corp.example",
        "bob@c\u{43e}rp.example",
        "corp.example@customer.example",
        "\"ann@corp.example\"@customer.example",
        "\"bob@customer.example\"@corp.example",
        "bob%customer.example@corp.example",
        "customer.example!bob@corp.example",
        "@corp.example:bob@customer.example",
        "bob",
        "bob@localhost",
        "Sales@corp.example",
    ] {
        let reply = relay.send(&Mail::new(address).to(&[ANN]).envelope_to(&[address]));
        assert!(reply.text.starts_with("550 5.7.1"), "{address}: {}", reply.text);
    }
    // What counts is the address that leaves.
    relay.send(&Mail::new("alias").to(&["boss@customer.example"])).expect("250");
    assert_eq!(reached(&api, &relay), [ANN]);
}

#[test]
fn a_rule_for_some_recipients_is_not_dodged_by_spelling_or_an_alias() {
    let rule =
        "[[rule]]\nwhen.to = ['*@Customer.example', '*@b\u{fc}cher.example']\nallowed_to = []";
    let (api, relay) = start(&format!("{ALIASES}{rule}"));
    for address in ["\"Bob\"@CUSTOMER.example.", "partners", "bob", "a@xn--bcher-kva.example"] {
        relay.send(&Mail::new("dodge").to(&[address])).expect("550 5.7.1 rule 1 allows no mail");
    }
    relay.send(&Mail::new("other").to(&[ANN])).expect("250");
    assert_eq!(reached(&api, &relay), [ANN]);
}

#[test]
fn a_rule_that_needs_the_message_refuses_all_of_it_after_data_for_a_blind_recipient_too() {
    let (api, relay) = start(&format!("{ONLY_CORP}when.header.X-Env = 'staging'"));
    let mail = Mail::new("test").to(&[ANN]).envelope_to(&[ANN, BOB]);
    relay.send(&mail.clone().header("x-env", "=?utf-8?q?Staging?=")).expect("550 5.7.1");
    relay.wait_for_log(&["rejected", "staging"]);
    assert_eq!(reached(&api, &relay), [""; 0]);
    relay.send(&mail).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, BOB]);
}

#[test]
fn a_later_rule_lifts_no_restriction() {
    let wider = "[[rule]]\nallowed_to = '*'\n[[rule]]\nredirect_to = 'qa@corp.example'";
    let (api, relay) = start(&format!("{ONLY_CORP}{wider}"));
    relay.send(&Mail::new("closed").to(&[BOB])).expect("550 5.7.1").containing("staging");
    relay.send(&Mail::new("open").to(&[ANN])).expect("250");
    assert_eq!(reached(&api, &relay), [QA]);
}

#[test]
fn sendmail_is_held_to_the_rules() {
    let (api, mut relay) = start(ONLY_CORP);
    let refused = sendmail(&relay, &["-f", ANN, BOB], "Subject: plain\n\nHi\n");
    assert_eq!(refused.status.code(), Some(67), "{refused:?}");
    assert_has(&refused.stderr, &["staging"]);
    let blind = format!("To: {ANN}\nBcc: {BOB}\nSubject: blind\n\nHi\n");
    assert_has(&sendmail(&relay, &["-f", ANN, "-t"], &blind).stderr, &[BOB]);
    assert_eq!(reached(&api, &relay), [ANN]);

    reload(&mut relay, &format!("{QUEUE}{ONLY_CORP}{TO_QA}"));
    sendmail(&relay, &["-f", ANN, "-t"], &blind).success();
    assert_eq!(reached(&api, &relay), [ANN, ANN, QA]);
}

#[test]
fn a_batch_carries_redirected_mail_as_a_single_send_does() {
    let api = Sandbox::start("--quota 0 --batch-quota 100 --window 1");
    let toml = format!("{QUEUE}{ONLY_CORP}{TO_QA}");
    let mut relay = Relay::start(&api, &toml);
    let mut client = relay.smtp();
    for customer in customers(50) {
        client.send(&Mail::new(&customer).to(&[ANN, &customer])).expect("250");
    }
    reload(&mut relay, &toml.replace("[api]", "[api]\nbatch = true"));
    api.wait_for(50);
    reopen(&api);
    assert_eq!(reached(&api, &relay), [[ANN; 50], [QA; 50]].concat());
    let mut redirected = api.messages();
    redirected.retain(|message| message.recipients() == [QA]);
    assert!(redirected.iter().any(|message| message.batch));
    assert!(redirected.iter().all(|it| it.header("X-Original-To") == Some(it.subject())));
}

#[test]
fn a_notice_is_no_way_to_a_closed_address() {
    let api = exhausted_api();
    let notices = "[notices]\nfrom = 'relay@corp.example'\npostmaster = 'qa@corp.example'\n\
                   sender = true\ninterval = '1s'\n";
    let relay = Relay::start(&api, &format!("{QUEUE}{notices}{ONLY_CORP}"));
    for sender in [BOB, ANN] {
        let mail = Mail::new("doomed").from(sender).header("From", "app@unverified.example");
        relay.send(&mail.to(&[QA])).expect("250");
    }
    reopen(&api);
    eventually("both to fail", || states(&relay) == ["failed"; 2]);
    eventually("a notice", || api.messages().iter().any(|it| it.recipients() == [ANN]));
    assert!(!reached(&api, &relay).contains(&BOB.into()));
}

#[test]
fn allowed_from_holds_for_the_sender_that_leaves() {
    let (api, relay) = start(
        "[mail]\ndefault_from = 'host@corp.example'\n\
         [[rule]]\nname = 'printer'\nallowed_from = 'scanner@corp.example'\n\
         [[rule]]\nwhen.from = 'scan'\nfrom = 'scanner@corp.example'\n\
         [[rule]]\nwhen.header.X-As = 'boss'\nfrom = 'boss@corp.example'",
    );
    let mail = Mail::new("scan").from("scanner@corp.example").to(&[ANN]);
    for from in [
        "boss@corp.example",
        "\"scanner@corp.example\" <boss@corp.example>",
        "boss@corp.example, scanner@corp.example",
        "scanner@corp.example.evil.example",
    ] {
        relay.send(&mail.clone().header("From", from)).expect("550 5.7.1").containing("printer");
    }
    relay.send(&mail.clone().from("").without_header("From")).expect("550 5.7.1");
    relay.send(&mail.clone().header("X-As", "boss")).expect("550 5.7.1");
    relay.send(&mail.from("scan")).expect("250");
    assert_eq!(reached(&api, &relay), [ANN]);
    assert_eq!(api.messages()[0].sender(), "scanner@corp.example");
}

#[test]
fn a_users_allowed_from_and_a_rules_must_both_hold() {
    let shop = user("shop", "secret") + "allowed_from = ['*@shop.example']\n";
    let (_api, relay) = start(&format!("{shop}[[rule]]\nallowed_from = 'orders@*'"));
    let mut client = relay.smtp();
    client.login("shop", "secret").expect("235");
    let mut send = |from| client.send(&Mail::new("order").from(from));
    send("orders@corp.example").expect("550 5.7.1 this user may not");
    send("news@shop.example").expect("550 5.7.1 rule 1 allows no mail from");
    send("Orders@Shop.example").expect("250");
}

#[test]
fn sighup_brings_new_rules_to_an_open_session_and_a_bad_file_keeps_the_old() {
    let (_api, mut relay) = start("");
    let (mut client, mail) = (relay.smtp(), Mail::new("test").to(&[BOB]));
    client.send(&mail).expect("250");
    reload(&mut relay, &format!("{QUEUE}{ONLY_CORP}"));
    client.send(&mail).expect("550");
    relay.reconfigure(&format!("{QUEUE}[[rule]]\nallowed_to = 'customer.example'"));
    relay.hang_up();
    relay.wait_for_log(&["reload failed", "rule.allowed_to"]);
    client.send(&mail).expect("550");
    reload(&mut relay, QUEUE);
    client.send(&mail).expect("250");
}
