//! `serve` as its operator sees it: the sandbox mode, health, logs and SIGTERM.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;

use crate::support::{KEY, command, run, user};
use crate::*;

#[test]
fn the_sandbox_mode_needs_no_key_prints_a_line_to_try_and_shows_the_mail() {
    let relay = Relay::configure("", "").without_env("BIRD_API_KEY").flag("--sandbox").start();
    let shown = || relay.stdout() + &relay.logs();
    let line = eventually("a swaks line", || {
        shown().lines().map(str::trim).find(|line| line.starts_with("swaks ")).map(String::from)
    });
    assert!(line.contains(&relay.address().to_string()), "{line}");
    run(command("sh").args(["-c", &line])).success();
    relay.send(&Mail::new("Seen in the terminal").body("With its text.")).expect("250");
    eventually("both mails to be shown", || {
        shown().matches("Subject: ").count() >= 2 && shown().contains("With its text.")
    });
    let held = (0..200).map(|_| relay.send(&Mail::new("more"))).find(|reply| reply.code != 250);
    held.expect("a small quota").expect("452 4.3.1");
}

#[test]
fn the_sandbox_mode_takes_a_quota_and_serves_its_messages_and_a_reset() {
    let relay =
        Relay::configure("", "").flag("--sandbox").flag("--quota=2").flag("--window=3600").start();
    let subjects = || {
        let messages: Vec<crate::support::Message> =
            serde_json::from_str(&relay.get("/sandbox/messages").1).unwrap();
        Vec::from_iter(messages.iter().map(|it| it.subject().to_owned()))
    };
    let reset = || crate::support::http().post(relay.url("/sandbox/reset"));
    for round in ["first", "second"] {
        relay.send(&Mail::new(round)).expect("250");
        eventually("the mail", || subjects() == [round]);
        assert_eq!(reset().header("Origin", "https://example.org").send().unwrap().status(), 403);
        assert_eq!((reset().send().unwrap().status().as_u16(), subjects().len()), (204, 0));
    }
    let held = (0..4).map(|_| relay.send(&Mail::new("more"))).find(|reply| reply.code != 250);
    assert!(held.expect("a quota of two").retry_after() > 3000);
    // Neither the mail that waits nor the spent quota reaches the next test.
    assert_eq!(reset().send().unwrap().status(), 204);
    assert_eq!(relay.run(&["queue", "list", "--sandbox", "--json"]).json(), json!([]));
    relay.send(&Mail::new("third")).expect("250");
    eventually("the mail", || subjects() == ["third"]);

    let api = Sandbox::start("");
    let real = Relay::start(&api, "");
    assert_eq!(real.get("/sandbox/messages").0, 404);
    assert!(real.run(&["serve", "--quota", "2"]).failure().stderr.contains("--sandbox"));
}

#[test]
fn real_mail_never_drains_into_the_sandbox_mode() {
    let api = exhausted_api();
    let mut real = Relay::start(&api, AWAIT_VERDICT);
    real.send(&Mail::new("real mail")).expect("452");
    assert!(real.terminate().success());

    let config = format!("[spool]\npath = {:?}", real.spool());
    let mut trial = Relay::configure(&api.url, &config).flag("--sandbox").start();
    reopen(&api);
    trial.send(&Mail::new("test mail")).expect("250");
    eventually("the test mail", || trial.stdout().contains("test mail"));
    assert!(!trial.stdout().contains("real mail"));
    assert!(trial.terminate().success());

    real.restart();
    assert_eq!(real.settle(&api), ["real mail"]);
}

#[test]
fn healthz_answers_even_while_the_api_is_down() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "");
    assert_eq!(relay.get("/healthz").0, 200);
    api.fault(json!({"kind": "drop", "probability": 1}));
    relay.send(&Mail::new("kept")).expect("250");
    assert_eq!(relay.get("/healthz").0, 200);
}

