//! Postfix in front of two relays, directly or through HAProxy as the manual sets it up.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use tempfile::TempDir;

use crate::support::{Postfix, Process, command, free_port};
use crate::*;

fn postfix_for(a: &Relay, b: &Relay) -> Postfix {
    let [first, second] = [a, b].map(|relay| relay.address().port());
    Postfix::start(a.address(), &[&format!("relayhost=[127.0.0.1]:{first},[127.0.0.1]:{second}")])
}

fn submit(postfix: &Postfix, name: &str, count: usize) -> Vec<String> {
    let (mut smtp, subjects) = (postfix.smtp(), numbered(name, count));
    for subject in &subjects {
        smtp.send(&Mail::new(subject)).expect("250");
    }
    subjects
}

#[track_caller]
fn wait_until_empty(postfix: &mut Postfix) {
    eventually("Postfix's queue to empty", || postfix.queued() == 0);
}

#[test]
fn four_windows_of_mail_through_two_smarthosts_arrive_exactly_once() {
    let (api, redis) = (Sandbox::start("--quota 10 --window 4"), Redis::start());
    let [a, b] = relays(&api, &redis, "");
    let mut postfix = postfix_for(&a, &b);
    let subjects = submit(&postfix, "message", 40);
    wait_until_empty(&mut postfix);
    // Postfix did go on to the second after a 452 from the first.
    b.wait_for_log(&["another relay holds this message"]);
    api.wait_for(subjects.len());
    assert_eq!(api.counters().status(429), 0);
    assert_eq!(settle(&api, [a, b]), subjects);
}

/// Has `mishap` befall a cluster that holds mail, with more on its way.
fn assert_nothing_is_lost(mishap: impl FnOnce(&mut Redis, &mut Relay)) {
    let (api, mut redis) = (Sandbox::start("--quota 10 --window 2"), Redis::start());
    let [mut a, b] = ["a", "b"].map(|name| mortal_relay(&api, &redis, name, "lease = '3s'"));
    let mut postfix = postfix_for(&a, &b);
    let mut subjects = submit(&postfix, "early", 25);
    a.wait_for_log(&["quota exhausted"]);
    mishap(&mut redis, &mut a);
    subjects.extend(submit(&postfix, "late", 10));
    wait_until_empty(&mut postfix);
    if !a.is_running() {
        // What it had acknowledged is on its disk alone.
        a.restart();
    }
    let arrived = settle(&api, [a, b]);
    println!("{} arrived for {}", arrived.len(), subjects.len());
    for subject in subjects {
        let copies = arrived.iter().filter(|other| **other == subject).count();
        assert!((1..=2).contains(&copies), "{copies} of {subject:?}");
    }
}

#[test]
fn killing_redis_in_the_middle_loses_nothing() {
    assert_nothing_is_lost(|redis, _| redis.kill());
}

#[test]
fn killing_a_relay_in_the_middle_loses_nothing() {
    assert_nothing_is_lost(|_, relay| relay.kill());
}

/// A block of the manual, with each of its addresses changed for one on loopback.
fn on_loopback(language: &str, changes: &[(&str, String)]) -> String {
    let change = |text: String, (old, new): &(&str, String)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    };
    let text = changes.iter().fold(manual_block(language), change);
    assert!(!text.contains("10.0."), "{text}");
    text
}

struct HaProxy {
    address: SocketAddr,
    _process: Process,
    dir: TempDir,
}

