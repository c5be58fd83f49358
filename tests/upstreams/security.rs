//! TLS and logins towards an SMTP host. What is refused pauses the lane, and fails no mail.

use crate::support::Authority;
use crate::*;

const LOGIN: &str = "user = 'relay'\npassword_file = 'password'\n";

fn trusting(authority: &Authority) -> String {
    format!("ca_file = {:?}\n", authority.certificate)
}

/// The mail waits, and the log, `status` and `check` give this `cause`.
#[track_caller]
fn assert_paused(relay: &Relay, host: &Host, cause: &str) {
    relay.send(&Mail::new("kept")).expect("250").containing("will be sent later");
    relay.wait_for_log(&["ERROR", "mail is kept", "upstream=office", cause]);
    assert_has(
        &relay.run(&["status", "--check"]).failure().stdout,
        &["The drain for office", cause],
    );
    assert_eq!(upstream(relay, "office")["drain"]["cause"], "account");
    assert_eq!((host.taken().len(), listed(relay, &["--state", "failed"]).len()), (0, 0));
}

#[test]
fn starttls_and_implicit_tls_carry_the_login_and_the_mail() {
    let authority = Authority::generate();
    for is_implicit in [false, true] {
        let host = Host::start();
        host.use_tls(&authority.localhost(), is_implicit);
        host.state().password = Some("pass word");
        let relay = only_to(&host, &(trusting(&authority) + LOGIN));
        let relay = relay.file("password", "\u{feff}pass word\r\n").start();
        relay.send(&Mail::new("secret")).expect("250");
        assert!(host.taken()[0].is_encrypted);
        let said = relay.run(&["check"]).success().stdout;
        assert_has(&said, &["answers with a verified certificate, and takes the login"]);
    }
}

#[test]
fn a_certificate_of_another_authority_or_name_pauses_the_lane_until_it_is_right() {
    let [ours, theirs] = [(); 2].map(|()| Authority::generate());
    for (wrong, is_implicit) in
        [(theirs.localhost(), false), (ours.issue(&["other.example"]), true)]
    {
        let host = Host::start();
        host.use_tls(&wrong, is_implicit);
        host.state().password = Some("s3cret");
        let relay = only_to(&host, &(trusting(&ours) + LOGIN)).file("password", "s3cret").start();
        assert_paused(&relay, &host, "certificate");
        assert_has(&relay.run(&["check"]).failure().stdout, &["office", "certificate", "ca_file"]);
        assert!(!host.state().commands.iter().any(|it| it.starts_with("AUTH")));
        host.use_tls(&ours.localhost(), is_implicit);
        drain(&relay);
        assert_eq!(host.subjects(), ["kept"]);
    }
}

#[test]
fn the_systems_authorities_count_unless_verification_is_turned_off_by_name() {
    let (authority, host) = (Authority::generate(), Host::start());
    host.use_tls(&authority.localhost(), false);
    assert_paused(&only_to(&host, "tls = 'verified'").start(), &host, "certificate");
    let by_system = only_to(&host, "tls = 'verified'").env("SSL_CERT_FILE", &authority.certificate);
    for relay in [by_system, only_to(&host, "tls = 'unverified'")] {
        relay.start().send(&Mail::new("sent")).expect("250");
        assert!(host.taken().pop().unwrap().is_encrypted);
    }
    assert_eq!(host.taken().len(), 2);
}

#[test]
fn a_host_that_offers_no_starttls_or_wants_a_login_gets_no_mail() {
    let host = Host::start();
    assert_paused(&only_to(&host, "tls = 'unverified'").start(), &host, "does not offer STARTTLS");
    let with_login = only_to(&host, LOGIN).file("password", "s3cret");
    assert_paused(&with_login.start(), &host, "offers no login");
    host.state().password = Some("s3cret");
    assert_paused(&only_to(&host, "").start(), &host, "530 5.7.0 log in first");
}

#[test]
fn a_refused_login_pauses_the_lane_until_sighup_reads_the_new_password() {
    let host = Host::start();
    host.state().password = Some("n3w");
    let mut relay = only_to(&host, LOGIN).file("password", "0ld-secret").start();
    assert_paused(&relay, &host, "refused the login: 535 5.7.8");
    // As a host does that quotes a command which it does not know.
    host.answer("AUTH", "500 what is AUTH PLAIN AHJlbGF5ADBsZC1zZWNyZXQ=", 1000);
    let said = relay.run(&["check"]).failure().stdout;
    assert_has(&said, &["refused the login: 500"]);
    host.forget_answers();
    host.answer("AUTH", "535 5.7.8 not AUTH PLAIN AHJlbGF5ADBsZC1zZWNyZXQ=", 1000);
    let said = said + &relay.run(&["check"]).failure().stdout;
    host.forget_answers();
    std::fs::write(relay.dir().join("password"), "n3w\n").unwrap();
    relay.hang_up();
    assert_eq!(host.wait_for(1)[0].subject(), "kept");
    assert!(
        ["0ld-secret", "n3w", "AHJlbGF5"].iter().all(|it| !(relay.logs() + &said).contains(it))
    );
}
