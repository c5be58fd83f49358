//! Commands, their order, and the forms in which old devices send them.

use crate::support::{Mail, Smtp, run_with_input};
use crate::{begin_data, expect_hang_up, start};

#[test]
fn ehlo_lists_what_is_offered_and_no_more() {
    let (_api, relay) = start("[[listener]]\nhostname = 'relay.example.com'");
    let mut smtp = Smtp::connect(relay.address());
    smtp.reply().expect("220 relay.example.com ESMTP");
    assert_eq!(
        smtp.command("EHLO client").text,
        format!(
            "250-relay.example.com\n250-PIPELINING\n250-SIZE {}\n250-8BITMIME\n250-SMTPUTF8\n\
             250 ENHANCEDSTATUSCODES",
            bird_relay::convert::MAX_MESSAGE_BYTES
        )
    );
    smtp.transcript(
        "C: NOOP
         S: 250 2.0.0
         C: VRFY alice
         S: 252 2.0.0
         C: HELP
         S: 214 2.0.0
         C: STARTTLS
         S: 502 5.5.1
         C: BDAT 0 LAST
         S: 502 5.5.1
         C: FROBNICATE
         S: 500 5.5.2
         C:
         S: 500 5.5.2
         C: QUIT
         S: 221 2.0.0",
    );
    expect_hang_up(&mut smtp);
}

#[test]
fn commands_out_of_order_are_refused_and_rset_forgets_the_envelope() {
    let (api, relay) = start("");
    relay.smtp().transcript(
        "C: RCPT TO:<alice@example.org>
         S: 503 5.5.1
         C: DATA
         S: 503 5.5.1
         C: MAIL FROM:<app@example.com>
         S: 250 2.1.0
         C: MAIL FROM:<other@example.com>
         S: 503 5.5.1
         C: DATA
         S: 554 5.5.1
         C: RCPT TO:<reset@example.org>
         S: 250 2.1.5
         C: RSET
         S: 250 2.0.0
         C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<greeted@example.org>
         S: 250
         C: EHLO again
         S: 250
         C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<alice@example.org>
         S: 250
         C: DATA
         S: 354
         C: Subject: one
         C: .
         S: 250",
    );
    assert_eq!(api.wait_for(1)[0].recipients(), ["alice@example.org"]);
}

#[test]
fn a_sloppy_device_gets_its_mail_through() {
    let (api, relay) = start("");
    let mut smtp = Smtp::connect(relay.address());
    smtp.transcript(
        "S: 220
         C: helo
         S: 250
         C: HELO my printer [2nd floor]
         S: 250
         C: mail from: ups@example.com  body=8bitmime size=30
         S: 250 2.1.0
         C: rcpt to: Alice Smith <alice@example.org>
         S: 250 2.1.5
         C: data
         S: 354",
    );
    smtp.write("Subject: Stromausfall\r\n\r\nGrüße\r\n.\r\n");
    smtp.reply().expect("250");
    drop(smtp);
    let message = &api.wait_for(1)[0];
    assert_eq!((message.sender(), message.text().trim()), ("ups@example.com", "Grüße"));
    assert_eq!(message.recipients(), ["alice@example.org"]);
}

#[test]
fn a_script_may_skip_helo_send_everything_at_once_and_leave() {
    let (api, relay) = start("");
    let mut smtp = Smtp::connect(relay.address());
    smtp.reply().expect("220");
    smtp.write("MAIL FROM:<a@example.com>\nRCPT TO:<b@example.org>\nDATA\nSubject: blind\r\n.\r\n");
    drop(smtp);
    api.wait_for_subject("blind");
}

#[test]
fn the_null_sender_and_international_addresses_work() {
    let (api, relay) = start("");
    relay.smtp().transcript(
        "C: MAIL FROM:<> SMTPUTF8
         S: 250
         C: RCPT TO:<jörg@bücher.example>
         S: 250
         C: DATA
         S: 354
         C: From: daemon@example.com
         C: .
         S: 250",
    );
    assert_eq!(api.wait_for(1)[0].recipients(), ["jörg@xn--bcher-kva.example"]);
}

#[test]
fn unusable_recipients_get_their_own_refusal_however_many_they_are() {
    let (api, relay) = start("[mail.aliases]\nroot = ['ops@example.org']");
    let mut smtp = relay.smtp();
    smtp.command("MAIL FROM:<app@example.com>").expect("250");
    for _ in 0..30 {
        smtp.command("RCPT TO:<nobody>").expect("5").containing("nobody");
        smtp.command("RCPT TO:<>").expect("501 5.1.3");
    }
    smtp.transcript("C: RCPT TO:<root>\nS: 250\nC: DATA\nS: 354\nC: Subject: x\nC: .\nS: 250");
    assert_eq!(api.wait_for(1)[0].recipients(), ["ops@example.org"]);
}

