//! A wrong `[[upstream]]` is refused with its key and its cure.

use crate::support::free_port;
use crate::*;

const SMTP: &str = "name = 'office'\nkind = 'smtp'\n";

#[test]
fn a_mistake_is_named_with_its_key() {
    let at = |url: &str, more: &str| format!("{SMTP}url = '{url}'\n{more}");
    let far = |more| at("smtp://mail.example", more);
    for (table, complaint) in [
        (
            "name = 'bird'\nkind = 'bird'\nkey_file = 'k'".into(),
            "upstream.name: this is the name of the account in [api]",
        ),
        ("name = 'a b'\nkind = 'bird'\nkey_file = 'k'".into(), "upstream.name: a name is 1 to 32"),
        ("name = 'eu'\nkind = 'bird'".into(), "missing key `key_file`"),
        ("name = 'eu'\nkind = 'bird'\nkey_file = 'bk_eu1_abc'".into(), "looks like the key itself"),
        ("name = 'eu'\nkind = 'lmtp'".into(), "upstream.kind: expected `bird` or `smtp`"),
        (SMTP.into(), "missing key `url`"),
        (at("mail.example:25", ""), "upstream.url: expected a URL such as"),
        (at("smtp://ann:hunter2@mail.example", ""), "set user and password_file"),
        (far("batch = true"), "upstream.batch: this key is for kind = \"bird\""),
        (far("user = 'ann'"), "upstream.user: needs a password_file"),
        (far("user = 'ann'\npassword_file = 'p'\ntls = 'none'"), "would expose the password"),
        (far("tls = 'unverified'\nca_file = 'ca'"), "upstream.ca_file: this has no effect"),
        (at("smtps://mail.example", "tls = 'none'"), "TLS from the first byte"),
        (far("rate = 30"), "upstream.rate: expected a table"),
        (far("[[rule]]\nupstream = 'Office'"), "rule.upstream: no upstream has this name"),
        (
            far(&format!("[[upstream]]\n{SMTP}url = 'smtp://b.example'")),
            "another upstream has this name",
        ),
        (far("ca_file = 'absent.pem'"), "cannot read ca_file"),
        (far("ca_file = 'relay.toml'"), "has no certificate in PEM"),
        (far("user = 'ann'\npassword_file = 'relay.toml'"), "must hold the password alone"),
    ] {
        let relay =
            Relay::configure("http://127.0.0.1:1", &format!("[[upstream]]\n{table}")).stopped();
        let (checked, served) = (relay.run(&["check", "--offline"]), relay.run(&["serve"]));
        for said in [checked.failure().stdout, served.failure().stderr] {
            assert!(said.contains(complaint) && !said.contains("hunter2"), "{table}\n{said}");
        }
    }
}

#[test]
fn one_of_the_relays_own_listeners_is_no_upstream() {
    let port = free_port();
    for (listener, host) in [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "LocalHost"),
        ("0.0.0.0", "127.0.0.9"),
        ("[::]", "[::ffff:127.0.0.1]"),
    ] {
        let toml = format!(
            "[[listener]]\naddress = '{listener}:{port}'\n[[upstream]]\n{SMTP}url = 'smtp://{host}:{port}'"
        );
        let said =
            Relay::configure("", &toml).stopped().run(&["check", "--offline"]).failure().stdout;
        assert_has(&said, &["upstream.url: this is the relay's own listener"]);
    }
    // Only resolving this name shows where it leads.
    let toml = format!(
        "[[listener]]\naddress = '127.0.0.1:{port}'\n[[upstream]]\n{SMTP}url = 'smtp://127.1:{port}'\n\
         tls = 'none'\n{AWAIT}{ALL_TO_OFFICE}"
    );
    let relay = Relay::configure("http://127.0.0.1:1", &toml).start();
    relay.send(&Mail::new("loop")).expect("250").containing("own listener");
}

#[test]
fn check_warns_of_an_unused_upstream_a_shared_key_and_a_way_out_that_leads_to_bird() {
    let api = Sandbox::start("");
    let rule = "[[rule]]\nwhen.unconvertible = true\nupstream = 'eu'";
    let toml = format!("{}{}{rule}", eu_table(&api), Host::start().toml("office"));
    let relay = Relay::configure(&api.url, &toml).file("eu.key", support::KEY).stopped();
    assert_has(
        &relay.run(&["check"]).failure().stdout,
        &[
            "no rule sends mail to office",
            "eu: another upstream has the same key",
            "no Bird account can carry such mail",
            "eu: accepted by",
            "office: cannot connect to",
        ],
    );
}
