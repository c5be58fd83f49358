//! `check`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Authority, BINARY, Relay, Sandbox, command, free_port, run};
use crate::*;

/// The one complaint about `subject`, as `level: message advice`.
#[track_caller]
fn complaint(relay: &Relay, subject: &str) -> String {
    let done = attempt(relay, "check --json");
    let report = done.json();
    assert_eq!(report["ok"], done.status.success());
    let findings = report["findings"].as_array().unwrap().iter();
    let found = Vec::from_iter(findings.filter(|f| f["subject"] == subject && f["level"] != "ok"));
    assert_eq!(found.len(), 1, "{report:#}");
    let [level, message, advice] =
        ["level", "message", "advice"].map(|k| found[0][k].as_str().unwrap());
    assert!(level == "warning" || done.status.code() == Some(1));
    format!("{level}: {message} {advice}")
}

#[test]
fn a_good_set_up_lists_its_domains_and_nothing_is_sent_or_made() {
    let api = Sandbox::start("--domain shop.example");
    let relay = Relay::configure(&api.url, "").stopped();
    assert_has(&ask(&relay, "check"), &["verified: shop.example", "0 errors, 0 warnings."]);
    assert_eq!(api.attempts().len(), 0);
    assert!(!relay.spool().exists());
}

#[test]
fn a_key_that_is_missing_refused_or_cannot_be_tried_is_an_error() {
    let api = Sandbox::start("--key bk_us1_other");
    let refused = complaint(&Relay::configure(&api.url, "").stopped(), "key");
    assert_has(&refused, &["error", "401", "Copy the key again"]);
    assert!(!refused.contains(crate::support::KEY));
    let keyless = Relay::configure(&api.url, "").without_env("BIRD_API_KEY").stopped();
    assert_has(&complaint(&keyless, "key"), &["error", "BIRD_API_KEY"]);
    let cut_off = Relay::configure(&format!("http://127.0.0.1:{}", free_port()), "").stopped();
    assert_has(&complaint(&cut_off, "key"), &["error", "firewall"]);
    ask(&cut_off, "check --offline");
}

#[test]
fn a_key_is_judged_by_whether_it_may_list_messages() {
    let api = Sandbox::start("");
    let relay = Relay::configure(&api.url, "").stopped();
    api.set(json!({"management_forbidden": true}));
    assert_has(&ask(&relay, "check"), &["may not read them", "0 errors, 0 warnings."]);
    api.set(json!({"reads_forbidden": true}));
    assert_has(&complaint(&relay, "key"), &["error", "403", "emails:write"]);

    api.set(json!({"management_forbidden": false, "reads_forbidden": false}));
    // `check` reads the workspace first, and then the messages.
    let answer_list_with = |status: u16| {
        api.fault(json!({"endpoint": "read", "kind": "delay", "ms": 0}));
        api.fault(json!({"endpoint": "read", "kind": "status", "status": status}));
    };
    answer_list_with(403);
    assert_has(&complaint(&relay, "key"), &["warning", "emails:write"]);
    answer_list_with(429);
    assert_has(&ask(&relay, "check"), &["accepted by", "0 errors"]);
    assert_eq!(api.attempts().len(), 0);
}

#[test]
fn a_domain_with_a_warning_is_not_called_unverified() {
    let api = Sandbox::start("--domain shop.example");
    api.set(json!({"warning_domains": ["shop.example"]}));
    let relay = Relay::configure(&api.url, "mail.default_from = 'a@shop.example'").stopped();
    assert_has(&complaint(&relay, "domains"), &["warning: shop.example sends for now"]);
    assert_eq!(report(&relay, "check")["verified_domains"], json!(["shop.example"]));
}

