//! What a bounce says, and when there is none.

use crate::support::Message;
use crate::*;

const NO_VERDICT: &str = "[api]\nverdict_wait = '0s'\n";

fn bouncing(api: &Sandbox, more: &str) -> Relay {
    Relay::start(api, &format!("{POLLING}{BOUNCES}{more}"))
}

fn part(bounce: &Message, name: &str) -> String {
    String::from_utf8(bounce.attachment(name).unwrap()).unwrap()
}

#[track_caller]
fn bounce_of(api: &Sandbox, subject: &str) -> Message {
    api.wait_for_subject(&format!("Undeliverable: {subject}"))
}

/// The subjects of all bounces, once a last one has shown that no more are on their way.
fn bounced(relay: &Relay, api: &Sandbox) -> Vec<String> {
    submit(relay, Mail::new("so that something is followed").to(&["delivered@messagebird.dev"]));
    another_round(relay);
    submit(relay, Mail::new("last").to(&["bounce+last@messagebird.dev"]));
    bounce_of(api, "last");
    let subjects =
        bounces_at(api).into_iter().map(|it| it.subject().replace("Undeliverable: ", ""));
    let mut subjects = Vec::from_iter(subjects.filter(|subject| subject != "last"));
    subjects.sort();
    subjects
}

#[test]
fn through_a_host_it_is_a_report_from_the_null_sender_with_the_main_headers_and_no_body() {
    let (api, host) = (prompt_sandbox(), Host::start());
    let relay = bouncing(&api, &format!("upstream = 'mx'\n{}", host.toml("mx")));
    let mail = Mail::new("Rechnung für Mai")
        .header("Message-ID", "<7@example.com>")
        .body("Confidential.\r\n");
    let mail = mail.header("Date", "Tue, 22 Dec 2026 10:00:00 +0000");
    let id = submit(&relay, mail.to(&["bounce@messagebird.dev", "fine@example.org"]));
    let report = &host.wait_for(1)[0];
    assert!(report.mail.starts_with("MAIL FROM:<>"), "{}", report.mail);
    assert_eq!(report.recipients, ["app@example.com"]);
    let text = report.text();
    assert_has(
        &text,
        &[
            "multipart/report",
            "report-type=\"delivery-status\"",
            "message/delivery-status",
            "text/rfc822-headers",
            "Auto-Submitted: auto-replied",
            "In-Reply-To: <7@example.com>",
            &id,
            "Original-Recipient: rfc822; bounce@messagebird.dev\r\nFinal-Recipient: rfc822; bounce@messagebird.dev\r\n\
         Action: failed\r\nStatus: 5.1.1\r\nDiagnostic-Code: smtp; 550 5.1.1 No such mailbox\r\n",
            "From: <app@example.com>\r\n",
            "Date: Tue, 22 Dec 2026 10:00:00 +0000\r\nMessage-ID: <7@example.com>\r\n",
        ],
    );
    assert!(text.is_ascii() && !text.contains("Confidential") && !text.contains("fine@"), "{text}");
    let parsed = mail_parser::MessageParser::new().parse(&report.data).unwrap();
    assert_eq!(parsed.subject(), Some("Undeliverable: Rechnung für Mai"));
}

#[test]
fn each_failure_at_bird_has_a_true_status_code() {
    let api = Sandbox::start("--delivery-after 600");
    let relay = bouncing(&api, "");
    let bounce = |kind, code: Option<&str>, text: Option<&str>| json!({"bounce_type": kind, "bounce_code": code, "bounce_description": text});
    let cases = [
        ("bounce", bounce("hard", Some("5.1.2"), None), "5.1.2"),
        ("bounce", bounce("hard", Some("550"), Some("no such user, says 10.5.1.1")), "5.0.0"),
        ("bounce", bounce("block", None, None), "5.7.1"),
        ("bounce", bounce("unheard_of", None, Some("550-5.2.1 disabled")), "5.2.1"),
        ("softbounce", json!({}), "4.2.2"),
        ("softbounce", bounce("soft", None, None), "4.0.0"),
        ("suppressed", json!({}), "5.7.1"),
        ("reject", json!({"rejection_reason": "generation_failure"}), "5.6.0"),
        ("reject", json!({"rejection_reason": "unheard_of"}), "5.0.0"),
    ];
    for (number, (outcome, fields, _)) in cases.iter().enumerate() {
        let to = format!("to{number}@example.org");
        submit(&relay, Mail::new(&number.to_string()).to(&[&to]));
        api.wait_for_subject(&number.to_string());
        api.force_with(&to, outcome, fields.clone());
    }
    for (number, (_, _, code)) in cases.iter().enumerate() {
        let bounce = bounce_of(&api, &number.to_string());
        assert_has(&part(&bounce, "delivery-status.txt"), &[&format!("Status: {code}\r\n")]);
        assert_eq!(traced(&relay, &[bounce.queue_id()])[0]["recipient"], "app@example.com");
    }
}