#[test]
fn commands_pipelined_behind_a_refused_mail_stay_in_step() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    let recipients = "RCPT TO:<wrong@example.org>\r\n".repeat(50);
    smtp.write(format!("MAIL FROM:<a@example.com> SIZE=999999999\r\n{recipients}DATA\r\nNOOP\r\n"));
    smtp.reply().expect("552 5.3.4");
    for _ in 0..51 {
        smtp.reply().expect("503 5.5.1");
    }
    smtp.reply().expect("250 2.0.0");
    smtp.send(&Mail::new("next")).expect("250");
    assert_eq!(api.wait_for(1)[0].recipients(), ["alice@example.org"]);
}

#[test]
fn the_next_message_may_be_pipelined_behind_the_final_dot() {
    let (api, relay) = start("");
    let mut smtp = relay.smtp();
    begin_data(&mut smtp);
    smtp.write(
        "Subject: 1\r\n.\r\nMAIL FROM:<a@example.com>\r\nRCPT TO:<b@example.org>\r\nDATA\r\n",
    );
    smtp.transcript("S: 250 2.0.0\nS: 250 2.1.0\nS: 250 2.1.5\nS: 354");
    smtp.write("Subject: 2\r\n.\r\nQUIT\r\n");
    smtp.transcript("S: 250 2.0.0\nS: 221");
    api.wait_for(2);
    assert_eq!(api.subjects(), ["1", "2"]);
}

#[test]
fn commands_in_the_body_of_an_http_request_are_not_run() {
    let (api, relay) = start("");
    for path in ["/".to_owned(), "/".repeat(5000)] {
        let mut smtp = Smtp::connect(relay.address());
        smtp.write(format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\n\r\nMAIL FROM:<a@example.com>\r\n\
             RCPT TO:<b@example.org>\r\nDATA\r\nSubject: posted\r\n.\r\n"
        ));
        let last = std::iter::from_fn(|| smtp.try_reply().ok()).last().unwrap();
        last.expect("554 5.5.0");
    }
    relay.send(&Mail::new("sent")).expect("250");
    api.wait_for(1);
    assert_eq!(api.subjects(), ["sent"]);
}

#[test]
fn a_connection_that_sends_no_mail_is_not_logged() {
    let (_api, relay) = start("");
    let before = relay.logs();
    drop(Smtp::connect(relay.address()));
    let mut smtp = relay.smtp();
    smtp.transcript("C: NOOP\nS: 250\nC: what\nS: 500\nC: QUIT\nS: 221");
    expect_hang_up(&mut smtp);
    assert!(!relay.logs()[before.len()..].contains("client"), "{}", relay.logs());
}

#[test]
fn postmaster_needs_no_domain_if_the_config_says_who_that_is() {
    let notices = "[notices]\nfrom = 'relay@example.com'\npostmaster = 'ops@example.org'";
    for (mail, recipient) in [
        ("", "ops@example.org"),
        ("mail.aliases.POSTMASTER = ['ann@example.org']", "ann@example.org"),
        ("mail.default_domain = 'example.org'", "PostMaster@example.org"),
    ] {
        let (api, relay) = start(&format!("{mail}\n{notices}"));
        relay.smtp().send(&Mail::new("hello").to(&["PostMaster"])).expect("250");
        assert_eq!(api.wait_for(1)[0].addresses("to"), [recipient]);
    }
    let (_api, relay) = start("");
    let reply = relay.smtp().send(&Mail::new("hello").to(&["Postmaster"]));
    reply.expect("553 5.1.3").containing("notices.postmaster");
}

#[test]
fn mail_that_has_passed_over_fifty_servers_is_a_loop() {
    let (_api, relay) = start("");
    let send = |hops| {
        let data = "Received: by mx\r\n".repeat(hops) + "Subject: round\r\n\r\nHi\r\n";
        relay.smtp().try_send_bytes("a@example.com", &["b@example.org"], data.as_bytes()).unwrap()
    };
    send(50).expect("250");
    send(51).expect("554 5.4.6").containing("loop");
}

#[test]
fn convert_numbers_the_requests_as_the_relay_does() {
    let (api, relay) = start("");
    let addresses: Vec<_> = (0..120).map(|n| format!("r{n}@example.org")).collect();
    let mail = Mail::new("many").to(&addresses.iter().map(String::as_str).collect::<Vec<_>>());
    relay.smtp().send(&mail).expect("250");
    let part = |request: &serde_json::Value| request["metadata"]["part"].as_u64().unwrap();
    let mut sent: Vec<_> = api.wait_for(3).iter().map(|message| part(&message.request)).collect();
    sent.sort_unstable();
    let shown = run_with_input(&mut relay.command(&["convert", "-", "--json"]), mail.bytes());
    let shown: serde_json::Value = serde_json::from_str(&shown.success().stdout).unwrap();
    assert_eq!(shown["requests"].as_array().unwrap().iter().map(part).collect::<Vec<_>>(), sent);
}
