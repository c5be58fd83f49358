//! Which mail goes first: priorities, then senders, then From addresses.

use std::sync::Arc;
use std::time::Duration;

use bird_relay::config::OnExhausted::{Hold, Queue, Refuse};
use bird_relay::mail::Priority::{self, Bulk, Normal, Urgent};
use fastrand::Rng;
use tokio::time::sleep;

use crate::bird::{Bird, Delivery};
use crate::client::Mail;
use crate::limiter::Windows;
use crate::pacing::{verdict, with_backlog};
use crate::site::Site;
use crate::{HOUR, MINUTE, in_virtual_time};

/// All of it has one login and one From.
fn mail(number: usize, priority: Priority) -> Mail {
    let subject = format!("{} {number}", priority.name());
    Mail { subject, priority, user: Some("shop".into()), ..Mail::plain(number, "shop") }
}

fn is_of(priority: Priority, delivery: &Delivery) -> bool {
    delivery.request["subject"].as_str().unwrap().starts_with(priority.name())
}

async fn newsletter(quota: u64, count: usize, batch: bool, rng: &mut Rng) -> Arc<Site> {
    let bird = Bird::new([quota, 5], Windows::any_fixed(rng), rng.fork());
    with_backlog(bird, batch, (0..count).map(|number| mail(number, Bulk)).collect(), rng).await
}

/// The time from its submission until Bird has it.
async fn time_to_leave(site: &Site, mail: &Mail) -> Duration {
    let (submitted, earlier) = (site.bird.now(), site.bird.state().deliveries.len());
    assert!(verdict(site, mail, Hold).await.id().is_some());
    loop {
        let is_it = |it: &&Delivery| it.request["subject"] == mail.subject;
        if let Some(delivery) = site.bird.state().deliveries[earlier..].iter().find(is_it) {
            return delivery.at - submitted;
        }
        assert!(site.bird.now() < submitted + HOUR, "{} never left", mail.subject);
        sleep(Duration::from_millis(100)).await;
    }
}

#[test]
fn behind_5000_bulk_mails_a_reset_leaves_within_two_sends_and_the_quota_is_used() {
    let cases = [(10, false), (100, false), (10, true), (100, true)];
    for ((quota, batch), seed) in cases.into_iter().zip(0..) {
        let rng = &mut Rng::with_seed(seed);
        in_virtual_time(async {
            let site = newsletter(quota, 5000, batch, rng).await;
            let two_sends = 2 * MINUTE / quota as u32;
            let (minutes, mut longest) = (if batch { 7 } else { 30 }, Duration::ZERO);
            for number in 5000.. {
                sleep(two_sends.mul_f64(1.0 + 3.0 * rng.f64())).await;
                if site.bird.now() > minutes * MINUTE {
                    break;
                }
                // With no rule, a reset is normal mail.
                let reset = mail(number, rng.choice([Urgent, Normal]).unwrap());
                longest = longest.max(time_to_leave(&site, &reset).await);
            }
            let state = site.bird.state();
            let (offered, spent) = state.limiters[0].ended_windows();
            println!(
                "{quota} a minute, batches {batch}: {longest:.1?} at most; {spent} of {offered}"
            );
            assert!(longest <= two_sends + Duration::from_secs(2));
            assert!(spent * 100 >= offered * 99 && offered >= quota * u64::from(minutes - 2));
            assert_eq!(state.throttled, 0);
            assert!(state.deliveries.len() < 5000, "the backlog ran out");
            assert_eq!(state.deliveries.iter().any(|it| it.batched), batch);
        });
    }
}

