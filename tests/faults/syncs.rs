//! kill -9 cannot see a missing sync, but a trace of the system calls can.

use std::collections::HashSet;

use bird_relay::spool::frame::{Kind, MAGIC};

use crate::rounds::next_segments;
use crate::trace::{self, Call};
use crate::*;

struct Trace {
    calls: Vec<Call>,
    spool: PathBuf,
}

/// Each sync is slowed, so that whatever does not wait for it overtakes it.
fn start_traced(relay: &mut Relay) {
    let calls =
        format!("trace={WRITES},sendto,recvfrom,fsync,fdatasync,openat,/^(mkdir|rename|unlink)");
    let slow = "inject=fsync,fdatasync:delay_enter=10ms";
    let strace = ["strace", "-f", "-y", "-xx", "-s", "1000000", "-o", "trace"];
    relay.set_wrapper(&[&strace[..], &["-e", &calls, "-e", slow]].concat());
    relay.restart();
}

impl Trace {
    fn end(relay: &mut Relay) -> Self {
        assert!(relay.terminate().success());
        Self { calls: trace::read(&relay.dir().join("trace")), spool: relay.spool() }
    }

    /// The first call that lies wholly between two lines.
    #[track_caller]
    fn between(&self, from: usize, to: usize, what: &str, is: impl Fn(&Call) -> bool) -> &Call {
        let found = self.calls.iter().find(|c| from < c.began && c.ended < to && is(c));
        found.unwrap_or_else(|| panic!("no {what} between lines {from} and {to} of the trace"))
    }

    #[track_caller]
    fn sync(&self, file: &Path, from: usize, to: usize) -> &Call {
        self.between(from, to, &format!("sync of {file:?}"), |call| call.syncs(file))
    }

    fn db(&self) -> PathBuf {
        self.spool.join("sled/db")
    }

    fn writes_to(&self, file: PathBuf) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.writes() && call.file == file)
    }

    /// Between two lines, `mark` went to a segment, and so did the frame that ends its commit, and
    /// then the segment was synced. sled must not hear of it sooner: a power cut could leave the
    /// index pointing at bytes that are not there.
    #[track_caller]
    fn assert_committed(&self, mark: &[u8], from: usize, to: usize) {
        let folder = self.spool.join("segments");
        let append = self.between(from, to, "append", |call| {
            call.writes() && call.file.starts_with(&folder) && call.holds(mark)
        });
        let changes = [&MAGIC[..], &[Kind::CHANGES.0]].concat();
        let end = self.between(append.began - 1, to, "end of the commit", |call| {
            call.writes() && call.file == append.file && call.holds(&changes)
        });
        let synced = self.sync(&append.file, end.ended, to).ended;
        let mut indexed = self.writes_to(self.db()).filter(|call| call.began > from);
        assert!(!indexed.any(|call| call.began < synced && call.holds(mark)));
        // The segment's name is durable too, however long ago it was made.
        let created = self.between(0, to, "creation", |call| {
            call.may_create && call.target().file_name() == append.file.file_name()
        });
        self.sync(&folder, created.ended, to);
    }

    /// Gives the replies that promised something.
    fn assert_replies_follow_commits(&self) -> Vec<String> {
        let mut replies = Vec::new();
        for reply in self.calls.iter().filter(|call| call.name == "sendto") {
            let text = reply.text();
            let Some((_, id)) = text.split_once("queued as ").or(text.split_once("kept as "))
            else {
                continue;
            };
            let id = ulid::Ulid::from_string(&id[..26]).unwrap().to_bytes();
            let read = |call: &&Call| call.name == "recvfrom" && call.file == reply.file;
            let data = self.calls.iter().rev().filter(read).find(|call| call.ended < reply.began);
            self.assert_committed(&id, data.unwrap().ended, reply.began);
            replies.push(text);
        }
        replies
    }

    /// Gives how many keys went to Bird.
    fn assert_requests_follow_commits(&self) -> usize {
        let mut keys = HashSet::new();
        for request in self.calls.iter().filter(|call| call.writes() && call.holds(b"POST /v1/")) {
            let text = request.text();
            let key = &text.split_once("idempotency-key: ").unwrap().1[..32];
            let key = u128::from_str_radix(key, 16).unwrap();
            if keys.insert(key) {
                self.assert_committed(&key.to_be_bytes(), 0, request.began);
            }
        }
        keys.len()
    }

    /// A segment goes only once sled has been synced past its last commit, and does not come back.
    fn assert_unlinks_follow_checkpoints(&self) -> usize {
        let folder = self.spool.join("segments");
        let is_unlink = |c: &&Call| c.name.starts_with("unlink") && c.target().starts_with(&folder);
        for unlink in self.calls.iter().filter(is_unlink) {
            let appended = self.writes_to(unlink.target()).next_back().unwrap();
            let last = self.writes_to(self.db()).rfind(|call| call.ended < unlink.began).unwrap();
            self.sync(&appended.file, appended.ended, last.began);
            self.sync(&last.file, last.ended, unlink.began);
            let next = self.writes_to(self.db()).find(|call| call.began > unlink.ended);
            self.sync(&folder, unlink.ended, next.map_or(usize::MAX, |next| next.began));
        }
        self.calls.iter().filter(is_unlink).count()
    }

    fn ready(&self) -> usize {
        self.between(0, usize::MAX, "ready", |call| call.writes() && call.holds(b" ready")).began
    }

    /// Whatever start-up wrote or created in the spool is durable before any client is served.
    fn assert_start_up_is_durable(&self) {
        let ready = self.ready();
        // From here on the drain may be at work.
        let opened = self.between(0, ready, "opening", |call| call.holds(b" spool open")).began;
        for call in self.calls.iter().filter(|call| call.ended < opened) {
            let names =
                call.may_create || ["mkdir", "rename"].iter().any(|n| call.name.contains(n));
            let target = call.target();
            if call.writes() && call.file.starts_with(&self.spool) {
                self.sync(&call.file, call.ended, ready);
            } else if names && target.starts_with(&self.spool) && target.exists() {
                self.sync(target.parent().unwrap(), call.ended, ready);
            }
        }
    }
}

