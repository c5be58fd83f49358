//! What becomes of mail after the queue: the log, the history, `trace`, polling and bounces.

#[path = "../support/mod.rs"]
mod support;

mod bounces;
mod history;
mod logs;
mod mailing_list;
mod polling;
mod trace;

use serde_json::{Value, json};
use support::{Host, Mail, Relay, Sandbox, command, eventually, ms, repository, run_with_input};

const POLLING: &str = "[delivery]\npoll_every = '200ms'\n";
const BOUNCES: &str = "[bounces]\nfrom = 'bounces@example.com'\n";
const UNVERIFIED: &str = "app@unverified.example.com";

/// A sandbox in which each recipient reaches its outcome at once.
fn prompt_sandbox() -> Sandbox {
    Sandbox::start("--delivery-after 0")
}

#[track_caller]
fn submit(relay: &Relay, mail: Mail) -> String {
    relay.send(&mail).expect("250").queue_id()
}

#[track_caller]
fn say(relay: &Relay, words: &[&str]) -> String {
    relay.run(words).success().stdout
}

#[track_caller]
fn status(relay: &Relay) -> Value {
    relay.run(&["status", "--json"]).success().json()
}

/// What `trace` finds without asking Bird, newest first.
#[track_caller]
fn traced(relay: &Relay, words: &[&str]) -> Vec<Value> {
    let finished = relay.run(&[&["trace", "--json", "--offline"], words].concat());
    assert!(matches!(finished.status.code(), Some(0 | 3)), "{}", finished.stderr);
    finished.json().as_array().unwrap().clone()
}

/// One text field of each.
fn all<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[field].as_str().unwrap_or("null")).collect()
}

/// The newest row that `query` finds, once it has this status.
#[track_caller]
fn when_it_is(relay: &Relay, query: &str, wanted: &str) -> Value {
    eventually(&format!("{query} to be {wanted}"), || {
        traced(relay, &[query]).into_iter().next().filter(|row| row["status"] == wanted)
    })
}

fn steps(row: &Value) -> Vec<&str> {
    all(row["steps"].as_array().unwrap(), "step")
}

/// Returns when the relay has begun and finished another round of polls.
#[track_caller]
fn another_round(relay: &Relay) {
    for _ in 0..2 {
        let last_poll = || status(relay)["delivery"]["accounts"][0]["last_poll"].clone();
        let before = last_poll();
        eventually("a round of polls", || last_poll() != before);
    }
}

/// The bounces that went through Bird.
fn bounces_at(api: &Sandbox) -> Vec<support::Message> {
    api.messages().into_iter().filter(|it| it.sender() == "bounces@example.com").collect()
}

/// The addresses that Mailman would take for failed in each: a message as text, or a request to Bird.
#[track_caller]
fn read_by_mailman(reports: &[Value]) -> Vec<Vec<String>> {
    let mut python = command(repository("target/test-venv/bin/python"));
    python.arg(repository("tests/delivery/read_bounces.py"));
    let readings = run_with_input(&mut python, json!(reports).to_string()).success().json();
    let readings: Vec<Vec<Vec<String>>> = serde_json::from_value(readings).unwrap();
    assert!(readings.iter().all(|forms| forms.len() == 1), "the forms disagree: {readings:?}");
    readings.concat()
}

#[track_caller]
fn assert_has(text: &str, pieces: &[&str]) {
    pieces.iter().for_each(|piece| assert!(text.contains(piece), "no {piece:?} in:\n{text}"));
}
