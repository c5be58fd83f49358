//! The ledger against windows of real length, with replies that overtake each other.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bird_relay::admission::Verdict;
use bird_relay::config::{Config, OnExhausted};
use fastrand::Rng;
use tokio::time::sleep;

use crate::bird::{Bird, Mood};
use crate::client::{Mail, submit};
use crate::limiter::Windows;
use crate::site::{Site, config_with};
use crate::{HOUR, MINUTE, in_virtual_time};

/// A site whose clients have just queued `mails`.
pub async fn with_backlog(bird: Bird, batch: bool, mails: Vec<Mail>, rng: &mut Rng) -> Arc<Site> {
    let mut config = config_with("");
    (config.api.batch, config.api.verdict_wait) = (batch, Duration::ZERO);
    let site = Site::start(bird, config, rng.fork());
    for mails in mails.chunks(100) {
        let tries = mails.iter().map(|mail| submit(&site, mail, OnExhausted::Queue));
        for this in futures_util::future::join_all(tries).await {
            assert!(this.unwrap().verdict.unwrap().is_250());
        }
    }
    site
}

pub fn bulk(count: u64) -> Vec<Mail> {
    (0..count as usize).map(|number| Mail::plain(number, "bulk")).collect()
}

pub async fn bulk_site(quota: u64, count: u64, rng: &mut Rng) -> Arc<Site> {
    let bird = Bird::new([quota, 5], Windows::any_fixed(rng), rng.fork());
    with_backlog(bird, false, bulk(count), rng).await
}

pub async fn verdict(site: &Site, mail: &Mail, mode: OnExhausted) -> Verdict {
    submit(site, mail, mode).await.unwrap().verdict.unwrap()
}

pub fn for_seeds(count: u64, story: impl AsyncFn(&mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        in_virtual_time(story(&mut Rng::with_seed(seed)));
    }
}

#[test]
fn a_backlog_uses_95_percent_of_the_quota_with_no_429() {
    for_seeds(60, async |rng| {
        let quota = rng.choice([3, 10, 10, 30, 100]).unwrap();
        let site = bulk_site(quota, 12 * quota, rng).await;
        site.bird.state().mood.latency = Duration::from_millis(rng.u64(..400));
        site.drained(HOUR).await;
        let state = site.bird.state();
        assert_eq!((state.throttled, state.deliveries.len() as u64), (0, 12 * quota));
        // From the start of the second window to the start of the last, by the clock, so that time
        // lost between windows counts.
        let start_of = |window: u64| state.deliveries[(window * quota) as usize].at;
        let used = 10.0 / (start_of(11) - start_of(1)).div_duration_f64(MINUTE);
        let times: Vec<_> = state.deliveries.iter().map(|d| d.at.as_secs()).collect();
        assert!(used >= 0.95, "{used}, with sends at {times:?}");
    });
}

#[test]
fn slow_replies_out_of_order_cause_no_429() {
    for_seeds(60, async |rng| {
        let quota = rng.choice([10, 30, 100]).unwrap();
        let site = bulk_site(quota, 5 * quota, rng).await;
        site.bird.state().mood.latency = Duration::from_millis(rng.u64(..8000));
        site.drained(HOUR).await;
        assert_eq!(site.bird.state().throttled, 0);
    });
}

#[test]
fn a_quiet_sender_leaves_at_once_beside_a_backlog() {
    for_seeds(20, async |rng| {
        let site = bulk_site(100, 500, rng).await;
        site.bird.state().mood.latency = Duration::from_millis(50);
        let opened = async |count| {
            while site.bird.state().deliveries.len() < count {
                sleep(Duration::from_millis(100)).await;
            }
        };
        opened(101 + rng.usize(..90)).await;
        let (mail, at) = (Mail::plain(9999, "login"), site.bird.now());
        assert!(verdict(&site, &mail, OnExhausted::Hold).await.is_250());
        assert!(!verdict(&site, &Mail::plain(9998, "bulk"), OnExhausted::Hold).await.is_250());
        site.drained(HOUR).await;
        let state = site.bird.state();
        let sent = state.deliveries.iter().find(|d| d.request["subject"] == mail.subject).unwrap();
        assert!(sent.at - at < Duration::from_millis(250), "{:?}", sent.at - at);
    });
}

