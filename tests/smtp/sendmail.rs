//! `sendmail`, called as cron, PHP, mail(1) and Symfony call it.

use crate::start;
use crate::support::{BINARY, Finished, Relay, Sandbox, command, eventually, run_with_input};

const LOCAL_NAMES: &str =
    "[mail]\ndefault_from = 'host@example.com'\naliases.root = ['ops@example.org']\n";

fn sendmail(relay: &Relay, args: &[&str], input: impl AsRef<[u8]>) -> Finished {
    run_with_input(relay.command(&["sendmail"]).args(args), input)
}

#[track_caller]
fn expect_status(finished: Finished, status: i32, cause: &str) {
    assert_eq!(finished.status.code(), Some(status), "{finished:?}");
    assert!(finished.stderr.contains(cause), "{finished:?}");
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().collect()
}

#[test]
fn cron_calls_it_through_a_link() {
    let (api, relay) = start(LOCAL_NAMES);
    let link = relay.dir().join("sendmail");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let finished = run_with_input(
        command(link).env("BIRD_RELAY_SMTP", relay.address().to_string()).args([
            "-FCronDaemon",
            "-i",
            "-B8BITMIME",
            "-oem",
            "root",
        ]),
        "From: root (Cron Daemon)\nTo: root\nSubject: Cron <root@host> backup\n\n.\n1%\r..2%\nend",
    );
    assert_eq!(finished.success().stderr, "");
    let message = api.wait_for_subject("Cron <root@host> backup");
    assert_eq!(
        (message.sender(), message.recipients()),
        ("host@example.com", vec!["ops@example.org"])
    );
    assert_eq!(lines(message.text()), [".", "1%", "..2%", "end"]);
}

#[test]
fn php_names_its_recipients_in_the_headers() {
    let (api, relay) = start(LOCAL_NAMES);
    let input = "To: \"Doe, Jo\" <jo@example.org>,\r\n root (Admin)\r\nSubject: a\rCc: x@example.org\r\n\
                 cc: cc@example.org\nBCC: blind@example.org\n\nTo: body@example.org\n";
    sendmail(&relay, &["-t", "-i", "-fshop@example.com", "extra@example.org"], input).success();
    let message = &api.wait_for(1)[0];
    let mut recipients = message.recipients();
    recipients.sort_unstable();
    let expected = ["blind", "cc", "extra", "jo", "ops"].map(|name| format!("{name}@example.org"));
    assert_eq!(recipients, expected);
    assert!(message.addresses("bcc").contains(&"blind@example.org"));
    assert_eq!(message.header("Bcc"), None);
}

#[test]
fn without_t_only_the_arguments_get_mail_and_resent_mail_only_its_new_recipients() {
    let (api, relay) = start(LOCAL_NAMES);
    let headers = "To: old@example.org\nBcc: blind@example.org\nResent-To: new@example.org\n";
    sendmail(&relay, &["Al <al@example.org>"], format!("{headers}Subject: plain\n")).success();
    sendmail(&relay, &["-t"], format!("{headers}Subject: resent\n")).success();
    assert_eq!(api.wait_for_subject("plain").recipients(), ["al@example.org"]);
    assert_eq!(api.wait_for_subject("resent").recipients(), ["new@example.org"]);
}

#[test]
fn flags_work_glued_or_apart() {
    let (api, relay) = start("");
    for (index, flags) in [
        &["-i", "-f", "app@example.com", "-F", "Jo \"J\" Doe", "--"][..],
        &["-oi", "-oee", "-odb", "-fapp@example.com", "-FJo \"J\" Doe", "-bm", "-N", "never"],
        &["-o", "i", "-r", "<app@example.com>", "-F", "Jo \"J\" Doe", "-Am", "-h", "9", "-G", "-U"],
        &["-ii", "-f", "x@example.com", "-fapp@example.com", "-FJo \"J\" Doe", "-ODeliveryMode=b"],
    ]
    .iter()
    .enumerate()
    {
        let args = [flags, &["al@example.org"][..]].concat();
        sendmail(&relay, &args, format!("Subject: {index}\n\n.\nend\n")).success();
        let message = api.wait_for_subject(&index.to_string());
        assert_eq!(lines(message.text()), [".", "end"]);
        let from = serde_json::json!({"email": "app@example.com", "name": "Jo \"J\" Doe"});
        assert_eq!(message.request["from"], from);
    }
}

