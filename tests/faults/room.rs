//! At a limit of the spool or the disk, mail is refused for now, and taken again without a restart.

use std::io::Write;

use crate::support::{Smtp, user};
use crate::volume::Volume;
use crate::*;

#[track_caller]
fn expect_full(reply: support::Reply, key: &str) {
    reply.expect("452 4.3.1").containing(&format!("(spool.{key})")).containing("not kept");
}

#[track_caller]
fn expect_full_at_mail(smtp: &mut Smtp, size: usize, key: &str) {
    expect_full(smtp.command(&format!("MAIL FROM:<app@example.com> SIZE={size}")), key);
}

/// The limit leaves room for three messages of 10 KB.
fn fill_and_drain(key: &str, limit: &str) {
    let api = closed_api();
    let toml = format!("{QUEUEING}[spool]\n{key} = {limit}\n{}", user("other", "secret"));
    let mut relay = Relay::start(&api, &toml);
    let mut late = relay.smtp();
    late.transcript("C: MAIL FROM:<app@example.com>\nS: 250\nC: RCPT TO:<a@example.org>\nS: 250");
    let mut subjects = submit(&relay, "kept", 3, 10_000);
    expect_full_at_mail(&mut relay.smtp(), 10_000, key);
    late.command("DATA").expect("354");
    late.write(sized("too late", 10_000).bytes());
    expect_full(late.command("."), key);

    relay.restart();
    expect_full(relay.send(&sized("after a restart", 10_000)), key);
    let mut other = relay.smtp();
    other.login("other", "secret").expect("235");
    let reply = other.send(&sized("of another principal", 10_000));
    match key.ends_with("_per_principal") {
        true => subjects.extend([reply.expect("250")].map(|_| "of another principal".into())),
        false => expect_full(reply, key),
    }

    reopen(&api);
    eventually("room", || relay.send(&sized("resumed", 10_000)).code == 250);
    subjects.push("resumed".into());
    api.wait_for(subjects.len());
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn the_limit_on_messages() {
    fill_and_drain("max_messages", "3");
}

#[test]
fn the_limit_on_bytes() {
    fill_and_drain("max_bytes", "38000");
}

#[test]
fn the_limit_on_a_principals_messages() {
    fill_and_drain("max_messages_per_principal", "3");
}

#[test]
fn the_limit_on_a_principals_bytes() {
    fill_and_drain("max_bytes_per_principal", "38000");
}

#[test]
fn a_full_spool_still_absorbs_the_retry_of_held_mail() {
    let api = closed_api();
    let mut relay = Relay::start(&api, "[api]\nverdict_wait = '60s'\n[spool]\nmax_messages = 1");
    let held = Mail::new("held");
    relay.send(&held).expect("452").containing("; kept as");
    expect_full(relay.send(&Mail::new("new")), "max_messages");
    relay.send(&held).expect("250").containing("already kept");
    reopen(&api);
    assert_eq!(relay.settle(&api), ["held"]);
}

#[test]
fn receipts_count_towards_the_limit_until_they_are_used_up() {
    fill_with_receipts("max_bytes", "Most of it is receipts");
}

#[test]
fn receipts_count_towards_their_principals_limit() {
    fill_with_receipts("max_bytes_per_principal", "with 0 messages and 100 receipts");
}

fn fill_with_receipts(key: &str, told: &str) {
    let api = closed_api();
    let mut relay =
        Relay::start(&api, &format!("[api]\nverdict_wait = '60s'\n[spool]\n{key} = 100000"));
    let to = Vec::from_iter((0..100).map(|n| format!("user{n}@example.org")));
    let names = Vec::from_iter(to.iter().map(String::as_str));
    let wide = Mail::new("wide").to(&names);
    relay.send(&wide).expect("452").containing("; kept as");
    reopen(&api);
    eventually("it to be sent", || listed(&relay, "waiting,held,sending").is_empty());
    assert!(relay.terminate().success());

    relay.restart();
    let spool = &relay.run(&["status", "--json"]).json()["spool"];
    assert_eq!([&spool["bytes"], &spool["receipts"], &spool["receipt_bytes"]], [0, 100, 102_400]);
    expect_full(relay.send(&Mail::new("new")), key);
    let status = relay.run(&["status"]).stdout;
    assert!(status.contains(told), "{status}");
    relay.send(&wide).expect("250").containing("already kept");
    assert_eq!(relay.run(&["status", "--json"]).json()["spool"]["receipts"], 0);
    relay.send(&Mail::new("new")).expect("250");
}

fn on_volume(api: &Sandbox, volume: &Volume) -> Relay {
    let spool = volume.path().join("spool");
    Relay::start(api, &format!("{QUEUEING}[spool]\npath = {spool:?}\nmin_free = '4MiB'"))
}

/// Takes all of the volume but `spare` bytes, as another program might.
fn crowd(volume: &Volume, spare: u64) -> PathBuf {
    let path = volume.path().join("ballast");
    let mut file = std::fs::File::create(&path).unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
    file.set_len(file.metadata().unwrap().len() - spare).unwrap();
    path
}

#[test]
fn mail_that_reaches_the_floor_drains_and_gives_the_room_back() {
    let (api, volume) = (closed_api(), Volume::in_memory(12));
    let mut relay = on_volume(&api, &volume);
    let mut smtp = relay.smtp();
    let mut subjects = Vec::new();
    loop {
        let subject = format!("kept {:04}", subjects.len());
        match smtp.send(&sized(&subject, 200_000)) {
            reply if reply.code == 250 => subjects.push(subject),
            reply => break expect_full(reply, "min_free"),
        }
    }
    assert!(subjects.len() > 20);
    expect_full_at_mail(&mut smtp, 300_000, "min_free");
    reopen(&api);
    eventually("room", || smtp.send(&sized("resumed", 200_000)).code == 250);
    subjects.push("resumed".into());
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn below_a_floor_that_others_passed_the_drain_goes_on() {
    let (api, volume) = (closed_api(), Volume::in_memory(12));
    let mut relay = on_volume(&api, &volume);
    let subjects = submit(&relay, "kept", 20, 100);
    relay.terminate();
    let ballast = crowd(&volume, 2 << 20);
    relay.restart();
    expect_full_at_mail(&mut relay.smtp(), 0, "min_free");
    reopen(&api);
    api.wait_for(20);
    expect_full_at_mail(&mut relay.smtp(), 0, "min_free");
    std::fs::remove_file(ballast).unwrap();
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn a_disk_with_no_room_at_all_stops_the_relay_and_loses_nothing() {
    let (api, volume) = (closed_api(), Volume::in_memory(12));
    let mut relay = on_volume(&api, &volume);
    let subjects = submit(&relay, "kept", 200, 100);
    let ballast = crowd(&volume, 0);
    reopen(&api);
    assert_eq!(relay.wait_for_exit().code(), Some(1));
    relay.wait_for_log(&["the spool failed", "No space left"]);
    // A supervisor starts it again and again, while room comes a little at a time.
    let ballast = std::fs::File::options().write(true).open(ballast).unwrap();
    for step in 0..12 {
        starts(&mut relay);
        ballast.set_len(ballast.metadata().unwrap().len() - (4096 << (step / 2))).unwrap();
    }
    relay.kill();
    assert_eq!(relay.log_lines(&["queue recover"]), [""; 0]);
    ballast.set_len(0).unwrap();
    relay.restart();
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn large_messages_on_their_way_in_leave_the_floor_to_the_drain() {
    let (api, volume) = (closed_api(), Volume::in_memory(12));
    let mut relay = on_volume(&api, &volume);
    let subjects = submit(&relay, "kept", 200, 100);
    let mut clients: Vec<_> = (0..8).map(|_| relay.smtp()).collect();
    for smtp in &mut clients {
        smtp.write("MAIL FROM:<app@example.com>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n");
        smtp.transcript("S: 250\nS: 250\nS: 354");
    }
    let piece = text_of("a large message", 100_000);
    for _ in 0..15 {
        clients.iter_mut().for_each(|smtp| smtp.write(&piece));
    }
    std::thread::sleep(support::ms(1000));
    let free = rustix::fs::statvfs(volume.path()).unwrap();
    assert!(free.f_bavail * free.f_frsize > 2 << 20, "they took the disk: {}", free.f_bavail);
    reopen(&api);
    api.wait_for(200);
    drop(clients);
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn a_second_relay_on_the_spool_is_refused_and_disturbs_nothing() {
    let api = closed_api();
    let mut relay = Relay::start(&api, QUEUEING);
    let subjects = submit(&relay, "kept", 3, 100);
    let second = Relay::configure(&api.url, &format!("[spool]\npath = {:?}", relay.spool()));
    let second = second.stopped();
    let refusal = second.run(&["serve"]).failure().stderr;
    assert!(refusal.contains("another bird-relay is using it"), "{refusal}");
    assert!(refusal.contains(relay.spool().to_str().unwrap()), "{refusal}");
    second.run(&["queue", "recover"]).failure();
    assert_eq!(relay.run(&["queue", "list", "--json"]).json().as_array().unwrap().len(), 3);
    reopen(&api);
    assert_eq!(relay.settle(&api), subjects);
}
