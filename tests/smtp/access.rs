//! Who may send: trusted networks, logins, and the limits on guessing.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::proxy::{BEHIND_PROXY, open_from};
use crate::support::{BINARY, Mail, command, eventually, run_with_input, user};
use crate::{expect_hang_up, start};

#[test]
fn both_mechanisms_log_in_in_each_of_their_forms() {
    let (_api, relay) = start(&format!("[[listener]]\nauth = 'required'\n{}", user("app", "pw")));
    for login in [
        "C: AUTH PLAIN AGFwcABwdw==",
        "C: auth plain YXBwAGFwcABwdw",
        "C: AUTH PLAIN\nS: 334 \nC: AGFwcABwdw==",
        "C: AUTH LOGIN\nS: 334 VXNlcm5hbWU6\nC: YXBw\nS: 334 UGFzc3dvcmQ6\nC: cHc=",
        "C: AUTH LOGIN YXBw\nS: 334 UGFzc3dvcmQ6\nC: cHc=",
    ] {
        let mut smtp = relay.smtp();
        smtp.command("EHLO client").containing("250-AUTH PLAIN LOGIN");
        smtp.command("MAIL FROM:<app@example.com>").expect("530 5.7.0");
        smtp.transcript(&format!("{login}\nS: 235 2.7.0\nC: AUTH LOGIN\nS: 503"));
        smtp.send(&Mail::new("hello")).expect("250");
    }
}

#[test]
fn a_broken_exchange_logs_nobody_in() {
    let (_api, relay) = start(&format!("[[listener]]\nauth = 'required'\n{}", user("app", "pw")));
    relay.smtp().transcript(&format!(
        "C: AUTH
         S: 501 5.5.4
         C: AUTH CRAM-MD5
         S: 504 5.5.4
         C: AUTH PLAIN !!!
         S: 501 5.5.2
         C: AUTH PLAIN =
         S: 501 5.5.2
         C: AUTH LOGIN YXBw
         S: 334
         C: *
         S: 501 5.7.0
         C: AUTH LOGIN YXBw
         S: 334
         C: {}
         S: 500 5.5.6
         C: AUTH LOGIN YXBw
         S: 334
         C:
         S: 535 5.7.8
         C: MAIL FROM:<app@example.com>
         S: 530",
        "A".repeat(5000)
    ));
}

#[test]
fn an_unknown_name_looks_like_a_wrong_password_and_neither_is_logged() {
    let (_api, relay) = start(&format!("[log]\nlevel = 'debug'\n{}", user("app", "s3cret")));
    relay.smtp().login("app", "s3cret").expect("235");
    let mut smtp = relay.smtp();
    let wrong = smtp.login("app", "s3cret-guess").expect("535 5.7.8");
    // The right password of the only user, whose hash stands in for unknown names.
    assert_eq!(smtp.login("s3cret-name", "s3cret").text, wrong.text);
    smtp.login("App", "s3cret").expect("535");
    smtp.reply().expect("421 4.7.0");
    expect_hang_up(&mut smtp);
    relay.wait_for_log(&["login failed", "127.0.0.1"]);
    assert!(!relay.logs().contains("s3cret"));
}

#[test]
fn a_stranger_cannot_send_by_default_nor_give_a_password_in_the_clear() {
    let listeners = format!("{BEHIND_PROXY}{BEHIND_PROXY}allow_insecure_auth = true\n");
    let (_api, relay) = start(&(listeners + &user("app", "pw")));
    let mut smtp = open_from(relay.listeners[0], "192.0.2.1");
    assert!(!smtp.command("EHLO client").text.contains("AUTH"));
    smtp.send(&Mail::new("relayed")).expect("530 5.7.0");
    smtp.login("app", "pw").expect("538 5.7.11");

    let mut smtp = open_from(relay.listeners[1], "192.0.2.1");
    smtp.send(&Mail::new("relayed")).expect("530 5.7.0");
    smtp.login("app", "pw").expect("235");
    smtp.send(&Mail::new("relayed")).expect("250");
}

