//! The promises under faults: crashes, power cuts, full and damaged disks, a failing API and a
//! jumping clock. See docs/guarantees.md.

#[path = "../support/mod.rs"]
mod support;

mod ambiguity;
mod crashes;
mod damage;
mod doubles;
mod format;
mod index;
mod limits;
mod migration;
mod notices;
mod outages;
mod recover;
mod room;
mod rounds;
mod shrinking;
mod syncs;
mod trace;
mod traffic;
mod volume;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use support::{Mail, Relay, Sandbox, eventually};

/// Every message is told 250 at once, whatever Bird and the quota say.
const QUEUEING: &str = "[[listener]]\non_exhausted = 'queue'\n[api]\nverdict_wait = '0s'\n";

/// For strace: every call that writes to a file.
const WRITES: &str = "write,writev,pwrite64,pwritev,pwritev2";

/// An API that takes nothing, and leaves no doubt about that, until [`reopen`].
fn closed_api() -> Sandbox {
    Sandbox::start("--quota 0 --window 1")
}

fn reopen(api: &Sandbox) {
    api.set(json!({"quota": 10_000_000, "revoked": null, "refused_recipients": []}));
}

/// About `size` bytes of text, every line of which names the subject.
fn text_of(subject: &str, size: usize) -> String {
    let line = format!("This line belongs to {subject}.\r\n");
    line.repeat(size.div_ceil(line.len()))
}

fn sized(subject: &str, size: usize) -> Mail {
    Mail::new(subject).body(&text_of(subject, size))
}

const WIDE: usize = 500;

/// Makes [`WIDE`] requests, so that a few such messages make a checkpoint due.
fn to_many(subject: &str) -> Mail {
    let blind: Vec<_> = (0..WIDE).map(|n| format!("blind{n}@example.org")).collect();
    Mail::new(subject).envelope_to(&Vec::from_iter(blind.iter().map(String::as_str)))
}

/// Submits `count` messages of `size` bytes, and gives their subjects, which are in order.
#[track_caller]
fn submit(relay: &Relay, name: &str, count: usize, size: usize) -> Vec<String> {
    let subjects: Vec<_> = (0..count).map(|n| format!("{name} {n:04}")).collect();
    let mut smtp = relay.smtp();
    for subject in &subjects {
        smtp.send(&sized(subject, size)).expect("250");
    }
    subjects
}

/// The files in a folder, sorted. None if it is missing.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn segments(spool: &Path) -> Vec<PathBuf> {
    files(&spool.join("segments"))
}

/// The segments that hold `text`.
fn segments_with(spool: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |bytes: Vec<u8>| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    segments(spool).into_iter().filter(|file| std::fs::read(file).is_ok_and(holds)).collect()
}

#[track_caller]
fn copy(from: &Path, to: &Path) {
    support::run(support::command("cp").args(["-aT", "--sparse=always"]).args([from, to]))
        .success();
}

/// What `queue list` shows in this state.
#[track_caller]
fn listed(relay: &Relay, state: &str) -> Vec<Value> {
    let list = relay.run(&["queue", "list", "--json", "--state", state]).success().json();
    list.as_array().unwrap().clone()
}

#[track_caller]
fn retry_all(relay: &Relay, state: &str) {
    for entry in listed(relay, state) {
        relay.run(&["queue", "retry", entry["id"].as_str().unwrap()]).success();
    }
}

/// Starts the relay. Gives false if it exits instead.
fn starts(relay: &mut Relay) -> bool {
    let readies = |relay: &Relay| relay.log_lines(&["INFO ready"]).len();
    relay.kill();
    let before = readies(relay);
    relay.spawn();
    eventually("the relay to start or exit", || !relay.is_running() || readies(relay) > before);
    readies(relay) > before
}

/// Makes strace do `what`, such as `signal=KILL:when=2`, at a system call of the next start. With
/// `paths`, only calls on those files count.
fn inject(relay: &mut Relay, call: &str, what: &str, paths: &[PathBuf]) {
    let (trace, inject) = (format!("trace={call}"), format!("inject={call}:{what}"));
    let mut words = vec!["strace", "-f", "-o", "/dev/null", "-e", &trace, "-e", &inject];
    words.extend(paths.iter().flat_map(|path| ["-P", path.to_str().unwrap()]));
    relay.set_wrapper(&words);
}
