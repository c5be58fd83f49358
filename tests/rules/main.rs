//! `[[rule]]` tables: what they match, what they do, and that there is no way round them.

#[path = "../support/mod.rs"]
mod support;

mod actions;
mod explaining;
mod from_postfix;
mod kept;
mod limits;
mod matching;
mod mistakes;
mod property;
mod quarantine;
mod receipts;
mod recipes;
mod restrictions;
mod retries;

use serde_json::{Value, json};
use support::{Finished, Mail, Relay, Sandbox, Smtp, eventually, run_with_input};

const ANN: &str = "ann@corp.example";
const QA: &str = "qa@corp.example";
const ARCHIVE: &str = "archive@vault.example";
const BOB: &str = "bob@customer.example";
const EVE: &str = "eve@customer.example";

const ONLY_CORP: &str = "[[rule]]\nname = 'staging'\nallowed_to = '*@corp.example'\n";
/// Continues [`ONLY_CORP`].
const TO_QA: &str = "redirect_to = 'qa@corp.example'\n";
const COPY: &str = "[[rule]]\nname = 'archive'\nbcc = 'archive@vault.example'\n";

/// On a busy machine, Bird's verdict may take longer than the default wait.
const AWAIT_VERDICT: &str = "[api]\nverdict_wait = '60s'\n";
/// Mail gets its 250 at once. The second listener is for [`client_at`].
const QUEUE: &str = "[api]\nverdict_wait = '0s'\n[[listener]]\non_exhausted = 'queue'\n\
    [[listener]]\non_exhausted = 'queue'\nproxy_from = ['127.0.0.1']\n\
    trusted_networks = ['10.0.0.0/8']\nallow_insecure_auth = true\n";

fn start(rules: &str) -> (Sandbox, Relay) {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, &format!("{QUEUE}{rules}"));
    (api, relay)
}

/// An API whose quota stays exhausted, however long a test takes, until [`reopen`].
fn exhausted_api() -> Sandbox {
    Sandbox::start("--quota 0 --window 1")
}

fn reopen(api: &Sandbox) {
    api.set(json!({"quota": 1000}));
}

/// A session on loopback, whose PROXY header gives the client this address.
fn client_at(relay: &Relay, address: &str) -> Smtp {
    let mut smtp = Smtp::connect(relay.listeners[1]);
    smtp.write(format!("PROXY TCP4 {address} 10.0.0.1 40000 25\r\n"));
    smtp.transcript("S: 220\nC: EHLO client.test\nS: 250");
    smtp
}

#[track_caller]
fn reload(relay: &mut Relay, toml: &str) {
    let reloads = |relay: &Relay| relay.log_lines(&["configuration reloaded"]).len();
    let before = reloads(relay);
    relay.reconfigure(toml);
    relay.hang_up();
    eventually("the reload", || reloads(relay) > before);
}

/// The states of the requests in the queue.
#[track_caller]
fn states(relay: &Relay) -> Vec<String> {
    let entries = relay.run(&["queue", "list", "--json"]).success().json();
    entries.as_array().unwrap().iter().map(|it| it["state"].as_str().unwrap().into()).collect()
}

/// Waits until nothing more will leave by itself.
#[track_caller]
fn drain(relay: &Relay) {
    let is_at_rest = |state: &String| ["failed", "quarantined"].contains(&state.as_str());
    eventually("the queue to drain", || states(relay).iter().all(is_at_rest));
}

/// Every address that got mail, sorted and as often as it got one, once the queue has drained.
#[track_caller]
fn reached(api: &Sandbox, relay: &Relay) -> Vec<String> {
    drain(relay);
    let messages = api.messages();
    let mut all = Vec::from_iter(messages.iter().flat_map(|it| it.recipients()).map(String::from));
    all.sort();
    all
}

fn customers(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("c{n:03}@shop.example")).collect()
}

fn borrowed(addresses: &[String]) -> Vec<&str> {
    addresses.iter().map(String::as_str).collect()
}

/// Runs `convert` on this mail and its envelope.
fn convert(toml: &str, mail: &Mail, flags: &[&str]) -> Finished {
    let relay = Relay::configure("", toml).stopped();
    let mut command = relay.command(&["convert", "-", "--from", &mail.from]);
    command.args(mail.to.iter().flat_map(|to| ["--to", to])).args(flags);
    run_with_input(&mut command, mail.bytes())
}

#[track_caller]
fn converted(toml: &str, mail: &Mail, flags: &[&str]) -> Value {
    convert(toml, mail, &[flags, &["--json"]].concat()).success().json()
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "no {piece:?} in:\n{text}"));
}