#[test]
fn any_login_passes_only_from_trusted_networks_and_gives_no_identity() {
    let toml = format!(
        "[[listener]]\nauth = 'any'\n[[listener]]\nauth = 'any'\ntrusted_networks = []\n\
         {}send.category = 'marketing'",
        user("app", "pw")
    );
    let (api, relay) = start(&toml);
    for (name, password, category) in
        [("x", "y", "transactional"), ("app", "wrong", "transactional"), ("app", "pw", "marketing")]
    {
        let mut smtp = relay.smtp();
        smtp.login(name, password).expect("235");
        smtp.send(&Mail::new(password)).expect("250");
        assert_eq!(api.wait_for_subject(password).request["category"], category);
    }
    let mut stranger = crate::support::Smtp::open(relay.listeners[1]);
    stranger.login("x", "y").expect("535");
    stranger.send(&Mail::new("no")).expect("530");
}

#[test]
fn guessing_is_barred_by_name_and_then_by_address() {
    let toml = format!(
        "[limits]\nmax_failed_logins = 2\n{BEHIND_PROXY}allow_insecure_auth = true\n{}{}",
        user("app", "pw"),
        user("other", "pw")
    );
    let (_api, relay) = start(&toml);
    let login = |from, name: &str, password| open_from(relay.address(), from).login(name, password);
    login("192.0.2.1", "app", "pw").expect("235");
    login("192.0.2.1", "app", "a").expect("535");
    login("192.0.2.1", "app", "b").expect("535");
    login("192.0.2.1", "app", "pw").expect("454 4.7.0");
    login("192.0.2.1", "other", "pw").expect("235");
    for name in 0..18 {
        login("192.0.2.1", &name.to_string(), "a").expect("535");
    }
    login("192.0.2.1", "other", "pw").expect("454 4.7.0");
    login("192.0.2.2", "app", "pw").expect("235");
}

#[test]
fn guesses_made_side_by_side_meet_the_limit_but_a_pool_does_not() {
    let users = user("app", "pw") + &user("pool", "pw");
    let (_api, relay) = start(&format!("[limits]\nmax_failed_logins = 3\n{users}"));
    let count = |line: &str, code| {
        let mut all: Vec<_> = (0..40).map(|_| relay.smtp()).collect();
        all.iter_mut().for_each(|smtp| smtp.write(line));
        all.iter_mut().map(|smtp| smtp.reply().code).filter(|&other| other == code).count()
    };
    assert_eq!(count("AUTH PLAIN AGFwcABubw==\r\n", 535), 3);
    assert_eq!(count("AUTH PLAIN AHBvb2wAcHc=\r\n", 235), 40);
}

#[test]
fn mail_flows_during_a_flood_of_logins() {
    let (api, relay) = start(&user("app", "pw"));
    relay.smtp().login("app", "pw").expect("235");
    let (done, failed) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..30 {
            scope.spawn(|| {
                while !done.load(Relaxed) && failed.load(Relaxed) < 2000 {
                    relay.smtp().login(&fastrand::u64(..).to_string(), "guess").expect("535");
                    failed.fetch_add(1, Relaxed);
                }
            });
        }
        eventually("the flood to start", || failed.load(Relaxed) > 5);
        for _ in 0..20 {
            let mut smtp = relay.smtp();
            smtp.login("app", "pw").expect("235");
            smtp.send(&Mail::new("through")).expect("250");
        }
        done.store(true, Relaxed);
    });
    api.wait_for(20);
}

#[test]
fn hash_password_reads_one_line_however_it_was_saved() {
    let hash = |input: &str| run_with_input(command(BINARY).arg("hash-password"), input);
    let saved = hash("\u{feff}pä ss\r\n").success().stdout;
    let (_api, relay) =
        start(&format!("[[user]]\nname = 'app'\npassword_hash = '{}'", saved.trim()));
    relay.smtp().login("app", "pä ss").expect("235");
    assert!(hash("\n").failure().stderr.contains("empty"));
    assert!(hash("one\ntwo\n").failure().stderr.contains("one line"));
}