#[test]
fn a_remote_servers_text_adds_no_field_header_or_address() {
    let (api, host) = (Sandbox::start("--delivery-after 600"), Host::start());
    let relay = bouncing(&api, &format!("upstream = 'mx'\n{}", host.toml("mx")));
    submit(&relay, Mail::new("hello"));
    api.wait_for(1);
    let words = format!(
        "no\r\n\r\nFinal-Recipient: rfc822; boss@example.org\r\nAction: failed\r\n.\r\n\x1b[2J\u{202e}ü {}",
        "x".repeat(5000)
    );
    api.force_with("alice@example.org", "bounce", json!({"bounce_description": words}));
    let text = host.wait_for(1)[0].text();
    assert_eq!(text.lines().filter(|line| line.starts_with("Action:")).count(), 1);
    assert!(
        text.lines().all(|line| line.len() <= 998
            && line.bytes().all(|it| it == b'\t' || (32..127).contains(&it)))
    );
    assert_eq!(read_by_mailman(&[text.into()]), [["alice@example.org"]]);
    for shown in [say(&relay, &["trace", "hello"]), relay.logs()] {
        assert!(
            !shown.contains(['\x1b', '\r', '\u{202e}']) && !shown.contains("\nAction"),
            "{shown}"
        );
    }
}

#[test]
fn the_original_recipient_is_the_address_that_the_sender_knows() {
    let api = prompt_sandbox();
    let relay = bouncing(
        &api,
        "[mail]\naliases = { 'team@example.org' = ['bounce+alias@messagebird.dev'] }",
    );
    submit(&relay, Mail::new("alias").to(&["team@example.org"]));
    relay.smtp().transcript(
        "C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<bounce+orcpt@messagebird.dev> NOTIFY=FAILURE,DELAY ORCPT=rfc822;old+2Bname@example.org
         S: 250
         C: DATA
         S: 354
         C: Subject: orcpt
         C:
         C: .
         S: 250",
    );
    for (subject, original) in [("alias", "team@example.org"), ("orcpt", "old+name@example.org")] {
        let fields = format!(
            "Original-Recipient: rfc822; {original}\r\nFinal-Recipient: rfc822; bounce+{subject}@"
        );
        assert_has(&part(&bounce_of(&api, subject), "delivery-status.txt"), &[&fields]);
        assert_eq!(traced(&relay, &[original])[0]["status"], "bounced");
    }
}

#[test]
fn none_is_sent_for_notify_never_a_null_sender_a_complaint_or_a_bounce() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "");
    let mut smtp = relay.smtp();
    for notify in ["NEVER", "success,delay", "FAILURE"] {
        smtp.command("MAIL FROM:<app@example.com>").expect("250");
        smtp.command(&format!("RCPT TO:<bounce@messagebird.dev> NOTIFY={notify}")).expect("250");
        smtp.command("DATA").expect("354");
        smtp.command(&format!("Subject: {notify}\r\n\r\n.")).expect("250");
    }
    let sendmail = ["sendmail", "-N", "never", "-f", "app@example.com", "bounce@messagebird.dev"];
    run_with_input(&mut relay.command(&sendmail), "Subject: sendmail\n\nHi.\n").success();
    submit(
        &relay,
        Mail::new("null")
            .from("")
            .header("From", "app@example.com")
            .to(&["bounce@messagebird.dev"]),
    );
    submit(&relay, Mail::new("complaint").to(&["complaint@messagebird.dev"]));
    let dead_sender = Mail::new("dead sender")
        .from("bounce+sender@messagebird.dev")
        .header("From", "app@example.com");
    submit(&relay, dead_sender.to(&["bounce@messagebird.dev"]));
    let bounce = bounce_of(&api, "dead sender");
    when_it_is(&relay, bounce.queue_id(), "bounced");
    assert_eq!(bounced(&relay, &api), ["FAILURE", "dead sender"]);
    assert_eq!(all(&traced(&relay, &["bounce@messagebird.dev"]), "status"), ["bounced"; 6]);
}

