//! Telling an API that is down from messages that it chokes on. The drain runs here, in virtual
//! time, on a spool that the binary filled.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bird_relay::config::Config;
use bird_relay::engine::Engine;
use bird_relay::queue::AccountId;
use bird_relay::quota::{Endpoint, Report};
use bird_relay::spool::{Directory, Disk, Purpose};
use bird_relay::upstream::bird::{Api, Bird, ReadError, Response, Search};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::damage::with_waiting_mail;
use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Messages go by the number in their subject.
#[derive(Default)]
struct Seen {
    unclear: BTreeSet<usize>,
    sent: Vec<usize>,
}

/// Answers 500 where `fails` says so, given the message and the time since the start.
struct Failing {
    fails: fn(usize, Duration) -> bool,
    start: Instant,
    seen: Arc<Mutex<Seen>>,
}

impl Api for Failing {
    async fn send(&self, endpoint: Endpoint, _key: String, body: Vec<u8>) -> Response {
        sleep(support::ms(100)).await;
        let request: Value = serde_json::from_slice(&body).unwrap();
        let number = request["subject"].as_str().unwrap()["kept ".len()..].parse().unwrap();
        let mut seen = self.seen.lock();
        let status = if (self.fails)(number, self.start.elapsed()) {
            seen.unclear.insert(number);
            500
        } else {
            seen.sent.push(number);
            202
        };
        Response::read(endpoint, status, false, Report::default(), b"{}")
    }

    async fn find(&self, _: Search) -> Result<Option<String>, ReadError> {
        Ok(None)
    }
}

/// Drains 200 messages of one flow for `span`. Also gives whether the drain is then stalled.
fn drain(span: Duration, fails: fn(usize, Duration) -> bool) -> (Seen, bool) {
    let (binary, _) = with_waiting_mail(&Sandbox::start(""), 200);
    let disk = Disk::open(Directory::lock(&binary.spool(), Purpose::Bird).unwrap()).unwrap();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut config = Config::default();
        // So that no good message travels beside the first bad ones.
        config.api.concurrency = 1;
        let (config, wall) = (Arc::new(config), bird_relay::clock::system_wall_clock());
        let relay = Engine::open(Arc::new(disk), config.clone(), [7; 32], wall).unwrap();
        let seen = Arc::<Mutex<Seen>>::default();
        tokio::spawn(relay.clone().write(|| std::future::ready(())));
        tokio::spawn(relay.clone().keep_time());
        tokio::spawn(relay.clone().do_chores(5 * MINUTE));
        let api = Failing { fails, start: Instant::now(), seen: seen.clone() };
        relay
            .connect(vec![Bird::new(api, AccountId::of(&[]), &config.api, config.clone())])
            .unwrap();
        sleep(span).await;
        let stalled = relay.snapshot().unwrap().lanes[&Default::default()].trouble.is_some();
        let mut seen = std::mem::take(&mut *seen.lock());
        seen.sent.sort();
        (seen, stalled)
    })
}

#[test]
fn messages_that_always_get_a_500_do_not_hold_up_those_behind_them() {
    let (seen, stalled) = drain(5 * MINUTE, |number, _| number < 6);
    assert_eq!((seen.sent, stalled), (Vec::from_iter(6..200), false));
    let (seen, stalled) = drain(30 * MINUTE, |number, _| number < 40);
    assert_eq!((seen.sent, stalled), (Vec::from_iter(40..200), false));
}

#[test]
fn a_long_outage_leaves_little_in_doubt_and_all_goes_soon_after_it() {
    let (seen, stalled) = drain(362 * MINUTE, |_, time| time < 360 * MINUTE);
    assert_eq!((seen.sent, stalled), (Vec::from_iter(0..200), false));
    assert!(seen.unclear.len() <= 80, "{} were in doubt", seen.unclear.len());
}
