//! Bird fails for one message or one endpoint, and works for everything else.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bird_relay::config::{Config, OnExhausted};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::batches::smallest_plan;
use crate::bird::{Delivery, Mishap};
use crate::client::{Mail, submit};
use crate::pacing::{bulk, with_backlog};
use crate::site::Site;
use crate::{HOUR, MINUTE, in_virtual_time};

const POISONED: &str = "poison@mail.org";
pub const ANY_BATCH: &str = r#"{"messages""#;

/// `count` messages of one flow, of which those at `poisoned` are to [`POISONED`].
async fn site(
    batch: bool,
    count: u64,
    poisoned: &[usize],
    poison: (&'static str, Mishap),
) -> Arc<Site> {
    let (rng, mut mails) = (&mut Rng::with_seed(1), bulk(count));
    poisoned.iter().for_each(|index| mails[*index].visible = vec![POISONED.into()]);
    with_backlog(smallest_plan(rng, |mood| mood.poisoned = Some(poison)), batch, mails, rng).await
}

/// How many messages Bird has, none of them twice.
pub fn arrived(site: &Site) -> usize {
    let deliveries = &site.bird.state().deliveries;
    let subjects: BTreeSet<_> = deliveries.iter().map(|d| d.request["subject"].as_str()).collect();
    assert_eq!(subjects.len(), deliveries.len());
    subjects.len()
}

/// A message every five minutes, as on any site. Gives how many.
async fn trickle(site: &Site, span: Duration) -> usize {
    let count = span.div_duration_f64(5 * MINUTE) as usize;
    for number in 0..count {
        submit(site, &Mail::plain(100_000 + number, "app"), OnExhausted::Queue).await.unwrap();
        sleep(5 * MINUTE).await;
    }
    count
}

#[test]
fn a_message_that_always_gets_the_same_answer_holds_up_no_other() {
    for mishap in [Mishap::Foreign(403), Mishap::Status(403, ""), Mishap::Status(500, "")] {
        in_virtual_time(async {
            let site = site(false, 200, &[0, 1, 50], (POISONED, mishap)).await;
            sleep(26 * MINUTE).await;
            assert_eq!(arrived(&site), 197, "{mishap:?}");
            site.bird.state().mood.poisoned = None;
            site.drained(HOUR).await;
            assert_eq!(arrived(&site), 200);
        });
    }
}

#[test]
fn a_batch_endpoint_that_fails_stops_no_single_send_and_holds_little_mail() {
    for (mishap, held) in [(Mishap::Foreign(502), 200), (Mishap::Status(402, ""), 0)] {
        in_virtual_time(async {
            let site = site(true, 600, &[], (ANY_BATCH, mishap)).await;
            sleep(65 * MINUTE).await;
            assert_eq!(arrived(&site), 600 - held, "{mishap:?}");
            let more = trickle(&site, 5 * HOUR).await;
            assert_eq!(arrived(&site), 600 + more, "{mishap:?}");
        });
    }
}

#[test]
fn a_batch_that_one_item_spoils_with_a_500_is_broken_up_in_the_end() {
    in_virtual_time(async {
        let site = site(true, 1000, &[500], (POISONED, Mishap::Status(500, ""))).await;
        let more = trickle(&site, 2 * HOUR).await;
        assert_eq!(arrived(&site), 900 + more);
        sleep(HOUR).await;
        site.bird.state().mood.no_reads = true;
        for number in 0..36 {
            submit(&site, &Mail::plain(number + 5000, "app"), OnExhausted::Queue).await.unwrap();
            sleep(5 * MINUTE).await;
        }
        assert_eq!(arrived(&site), 999 + more + 36);
    });
}

#[test]
fn a_proxys_refusal_does_not_settle_a_lost_reply() {
    for (batch, status) in [(false, 400), (false, 422), (true, 400), (true, 413)] {
        in_virtual_time(async {
            let text = if batch { ANY_BATCH } else { POISONED };
            let site = site(batch, 300, &[20], (text, Mishap::Garbled)).await;
            sleep(5 * MINUTE).await;
            site.bird.state().mood.poisoned = Some((text, Mishap::Foreign(status)));
            sleep(HOUR).await;
            site.bird.state().mood.poisoned = None;
            site.drained(HOUR).await;
            assert_eq!((arrived(&site), site.spooled().len()), (300, 0));
        });
    }
}

#[test]
fn a_lone_message_that_is_always_denied_does_not_shut_a_refusing_listener() {
    in_virtual_time(async {
        let site = site(false, 1, &[0], (POISONED, Mishap::Status(403, ""))).await;
        sleep(HOUR).await;
        let mut taken = Vec::new();
        for number in 0..60 {
            let this = submit(&site, &Mail::plain(number + 1, "app"), OnExhausted::Refuse).await;
            taken.push(this.unwrap().verdict.unwrap().is_250());
            sleep(Duration::from_secs(10)).await;
        }
        assert!(taken[13..].iter().all(|taken| *taken), "{taken:?}");
        assert_eq!(arrived(&site), taken.iter().filter(|taken| **taken).count());
    });
}

#[test]
fn a_message_that_is_always_denied_holds_up_no_open_batch() {
    in_virtual_time(async {
        let site = site(true, 100, &[], (ANY_BATCH, Mishap::Foreign(502))).await;
        sleep(20 * MINUTE).await;
        assert!(arrived(&site) < 100);
        site.bird.state().mood.poisoned = Some((POISONED, Mishap::Status(403, "")));
        let mail = Mail { visible: vec![POISONED.into()], ..Mail::plain(1000, "app") };
        submit(&site, &mail, OnExhausted::Queue).await.unwrap();
        sleep(HOUR).await;
        assert_eq!(arrived(&site), 100);
    });
}

#[test]
fn a_proxy_that_refuses_everything_for_a_while_fails_no_mail() {
    for (batch, status) in [(false, 400), (true, 400), (false, 422)] {
        in_virtual_time(async {
            let site = site(batch, 200, &[], ("subject", Mishap::Foreign(status))).await;
            sleep(HOUR).await;
            site.bird.state().mood.poisoned = None;
            site.drained(HOUR).await;
            assert_eq!(arrived(&site), 200);
        });
    }
}

#[test]
fn a_proxy_that_refuses_one_message_holds_up_none_of_its_batch() {
    in_virtual_time(async {
        let site = site(true, 100, &[50], (POISONED, Mishap::Foreign(400))).await;
        sleep(15 * MINUTE).await;
        assert_eq!(arrived(&site), 99);
    });
}

#[test]
fn a_long_outage_does_not_use_up_the_look_ups() {
    in_virtual_time(async {
        let site = site(false, 1, &[0], (POISONED, Mishap::Garbled)).await;
        sleep(MINUTE).await;
        site.bird.state().mood.poisoned = None;
        site.bird.state().mood.mishaps = vec![(Mishap::Unreachable, 1.0)];
        sleep(6 * HOUR).await;
        site.bird.state().mood.mishaps.clear();
        site.drained(HOUR).await;
        assert_eq!(arrived(&site), 1);
    });
}

#[test]
fn one_member_in_birds_list_does_not_vouch_for_its_batch() {
    in_virtual_time(async {
        let site = site(true, 100, &[], (ANY_BATCH, Mishap::Foreign(502))).await;
        sleep(20 * MINUTE).await;
        // As after the index has fallen back to before this one was sent.
        let (first, subject, to) = site.spooled().remove(0);
        assert!(first.batch().is_some());
        let request = json!({"metadata": {"queue_id": first.message.to_string(), "part": first.part}, "subject": subject, "to": [{"email": to[0]}]});
        let earlier = Delivery { at: site.bird.now(), key: "lost".into(), batched: false, request };
        site.bird.state().deliveries.push(earlier);
        site.kill();
        sleep(4 * HOUR).await;
        site.bird.state().mood.poisoned = None;
        site.restart();
        site.drained(HOUR).await;
        assert_eq!(arrived(&site), 100);
    });
}

#[test]
fn look_ups_that_fail_for_half_an_hour_stop_no_send_and_double_nothing() {
    for batch in [false, true] {
        in_virtual_time(async {
            let site = site(batch, 200, &[], ("subject", Mishap::Garbled)).await;
            sleep(5 * MINUTE).await;
            site.kill();
            sleep(4 * HOUR).await;
            site.bird.state().mood.poisoned = None;
            site.bird.state().mood.reads_down = true;
            site.restart();
            sleep(30 * MINUTE).await;
            assert_eq!(arrived(&site), 200);
            assert!(!site.spooled().is_empty());
            site.bird.state().mood.reads_down = false;
            site.drained(HOUR).await;
            assert_eq!(arrived(&site), 200);
        });
    }
}

#[test]
fn a_request_that_runs_past_its_lock_but_within_the_timeout_is_not_doubled() {
    for (batch, text) in [(false, POISONED), (true, ANY_BATCH)] {
        in_virtual_time(async {
            let rng = &mut Rng::with_seed(1);
            let bird = smallest_plan(rng, |mood| {
                (mood.poisoned, mood.slow) = (Some((text, Mishap::Slow)), Some(MINUTE * 11 / 12));
                mood.no_reads = true;
            });
            let mut config = Config::default();
            (config.api.batch, config.api.timeout) = (batch, MINUTE);
            config.api.verdict_wait = Duration::ZERO;
            let site = Site::start(bird, config, rng.fork());
            for mut mail in bulk(100) {
                mail.visible = vec![POISONED.into()];
                submit(&site, &mail, OnExhausted::Queue).await.unwrap();
            }
            sleep(10 * MINUTE).await;
            site.bird.state().mood.poisoned = None;
            site.drained(HOUR).await;
            assert_eq!(arrived(&site), 100);
        });
    }
}

#[test]
fn postponed_mail_spends_a_tenth_of_the_quota_and_all_goes_when_bird_takes_it() {
    for (batch, mishap) in [(false, Mishap::NoPool), (true, Mishap::NoPool), (true, Mishap::Cap)] {
        in_virtual_time(async {
            let site = site(batch, 2000, &Vec::from_iter(0..2000), (POISONED, mishap)).await;
            sleep(5 * HOUR).await;
            site.restart();
            sleep(5 * MINUTE).await;
            let before = site.bird.state().requests;
            // Half of the quota, from the same sender.
            for number in 0..300 {
                let mail = Mail::plain(100_000 + number, "bulk");
                let this = submit(&site, &mail, OnExhausted::Refuse).await.unwrap();
                assert!(this.verdict.unwrap().is_250(), "{mishap:?}: {number}");
                sleep(MINUTE / 5).await;
            }
            let after = site.bird.state().requests;
            assert_eq!((arrived(&site), after[1]), (300, before[1]));
            let retries = after[0] - before[0] - 300;
            assert!((30..=62).contains(&retries), "{retries}");
            site.bird.state().mood.poisoned = None;
            site.drained(4 * HOUR).await;
            assert_eq!(arrived(&site), 2300);
        });
    }
}