#[test]
fn every_promise_and_every_request_follows_its_syncs() {
    let api = closed_api();
    let toml = "[[listener]]\n[[listener]]\non_exhausted = 'queue'\n[api]\nbatch = true";
    api.set(json!({"batch_quota": 0}));
    let mut relay = Relay::configure(&api.url, toml).stopped();
    start_traced(&mut relay);
    // The first learns of the quota from a 429, while it waits for Bird's verdict.
    let mut held = vec![Mail::new("first")];
    relay.send(&held[0]);
    held.extend((0..20).map(|n| Mail::new(&format!("held {n}"))));
    std::thread::scope(|scope| {
        for mails in held[1..].chunks(5) {
            let mut clients = [0, 1].map(|n| support::Smtp::open(relay.listeners[n]));
            scope.spawn(move || {
                for mail in mails {
                    clients[0].send(mail).expect("452").containing("; kept as");
                    clients[1].send(&sized("queued", 3000)).expect("250");
                    clients[0].send(mail).expect("250").containing("already kept");
                }
            });
        }
    });
    api.set(json!({"batch_quota": 1000}));
    api.wait_for(41);
    reopen(&api);
    eventually("the spool to empty", || segments(&relay.spool()).is_empty());
    eventually("mail to be admitted", || relay.send(&Mail::new("admitted")).code == 250);

    let trace = Trace::end(&mut relay);
    trace.assert_start_up_is_durable();
    assert!(trace.assert_replies_follow_commits().len() >= 62);
    assert!(trace.assert_requests_follow_commits() >= 2);
    assert!(trace.assert_unlinks_follow_checkpoints() >= 1);
    assert!(api.counters().batches > 0);
}

#[test]
fn a_commit_of_many_requests_is_one_sync_and_sled_follows() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    relay.run(&["queue", "pause"]).success();
    submit(&relay, "earlier", 1, 100);
    start_traced(&mut relay);
    for n in 0..8 {
        relay.send(&to_many(&format!("wide {n}"))).expect("250");
    }
    let trace = Trace::end(&mut relay);
    assert_eq!(trace.assert_replies_follow_commits().len(), 8);
    let folder = trace.spool.join("segments");
    let is_commit = |call: &&Call| call.name == "fdatasync" && call.file.starts_with(&folder);
    // Saving the quota's limits may take one more.
    assert!((8..=9).contains(&trace.calls.iter().filter(is_commit).count()));
    let last = trace.writes_to(trace.db()).rfind(|call| call.holds(b"bird")).unwrap();
    assert!(last.began > trace.ready());
    trace.sync(&trace.db(), last.ended, usize::MAX);
}