#[test]
fn after_two_dashes_a_recipient_is_never_a_flag() {
    let (api, relay) = start(LOCAL_NAMES);
    sendmail(&relay, &["--", "-t@example.org"], "To: other@example.org\n").success();
    assert_eq!(api.wait_for(1)[0].recipients(), ["-t@example.org"]);
}

#[test]
fn plain_text_needs_no_headers_and_ends_at_a_lone_dot() {
    let (api, relay) = start(LOCAL_NAMES);
    sendmail(&relay, &["root"], "From here on it is text\n.hidden\n.\nnot this\n").success();
    assert_eq!(lines(api.wait_for(1)[0].text()), ["From here on it is text", ".hidden"]);
    sendmail(&relay, &["root"], "From jo Mon Sep 17 00:00:00 2001\nSubject: mbox\n\nx\n").success();
    assert_eq!(lines(api.wait_for_subject("mbox").text()), ["x"]);
}

#[test]
fn held_mail_exits_zero_and_equal_cron_mails_all_arrive() {
    let api = Sandbox::start("--quota 1 --window 3600");
    let mut relay = Relay::start(&api, LOCAL_NAMES);
    let cron = |relay: &Relay| sendmail(relay, &["-v", "root"], "Subject: same\n\nsame\n");
    let replies: Vec<_> = (0..5).map(|_| cron(&relay).success().stderr).collect();
    assert!(replies[3..].iter().all(|reply| reply.contains("452 4.3.1")), "{replies:?}");

    relay.reconfigure(&format!(
        "{LOCAL_NAMES}[[listener]]\non_exhausted = 'refuse'\nhostname = 'new'"
    ));
    relay.hang_up();
    eventually("the reload", || relay.smtp().command("HELO").text == "250 new");
    expect_status(cron(&relay), 75, "not kept");
    let ids: std::collections::HashSet<_> = replies
        .iter()
        .map(|text| crate::support::Reply { code: 0, text: text.clone() }.queue_id())
        .collect();
    assert_eq!(ids.len(), 5);
}

#[test]
fn a_bad_recipient_or_a_long_list_costs_nobody_their_mail() {
    let (api, relay) = start("limits.max_recipients = 2\nmail.default_from = 'host@example.com'");
    let args = ["a@example.org,nobody", "b@example.org", "c@example.org", "A@example.org"];
    let finished = sendmail(&relay, &args, "Subject: list\n").success();
    assert!(finished.stderr.contains("not sent to nobody: 5"), "{finished:?}");
    eventually("three recipients", || api.counters().recipients == 3);
    expect_status(sendmail(&relay, &["nobody"], "text\n"), 67, "no recipient was accepted");
}

#[test]
fn each_failure_has_its_sysexits_code() {
    let (_api, mut relay) =
        start("limits.max_message_size = 500\n[[listener]]\nauth = 'required'\n[[listener]]");
    let args = ["-fapp@example.com", "al@example.org"];
    sendmail(&relay, &args, "the second listener is the one that suits\n").success();
    expect_status(sendmail(&relay, &[], ""), 64, "no recipient");
    expect_status(sendmail(&relay, &["-Z", "root"], ""), 64, "-Z");
    expect_status(sendmail(&relay, &["-bd"], ""), 64, "-b modes");
    expect_status(sendmail(&relay, &["-t", "-V"], ""), 64, "'-V <VALUE>'");
    expect_status(sendmail(&relay, &["-t"], "Subject: nobody\n"), 65, "no recipient");
    expect_status(sendmail(&relay, &args, "x".repeat(600)), 65, "552 5.3.4");
    expect_status(sendmail(&relay, &["-froot", "al@example.org"], "x"), 69, "default_from");

    let mut locked = relay.command(&["sendmail", "al@example.org"]);
    locked.env("BIRD_RELAY_SMTP", relay.address().to_string());
    expect_status(run_with_input(&mut locked, "x"), 77, "530");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    locked.env("BIRD_RELAY_SMTP", silent.local_addr().unwrap().to_string());
    std::thread::spawn(move || drop(silent.accept()));
    expect_status(run_with_input(&mut locked, "x"), 75, "cannot be reached");

    relay.reconfigure("[[listener]]\nauth = 'required'");
    expect_status(sendmail(&relay, &args, "x"), 78, "BIRD_RELAY_SMTP");
}