#[test]
fn without_the_table_there_is_none_and_setting_it_later_reports_nothing_old() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, &format!("{NO_VERDICT}{POLLING}"));
    let at_bird = submit(&relay, Mail::new("at Bird").to(&["bounce@messagebird.dev"]));
    let here = submit(&relay, Mail::new("here").from(UNVERIFIED));
    when_it_is(&relay, &at_bird, "bounced");
    when_it_is(&relay, &here, "failed");
    relay.reconfigure(&format!("{POLLING}{BOUNCES}"));
    relay.restart();
    assert_eq!(bounced(&relay, &api), [""; 0]);
}

#[test]
fn the_relays_own_failures_are_reported_once_through_restarts_and_retries() {
    let (api, host) = (prompt_sandbox(), Host::start());
    api.set(json!({"refused_recipients": ["refused@example.org"]}));
    host.answer("RCPT TO:<gone@", "550 5.1.1 <gone@inside.example>: no such user", 99);
    host.answer("RCPT TO:<busy@", "452 4.2.2 full", 99);
    let inside = "[[rule]]\nname = 'inside'\nwhen = { to = '*@inside.example' }\nupstream = 'mx'\n";
    let mut relay = bouncing(
        &api,
        &format!(
            "{NO_VERDICT}[spool]\nexpire_after = '4s'\n{}verdict_wait = '0s'\n{inside}",
            host.toml("mx")
        ),
    );
    let cases = [
        ("unverified", UNVERIFIED, "alice@example.org", "5."),
        ("refused", "app@example.com", "refused@example.org", "5.1."),
        ("gone", "app@example.com", "gone@inside.example", "5.1.1"),
        ("expired", "app@example.com", "busy@inside.example", "4.4.7"),
    ];
    for (subject, from, to, _) in cases {
        submit(&relay, Mail::new(subject).from(from).to(&[to]));
    }
    for (subject, from, to, code) in cases {
        let bounce = bounce_of(&api, subject);
        assert_eq!(bounce.recipients(), [from]);
        assert_has(&part(&bounce, "delivery-status.txt"), &[&format!("Status: {code}")]);
        assert_eq!(read_by_mailman(&[bounce.request]), [[to]]);
    }
    relay.restart();
    say(&relay, &["queue", "retry", "--to", "gone@inside.example"]);
    eventually("it to fail again", || {
        steps(&traced(&relay, &["gone@inside.example"])[0])
            == ["kept", "failed", "retried", "failed"]
    });
    assert_eq!(bounced(&relay, &api), ["expired", "gone", "refused", "unverified"]);
}

#[test]
fn a_client_that_was_told_554_gets_no_bounce_as_well() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "[api]\nverdict_wait = '60s'");
    relay.send(&Mail::new("told").from(UNVERIFIED)).expect("554");
    assert_eq!(bounced(&relay, &api), [""; 0]);
}

#[test]
fn recipients_of_one_message_that_fail_at_different_times_are_each_named_once() {
    let api = Sandbox::start("--delivery-after 600");
    let relay = bouncing(&api, "");
    let to = ["a@example.org", "b@example.org", "c@example.org", "d@example.org"];
    submit(&relay, Mail::new("team").to(&to));
    api.wait_for(1);
    for (count, (to, outcome)) in
        (1..).zip([(to[0], "bounce"), (to[1], "reject"), (to[2], "softbounce")])
    {
        api.force(to, outcome);
        eventually("its bounce", || bounces_at(&api).len() == count);
    }
    another_round(&relay);
    let reports = Vec::from_iter(bounces_at(&api).into_iter().map(|it| it.request));
    assert_eq!(read_by_mailman(&reports), [[to[0]], [to[1]], [to[2]]]);
}

