//! How much of the quota a backlog uses under each shape that Bird's limiter may have.
//!
//!     SEEDS=100 cargo test --release --test simulation shapes -- --nocapture

use std::sync::Arc;
use std::time::Duration;

use bird_relay::admin::forecast::Forecast;
use bird_relay::admission::Verdict;
use bird_relay::config::OnExhausted;
use bird_relay::mail::Route;
use fastrand::Rng;
use tokio::time::sleep;

use crate::bird::Bird;
use crate::client::Mail;
use crate::limiter::Windows;
use crate::pacing::{bulk, for_seeds, verdict, with_backlog};
use crate::site::Site;
use crate::{HOUR, MINUTE, in_virtual_time};

type AnyWindows = fn(&mut Rng) -> Windows;

/// The backlog is this many windows' worth.
const WINDOWS: u64 = 20;

async fn site(windows: AnyWindows, quota: u64, rng: &mut Rng) -> Arc<Site> {
    let bird = Bird::new([quota, 5], windows(rng), rng.fork());
    bird.state().mood.latency = Duration::from_millis(rng.u64(..400));
    with_backlog(bird, false, bulk(WINDOWS * quota), rng).await
}

/// Over several seeds: the least share of the quota that was used, and the largest share of 429s.
fn drain(name: &str, windows: AnyWindows, quota: u64) -> (f64, f64) {
    let seeds = std::env::var("SEEDS").map_or((80 / quota).max(1), |count| count.parse().unwrap());
    let runs = (0..seeds).map(|seed| {
        in_virtual_time(async {
            let site = site(windows, quota, &mut Rng::with_seed(seed)).await;
            site.drained(HOUR).await;
            let state = site.bird.state();
            // By the clock, so that time between windows counts. The first two show the shape.
            let start_of = |window: u64| state.deliveries[(window * quota) as usize].at;
            let time = start_of(WINDOWS - 1) - start_of(2);
            let used = (WINDOWS - 3) as f64 / time.div_duration_f64(MINUTE);
            (used, state.throttled)
        })
    });
    let runs = Vec::from_iter(runs);
    let used = || runs.iter().map(|run| run.0);
    let (least, most) = (used().fold(9.0, f64::min), used().fold(0.0, f64::max));
    let throttled = runs.iter().map(|run| run.1).max().unwrap();
    println!("{name}, {quota} a minute: {least:.3} to {most:.3} used, up to {throttled} 429s");
    (least, throttled as f64 / (WINDOWS * quota) as f64)
}

#[test]
fn fixed_windows() {
    let on_the_clock: AnyWindows = |rng| Windows {
        aligned: Some(Duration::from_millis(rng.u64(..60_000))),
        ..Windows::any_fixed(rng)
    };
    for quota in [10, 30, 100] {
        let (used, throttled) = drain("fixed", on_the_clock, quota);
        assert!(used >= 0.995 && throttled == 0.0);
    }
}

#[test]
fn a_rolling_log() {
    let all = [10, 30, 100].map(|quota| drain("log", Windows::any_log, quota));
    assert!(all.iter().all(|(used, throttled)| *used >= 0.97 && *throttled < 0.01));
}

#[test]
fn a_weighted_counter() {
    let all = [(10, 0.8), (30, 0.85), (100, 0.9)].map(|(quota, share)| {
        let (used, throttled) = drain("weighted", Windows::any_weighted, quota);
        used >= share && throttled < 0.01
    });
    assert_eq!(all, [true; 3]);
}

#[test]
fn the_forecast_is_true_for_each_shape() {
    let shapes: [AnyWindows; 3] = [Windows::any_fixed, Windows::any_log, Windows::any_weighted];
    for seed in 0..12 {
        in_virtual_time(async {
            let rng = &mut Rng::with_seed(seed);
            let site = site(shapes[seed as usize % 3], rng.choice([10, 30]).unwrap(), rng).await;
            sleep(4 * MINUTE + Duration::from_secs(rng.u64(..240))).await;
            let (snapshot, asked) = (site.relay().unwrap().snapshot().unwrap(), site.bird.now());
            let ledger = &snapshot.lanes[&Route::default()].quota.ledger;
            let forecast = Forecast::new(&ledger.standings(snapshot.now.running), 0, 1000).unwrap();
            let promised = forecast.seconds(snapshot.tally.pending(), false) as f64;
            site.drained(HOUR).await;
            let took = (site.bird.state().deliveries.last().unwrap().at - asked).as_secs_f64();
            assert!((took / promised - 1.0).abs() < 0.07, "seed {seed}: {took} s, not {promised}");
        });
    }
}

#[test]
fn a_weighted_counter_is_remembered_over_a_restart() {
    for_seeds(4, async |rng| {
        let site = site(Windows::any_weighted, 30, rng).await;
        sleep(11 * MINUTE + Duration::from_secs(rng.u64(..60))).await;
        site.restart();
        sleep(MINUTE).await;
        let before = site.bird.state().deliveries.len();
        sleep(4 * MINUTE).await;
        let sent = site.bird.state().deliveries.len() - before;
        assert!(sent >= 4 * 26, "{sent}");
    });
}

#[test]
fn under_a_weighted_counter_new_mail_leaves_at_once_beside_a_backlog() {
    for_seeds(2, async |rng| {
        let site = site(Windows::any_weighted, 100, rng).await;
        sleep(4 * MINUTE).await;
        for number in 9000..9030 {
            sleep(Duration::from_millis(rng.u64(1000..20_000))).await;
            let mail = Mail::plain(number, "login");
            assert!(verdict(&site, &mail, OnExhausted::Hold).await.is_250());
            sleep(Duration::from_secs(2)).await;
            let state = site.bird.state();
            assert!(state.deliveries.iter().any(|it| it.request["subject"] == mail.subject));
        }
    });
}

#[test]
fn under_a_weighted_counter_a_client_that_waits_for_the_hint_is_admitted() {
    for_seeds(12, async |rng| {
        let site = site(Windows::any_weighted, 10, rng).await;
        while site.bird.state().deliveries.len() < 10 * WINDOWS as usize {
            sleep(Duration::from_secs(1)).await;
        }
        for number in 9000..9030 {
            sleep(Duration::from_secs(2)).await;
            let mail = Mail::plain(number, "app");
            let first = verdict(&site, &mail, OnExhausted::Refuse).await;
            if let Verdict::Deferred { retry_after } = first {
                sleep(Duration::from_secs(retry_after)).await;
                let second = verdict(&site, &mail, OnExhausted::Refuse).await;
                assert!(second.is_250(), "{second:?} after {retry_after} s");
            }
        }
    });
}

#[test]
fn another_sender_does_not_make_fixed_windows_pass_for_a_counter_for_long() {
    for aligned in [None, Some(Duration::ZERO)] {
        in_virtual_time(async {
            let rng = &mut Rng::with_seed(1);
            let windows = Windows { aligned, ..Windows::FROM_FIRST_REQUEST };
            let bird = Bird::new([10, 5], windows, rng.fork());
            let site = with_backlog(bird, false, bulk(300), rng).await;
            // For three minutes it takes each window as soon as that begins.
            for _ in 0..1800 {
                site.bird.state().limiters[0].spend(site.bird.now());
                sleep(Duration::from_millis(100)).await;
            }
            sleep(4 * MINUTE).await;
            let before = site.bird.state().deliveries.len();
            sleep(20 * MINUTE).await;
            let sent = site.bird.state().deliveries.len() - before;
            assert!(sent >= 190, "{sent} with windows {aligned:?}");
        });
    }
}
