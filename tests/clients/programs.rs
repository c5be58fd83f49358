//! swaks, msmtp and curl.

use crate::support::run_with_input;
use crate::*;

const SUBJECT: &str = "Grüße";
/// With the bare LFs of a file on Unix, and a line that has to be escaped.
const MESSAGE: &str = "From: App <app@example.com>\nTo: alice@example.org\n\
    Bcc: hidden@example.net\nSubject: =?UTF-8?Q?Gr=C3=BC=C3=9Fe?=\n\
    Content-Type: text/plain; charset=utf-8\n\nSchöne Grüße\n.\nBye\n";

#[track_caller]
fn assert_intact(message: &Message) {
    assert_eq!((message.sender(), message.subject()), ("app@example.com", SUBJECT));
    assert_eq!(message.text().trim_end().lines().collect::<Vec<_>>(), ["Schöne Grüße", ".", "Bye"]);
    assert_eq!(message.addresses("to"), ["alice@example.org"]);
    assert_eq!(message.addresses("bcc"), ["hidden@example.net"]);
}

fn swaks(scene: &Scene, security: Security) -> Command {
    let mut swaks = command("swaks");
    // swaks reads settings from these directories, and would take a server from there.
    swaks.env("SWAKS_HOME", scene.relay.dir()).env("HOME", scene.relay.dir());
    swaks.args(["--server", "127.0.0.1", "--port", &scene.port(security), "--timeout", "90"]);
    swaks.args(["--from", "app@example.com", "--to", "alice@example.org"]);
    if security != Security::Plain {
        swaks.arg(if security == Security::Starttls { "--tls" } else { "--tls-on-connect" });
        swaks.args(["--tls-verify", "--tls-ca-path"]).arg(&scene.authority.certificate);
    }
    swaks
}

fn log_in<'a>(swaks: &'a mut Command, mechanism: &str, password: &str) -> &'a mut Command {
    swaks.args(["--auth", mechanism, "--auth-user", USER, "--auth-password", password])
}

#[test]
fn swaks_passes_over_every_transport_with_both_mechanisms() {
    let scene = Scene::start("");
    let message = scene.deliver(|| run(&mut swaks(&scene, Security::Plain)));
    assert!(message.text().contains("This is a test mailing"));
    for security in EVERY_SECURITY {
        for mechanism in ["PLAIN", "LOGIN"] {
            let mut swaks = swaks(&scene, security);
            let subject = format!("{security:?} {mechanism}");
            log_in(&mut swaks, mechanism, PASSWORD).args(["--h-Subject", &subject]);
            swaks.args(["--body", "Hi", "--attach", &format!("@{}", scene.attachment().display())]);
            let message = scene.deliver(|| run(swaks.arg("--pipeline")));
            assert_eq!((message.subject(), message.text().trim_end()), (&*subject, "Hi"));
            assert_eq!(message.attachment("data.bin"), Some(attachment_bytes()));
        }
    }
}

#[test]
fn swaks_is_turned_away_without_the_right_password() {
    let scene = Scene::start("");
    let starttls = || swaks(&scene, Security::Starttls);
    assert!(run(log_in(&mut starttls(), "LOGIN", "wrong")).failure().stdout.contains(" 535 "));
    assert!(run(&mut starttls()).failure().stdout.contains(" 530 "));
    assert_eq!(scene.api.counters().sends, 0);
}

fn msmtp(scene: &Scene, security: Security) -> Finished {
    let mut msmtp = command("msmtp");
    // With --host, msmtp reads no configuration file.
    msmtp.args(["--host=127.0.0.1", &format!("--port={}", scene.port(security))]);
    msmtp.args(["--from=app@example.com", "--read-recipients"]);
    if security != Security::Plain {
        let starttls = if security == Security::Starttls { "on" } else { "off" };
        msmtp.args(["--tls=on", &format!("--tls-starttls={starttls}"), "--tls-trust-file"]);
        msmtp.arg(&scene.authority.certificate);
        msmtp.args(["--auth=on", "--user", USER, &format!("--passwordeval=echo {PASSWORD}")]);
    }
    run_with_input(&mut msmtp, MESSAGE)
}

fn curl(scene: &Scene, security: Security) -> Finished {
    let scheme = if security == Security::Implicit { "smtps" } else { "smtp" };
    let mut curl = command("curl");
    // Only --verbose shows the server's words.
    curl.args(["--disable", "--silent", "--verbose", "--crlf", "--upload-file", "-"]);
    curl.arg(format!("{scheme}://127.0.0.1:{}", scene.port(security)));
    curl.args(["--mail-from", "app@example.com"]);
    curl.args(["--mail-rcpt", "alice@example.org", "--mail-rcpt", "hidden@example.net"]);
    if security != Security::Plain {
        curl.args(["--ssl-reqd", "--user", &format!("{USER}:{PASSWORD}"), "--cacert"]);
        curl.arg(&scene.authority.certificate);
    }
    run_with_input(&mut curl, MESSAGE)
}

fn assert_delivers(client: fn(&Scene, Security) -> Finished) {
    let scene = Scene::start("");
    for security in EVERY_SECURITY {
        assert_intact(&scene.deliver(|| client(&scene, security)));
    }
    assert_held_mail_arrives(|scene| client(scene, Security::Plain));
}

#[test]
fn mail_from_msmtp_arrives_intact() {
    assert_delivers(msmtp);
}

#[test]
fn mail_from_curl_arrives_intact() {
    assert_delivers(curl);
}

#[test]
fn held_mail_from_swaks_arrives() {
    assert_held_mail_arrives(|scene| run(&mut swaks(scene, Security::Plain)));
}