#[test]
fn bs_speaks_smtp_on_standard_input() {
    let (api, relay) = start("");
    let dialogue = "EHLO app\r\nMAIL FROM:<app@example.com>\r\nRCPT TO:<al@example.org>\r\nDATA\r\n\
                    Subject: symfony\r\n.\r\nQUIT\r\n";
    let stdout = sendmail(&relay, &["-bs", "-i"], dialogue).success().stdout;
    assert!(stdout.starts_with("220 ") && stdout.ends_with("221 2.0.0 bye\r\n"), "{stdout}");
    api.wait_for_subject("symfony");
}

/// Submits with a configuration of this text, as after an edit that the relay has not taken.
fn after_edit(relay: &Relay, toml: &str, subject: &str) -> Finished {
    let file = relay.dir().join("edited.toml");
    std::fs::write(&file, toml).unwrap();
    let mut sendmail = command(BINARY);
    sendmail.arg("--config").arg(file).args(["sendmail", "-fapp@example.com", "al@example.org"]);
    run_with_input(&mut sendmail, format!("Subject: {subject}\n"))
}

#[test]
fn a_mistake_in_the_config_costs_no_mail_while_the_relay_runs() {
    let (api, relay) = start("[[listener]]\n[[listener]]\nauth = 'required'");
    let [open, locked] =
        [0, 1].map(|n| format!("[[listener]]\naddress = '{}'\n", relay.listeners[n]));
    let edits = [
        format!("[api]\nbatsh = true\n{open}"),
        format!("[api]\ntimeout = 30s\n{open}"),
        format!("[api]\nbase_url = 'open\n{open}"),
        format!("[api]\nconcurrency = 0\n{open}"),
        format!("{open}on_exausted = 'queue' # no login is required\n"),
        format!("{open}on_exhausted = 'kew'\n{locked}auth = 'required'\n"),
        format!("{locked}auht = 'required'\n{open}"),
    ];
    for (index, toml) in edits.iter().enumerate() {
        expect_status(after_edit(&relay, toml, &index.to_string()), 0, "edited.toml:");
        api.wait_for_subject(&index.to_string());
    }
}

#[test]
fn a_mistake_never_leads_to_a_guessed_port_or_past_a_demand() {
    let (_api, relay) = start("");
    let address = format!("address = '{}'", relay.address());
    let demands = [
        "auth = 'required'\ncolour = 'blue'",
        "auth = 'requird'",
        "auht = 'required'",
        "auth = required",
        "auth 'required'",
        "tls = 'implicit'",
        "tsl = 'starttls-required'",
        "trusted_networks = ['10.0.0.0/88']",
    ];
    let hidden = [
        "[api]\nbatsh = true".to_owned(),
        format!("[[listner]]\n{address}"),
        format!("[[listener]]\nx{address}"),
    ];
    let demands = demands.map(|line| format!("[[listener]]\n{address}\n{line}"));
    for toml in demands.iter().chain(&hidden) {
        expect_status(after_edit(&relay, toml, "lost"), 78, "no listener for local mail");
    }
}

#[test]
fn mailq_and_bp_list_the_queue_and_a_lone_v_gives_the_version() {
    let (_api, relay) = start(LOCAL_NAMES);
    relay.run(&["queue", "pause"]).success();
    sendmail(&relay, &["-V", "envelope-id", "root"], "Subject: waits here\n").success();
    assert!(sendmail(&relay, &["-bp"], "").success().stdout.contains("waits here"));
    let link = relay.dir().join("mailq");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let listing = run_with_input(command(link).env("BIRD_RELAY_CONFIG", relay.config_path()), "");
    assert!(listing.success().stdout.contains("waits here"));
    assert!(sendmail(&relay, &["-V"], "").success().stdout.starts_with("bird-relay "));
}

