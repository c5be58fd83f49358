//! What an administrator uses: the commands, the metrics and the page.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod check;
mod logs;
mod manual;
mod metrics;
mod page;
mod page_in_use;
mod page_search;
mod queue;
mod reach;
mod reload;
mod start;
mod status;
mod unread_output;

use serde_json::Value;
use support::{Finished, Mail, Relay, Sandbox, eventually};

const NO_VERDICT: &str = "[api]\nverdict_wait = '0s'\n";
/// The sandbox refuses mail from here.
const UNVERIFIED: &str = "app@unverified.example.com";

/// Runs a command line whose words have no spaces, whatever comes of it.
fn attempt(relay: &Relay, line: &str) -> Finished {
    relay.run(&Vec::from_iter(line.split(' ')))
}

#[track_caller]
fn ask(relay: &Relay, line: &str) -> String {
    attempt(relay, line).success().stdout
}

#[track_caller]
fn report(relay: &Relay, line: &str) -> Value {
    attempt(relay, &format!("{line} --json")).success().json()
}

/// The subjects that `queue list` gives with these flags.
#[track_caller]
fn listed(relay: &Relay, flags: &str) -> Vec<String> {
    let entries = report(relay, format!("queue list {flags}").trim());
    let subject = |entry: &Value| entry["subject"].as_str().unwrap().to_owned();
    entries.as_array().unwrap().iter().map(subject).collect()
}

/// A relay that keeps what it is sent.
fn paused(api: &Sandbox) -> Relay {
    let relay = Relay::start(api, NO_VERDICT);
    ask(&relay, "queue pause");
    relay
}

#[track_caller]
fn submit(relay: &Relay, mail: Mail) -> String {
    relay.send(&mail).expect("250").queue_id()
}

/// The status, once the value at this JSON pointer is `wanted`.
#[track_caller]
fn status_when(relay: &Relay, pointer: &str, wanted: impl Into<Value>) -> Value {
    let wanted = wanted.into();
    eventually(&format!("{pointer} to be {wanted}"), || {
        Some(report(relay, "status")).filter(|status| status.pointer(pointer) == Some(&wanted))
    })
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "no {piece:?} in:\n{text}"));
}
