//! The history's file: its limits, `forget`, and that the queue never depends on it.

use std::path::PathBuf;

use crate::support::{FakeClock, run};
use crate::*;

fn file(relay: &Relay) -> PathBuf {
    relay.spool().join("history.sqlite")
}

fn bytes(relay: &Relay) -> u64 {
    status(relay)["history"]["bytes"].as_u64().unwrap()
}

#[track_caller]
fn send_and_trace(relay: &Relay, subject: &str) {
    when_it_is(relay, &submit(relay, Mail::new(subject)), "sent");
}

fn subjects(relay: &Relay) -> Vec<String> {
    all(&traced(relay, &["example.org"]), "subject").into_iter().map(Into::into).collect()
}

/// So many messages of 50 recipients each.
fn fill(relay: &Relay, api: &Sandbox, messages: usize) {
    let (mut smtp, before) = (relay.smtp(), api.counters().messages);
    for number in 0..messages {
        let to = Vec::from_iter((0..50).map(|n| format!("to{n}.{number}@example.net")));
        let mail =
            Mail::new(&"long ".repeat(40)).to(&Vec::from_iter(to.iter().map(String::as_str)));
        smtp.send(&mail).expect("250");
    }
    api.wait_for(before + messages);
}

#[track_caller]
fn assert_status_complains(relay: &Relay, words: &str) {
    let said = eventually("a complaint", || {
        Some(relay.run(&["status", "--check"])).filter(|it| it.stdout.contains(words))
    });
    assert_eq!(said.status.code(), Some(5));
    assert_has(&said.stdout, &["Mail is not affected"]);
    assert_has(&relay.get("/metrics").1, &["bird_relay_history_fault 1\n"]);
    assert_eq!(relay.get("/readyz").0, 200);
}

#[test]
fn a_kill_loses_nothing_of_it_and_the_file_is_private_and_holds_no_body() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "");
    for round in 0..4 {
        submit(&relay, Mail::new(&round.to_string()).body("Confidential.\r\n"));
        relay.restart();
    }
    eventually("all to be sent", || {
        all(&traced(&relay, &["alice@example.org"]), "status") == ["sent"; 4]
    });
    assert!(
        traced(&relay, &["alice@example.org"]).iter().all(|row| steps(row) == ["kept", "sent"])
    );
    say(&relay, &["status", "--check"]);
    relay.terminate();
    let mode = std::os::unix::fs::MetadataExt::mode(&file(&relay).metadata().unwrap());
    assert_eq!(mode & 0o077, 0);
    assert!(
        !String::from_utf8_lossy(&std::fs::read(file(&relay)).unwrap()).contains("Confidential")
    );
}

#[test]
fn a_file_that_is_deleted_or_damaged_stops_no_mail_and_status_says_so() {
    type Harm = fn(&std::path::Path);
    let harms: [(Harm, &str); 4] = [
        (|file| std::fs::remove_file(file).unwrap(), "its file was deleted"),
        (|file| std::fs::write(file, "").unwrap(), "The history began again"),
        (|file| std::fs::write(file, [b'x'; 9000]).unwrap(), "its file was damaged"),
        (
            |file| {
                let mut bytes = std::fs::read(file).unwrap();
                bytes[4096..].fill(7);
                std::fs::write(file, bytes).unwrap();
            },
            "its file was damaged",
        ),
    ];
    for ((harm, words), is_running) in harms.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        println!("{words}, running: {is_running}");
        let api = prompt_sandbox();
        let mut relay = Relay::start(&api, "");
        send_and_trace(&relay, "before");
        // A stop leaves everything in the one file.
        assert!(relay.terminate().success());
        if is_running {
            relay.restart();
            assert_eq!(subjects(&relay), ["before"]);
        }
        harm(&file(&relay));
        if !is_running {
            relay.restart();
        }
        send_and_trace(&relay, "after");
        assert_status_complains(&relay, words);
        assert_eq!(relay.spool().join("damaged").exists(), words.contains("damaged"));
        assert_eq!(relay.settle(&api), ["after", "before"]);
    }
}

#[test]
fn a_locked_file_stops_no_mail_and_catches_up_afterwards_even_over_a_kill() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, &format!("{POLLING}{BOUNCES}"));
    send_and_trace(&relay, "before");
    let lock = rusqlite::Connection::open(file(&relay)).unwrap();
    lock.execute_batch("BEGIN EXCLUSIVE").unwrap();
    submit(&relay, Mail::new("locked").to(&["alice@example.org", "bounce@messagebird.dev"]));
    api.wait_for(2);
    assert_status_complains(&relay, "another program has locked it");
    assert_has(&relay.run(&["trace", "before"]).success().stderr, &["the latest mail is missing"]);
    relay.restart();
    submit(&relay, Mail::new("restarted"));
    api.wait_for(3);
    drop(lock);
    eventually("it to catch up", || subjects(&relay) == ["restarted", "locked", "before"]);
    api.wait_for_subject("Undeliverable: locked");
    say(&relay, &["status", "--check"]);
}

#[test]
fn a_place_that_cannot_be_written_stops_no_mail() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "");
    relay.terminate();
    let _ = std::fs::remove_file(file(&relay));
    std::fs::create_dir(file(&relay)).unwrap();
    relay.restart();
    submit(&relay, Mail::new("hello"));
    api.wait_for(1);
    assert_status_complains(&relay, "The history cannot be written");
    std::fs::remove_dir(file(&relay)).unwrap();
    when_it_is(&relay, "hello", "sent");
}

