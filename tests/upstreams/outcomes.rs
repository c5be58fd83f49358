//! What each answer of an SMTP host does.

use crate::*;

const A: &str = "a@office.example";
const B: &str = "b@office.example";
const C: &str = "c@office.example";
const ALWAYS: usize = usize::MAX;

fn reached(host: &Host) -> Vec<String> {
    let mut all = Vec::from_iter(host.taken().into_iter().flat_map(|taken| taken.recipients));
    all.sort();
    all
}

#[test]
fn one_deferred_one_refused_and_one_taken_end_as_one_mail_each_for_two_and_one_failure() {
    let host = Host::start();
    host.answer("RCPT TO:<a@", "450 4.2.0 greylisted", ALWAYS);
    host.answer("RCPT TO:<b@", "550-5.1.1 no such\r\n550 5.1.1 user \x1b[31m", ALWAYS);
    let mut relay = only_to(&host, "").start();
    let reply = relay.send(&Mail::new("three").to(&[A, B, C])).expect("250");
    let id = reply.containing("the SMTP host office refused some of the recipients").queue_id();
    assert_eq!(reached(&host), [C]);
    let shown = relay.run(&["queue", "show", &id]).success().stdout;
    assert_has(&shown, &["450 4.2.0 greylisted", "250 2.0.0 queued as Q0", "Upstream     office"]);

    assert!(relay.terminate().success());
    host.forget_answers();
    relay.restart();
    drain(&relay);
    assert_eq!(reached(&host), [A, C]);
    let [failed] = &listed(&relay, &[])[..] else { panic!("not one failure") };
    assert_eq!((&failed["state"], &failed["recipients"]), (&json!("failed"), &json!([B])));
    assert_eq!(failed["error"], "550 5.1.1 no such user  [31m");
    relay.run(&["queue", "retry", &id]).success();
    drain(&relay);
    assert_eq!(reached(&host), [A, B, C]);
}

#[test]
fn a_refusal_at_any_step_reaches_the_client_with_the_hosts_own_code() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    for (step, reply, told) in [
        ("MAIL", "553 5.7.1 not your address", "554 5.7.1"),
        ("RCPT", "550 5.1.1 unknown", "554 5.1.1"),
        ("RCPT", "550 unknown", "554 5.1.0"),
        ("DATA", "554 5.5.1 no", "554 5.5.1"),
        (".", "552 5.3.4 too big", "554 5.3.4"),
    ] {
        host.answer(step, reply, 1);
        relay.send(&Mail::new("refused")).expect(told).containing(reply);
        relay.send(&Mail::new("next")).expect("250");
    }
    assert_eq!(host.subjects(), ["next"; 5]);
    assert_eq!(listed(&relay, &[]), [Value::Null; 0]);
}

#[test]
fn a_deferral_or_a_hang_up_before_the_end_is_tried_again_and_doubles_nothing() {
    for (step, reply) in [
        ("greeting", "421 busy"),
        ("greeting", ""),
        ("EHLO", ""),
        ("MAIL", "451 4.3.0 later"),
        ("MAIL", "421 closing"),
        ("RCPT", ""),
        ("RCPT", "not SMTP"),
        ("DATA", "451 later"),
        ("DATA", "250 out of step"),
        (".", "451 4.3.0 scanner down"),
        (".", "421 closing"),
    ] {
        let host = Host::start();
        host.answer(step, reply, 2);
        let relay = only_to(&host, "").start();
        relay.send(&Mail::new("once")).expect("250");
        drain(&relay);
        assert_eq!(host.subjects(), ["once"], "{step} {reply}");
        assert_eq!(relay.log_lines(&["duplicate"]), [""; 0], "{step} {reply}");
    }
}

#[test]
fn a_lost_reply_to_the_message_sends_it_again_and_is_logged() {
    let host = Host::start();
    host.answer(".", "", 1);
    let relay = only_to(&host, "").start();
    let id = relay.send(&Mail::new("twice")).expect("250").queue_id();
    drain(&relay);
    assert_eq!(host.subjects(), ["twice"; 2]);
    relay.wait_for_log(&[
        "WARN",
        "it may be a duplicate",
        &id,
        "upstream=office",
        "reply was lost",
    ]);
}

#[test]
fn an_idle_connection_that_the_host_has_closed_costs_no_attempt() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    relay.send(&Mail::new("first")).expect("250");
    host.hang_up();
    relay.send(&Mail::new("second")).expect("250");
    host.answer("MAIL", "421 4.7.0 too many messages in this session", 1);
    relay.send(&Mail::new("third")).expect("250");
    assert_eq!(host.subjects(), ["first", "second", "third"]);
    assert_eq!(relay.log_lines(&["WARN"]), [""; 0]);
}

#[test]
fn recipients_past_the_hosts_limit_follow_at_once() {
    let host = Host::start();
    host.state().max_recipients = Some(7);
    let relay = only_to(&host, "").start();
    let all = Vec::from_iter((0..120).map(|n| format!("u{n:03}@office.example")));
    let to = Vec::from_iter(all.iter().map(String::as_str));
    relay.send(&Mail::new("many").envelope_to(&to)).expect("250");
    eventually("all recipients", || reached(&host).len() >= all.len());
    assert_eq!(reached(&host), all);
    assert_eq!(relay.log_lines(&["postponed"]), [""; 0]);
}

#[test]
fn size_8bitmime_and_smtputf8_are_used_where_offered_and_mail_that_needs_them_fails_where_not() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let eight_bit = || Mail::new("8 bit").body("Grüße\r\n");
    let international = || Mail::new("utf8").envelope_to(&["jörg@office.example", A]);
    for mail in [Mail::new("plain"), eight_bit(), international()] {
        relay.send(&mail).expect("250");
    }
    for (taken, more) in host.taken().iter().zip(["", " BODY=8BITMIME", " SMTPUTF8"]) {
        assert_eq!(
            taken.mail,
            format!("MAIL FROM:<app@example.com> SIZE={}{more}", taken.data.len())
        );
    }

    host.state().extensions = vec!["SIZE 2000"];
    host.hang_up();
    relay.send(&eight_bit()).expect("554 5.6.3").containing("8BITMIME");
    relay
        .send(&Mail::new("big").body(&"text\r\n".repeat(500)))
        .expect("554 5.3.4")
        .containing("2000");
    relay
        .send(&Mail::new("from").header("From", A).envelope_to(&["jörg@office.example"]))
        .expect("554 5.6.7");
    relay.send(&international()).expect("250").containing("SMTPUTF8");
    assert_eq!(host.taken()[3].recipients, [A]);
}

#[test]
fn a_host_that_knows_no_ehlo_gets_helo() {
    let host = Host::start();
    host.answer("EHLO", "502 what?", ALWAYS);
    let relay = only_to(&host, "hostname = 'relay.corp.example'").start();
    relay.send(&Mail::new("old")).expect("250");
    assert_eq!(host.taken()[0].mail, "MAIL FROM:<app@example.com>");
    assert!(host.state().commands.contains(&"HELO relay.corp.example".into()));
}
