//! The relay from end to end: SMTP in, through the spool, to the sandbox.

#[path = "../support/mod.rs"]
mod support;

mod account;
mod answers;
mod batches;
mod modes;
mod pacing;
mod postfix;
mod postponed;
mod receipts;
mod recipients;
mod serve;
mod slow_requests;

use serde_json::json;
use support::{Mail, Relay, Sandbox, eventually};

/// On a busy machine, Bird's verdict may take longer than the default wait.
const AWAIT_VERDICT: &str = "[api]\nverdict_wait = '60s'\n";
const NO_VERDICT: &str = "[api]\nverdict_wait = '0s'\n";

/// An API whose quota stays exhausted, however long a test takes, until [`reopen`].
fn exhausted_api() -> Sandbox {
    Sandbox::start("--quota 0 --window 1")
}

fn reopen(api: &Sandbox) {
    api.set(json!({"quota": 1000}));
}

/// For cases that spend most of their time waiting.
fn side_by_side<T: Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

/// Subjects that sort in the order of their numbers.
fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("message {n:03}")).collect()
}

/// Every recipient of the messages with this subject, sorted, and as often as they got one.
fn delivered(api: &Sandbox, subject: &str) -> Vec<String> {
    let messages = api.messages();
    let matching = messages.iter().filter(|message| message.subject() == subject);
    let mut recipients: Vec<_> = matching.flat_map(|m| m.recipients()).map(String::from).collect();
    recipients.sort();
    recipients
}