#[test]
fn mistakes_in_the_config_are_named() {
    let api = Sandbox::start("--domain shop.example");
    let redis = format!("[cluster]\nredis_url = 'redis://127.0.0.1:{}'", free_port());
    let rule = "[[mail.sender_rule]]\nmatch = 'root@*'\nfrom = 'Cron <a@other.example>'";
    for (toml, subject, piece) in [
        ("[api]\nbatsh = true", "config", "batsh"),
        ("[mail]\ndefault_from = 'a@other.example'", "domains", "other.example is not a verified"),
        (rule, "domains", "mail.sender_rule.from: other.example is not a verified"),
        ("[[listener]]\naddress = '192.0.2.1:2525'", "ports", "an address of this machine"),
        ("[spool]\nmin_free = '900 TB'", "spool", "Free some space"),
        ("[spool]\npath = 'relay.toml'", "spool", "not a directory"),
        (&redis, "cluster", "cluster.redis_url"),
    ] {
        assert_has(&complaint(&Relay::configure(&api.url, toml).stopped(), subject), &[piece]);
    }
}

#[test]
fn certificates_are_judged_by_their_dates_and_their_key() {
    let api = Sandbox::start("");
    let listener = "[[listener]]\ncertificate = 'cert.pem'\nprivate_key = 'key.pem'";
    let day = |days: i64| {
        let today = jiff::Timestamp::now().as_second() / 86_400;
        rcgen::date_time_ymd(1970, 1, 1)
            + std::time::Duration::from_hours(24 * (today + days) as u64)
    };
    let relay = |from, until| {
        let mut params = rcgen::CertificateParams::new(["mail.example.com".into()]).unwrap();
        (params.not_before, params.not_after) = (day(from), day(until));
        let key = rcgen::KeyPair::generate().unwrap();
        let relay = Relay::configure(&api.url, listener).file("key.pem", key.serialize_pem());
        relay.file("cert.pem", params.self_signed(&key).unwrap().pem()).stopped()
    };
    assert_has(&ask(&relay(-1, 60), "check"), &["mail.example.com, valid until"]);
    assert_has(&complaint(&relay(-9, 5), "certificate"), &["warning", "expires in 4d", "Renew"]);
    assert_has(&complaint(&relay(-9, -2), "certificate"), &["error", "expired 2d", "Renew"]);
    assert_has(&complaint(&relay(3, 60), "certificate"), &["error", "clock"]);
    let (mismatched, authority) = (relay(-1, 60), Authority::generate());
    std::fs::copy(authority.localhost().private_key, mismatched.dir().join("key.pem")).unwrap();
    assert_has(&complaint(&mismatched, "certificate"), &["error", "the key that belongs to it"]);
}

#[test]
fn a_spool_or_a_key_that_others_can_read_gets_a_warning() {
    let api = Sandbox::start("");
    let relay =
        Relay::configure(&api.url, "[api]\nkey_file = 'key'").file("key", "bk_us1_x").start();
    for path in [relay.dir(), &relay.spool(), &relay.dir().join("key")] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    assert_has(&complaint(&relay, "spool"), &["warning", "chmod 700"]);
    assert_has(&complaint(&relay, "secrets"), &["warning", "chmod o-rwx"]);
}

#[test]
fn a_port_in_use_is_an_error_unless_this_relay_is_running() {
    let api = Sandbox::start("");
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for table in ["[[listener]]", "[http]"] {
        let toml = format!("{table}\naddress = '{}'", other.local_addr().unwrap());
        let found = complaint(&Relay::configure(&api.url, &toml).stopped(), "ports");
        assert_has(&found, &["error", "another process has 127.0.0.1:"]);
    }
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err(), "check connected");
    assert_has(&ask(&Relay::start(&api, ""), "check"), &["0 errors"]);
}

#[test]
fn a_file_that_may_not_be_read_gets_advice_on_access() {
    let toml = "[api]\nkey_file = 'key'\n[[listener]]\ncertificate = 'cert.pem'";
    let relay = Relay::configure("", toml).file("key", "").file("cert.pem", "").stopped();
    for name in ["key", "cert.pem"] {
        std::fs::set_permissions(relay.dir().join(name), PermissionsExt::from_mode(0o0)).unwrap();
    }
    let mut check = command("setpriv");
    if rustix::process::geteuid().is_root() {
        check.arg("--bounding-set=-dac_override,-dac_read_search");
    }
    check.args([BINARY, "check", "--offline", "--config"]).arg(relay.config_path());
    let said = run(check.env_remove("BIRD_API_KEY")).failure().stdout;
    for piece in ["Permission denied", "Give the relay's user read access"] {
        assert_eq!(said.matches(piece).count(), 2, "{said}");
    }
}