/// What a reader gets of `data`, sent first over SMTP and then through sendmail.
fn both_ways(api: &Sandbox, relay: &Relay, data: &[u8]) -> [serde_json::Value; 2] {
    let before = api.messages().len();
    let reply = relay.smtp().try_send_bytes("app@example.com", &["al@example.org"], data);
    reply.unwrap().expect("250");
    api.wait_for(before + 1);
    sendmail(relay, &["-i", "-fapp@example.com", "al@example.org"], data).success();
    let messages = api.wait_for(before + 2);
    [before, before + 1].map(|index| {
        let request = &messages[index].request;
        ["subject", "text", "html", "attachments"].map(|key| request[key].clone()).into()
    })
}

#[test]
fn text_that_looks_like_a_header_arrives_as_it_does_over_smtp() {
    let (api, relay) = start("");
    for (input, text) in [
        ("Error: disk full\n", "Error: disk full\n"),
        ("Error: disk full\n  on sda\n\nHost: db\n", "Error: disk full\n  on sda\n\nHost: db\n"),
        ("Subject: a\nError: disk full\n", "Error: disk full\n"),
        ("Subject: b\nStatus: failed\n\n", "Status: failed\n\n"),
        ("Subject: c\n \nStatus: failed\n\nmore\n", "Status: failed\n\nmore\n"),
        ("Backup: FAILED\nTo: /mnt/nas\n", "Backup: FAILED\nTo: /mnt/nas\n"),
        ("12:00:01 started\n", "12:00:01 started\n"),
        ("https://example.com/report\n", "https://example.com/report\n"),
        ("BEGIN:VCARD\nFN:Ann\n", "BEGIN:VCARD\nFN:Ann\n"),
        ("\u{feff}Warning: 90%\n", "Warning: 90%\n"),
        ("Subject: d\nTicket: 7\nBcc: al@example.org\n\n", "(no body)"),
    ] {
        let [smtp, local] = both_ways(&api, &relay, input.replace('\n', "\r\n").as_bytes());
        assert_eq!((&local, &local[1]), (&smtp, &text.into()), "{input}");
        let count = api.messages().len();
        sendmail(&relay, &["-fapp@example.com", "al@example.org"], input).success();
        assert_eq!(api.wait_for(count + 1)[count].text(), text);
    }
}

#[test]
fn a_file_of_raw_bytes_arrives_as_it_does_over_smtp() {
    let (api, relay) = start("");
    let bytes = b"%PDF\r.\n\x00\xff\r\r\nend";
    for encoding in ["", "Content-Transfer-Encoding: binary\r\n"] {
        let head = format!(
            "Subject: {}\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHi\r\n--b\r\n\
             Content-Type: application/pdf; name=a.pdf\r\n{encoding}\r\n",
            encoding.len()
        );
        let data = [head.as_bytes(), bytes, b"\r\n--b--\r\n"].concat();
        let [smtp, local] = both_ways(&api, &relay, &data);
        assert_eq!(local, smtp);
        assert_eq!(api.messages().last().unwrap().attachment("a.pdf").unwrap(), bytes);
    }
}

#[test]
fn a_broken_header_is_mended_unless_its_bcc_would_be_shown() {
    let (api, relay) = start(LOCAL_NAMES);
    let exposed = "\nSubject: a\nBcc: blind@example.org\n\nHi\n";
    expect_status(sendmail(&relay, &["root"], exposed), 65, "a Bcc line would be shown");
    for (input, subject) in
        [("Subject: a\nb\nBcc: blind@example.org\n\nHi\n", "a b"), ("Subject: c\r\rHi\r", "c")]
    {
        sendmail(&relay, &["root"], input).success();
        let sent = api.wait_for_subject(subject);
        assert!(sent.text() == "Hi\n" && !sent.request.to_string().contains("blind"), "{sent:?}");
    }
}

#[test]
fn a_lone_cr_in_the_last_field_adds_no_recipient() {
    let (api, relay) = start(LOCAL_NAMES);
    sendmail(&relay, &["-t"], "To: al@example.org\nSubject: a\rBcc: eve\n\nHi\n").success();
    assert_eq!(api.wait_for(1)[0].recipients(), ["al@example.org"]);
}
