//! Floods of bytes and connections, against the peak memory of the whole process.

use std::net::TcpStream;

use crate::support::{Mail, Relay, Sandbox, Smtp, eventually};
use crate::{begin_data, large_message, start};

fn memory(relay: &Relay, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", relay.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[track_caller]
fn expect_peak_under(relay: &Relay, mebibytes: u64) {
    let peak = memory(relay, "VmHWM:");
    println!("peak memory: {peak} MiB");
    assert!(peak < mebibytes, "the relay took {peak} MiB");
}

#[test]
fn huge_data_and_a_huge_command_are_refused_before_they_end() {
    let (_api, relay) = start("");
    let mut smtp = relay.smtp();
    let megabyte = "x".repeat(1_000_000);

    smtp.write("x".repeat(4097));
    smtp.reply().expect("500 5.5.6");
    (0..50).for_each(|_| smtp.write(&megabyte));
    smtp.transcript("C: QUIT\nC: VRFY in-step\nS: 252");

    begin_data(&mut smtp);
    (0..20).for_each(|_| smtp.write(&megabyte));
    smtp.reply().expect("552 5.3.4");
    (20..200).for_each(|_| smtp.write(&megabyte));
    smtp.transcript("C:\nC: QUIT\nC: .\nC: VRFY in-step\nS: 252");

    smtp.send(&Mail::new("after")).expect("250");
    expect_peak_under(&relay, 150);
}

#[test]
fn five_thousand_idle_connections_are_cheap() {
    assert!(rlimit::increase_nofile_limit(u64::MAX).unwrap() > 11_000, "raise `ulimit -Hn`");
    let (_api, relay) = start("");
    let greeted = |_| relay.smtp().stream().try_clone().unwrap();
    let _idle: Vec<TcpStream> = (0..5000).map(greeted).collect();
    relay.send(&Mail::new("among them")).expect("250");
    expect_peak_under(&relay, 100);
}

/// All messages are with the relay, but for their last line, before any of them ends.
fn send_at_once(clients: usize, size: usize) -> (Sandbox, Relay) {
    let (api, relay) = start("[api]\nverdict_wait = '0s'\n[[listener]]\non_exhausted = 'queue'");
    let message = large_message(size);
    let mut all: Vec<Smtp> = (0..clients).map(|_| relay.smtp()).collect();
    all.iter_mut().for_each(begin_data);
    for piece in message.chunks(1 << 20) {
        all.iter_mut().for_each(|smtp| smtp.write(piece));
    }
    relay.send(&Mail::new("past the stalled ones")).expect("250");
    all.iter_mut().for_each(|smtp| smtp.write(".\r\n"));
    for smtp in &mut all {
        smtp.stream().set_read_timeout(Some(std::time::Duration::from_secs(600))).unwrap();
        smtp.reply().expect("250");
    }
    expect_peak_under(&relay, 512);
    (api, relay)
}

#[test]
fn the_memory_of_large_messages_is_given_back() {
    let (api, relay) = send_at_once(8, 8_000_000);
    eventually("the drain", || api.counters().messages == 9);
    eventually("the memory to be given back", || memory(&relay, "RssAnon:") < 64);
}

#[test]
fn many_large_messages_at_once_wait_their_turn() {
    send_at_once(200, 400_000);
}

#[test]
#[ignore = "needs 7 GB of disk and a release build; see docs/guarantees.md"]
fn two_hundred_clients_send_fifteen_megabytes_at_once() {
    send_at_once(200, 15_000_000);
}
