//! Several relays on one Redis, from SMTP to the sandbox.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod cable;
mod dates;
mod doubles;
mod failover;
mod order;
mod outage;
mod peers;
mod postfix;
mod quota;
mod receipts;

use serde_json::json;
use support::{Mail, Redis, Relay, Reply, Sandbox, Smtp, eventually, ms};

/// On a busy machine, Bird's verdict may take longer than the default wait.
const HOLD: &str = "[api]\nverdict_wait = '60s'\n";
const QUEUE: &str = "[api]\nverdict_wait = '0s'\n[[listener]]\non_exhausted = 'queue'\n";
const PATIENT: &str = "timeout = '60s'\n";
const JOINED: &str = "joined the cluster";
const ALONE: &str = "Redis is unavailable";

/// `more` starts with more keys of `[cluster]`, or with another table. Unless it sets a timeout,
/// a busy machine is not taken for an outage.
fn config(url: &str, name: &str, more: &str) -> String {
    let patient = if more.contains("timeout") { "" } else { PATIENT };
    format!("[cluster]\nredis_url = {url:?}\nname = {name:?}\n{patient}{more}")
}

/// Relays named a, b and so on, each of which has joined.
#[track_caller]
fn relays<const N: usize>(api: &Sandbox, redis: &Redis, more: &str) -> [Relay; N] {
    let mut names = 'a'..;
    [(); N].map(|()| {
        let name = names.next().unwrap().to_string();
        let relay = Relay::start(api, &config(&redis.url(), &name, more));
        relay.wait_for_log(&[JOINED]);
        relay
    })
}

/// On a port that no other test's server takes, with the mail, while this relay is down.
#[track_caller]
fn mortal_relay(api: &Sandbox, redis: &Redis, name: &str, keys: &str) -> Relay {
    let more = format!("{keys}\n[[listener]]\naddress = '127.0.0.1:{}'", support::free_port());
    Relay::start(api, &config(&redis.url(), name, &more))
}

#[track_caller]
fn wait_for_joins(relay: &Relay, count: usize) {
    eventually("the relay to join", || relay.log_lines(&[JOINED]).len() >= count);
}

/// An API whose quota stays exhausted, however long a test takes, until [`reopen`].
fn exhausted_api() -> Sandbox {
    Sandbox::start("--quota 0 --window 1")
}

fn reopen(api: &Sandbox) {
    api.set(json!({"quota": 1000}));
}

/// Subjects that sort in the order of their numbers.
fn numbered(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{name} {n:04}")).collect()
}

/// Gives each relay, all at once, so many messages under its name. Gives all subjects, sorted.
fn load(backlogs: &[(&Relay, &str, usize)]) -> Vec<String> {
    let mut all = Vec::new();
    std::thread::scope(|scope| {
        for (relay, name, count) in backlogs {
            let (address, subjects) = (relay.address(), numbered(name, *count));
            for share in subjects.chunks(count.div_ceil(6)).map(<[_]>::to_vec) {
                scope.spawn(move || {
                    let mut smtp = Smtp::open(address);
                    share.iter().for_each(|s| drop(smtp.send(&Mail::new(s)).expect("250")));
                });
            }
            all.extend(subjects);
        }
    });
    all.sort();
    all
}

/// The first reply other than 451.
#[track_caller]
fn insist(relay: &Relay, mail: &Mail) -> Reply {
    eventually("a reply other than 451", || Some(relay.send(mail)).filter(|r| r.code != 451))
}

/// The sorted subjects of all that the API got, once nothing more can follow. Stops the relays.
#[track_caller]
fn settle(api: &Sandbox, relays: impl IntoIterator<Item = Relay>) -> Vec<String> {
    let mut subjects = Vec::new();
    for mut relay in relays {
        // The last message does not push out mail that is withheld.
        eventually("a queue to empty", || status(&relay)["queue"]["pending"] == 0);
        subjects = relay.settle(api);
    }
    subjects
}

#[track_caller]
fn status(relay: &Relay) -> serde_json::Value {
    relay.run(&["status", "--json"]).json()
}

/// The sorted subjects of all that the API got, once every queue is empty.
#[track_caller]
fn drained(api: &Sandbox, relays: &[Relay]) -> Vec<String> {
    for relay in relays {
        eventually("a queue to empty", || status(relay)["queue"]["pending"] == 0);
    }
    api.subjects()
}

/// The same message with a Date at this time of one day.
fn dated(mail: &Mail, time: &str) -> Mail {
    mail.clone().header("Date", &format!("Mon, 2 Mar 2026 {time}:00 +0000"))
}

/// The one code block of docs/cluster.md in this language.
fn manual_block(language: &str) -> String {
    let page = std::fs::read_to_string(support::repository("docs/cluster.md")).unwrap();
    let blocks: Vec<_> = page.split(&format!("```{language}\n")).skip(1).collect();
    assert_eq!(blocks.len(), 1);
    blocks[0].split("```").next().unwrap().into()
}
