//! Several Bird accounts and SMTP hosts behind one relay.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod bytes;
mod cluster;
mod lanes;
mod mistakes;
mod outcomes;
mod recipes;
mod routing;
mod security;
mod signatures;

use serde_json::{Value, json};
use support::{Host, Mail, Relay, RelayBuilder, Sandbox, eventually};

const US: &str = "ann@us.example";
const EU: &str = "eva@eu.example";
const OFFICE: &str = "olaf@office.example";
const EU_KEY: &str = "bk_eu1_test";

/// On a busy machine, an upstream's verdict may take longer than the default wait.
const AWAIT: &str = "verdict_wait = '60s'\n";
const ALL_TO_OFFICE: &str = "[[rule]]\nupstream = 'office'\n";
const BY_DOMAIN: &str = "[[rule]]\nwhen.to = '*@eu.example'\nupstream = 'eu'\n\
    [[rule]]\nwhen.to = '*@office.example'\nupstream = 'office'\n";

/// A relay whose mail goes to two accounts and a host, by its recipients' domains.
struct Site {
    us: Sandbox,
    eu: Sandbox,
    office: Host,
    relay: Relay,
}

fn eu_table(eu: &Sandbox) -> String {
    format!(
        "[[upstream]]\nname = 'eu'\nkind = 'bird'\nkey_file = 'eu.key'\nbase_url = '{}'\n",
        eu.url
    )
}

fn three_lanes(eu: &Sandbox, office: &Host) -> String {
    format!("[api]\n{AWAIT}{}{AWAIT}{}{AWAIT}{BY_DOMAIN}", eu_table(eu), office.toml("office"))
}

impl Site {
    /// `more` is further tables.
    fn start(more: &str) -> Self {
        let ([us, eu], office) = ([(); 2].map(|()| Sandbox::start("--window 1")), Host::start());
        let toml = three_lanes(&eu, &office) + more;
        let relay = Relay::configure(&us.url, &toml).file("eu.key", EU_KEY).start();
        Self { us, eu, office, relay }
    }
}

/// A relay with no Bird key, which sends all mail to `host`. `more` starts with keys of that upstream.
fn only_to(host: &Host, more: &str) -> RelayBuilder {
    let toml = format!("{}{AWAIT}{more}\n{ALL_TO_OFFICE}", host.toml("office"));
    Relay::configure("http://127.0.0.1:1", &toml).without_env("BIRD_API_KEY")
}

#[track_caller]
fn listed(relay: &Relay, flags: &[&str]) -> Vec<Value> {
    let list = relay.run(&[&["queue", "list", "--json"], flags].concat()).success().json();
    list.as_array().unwrap().clone()
}

/// The upstream of this name in `status --json`.
#[track_caller]
fn upstream(relay: &Relay, name: &str) -> Value {
    let status = relay.run(&["status", "--json"]).success().json();
    status["upstreams"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

/// Waits until nothing more will leave by itself, and ends every back-off meanwhile.
#[track_caller]
fn drain(relay: &Relay) {
    eventually("the queue to drain", || {
        relay.run(&["queue", "flush", "--json"]).json()["queue"]["pending"] == 0
    });
}

#[track_caller]
fn reload(relay: &mut Relay, toml: &str) {
    let reloads = |relay: &Relay| relay.log_lines(&["configuration reloaded"]).len();
    let before = reloads(relay);
    relay.reconfigure(toml);
    relay.hang_up();
    eventually("the reload", || reloads(relay) > before);
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "no {piece:?} in:\n{text}"));
}

/// Its signature is not a real one.
fn signed(subject: &str) -> Mail {
    let kind = "multipart/signed; protocol=\"application/pkcs7-signature\"; boundary=b";
    Mail::new(subject).header("MIME-Version", "1.0").header("Content-Type", kind).body(
        "--b\r\n\r\nPlease pay.\r\n--b\r\nContent-Type: application/pkcs7-signature\r\n\r\nAAAA\r\n--b--\r\n",
    )
}
