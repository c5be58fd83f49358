//! The recipes in docs/upstreams.md, as they stand there.

use crate::support::{Authority, repository};
use crate::*;

/// The TOML under this heading, with `host` in place of the hosts that it names.
fn recipe(heading: &str, host: &Host) -> String {
    let page = std::fs::read_to_string(repository("docs/upstreams.md")).unwrap();
    let section = page.split_once(&format!("### {heading}\n")).unwrap().1;
    let toml = section.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let own = host.address.to_string();
    toml.replace("mail.corp.example:587", &own).replace("mail.corp.example:25", &own)
}

/// Starts the recipe, with a host that has a certificate of the system's authorities.
fn start(heading: &str) -> (Sandbox, Host, Relay, Authority) {
    let (api, host, authority) = (Sandbox::start(""), Host::start(), Authority::generate());
    host.use_tls(&authority.localhost(), false);
    let toml = recipe(heading, &host);
    host.state().password = toml.contains("password_file").then_some("s3cret");
    let relay = Relay::configure(&api.url, &toml)
        .file("office.password", "s3cret")
        .file("corp-ca.pem", std::fs::read(&authority.certificate).unwrap())
        .start();
    assert!(!relay.run(&["check"]).success().stdout.contains("warning rules"));
    (api, host, relay, authority)
}

#[test]
fn two_accounts() {
    let [us, eu] = [support::KEY, EU_KEY].map(|key| Sandbox::start(&format!("--key {key}")));
    let toml = recipe("An EU and a US account", &Host::start());
    let relay = Relay::configure(&us.url, &toml).env("BIRD_BASE_URL", &eu.url);
    let relay = relay
        .file("us.key", support::KEY)
        .file("eu.key", EU_KEY)
        .without_env("BIRD_API_KEY")
        .start();
    eu.set(json!({"domains": ["eu.corp.example"]}));
    relay.send(&Mail::new("eu").from("shop@eu.corp.example")).expect("250");
    relay.send(&Mail::new("us")).expect("250");
    drain(&relay);
    assert_eq!([us.subjects(), eu.subjects()], [["us"], ["eu"]]);
}

#[test]
fn signed_mail() {
    let (api, host, relay, _authority) = start("Signed and encrypted mail");
    [signed("signed"), Mail::new("plain")].iter().for_each(|it| drop(relay.send(it).expect("250")));
    drain(&relay);
    assert_eq!([api.subjects(), host.subjects()], [["plain"], ["signed"]]);
}

#[test]
fn the_offices_own_mail() {
    let (api, host, relay, _authority) = start("Mail for the office's own server");
    relay.send(&Mail::new("both").to(&["ann@corp.example", US])).expect("250");
    drain(&relay);
    assert_eq!(api.messages()[0].recipients(), [US]);
    assert_eq!(host.taken()[0].recipients, ["ann@corp.example"]);
}
