//! Replies that are too large, a link that is slow, and single messages that must not take the rest
//! with them. The limits on clients are tested in tests/smtp, and those on MIME in tests/convert.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use bird_relay::admin::counts::Counts;
use bird_relay::config::{Config, Secret};
use bird_relay::engine::Engine;
use bird_relay::quota::Endpoint;
use bird_relay::spool::{Directory, Disk, Purpose};
use bird_relay::upstream::bird::{Account, Api, Bird, Client, ReadError, Response, Search};

use crate::damage::with_waiting_mail;
use crate::support::{KEY, PATIENCE, ms, user};
use crate::*;

/// The kernel refuses this relay more than 150 MiB of heap and stacks, which would abort it.
fn capped(api: &Sandbox, toml: &str) -> Relay {
    let cap = format!("--data={}", 150 << 20);
    // Each worker's stack counts whole, so their number must not follow the machine's cores.
    Relay::configure(&api.url, toml)
        .wrapper(&["prlimit", &cap])
        .env("TOKIO_WORKER_THREADS", "2")
        .start()
}

#[test]
fn of_a_huge_reply_only_the_status_counts() {
    let api = Sandbox::start("");
    let huge = |status, accept| json!({"kind": "oversized", "bytes": 200 << 20, "status": status, "accept": accept});
    api.fault(huge(413, false));
    api.fault(huge(202, true));
    api.fault(huge(500, true));
    let mut relay = capped(&api, "[api]\nverdict_wait = '60s'");
    relay.send(&Mail::new("refused")).expect("554").containing("HTTP 413");
    let subjects = submit(&relay, "sent", 2, 10);
    eventually("the replay", || api.counters().replays == 1);
    assert_eq!(relay.settle(&api), subjects);
}

#[test]
fn endless_data_commands_and_nesting_are_refused_under_the_cap() {
    let api = Sandbox::start("");
    let mut relay = capped(&api, "");
    let mut smtp = relay.smtp();
    let megabyte = "x".repeat(1_000_000);
    (0..50).for_each(|_| smtp.write(&megabyte));
    smtp.command("").expect("500 5.5.6");
    smtp.write("MAIL FROM:<app@example.com>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n");
    smtp.transcript("S: 250\nS: 250\nS: 354");
    (0..200).for_each(|_| smtp.write(&megabyte));
    smtp.command("\r\n.").expect("552 5.3.4");
    let level = |n| format!("--{n}\r\nContent-Type: multipart/mixed; boundary={}\r\n\r\n", n + 1);
    let nested = Mail::new("nested").header("Content-Type", "multipart/mixed; boundary=0");
    smtp.send(&nested.body(&(0..20_000).map(level).collect::<String>())).expect("552 5.3.4");
    assert_eq!(relay.settle(&api), [""; 0]);
}

/// By the processor time that the relay spends, which a busy machine does not change.
#[test]
fn an_unknown_name_takes_as_long_as_a_wrong_password() {
    let api = Sandbox::start("");
    let relay = capped(&api, &format!("limits.max_failed_logins = 1000\n{}", user("app", "pw")));
    relay.smtp().login("app", "pw").expect("235");
    let ticks = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", relay.pid())).unwrap();
        // utime and stime.
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    let mut spent = [0; 2];
    for _ in 0..40 {
        for (name, spent) in ["app", "nobody"].into_iter().zip(&mut spent) {
            let before = ticks();
            relay.smtp().login(name, "guess").expect("535 5.7.8");
            *spent += ticks() - before;
        }
    }
    let [wrong, unknown] = spent;
    println!("clock ticks for 40 logins: {wrong} with a wrong password, {unknown} with no user");
    assert!(wrong < 2 * unknown && unknown < 2 * wrong);
}

/// A way to the API for one connection, which uploads at 4 MB a second at most.
fn slow_link(api: &Sandbox) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut far = TcpStream::connect(&api.url["http://".len()..]).unwrap();
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut near, _) = listener.accept()?;
        let (mut from, mut to) = (far.try_clone()?, near.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut piece = vec![0; 40_000];
        while let len @ 1.. = near.read(&mut piece)? {
            far.write_all(&piece[..len])?;
            std::thread::sleep(ms(10));
        }
        Ok(())
    });
    url
}

#[test]
fn the_largest_request_may_take_longer_than_the_timeout_to_upload() {
    let api = Sandbox::start("");
    let relay = Relay::configure(&slow_link(&api), &format!("{QUEUEING}timeout = '2s'")).start();
    let mail = Mail::new("large")
        .header("Content-Type", "application/pdf; name=large.pdf")
        .header("Content-Transfer-Encoding", "base64")
        .body(&format!("{}\r\n", "Zm9v".repeat(19)).repeat(249_000));
    relay.send(&mail).expect("250");
    relay.wait_for_log(&["INFO sent", "attempts=1"]);
}

/// The real client, but for a panic at one message.
struct Allergic(Client);

impl Api for Allergic {
    async fn send(&self, endpoint: Endpoint, key: String, body: Vec<u8>) -> Response {
        assert!(memchr::memmem::find(&body, b"kept 0000").is_none(), "as scripted");
        self.0.send(endpoint, key, body).await
    }

    async fn find(&self, search: Search) -> Result<Option<String>, ReadError> {
        self.0.find(search).await
    }
}

/// No mail is known to make the binary panic, so its drain runs here, on a spool that it filled.
#[test]
fn a_panic_in_one_attempt_stops_neither_the_drain_nor_that_message_for_good() {
    let api = Sandbox::start("");
    let (mut binary, subjects) = with_waiting_mail(&api, 20);
    let disk = Disk::open(Directory::lock(&binary.spool(), Purpose::Bird).unwrap()).unwrap();
    let account = Account { key: Secret(KEY.into()), base_url: api.url.parse().unwrap() };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let entered = runtime.enter();
    let mut config = Config::default();
    // After each panic the message waits for Bird to finish, which this keeps to 30 seconds.
    config.api.timeout = support::ms(1000);
    let (config, wall) = (Arc::new(config), bird_relay::clock::system_wall_clock());
    let relay = Engine::open(Arc::new(disk), config.clone(), [7; 32], wall).unwrap();
    let counts = Arc::new(parking_lot::Mutex::new(Counts::default()));
    let counted = counts.clone();
    relay.subscribe(move |event| counted.lock().add(event));
    let writer = relay.spawn_writer().unwrap();
    runtime.spawn(relay.clone().keep_time());
    let allergic = Allergic(Client::new(&account, PATIENCE).unwrap());
    relay
        .connect(vec![Bird::new(allergic, account.id(&account), &config.api, config.clone())])
        .unwrap();
    drop(entered);
    eventually("the others to be sent, and a second panic", || {
        let counts = counts.lock();
        counts.sent.values().sum::<u64>() == 19 && counts.ambiguous >= 2
    });
    relay.halt("the test goes on with the binary".into());
    writer.join().unwrap();
    drop((relay, runtime));
    eventually("the spool's lock to be free", || starts(&mut binary));
    binary.restart();
    api.wait_for(20);
    assert_eq!(binary.settle(&api), subjects);
}
