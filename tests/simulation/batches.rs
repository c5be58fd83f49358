//! How much sooner batches drain a backlog, at 10 sends and 5 batches a minute.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::bird::{Bird, Mood, REFUSED_DOMAIN, REFUSED_RECIPIENT};
use crate::client::Mail;
use crate::limiter::Windows;
use crate::pacing::{bulk, with_backlog};
use crate::{HOUR, MINUTE, in_virtual_time};

pub fn smallest_plan(rng: &mut Rng, mood: impl FnOnce(&mut Mood)) -> Bird {
    let bird = Bird::new([10, 5], Windows::any_fixed(rng), rng.fork());
    mood(&mut bird.state().mood);
    bird
}

/// How many times sooner than by single sends alone `mails` are drained, each good one once.
fn speed_up(mails: Vec<Mail>, rng: &mut Rng, mood: impl FnOnce(&mut Mood)) -> f64 {
    let good = mails.iter().filter(|mail| !mail.is_refused_for(&mail.visible[0])).count();
    let singly = MINUTE * mails.len() as u32 / 10;
    in_virtual_time(async {
        let site = with_backlog(smallest_plan(rng, mood), true, mails, rng).await;
        site.drained(24 * HOUR).await;
        let state = site.bird.state();
        let subjects: BTreeSet<_> =
            state.deliveries.iter().map(|d| d.request["subject"].to_string()).collect();
        assert_eq!((subjects.len(), state.deliveries.len(), state.throttled), (good, good, 0));
        singly.div_duration_f64(state.deliveries.last().unwrap().at)
    })
}

#[test]
fn a_long_clean_backlog_drains_45_times_sooner() {
    for seed in 0..3 {
        let times = speed_up(bulk(10_000), &mut Rng::with_seed(seed), |_| {});
        println!("10,000 clean messages: {times:.1} times");
        assert!(times >= 45.0);
    }
}

#[test]
fn two_thousand_with_one_bad_recipient_drain_20_times_sooner() {
    for named in [false, true] {
        let times = [0, 15, 333, 777, 1000, 1490, 1850, 1950, 1999].map(|bad| {
            let mut mails = bulk(2000);
            mails[bad].visible = vec![format!("{REFUSED_RECIPIENT}{bad}@mail.org")];
            speed_up(mails, &mut Rng::with_seed(bad as u64), |mood| mood.names_item = named)
        });
        println!("2,000 with one bad, item named: {named}: {times:.1?} times");
        assert!(times.iter().all(|times| *times >= 20.0));
    }
}

#[test]
fn with_many_bad_recipients_batches_are_still_no_slower_than_single_sends() {
    for (every, named) in [(3, true), (3, false), (20, true), (20, false)] {
        let mut mails = bulk(600);
        for mail in mails.iter_mut().step_by(every) {
            mail.visible[0].insert_str(0, REFUSED_RECIPIENT);
        }
        let times = speed_up(mails, &mut Rng::with_seed(1), |mood| mood.names_item = named);
        println!("one bad in {every}, item named: {named}: {times:.1} times");
        // Single sends themselves lose a second or two between windows.
        assert!(times >= 0.95);
    }
}

#[test]
fn an_unverified_sender_does_not_spoil_the_others_batches() {
    for named in [false, true] {
        let mut mails = bulk(2100);
        for mail in mails.iter_mut().step_by(21) {
            mail.from = format!("new{REFUSED_DOMAIN}");
        }
        let times = speed_up(mails, &mut Rng::with_seed(5), |mood| mood.names_item = named);
        println!("beside an unverified sender, item named: {named}: {times:.1} times");
        assert!(times >= 15.0);
    }
}

#[test]
fn without_the_endpoint_the_backlog_goes_singly() {
    let times = speed_up(bulk(300), &mut Rng::with_seed(2), |mood| mood.no_batches = true);
    assert!((0.95..1.1).contains(&times), "{times}");
}

#[test]
fn no_batch_is_spent_on_a_few_that_single_sends_clear_as_soon() {
    let rng = &mut Rng::with_seed(3);
    in_virtual_time(async {
        let site = with_backlog(smallest_plan(rng, |_| {}), true, bulk(12), rng).await;
        site.drained(HOUR).await;
        assert_eq!(site.bird.state().requests, [12, 0]);
    });
}

#[test]
fn a_batch_is_shared_among_the_flows() {
    let rng = &mut Rng::with_seed(4);
    let mut mails = bulk(2000);
    mails.extend((2000..2060).map(|number| Mail::plain(number, "small")));
    in_virtual_time(async {
        let site = with_backlog(smallest_plan(rng, |_| {}), true, mails, rng).await;
        let queued = site.bird.state().deliveries.len();
        site.drained(HOUR).await;
        let state = site.bird.state();
        let small = |d: &crate::bird::Delivery| d.request["from"]["email"] == "small@verified.org";
        // One batch may have been on its way. The next two are half the small flow's.
        assert!(state.deliveries.iter().rposition(small).unwrap() < queued + 320);
    });
}