#[test]
fn under_a_flood_of_urgent_mail_bulk_mail_gets_a_turn_in_ten() {
    // Under `refuse` no urgent mail waits, and the flood meets each window as it opens.
    for (quota, mode) in [(10, Hold), (10, Refuse), (100, Queue), (100, Refuse)] {
        let rng = &mut Rng::with_seed(quota);
        in_virtual_time(async {
            let site = newsletter(quota, 3 * quota as usize, false, rng).await;
            for number in 1000.. {
                verdict(&site, &mail(number, Urgent), mode).await;
                sleep(MINUTE / (4 * quota as u32)).await;
                if site.bird.now() > 9 * MINUTE {
                    break;
                }
            }
            let state = site.bird.state();
            let later = Vec::from_iter(state.deliveries.iter().filter(|it| it.at > 2 * MINUTE));
            let bulk = later.iter().filter(|it| is_of(Bulk, it)).count();
            let case = format!("{quota} a minute, {mode:?}: {bulk} of {}", later.len());
            assert!(later.len() as u64 >= 6 * quota && state.throttled == 0, "{case}");
            assert!((8..=21).contains(&(bulk * 100 / later.len())), "{case}");
        });
    }
}

#[test]
fn bulk_mail_is_admitted_like_any_other_but_never_spends_a_window_early() {
    let rng = &mut Rng::with_seed(1);
    in_virtual_time(async {
        let bird = Bird::new([100, 5], Windows::FROM_FIRST_REQUEST, rng.fork());
        let site = with_backlog(bird, false, vec![mail(0, Normal)], rng).await;
        sleep(Duration::from_secs(1)).await;
        let mails = Vec::from_iter((1..200).map(|number| mail(number, Bulk)));
        let verdicts = mails.iter().map(|mail| verdict(&site, mail, Hold));
        let verdicts = futures_util::future::join_all(verdicts).await;
        assert_eq!(verdicts.iter().filter(|verdict| verdict.is_250()).count(), 99);
        sleep(Duration::from_secs(29)).await;
        assert!((45..=56).contains(&site.bird.state().deliveries.len()));
        assert!(verdict(&site, &mail(200, Normal), Refuse).await.is_250());
    });
}

#[test]
fn many_from_addresses_earn_a_user_or_a_client_no_more_turns() {
    let by_user: fn(u8) -> _ = |n| (Some(format!("user {n}")), Some([10, 0, 0, 1].into()));
    let by_client: fn(u8) -> _ = |n| (None, Some([10, 0, 0, n].into()));
    for sender in [by_user, by_client] {
        let rng = &mut Rng::with_seed(2);
        let of = |n, mail| Mail { user: sender(n).0, client: sender(n).1, ..mail };
        in_virtual_time(async {
            let crowd = (0..200).map(|n| of(1, Mail::plain(n, &format!("from-{n}"))));
            let bird = Bird::new([10, 5], Windows::FROM_FIRST_REQUEST, rng.fork());
            let site = with_backlog(bird, false, crowd.collect(), rng).await;
            sleep(Duration::from_secs(30)).await;
            let before = site.bird.state().deliveries.len();
            time_to_leave(&site, &of(2, Mail::plain(200, "reset"))).await;
            assert!(site.bird.state().deliveries.len() <= before + 3);
        });
    }
}

#[test]
fn a_restart_keeps_the_order_of_priorities() {
    let rng = &mut Rng::with_seed(3);
    in_virtual_time(async {
        let site = newsletter(10, 0, false, rng).await;
        site.relay().unwrap().set_paused(true, None).unwrap();
        for number in 0..9 {
            verdict(&site, &mail(number, [Bulk, Normal, Urgent][number % 3]), Queue).await;
        }
        site.config.lock().api.concurrency = 1;
        site.restart();
        site.relay().unwrap().set_paused(false, None).unwrap();
        site.drained(HOUR).await;
        let state = site.bird.state();
        let order = state.deliveries.iter().map(|it| it.request["subject"].as_str().unwrap());
        let expected =
            "urgent 2, urgent 5, urgent 8, normal 1, normal 4, normal 7, bulk 0, bulk 3, bulk 6";
        assert_eq!(Vec::from_iter(order).join(", "), expected);
    });
}
