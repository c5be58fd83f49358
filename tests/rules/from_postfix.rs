//! The examples of docs/from-postfix.md, as the one file that they make together.

use crate::support::{Authority, Host, KEY, free_port, repository, user};
use crate::*;

const ARCHIVE: &str = "archive@example.com";

/// Only the addresses and the machine's paths are changed, to ones of the test's own.
fn start() -> (Sandbox, Host, Relay) {
    let page = std::fs::read_to_string(repository("docs/from-postfix.md")).unwrap();
    let blocks = page.split("```toml\n").skip(1).map(|it| it.split_once("```").unwrap().0);
    let (api, host, authority) = (Sandbox::start(""), Host::start(), Authority::generate());
    let (identity, shop) = (authority.localhost(), user("shop", "secret"));
    let changes = [
        ("mail.corp.example:25", host.address.to_string()),
        ("0.0.0.0", "127.0.0.1".into()),
        (":2525\"", format!(":{}\"", free_port())),
        (":25\"", format!(":{}\"", free_port())),
        (":587\"", format!(":{}\"", free_port())),
        ("/var/spool/", String::new()),
        ("/etc/", String::new()),
        ("$argon2id$...", shop.rsplit('"').nth(1).unwrap().into()),
    ];
    let toml = changes.iter().fold(String::from_iter(blocks), |toml, (old, new)| {
        assert!(toml.contains(old), "{old} is not on the page");
        toml.replace(old, new)
    });
    let relay = Relay::configure(&api.url, &toml)
        .without_env("BIRD_API_KEY")
        .file("api-key", KEY)
        .file("aliases", "postmaster: root\nroot: ops@example.com\n")
        .file("mailname", "web1.example.net\n")
        .file("fullchain.pem", std::fs::read(&identity.certificate).unwrap())
        .file("privkey.pem", std::fs::read(&identity.private_key).unwrap());
    (api, host, relay.start())
}

fn on_port_25(relay: &Relay) -> Smtp {
    Smtp::open(relay.listeners[1])
}

#[test]
fn aliases_and_maps_lead_where_postfix_would() {
    let (api, host, relay) = start();
    let report = relay.run(&["check"]).success().stdout;
    assert!(!report.contains("warning rules") && !report.contains("warning aliases"), "{report}");
    for (from, to, sender, recipients) in [
        ("root@web1.example.net", "root@web1.example.net", "servers", &["ops"][..]),
        ("www@web1.example.net", "postmaster", "www", &["ops"]),
        ("shop@example.com", "sales@example.com", "shop", &["ann", "bob"]),
    ] {
        on_port_25(&relay).send(&Mail::new(to).from(from).to(&[to])).expect("250");
        let (sent, full) = (api.wait_for_subject(to), |name: &&str| format!("{name}@example.com"));
        assert_eq!(sent.sender(), full(&sender));
        assert_eq!(sent.addresses("to"), Vec::from_iter(recipients.iter().map(full)));
        assert_eq!(sent.addresses("bcc"), [ARCHIVE]);
    }
    on_port_25(&relay).send(&Mail::new("in").to(&[ANN, "bo@eu.corp.example"])).expect("250");
    assert_eq!(host.wait_for(1)[0].recipients, [ANN, "bo@eu.corp.example"]);
}

#[test]
fn crons_mail_waits_for_a_stopped_relay() {
    let (api, _host, mut relay) = start();
    assert!(relay.terminate().success());
    let mut sendmail = relay.command(&["sendmail", "-froot@web1", "root"]);
    run_with_input(&mut sendmail, "From: root (Cron Daemon)\nSubject: nightly\n\nDone\n").success();
    relay.restart();
    let sent = api.wait_for_subject("nightly");
    assert_eq!(sent.sender(), "servers@example.com");
    assert_eq!(sent.addresses("to"), ["ops@example.com"]);
}

#[test]
fn header_checks() {
    let (api, _host, relay) = start();
    let mut smtp = on_port_25(&relay);
    smtp.send(&Mail::new("Draft: do not send yet")).expect("550 5.7.1");
    let debug = Mail::new("debug").to(&[BOB]).header("X-Debug-Sql", "1").header("X-App", "shop");
    smtp.send(&debug).expect("250");
    smtp.send(&Mail::new("test").to(&[EVE]).header("X-Environment", "test")).expect("250");
    assert_eq!(reached(&api, &relay), [ARCHIVE, ARCHIVE, BOB, "qa@example.com"]);
    let sent = api.wait_for_subject("debug");
    assert_eq!([sent.header("X-Debug-Sql"), sent.header("X-App")], [None, Some("shop")]);
}

#[test]
fn the_rate_limit_defers_a_client_but_not_sendmail() {
    let (_api, _host, relay) = start();
    relay.run(&["queue", "pause"]).success();
    let (mut smtp, mail) = (on_port_25(&relay), Mail::new("loop"));
    let taken = (0..5000).take_while(|_| smtp.send(&mail).code == 250).count();
    assert!((100..5000).contains(&taken), "{taken} were taken");
    relay.wait_for_log(&["deferred", "rate"]);
    for _ in 0..20 {
        relay.send(&mail).expect("250");
    }
}

#[test]
fn a_sasl_user_keeps_to_its_senders() {
    let (_api, _host, relay) = start();
    Smtp::open(relay.listeners[2]).send(&Mail::new("plain")).expect("530");
    let mut shop = on_port_25(&relay);
    shop.login("shop", "secret").expect("235");
    shop.send(&Mail::new("other").from("boss@example.com")).expect("550 5.7.1");
    shop.send(&Mail::new("own").from("orders@shop.example.com")).expect("250");
}