#[test]
fn mail_is_kept_for_thirty_days_or_while_it_waits_and_the_disk_comes_back() {
    let (api, clock) = (prompt_sandbox(), FakeClock::new());
    let relay = Relay::configure(&api.url, "").clock(&clock).start();
    fill(&relay, &api, 100);
    send_and_trace(&relay, "old");
    clock.set("+29d");
    send_and_trace(&relay, "new");
    say(&relay, &["queue", "pause"]);
    submit(&relay, Mail::new("waiting"));
    assert_eq!(subjects(&relay), ["waiting", "new", "old"]);
    assert!(bytes(&relay) > 2_000_000);
    clock.set("+31d");
    eventually("the old mail to go", || subjects(&relay) == ["waiting", "new"]);
    eventually("the disk to come back", || bytes(&relay) < 300_000);
    clock.set("+70d");
    eventually("the new mail to go", || subjects(&relay) == ["waiting"]);
}

#[test]
fn the_oldest_mail_makes_room_within_the_size_limit() {
    let api = prompt_sandbox();
    let relay = Relay::start(&api, "[history]\nmax_bytes = '1MiB'");
    send_and_trace(&relay, "first");
    say(&relay, &["queue", "pause"]);
    say(&relay, &["queue", "quarantine", &submit(&relay, Mail::new("queued"))]);
    say(&relay, &["queue", "resume"]);
    fill(&relay, &api, 100);
    send_and_trace(&relay, "last");
    eventually("it to fit", || {
        file(&relay).metadata().unwrap().len() <= 1 << 20 && bytes(&relay) < 1_100_000
    });
    assert_eq!(subjects(&relay), ["last", "queued"]);
    assert_eq!(traced(&relay, &["to7.99@example.net"]).len(), 1);
}

/// More endings than may wait for the history, so that it has to read them from the spool.
#[test]
fn a_large_deletion_from_a_stopped_relay_is_recorded_whole() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "");
    say(&relay, &["queue", "pause"]);
    let blind = Vec::from_iter((0..1000).map(|n| format!("blind{n}@example.net")));
    let mail = Mail::new("many").envelope_to(&Vec::from_iter(blind.iter().map(String::as_str)));
    for _ in 0..22 {
        submit(&relay, mail.clone());
        assert_eq!(traced(&relay, &["--limit", "1", "blind7@example.net"]).len(), 1);
    }
    assert!(relay.terminate().success());
    assert!(say(&relay, &["queue", "delete", "--all"]).contains("22,000 requests deleted"));
    let history = rusqlite::Connection::open(file(&relay)).unwrap();
    let sql = "SELECT count(*) FROM recipients WHERE status = 'deleted'";
    assert_eq!(history.query_row(sql, [], |row| row.get(0)), Ok(22_000));
}

#[test]
fn spool_history_still_limits_the_finished_requests() {
    let api = prompt_sandbox();
    let relay = Relay::start(&api, "[spool]\nhistory = 2");
    ["a", "b", "c"].into_iter().for_each(|subject| send_and_trace(&relay, subject));
    (0..5).for_each(|_| drop(relay.send(&Mail::new("refused").to(&["nobody"])).expect("553")));
    eventually("the oldest to go", || {
        subjects(&relay) == ["c", "b"] && traced(&relay, &["nobody"]).len() == 2
    });
    let listed = relay.run(&["queue", "list", "--state", "sent", "--json"]).json();
    assert_eq!(all(listed.as_array().unwrap(), "subject"), ["b", "c"]);
}

#[test]
fn forget_deletes_an_addresss_rows_for_good() {
    let api = prompt_sandbox();
    let mut relay = Relay::start(&api, "");
    submit(&relay, Mail::new("both").to(&["Erased@example.org", "alice@example.org"]));
    submit(&relay, Mail::new("hers").from("erased@example.org"));
    eventually("both to be sent", || {
        all(&traced(&relay, &["example.org"]), "status") == ["sent"; 3]
    });
    assert_eq!(
        say(&relay, &["forget", "erased@example.org"]),
        "Deleted 2 rows from the history.\n"
    );
    assert_eq!(run(command("grep").arg("-il").arg("erased@").arg(file(&relay))).stdout, "");
    relay.restart();
    assert_eq!(all(&traced(&relay, &["example.org"]), "recipient"), ["alice@example.org"]);
    assert_eq!(relay.run(&["forget", "erased@example.org"]).status.code(), Some(3));
    for wide in ["example.org", "*@example.org", ""] {
        assert_has(&relay.run(&["forget", wide]).failure().stderr, &["one whole address"]);
    }
    say(&relay, &["queue", "pause"]);
    submit(&relay, Mail::new("queued").to(&["erased@example.org"]));
    assert_has(
        &relay.run(&["forget", "erased@example.org"]).success().stderr,
        &["still in the queue"],
    );
}

#[test]
fn what_a_released_spool_remembers_moves_in() {
    let api = prompt_sandbox();
    let mut relay = Relay::configure(&api.url, "[history]\nkeep = '3650d'").stopped();
    run(command("cp").arg("-r").arg(repository("tests/faults/spool-1/spool")).arg(relay.spool()))
        .success();
    relay.restart();
    let list = |states: &str| relay.run(&["queue", "list", "--state", states, "--json"]).json();
    let (ended, everything) = (list("sent,deleted,withdrawn,discarded"), list("all"));
    assert_eq!((ended.as_array().unwrap().len(), everything.as_array().unwrap().len()), (2, 13));
    for entry in everything.as_array().unwrap() {
        let rows = traced(&relay, &[entry["recipients"][0].as_str().unwrap()]);
        let row =
            rows.iter().find(|row| (&row["id"], &row["part"]) == (&entry["id"], &entry["part"]));
        assert_eq!(
            row.map(|row| [&row["status"], &row["subject"]]),
            Some([&entry["state"], &entry["subject"]])
        );
    }
    assert!(status(&relay)["history"]["lost"].is_null());
}