#[test]
fn mail_that_was_admitted_while_the_headers_were_missing_does_not_shut_others_out() {
    for_seeds(10, async |rng| {
        let bird = Bird::new([100, 5], Windows::any_fixed(rng), rng.fork());
        bird.state().mood.no_headers = true;
        let site = with_backlog(bird, false, bulk(1), rng).await;
        sleep(Duration::from_secs(1)).await;
        site.bird.state().mood.latency = Duration::from_secs(10);
        let mails = bulk(1000);
        let tries = mails[1..].iter().map(|mail| verdict(&site, mail, OnExhausted::Hold));
        assert!(futures_util::future::join_all(tries).await.iter().all(Verdict::is_250));
        site.bird.state().mood = Mood::default();
        while site.bird.state().deliveries.len() < 230 {
            sleep(Duration::from_millis(100)).await;
        }
        assert!(verdict(&site, &Mail::plain(9999, "login"), OnExhausted::Hold).await.is_250());
    });
}

#[test]
fn a_client_that_waits_as_long_as_the_hint_says_is_admitted() {
    for_seeds(40, async |rng| {
        let site = bulk_site(3, 3, rng).await;
        sleep(Duration::from_millis(rng.u64(2000..50_000))).await;
        for number in 3..20 {
            let mail = Mail::plain(number, "bulk");
            if let Verdict::Deferred { retry_after } =
                verdict(&site, &mail, OnExhausted::Refuse).await
            {
                assert!(retry_after <= 61);
                sleep(Duration::from_secs(retry_after)).await;
                assert!(verdict(&site, &mail, OnExhausted::Refuse).await.is_250());
            }
            sleep(Duration::from_secs(3)).await;
        }
        assert_eq!(site.bird.state().throttled, 0);
    });
}

#[test]
fn refuse_finds_out_that_a_quota_of_nothing_was_raised() {
    for_seeds(4, async |rng| {
        let site = Site::start(
            Bird::new([0, 0], Windows::any_fixed(rng), rng.fork()),
            Config::default(),
            rng.fork(),
        );
        let mail = Mail::plain(0, "app");
        assert!(!verdict(&site, &mail, OnExhausted::Refuse).await.is_250());
        site.bird.state().limiters[0].quota = 10;
        sleep(2 * MINUTE).await;
        assert!(verdict(&site, &mail, OnExhausted::Refuse).await.is_250());
    });
}

#[test]
fn a_jump_of_the_wall_clock_neither_bursts_the_drain_nor_expires_mail() {
    for_seeds(6, async |rng| {
        let site = bulk_site(10, 60, rng).await;
        for days in [30, -30, 400] {
            sleep(Duration::from_secs(rng.u64(..100))).await;
            site.skew.store(days * 86_400_000, Ordering::SeqCst);
        }
        site.drained(HOUR).await;
        let state = site.bird.state();
        assert_eq!((state.throttled, state.deliveries.len()), (0, 60));
    });
}

#[test]
fn a_window_that_ends_during_a_burst_causes_no_429() {
    for_seeds(200, async |rng| {
        let shift = MINUTE - Duration::from_millis(rng.u64(100..900));
        let windows = Windows { aligned: Some(shift), ..Windows::any_fixed(rng) };
        let bird = Bird::new([10, 5], windows, rng.fork());
        bird.state().mood.latency = Duration::from_millis(400);
        let site = with_backlog(bird, false, bulk(25), rng).await;
        site.drained(HOUR).await;
        assert_eq!(site.bird.state().throttled, 0);
    });
}