#[test]
fn sigterm_finishes_a_request_and_a_data_that_are_under_way() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "delay", "ms": 3000, "accept": true}));
    let mut relay = Relay::start(&api, NO_VERDICT);
    let [mut idle, mut busy] = [(); 2].map(|()| relay.smtp());
    busy.transcript(
        "C: MAIL FROM:<app@example.com>
         S: 250
         C: RCPT TO:<alice@example.org>
         S: 250
         C: DATA
         S: 354
         C: Subject: half written",
    );
    let id = relay.send(&Mail::new("in flight")).expect("250").queue_id();
    let in_flight = api.wait_for_subject("in flight");

    relay.signal(Signal::TERM);
    idle.reply().expect("421");
    busy.command("\r\nThe rest.\r\n.").expect("250");
    assert!(relay.wait_for_exit().success());
    assert_eq!(relay.log_lines(&[&id, &in_flight.id]).len(), 1);

    relay.restart();
    assert_eq!(relay.settle(&api), ["half written", "in flight"]);
    assert_eq!(api.counters().replays, 0);
}

#[test]
fn each_outcome_is_one_log_line_with_the_queue_id_and_birds_id() {
    for format in ["text", "json"] {
        let api = Sandbox::start("");
        let mut relay = Relay::start(&api, &format!("{NO_VERDICT}[log]\nformat = '{format}'"));
        let failed = relay.send(&Mail::new("failed").from("a@unverified.dev")).queue_id();
        let sent: Vec<_> =
            numbered(5).iter().map(|s| relay.send(&Mail::new(s)).queue_id()).collect();
        relay.wait_for_log(&[&failed, "E04006"]);
        relay.settle(&api);
        assert_eq!(relay.log_lines(&["E04006"]).len(), 1);
        for (subject, id) in numbered(5).iter().zip(sent) {
            let lines = relay.log_lines(&[&api.wait_for_subject(subject).id]);
            assert!(matches!(&lines[..], [line] if line.contains(&id)), "{lines:?}");
        }
        let is_json = |line| serde_json::from_str::<serde_json::Value>(line).is_ok();
        assert!(relay.logs().lines().all(|line| is_json(line) == (format == "json")));
    }
}

#[test]
fn logs_hold_no_secret_and_no_body_even_at_debug() {
    let api = Sandbox::start("");
    let config = format!("{AWAIT_VERDICT}[log]\nlevel = 'debug'\n{}", user("app", "right-horse"));
    let mut relay = Relay::start(&api, &config);
    relay.smtp().login("app", "wrong-horse").expect("535");
    let mut smtp = relay.smtp();
    smtp.login("app", "right-horse").expect("235");
    let private = |subject| Mail::new(subject).body("The vault opens with tangerine.");
    smtp.send(&private("sent")).expect("250");
    smtp.send(&private("refused").from("a@unverified.dev")).expect("554");
    api.fault(json!({"kind": "status", "status": 500}));
    smtp.send(&private("retried")).expect("250");
    api.wait_for(2);
    assert!(relay.terminate().success());

    let logs = relay.logs();
    let encoded = ["right", "wrong"].map(|p| BASE64_STANDARD.encode(format!("\0app\0{p}-horse")));
    for secret in [KEY, "-horse", "$argon2", "tangerine", &encoded[0], &encoded[1]] {
        assert!(!logs.contains(secret), "{secret} is in the log");
    }
    assert!(logs.contains(&api.messages()[0].id));
}

#[test]
fn the_spool_is_private_and_a_shared_directory_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;
    let api = exhausted_api();
    for shared in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
        if shared {
            std::fs::write(dir.path().join("theirs"), "").unwrap();
        }
        let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}[spool]\npath = {:?}", dir.path()));
        relay.send(&Mail::new("private")).expect("452");
        let open = ["-perm", "/077", "!", "-name", "theirs", "-printf", "%d %m\n"];
        let open = run(command("find").arg(dir.path()).args(open)).success().stdout;
        assert_eq!(open, if shared { "0 755\n" } else { "" });
    }
}