#[test]
fn a_kill_at_any_sync_neither_loses_nor_doubles_one() {
    for nth in 1..=8 {
        let api = Sandbox::start("--delivery-after 600");
        let mut relay = bouncing(&api, "");
        when_it_is(&relay, &submit(&relay, Mail::new("once")), "sent");
        assert!(relay.terminate().success());
        api.force("alice@example.org", "bounce");
        let fault = format!("inject=fsync,fdatasync:signal=KILL:when={nth}");
        relay.set_wrapper(&[
            "strace",
            "-f",
            "-o",
            "/dev/null",
            "-e",
            "trace=fsync,fdatasync",
            "-e",
            &fault,
        ]);
        relay.spawn();
        eventually("the kill or the bounce", || {
            !relay.is_running() || !bounces_at(&api).is_empty()
        });
        relay.set_wrapper(&[]);
        relay.restart();
        api.set(json!({"delivery_after": 0}));
        assert_eq!(bounced(&relay, &api), ["once"], "with a kill at sync {nth}");
    }
}

#[test]
fn an_orcpt_whose_plus_is_not_encoded_names_nobody_else() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "");
    let mut smtp = relay.smtp();
    for (label, orcpt) in [
        ("z", "bounce+z@messagebird.dev"),
        ("41", "bounce+41@messagebird.dev"),
        ("y", "old+ab@example.org"),
    ] {
        let to = format!("bounce+{label}@messagebird.dev");
        smtp.command("MAIL FROM:<app@example.com>").expect("250");
        smtp.command(&format!("RCPT TO:<{to}> ORCPT=rfc822;{orcpt}")).expect("250");
        smtp.command("DATA").expect("354");
        smtp.command(&format!("Subject: {label}\r\n\r\n.")).expect("250");
        assert_eq!(read_by_mailman(&[bounce_of(&api, label).request]), [[to]]);
    }
}

#[test]
fn one_is_sent_if_any_rcpt_that_leads_to_an_address_wants_it() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "[mail]\naliases = { team = ['bounce@messagebird.dev'] }");
    let mut smtp = relay.smtp();
    for line in [
        "MAIL FROM:<app@example.com>",
        "RCPT TO:<team> NOTIFY=NEVER",
        "RCPT TO:<bounce@messagebird.dev>",
    ] {
        smtp.command(line).expect("250");
    }
    smtp.command("DATA").expect("354");
    smtp.command("Subject: wanted\r\n\r\n.").expect("250");
    assert_eq!(bounced(&relay, &api), ["wanted"]);
}

#[test]
fn a_sender_that_cannot_be_mailed_is_logged() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "");
    let id = submit(
        &relay,
        Mail::new("cron")
            .from("root@myhost")
            .header("From", "app@example.com")
            .to(&["bounce@messagebird.dev"]),
    );
    relay.wait_for_log(&["no bounce is sent", &id, "root@myhost"]);
}

#[test]
fn a_reason_does_not_give_away_a_rules_copy() {
    let (api, host) = (prompt_sandbox(), Host::start());
    host.answer(".", "550 5.7.1 no mail to <Archive@example.com>", 1);
    let rule = "[[rule]]\nbcc = ['archive@example.com']\nupstream = 'mx'";
    let relay = bouncing(&api, &format!("{}verdict_wait = '0s'\n{rule}", host.toml("mx")));
    submit(&relay, Mail::new("copied"));
    let bounce = bounce_of(&api, "copied");
    let told = bounce.text().to_owned() + &part(&bounce, "delivery-status.txt");
    assert!(told.contains("no mail to") && !told.contains("rchive"), "{told}");
}

#[test]
fn a_short_spool_history_costs_no_bounce() {
    let api = Sandbox::start("--delivery-after 600");
    let relay = bouncing(&api, "[spool]\nhistory = 0");
    when_it_is(&relay, &submit(&relay, Mail::new("followed")), "sent");
    relay.send(&Mail::new("refused").to(&["nobody"])).expect("553");
    eventually("the refusal to be dropped", || traced(&relay, &["nobody"]).is_empty());
    api.force("alice@example.org", "bounce");
    bounce_of(&api, "followed");
    eventually("it to be dropped", || traced(&relay, &["alice@example.org"]).is_empty());
}

#[test]
fn a_history_that_begins_again_doubles_none() {
    let api = prompt_sandbox();
    let relay = bouncing(&api, "");
    submit(&relay, Mail::new("twice").to(&["bounce@messagebird.dev", "deferred@messagebird.dev"]));
    bounce_of(&api, "twice");
    api.force("deferred@messagebird.dev", "bounce");
    eventually("the second bounce", || bounces_at(&api).len() == 2);
    std::fs::remove_file(relay.spool().join("history.sqlite")).unwrap();
    relay.wait_for_log(&["the history begins again"]);
    assert_eq!(bounced(&relay, &api), ["twice", "twice"]);
}