impl HaProxy {
    fn start(a: &Relay, b: &Relay) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let dir = tempfile::tempdir().unwrap();
        let server = |relay: &Relay| {
            let url = relay.url("");
            let http_port = url.rsplit(':').next().unwrap();
            format!("{} send-proxy-v2 check port {http_port}", relay.address())
        };
        let changes = [
            ("10.0.0.10:25", address.to_string()),
            ("10.0.0.11:2525 send-proxy-v2 check port 9025", server(a)),
            ("10.0.0.12:2525 send-proxy-v2 check port 9025", server(b)),
            ("/run/haproxy", dir.path().display().to_string()),
        ];
        let file = dir.path().join("haproxy.cfg");
        std::fs::write(&file, on_loopback("haproxy", &changes)).unwrap();
        let mut process = Process::start(command("haproxy").args(["-db", "-f"]).arg(file));
        process.wait_until("HAProxy passes on a greeting", |_| Smtp::try_open(address).ok());
        Self { address, _process: process, dir }
    }

    fn order(&self, line: &str) -> String {
        let mut socket = UnixStream::connect(self.dir.path().join("admin.sock")).unwrap();
        socket.write_all(format!("{line}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        answer.trim().into()
    }

    fn column(&self, server: &str, index: usize) -> String {
        let (table, start) = (self.order("show stat"), format!("smtp,{server},"));
        let row = table.lines().find(|row| row.starts_with(&start)).unwrap();
        row.split(',').nth(index).unwrap().into()
    }

    fn sessions(&self, server: &str) -> usize {
        self.column(server, 4).parse().unwrap()
    }

    fn state(&self, server: &str) -> String {
        self.column(server, 17)
    }
}

/// A relay as the manual sets it up, which trusts `client`. `more` starts with a table.
fn manuals_relay(api: &Sandbox, redis: &Redis, name: &str, client: &str, more: &str) -> Relay {
    let changes = [
        ("10.0.0.11:2525", "127.0.0.1:0".into()),
        ("10.0.0.11:9025", "127.0.0.1:0".into()),
        ("10.0.0.10", "127.0.0.1".into()),
        ("10.0.1.0/24", client.into()),
        ("10.0.0.20:6379", redis.address.to_string()),
        ("\"a\"", format!("{name:?}")),
    ];
    Relay::start(api, &(on_loopback("toml", &changes) + PATIENT + more))
}

#[test]
fn the_manuals_check_takes_a_full_relay_out_of_rotation_until_it_has_room() {
    let api = exhausted_api();
    let redis = Redis::with_options(&["--requirepass", "PASSWORD"]);
    let a = manuals_relay(&api, &redis, "a", "127.0.0.1", "[spool]\nmax_messages = 1");
    let b = manuals_relay(&api, &redis, "b", "127.0.0.1", "");
    let proxy = HaProxy::start(&a, &b);
    let send = || Smtp::open(proxy.address).send(&Mail::new("message"));
    eventually("a relay to be full", || send().text.contains("the spool is full"));
    eventually("HAProxy to notice", || proxy.state("a") == "DOWN");
    for _ in 0..4 {
        send().containing(" as ");
    }
    reopen(&api);
    eventually("it to be back", || proxy.state("a") == "UP");
}

#[test]
fn the_manuals_recipe_delivers_exactly_once_and_a_relay_can_be_retired() {
    const CLIENT: &str = "127.0.0.7";
    let api = Sandbox::start("--quota 10 --window 3");
    let redis = Redis::with_options(&["--requirepass", "PASSWORD"]);
    let [mut a, b] = ["a", "b"].map(|name| manuals_relay(&api, &redis, name, CLIENT, ""));
    let proxy = HaProxy::start(&a, &b);
    // Trust follows the client's address, not HAProxy's.
    Smtp::open(proxy.address).send(&Mail::new("stranger")).expect("530");
    let settings = [&format!("smtp_bind_address={CLIENT}"), "smtp_connection_cache_on_demand=no"];
    let mut postfix = Postfix::start(proxy.address, &settings);
    let mut subjects = submit(&postfix, "early", 30);
    for relay in [&a, &b] {
        relay.wait_for_log(&["quota exhausted", CLIENT]);
    }

    assert_eq!(proxy.order("set server smtp/a state drain"), "");
    subjects.extend(submit(&postfix, "late", 10));
    eventually("its sessions to end", || proxy.sessions("a") == 0);
    eventually("its queue to empty", || status(&a)["queue"]["pending"] == 0);
    assert!(a.terminate().success());
    eventually("it to leave the list", || status(&b)["cluster"]["peers"][1].is_null());
    wait_until_empty(&mut postfix);
    api.wait_for(subjects.len());
    assert_eq!(api.subjects(), subjects);
    assert_eq!(api.counters().status(429), 0);
    assert_eq!(b.log_lines(&["WARN"]), b.log_lines(&["WARN", "530"]));
}
