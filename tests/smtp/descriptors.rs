//! Clients of every kind, in numbers that would use up the limit on open files.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::support::{Mail, Relay, Sandbox, Smtp, eventually};
use crate::{begin_data, large_message};

fn start_with_limit(api: &Sandbox, limit: &str, toml: &str) -> Relay {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    Relay::configure(&api.url, toml).wrapper(&["prlimit", &format!("--nofile={limit}")]).start()
}

fn all_sessions(relay: &Relay) -> Vec<Smtp> {
    std::iter::from_fn(|| Smtp::try_open(relay.address()).ok()).take(1024).collect()
}

/// The files in which messages wait while they arrive.
fn unlinked_files(relay: &Relay) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", relay.pid())).unwrap();
    let targets = open.filter_map(|link| std::fs::read_link(link.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().ends_with("(deleted)")).count()
}

#[test]
fn mail_flows_while_clients_of_every_kind_hold_all_that_they_can() {
    let api = Sandbox::start("");
    let toml = "[api]\nverdict_wait = '0s'\n[[listener]]\non_exhausted = 'queue'";
    let mut relay = start_with_limit(&api, "256:1024", toml);
    let mut sessions = all_sessions(&relay);
    assert!(sessions.len() > 350, "only {} sessions", sessions.len());
    let mut sender = sessions.pop().unwrap();
    let message = large_message(300_000);
    for smtp in &mut sessions {
        begin_data(smtp);
        smtp.write(&message);
    }
    eventually("a file for each message", || unlinked_files(&relay) >= sessions.len());

    // Each in a number that its listener's backlog holds.
    let page = relay.url("").replace("http://", "");
    let browsers = Vec::from_iter((0..150).map(|_| TcpStream::connect(&page).unwrap()));
    let control = relay.spool().join("control");
    let commands = Vec::from_iter((0..400).map(|_| UnixStream::connect(&control).unwrap()));
    // Stopped meanwhile, so that it finds them all waiting at once.
    relay.signal(rustix::process::Signal::STOP);
    let latecomers = Vec::from_iter((0..1000).map(|_| Smtp::connect(relay.address())));
    relay.signal(rustix::process::Signal::CONT);

    // Slow answers, so that the drain opens all the connections that it may.
    api.fault(json!({"kind": "delay", "ms": 1000, "count": 60}));
    for number in 0..60 {
        sender.send(&Mail::new(&format!("crowded {number}"))).expect("250");
    }
    api.wait_for(60);
    for mut smtp in latecomers {
        smtp.reply().expect("421 4.3.2");
    }
    sessions[0].command(".").expect("250");
    api.wait_for_subject("large");
    assert_eq!(relay.log_lines(&["Too many open files"]), [""; 0]);

    drop((browsers, commands));
    assert_eq!(relay.get("/healthz").0, 200);
    relay.run(&["status", "--check"]).success();
}

#[test]
fn more_concurrency_leaves_fewer_sessions_and_too_much_is_warned_of() {
    let api = Sandbox::start("");
    let mut relay = start_with_limit(&api, "1024", "api.concurrency = 200");
    assert!((100..150).contains(&all_sessions(&relay).len()));
    assert!(!relay.logs().contains("too low"));
    relay.reconfigure("api.concurrency = 1000");
    relay.hang_up();
    relay.wait_for_log(&["the limit on open files is too low for api.concurrency"]);
    let mut smtp = eventually("a session", || Smtp::try_open(relay.address()).ok());
    smtp.send(&Mail::new("still")).expect("250");
}
