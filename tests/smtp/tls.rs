//! STARTTLS, implicit TLS, and what the log says of clients that get them wrong.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::proxy::{BEHIND_PROXY, open_from, v1};
use crate::support::{Authority, Relay, Sandbox, Smtp, user};
use crate::{expect_hang_up, start};

/// The TLS side of a connection.
pub struct Secure(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Secure {
    pub fn handshake(plain: &Smtp, authority: &Authority) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&authority.certificate).unwrap()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tls =
            ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let mut socket = plain.stream().try_clone()?;
        tls.complete_io(&mut socket)?;
        Ok(Self(BufReader::new(StreamOwned::new(tls, socket))))
    }

    /// Sends `text`, and gives the next reply, which must start as `start` does.
    #[track_caller]
    pub fn say(&mut self, text: &str, start: &str) -> String {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        let mut reply = String::new();
        loop {
            let at = reply.len();
            self.0.read_line(&mut reply).unwrap();
            if reply.as_bytes().get(at + 3) != Some(&b'-') {
                assert!(reply.starts_with(start), "expected {start:?}, got {reply:?}");
                return reply;
            }
        }
    }

    #[track_caller]
    fn send(&mut self, subject: &str) {
        self.say("MAIL FROM:<app@example.com>\r\n", "250");
        self.say("RCPT TO:<alice@example.org>\r\n", "250");
        self.say("DATA\r\n", "354");
        let body = "Long enough to take many records.\r\n".repeat(10_000);
        self.say(&format!("Subject: {subject}\r\n\r\n{body}.\r\n"), "250");
    }
}

fn start_with(listener: &str, rest: &str) -> (Authority, Sandbox, Relay) {
    let authority = Authority::generate();
    let (api, relay) = start(&format!("{listener}\n{}{rest}", authority.localhost().toml()));
    (authority, api, relay)
}

#[test]
fn starttls_opens_logins_to_a_remote_client() {
    let (authority, api, relay) = start_with(BEHIND_PROXY, &user("app", "pw"));
    let mut plain = open_from(relay.address(), "192.0.2.1");
    assert!(!plain.command("EHLO client").containing("250-STARTTLS").text.contains("AUTH"));
    plain.command("STARTTLS").expect("220 2.0.0");
    let mut secure = Secure::handshake(&plain, &authority).unwrap();
    let offer = secure.say("EHLO client\r\n", "250");
    assert!(offer.contains("AUTH PLAIN LOGIN") && !offer.contains("STARTTLS"));
    secure.say("STARTTLS\r\n", "503");
    secure.say("AUTH PLAIN AGFwcABwdw==\r\n", "235");
    secure.send("private");
    api.wait_for_subject("private");
}

#[test]
fn nothing_said_in_the_clear_counts_after_starttls() {
    let (authority, _api, relay) =
        start_with("[[listener]]\nauth = 'required'", &user("app", "pw"));
    let mut plain = relay.smtp();
    plain.login("app", "pw").expect("235");
    plain.command("MAIL FROM:<app@example.com>").expect("250");
    plain.write("STARTTLS\r\nNOOP\r\nNO");
    plain.reply().expect("220");
    let mut secure = Secure::handshake(&plain, &authority).unwrap();
    secure.say("VRFY first\r\n", "252");
    secure.say("RCPT TO:<alice@example.org>\r\n", "503");
    secure.say("MAIL FROM:<app@example.com>\r\n", "530");
}

#[test]
fn required_starttls_comes_before_logins_and_mail() {
    let listener = "[[listener]]\ntls = 'starttls-required'";
    let (authority, _api, relay) = start_with(listener, &user("app", "pw"));
    let mut plain = relay.smtp();
    assert!(!plain.command("EHLO client").text.contains("AUTH"));
    plain.login("app", "pw").expect("530 5.7.0").containing("STARTTLS");
    plain.command("MAIL FROM:<app@example.com>").expect("530 5.7.0").containing("STARTTLS");
    plain.command("STARTTLS").expect("220");
    Secure::handshake(&plain, &authority).unwrap().send("required");
}

#[test]
fn implicit_tls_starts_after_the_proxy_header() {
    let (authority, api, relay) = start_with(&format!("{BEHIND_PROXY}tls = 'implicit'"), "");
    let mut plain = Smtp::connect(relay.address());
    plain.write(v1("127.0.0.1"));
    let mut secure = Secure::handshake(&plain, &authority).unwrap();
    secure.say("", "220");
    secure.send("implicit");
    secure.say("QUIT\r\n", "221");
    api.wait_for_subject("implicit");
}

#[test]
fn the_log_names_each_likely_mistake() {
    let rest = "[[listener]]\n[limits]\nidle_timeout = '3s'";
    let (authority, _api, relay) = start_with("[[listener]]\ntls = 'implicit'", rest);
    let [implicit, plain] = relay.listeners[..] else { panic!("two listeners") };

    assert!(Secure::handshake(&Smtp::connect(plain), &authority).is_err());
    relay.wait_for_log(&["spoke TLS to a port that starts in the clear"]);

    let mut tls_1_0 = Smtp::connect(implicit);
    let start = [0x16, 3, 1, 0, 45, 1, 0, 0, 41, 3, 1];
    tls_1_0.write([&start[..], &[7; 32], &[0, 0, 2, 0, 0x2f, 1, 0]].concat());
    relay.wait_for_log(&["only TLS 1.0 or 1.1"]);

    let mut talker = Smtp::connect(implicit);
    talker.write("EHLO client\r\n");
    relay.wait_for_log(&["spoke plain text"]);

    assert!(Secure::handshake(&Smtp::connect(implicit), &Authority::generate()).is_err());
    relay.wait_for_log(&["does not trust the certificate"]);

    expect_hang_up(&mut Smtp::connect(implicit));
    relay.wait_for_log(&["waits for a greeting in the clear"]);
}

#[test]
fn a_certificate_that_cannot_be_used_stops_the_start_with_its_cause() {
    let authority = Authority::generate();
    let (one, other) = (authority.localhost(), authority.localhost());
    let api = Sandbox::start("");
    for (certificate, key, cause) in [
        (&"missing.pem".into(), &one.private_key, "cannot read certificate"),
        (&one.private_key, &one.certificate, "no BEGIN CERTIFICATE"),
        (&one.certificate, &one.certificate, "has no private key"),
        (&one.certificate, &other.private_key, "does not belong"),
    ] {
        let toml = format!("[[listener]]\ncertificate = {certificate:?}\nprivate_key = {key:?}");
        let stderr = Relay::configure(&api.url, &toml).stopped().run(&["serve"]).failure().stderr;
        assert!(stderr.contains(cause) && stderr.contains(": listener.certificate: "), "{stderr}");
    }
}

#[test]
fn one_file_saved_on_windows_may_hold_certificate_and_key() {
    let authority = Authority::generate();
    let identity = authority.localhost();
    let [certificate, key] =
        [identity.certificate, identity.private_key].map(|f| std::fs::read_to_string(f).unwrap());
    let api = Sandbox::start("");
    let relay =
        Relay::configure(&api.url, "[[listener]]\ntls = 'implicit'\ncertificate = 'both.pem'")
            .file("both.pem", format!("\u{feff}{certificate}{key}").replace('\n', "\r\n"))
            .start();
    Secure::handshake(&Smtp::connect(relay.address()), &authority).unwrap().say("", "220");
}