/// A power cut must leave the old spool under the old label, or a whole new one under the new.
#[test]
fn a_migration_syncs_the_new_spool_then_its_label_and_only_then_removes_the_old() {
    let api = closed_api();
    let mut relay = Relay::configure(&api.url, "").stopped();
    copy(&support::repository("tests/faults/spool-1/spool"), &relay.spool());
    start_traced(&mut relay);
    let trace = Trace::end(&mut relay);
    let (work, ready) = (trace.spool.join("format-2"), trace.ready());
    let labelled = trace.between(0, ready, "new label", |call| {
        call.name.starts_with("rename") && call.target().ends_with("FORMAT")
    });
    let mut written = HashSet::new();
    for call in trace.calls.iter().filter(|call| call.ended < labelled.began) {
        let names = call.may_create || call.name.starts_with("mkdir");
        if call.writes() && call.file.starts_with(&work) && call.holds(b"bird") {
            trace.sync(&call.file, call.ended, labelled.began);
            written.insert(&call.file);
        } else if names && call.target().starts_with(&work) {
            trace.sync(call.target().parent().unwrap(), call.ended, labelled.began);
        }
    }
    assert!(written.len() >= 2, "no segment and index among {written:?}");
    let old = trace.spool.join("segments");
    let removal = trace.between(0, ready, "removal", |call| {
        let is_old = call.file == old || call.target() == Path::new("journal");
        call.name.starts_with("unlink") && is_old
    });
    trace.sync(&trace.spool, labelled.ended, removal.began);
}

#[test]
fn a_copy_of_the_index_is_durable_before_it_is_used() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    submit(&relay, "kept", 3, 100);
    assert!(relay.terminate().success());
    crate::shrinking::make_a_copy_due(&relay.spool());
    start_traced(&mut relay);
    crate::shrinking::wait_for_the_copy(&relay.spool());
    let trace = Trace::end(&mut relay);
    let exchange = trace.between(trace.ready(), usize::MAX, "exchange", |c| c.name == "renameat2");
    let (copy, ready) = (trace.spool.join("sled-copy"), trace.ready());
    let written = trace.writes_to(copy.join("db")).rfind(|call| call.ended < exchange.began);
    trace.sync(&copy.join("db"), written.unwrap().ended, exchange.began);
    trace.sync(&copy.join("conf"), ready, exchange.began);
    trace.sync(&copy, ready, exchange.began);
    let next = trace.writes_to(trace.db()).find(|call| call.began > exchange.ended).unwrap();
    trace.sync(&trace.spool, exchange.ended, next.began);
}

/// What a killed relay wrote may be in the page cache alone, and the next one builds on it.
#[test]
fn a_start_syncs_what_a_crash_left_before_it_builds_on_it() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    submit(&relay, "left", 3, 100);
    relay.kill();
    let last = segments(&relay.spool()).pop().unwrap();
    start_traced(&mut relay);
    let trace = Trace::end(&mut relay);
    trace.assert_start_up_is_durable();
    let sled = trace.spool.join("sled");
    let first = trace.between(0, usize::MAX, "write", |c| c.writes() && c.file.starts_with(&sled));
    trace.sync(&trace.db(), 0, first.began);
    trace.sync(&trace.spool.join("segments"), 0, first.began);
    trace.sync(&last, 0, first.began);
}

#[test]
fn a_write_or_sync_that_fails_acknowledges_nothing_and_stops_the_relay() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    // With no attempts, the first commit after a start is the client's.
    relay.run(&["queue", "pause"]).success();
    let kept = submit(&relay, "kept", 3, 100);
    assert!(relay.terminate().success());
    for (call, error) in [(WRITES, "ENOSPC"), (WRITES, "EIO"), ("fdatasync", "EIO")] {
        let paths = next_segments(&relay.spool());
        inject(&mut relay, call, &format!("error={error}"), &paths);
        relay.restart();
        if let Ok(reply) = relay.smtp().try_send(&Mail::new("unacknowledged")) {
            reply.expect("451");
        }
        assert_eq!(relay.wait_for_exit().code(), Some(1));
    }
    assert_eq!(relay.log_lines(&["the spool failed", "os error"]).len(), 3);
    relay.set_wrapper(&[]);
    reopen(&api);
    relay.restart();
    relay.run(&["queue", "resume"]).success();
    assert_eq!(relay.settle(&api)[..3], kept);
}
