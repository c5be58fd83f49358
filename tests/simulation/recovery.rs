//! What a restart, an operator or a lost index does to mail that may have been sent.

use std::time::Duration;

use bird_relay::config::OnExhausted;
use bird_relay::engine::Action;
use bird_relay::queue::{Cause, Guard, Request, recover};
use fastrand::Rng;
use tokio::time::sleep;

use crate::batches::smallest_plan;
use crate::bird::{EPOCH, Mishap};
use crate::client::{Mail, submit};
use crate::pacing::{bulk, with_backlog};
use crate::poison_messages::{ANY_BATCH, arrived};
use crate::site::Site;
use crate::{HOUR, MINUTE, any_span, in_virtual_time};

fn requests(site: &Site) -> Vec<Request> {
    site.spooled().into_iter().map(|(request, ..)| request).collect()
}

#[test]
fn after_a_lost_index_unsent_mail_goes_and_whatever_may_have_gone_is_parked() {
    let mut parked_in_all = 0;
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        in_virtual_time(async {
            let bird = smallest_plan(rng, |mood| mood.mishaps = vec![(Mishap::ReplyLost, 0.3)]);
            let site = with_backlog(bird, rng.bool(), bulk(250), rng).await;
            sleep(any_span(rng, 10 * MINUTE)).await;
            site.kill();
            site.disk.lose_index();
            let wall = EPOCH + site.bird.now().as_millis() as u64;
            let found = recover(&*site.disk, wall, |_| {}).unwrap();
            site.bird.state().mood.mishaps.clear();
            sleep(2 * MINUTE).await;
            site.restart();
            site.drained(HOUR).await;
            let parked = requests(&site);
            assert!(parked.iter().all(|it| it.failure().unwrap().cause == Cause::Parked));
            assert_eq!(parked.len() as u64, found.parked, "seed {seed}");
            assert!(arrived(&site) + parked.len() >= 250, "seed {seed}");
            site.change(Action::Retry, |_| true);
            site.drained(HOUR).await;
            assert_eq!(arrived(&site), 250, "seed {seed}");
            parked_in_all += parked.len();
        });
    }
    assert!(parked_in_all > 0);
}

#[test]
fn nothing_cuts_short_the_wait_for_birds_list_after_a_batch_was_broken_up() {
    let hurry_ups: [fn(&Site); 4] = [
        Site::restart,
        |site| site.relay().unwrap().flush(None).unwrap(),
        |site| _ = site.change(Action::Retry, |_| true),
        |site| {
            site.change(Action::Quarantine, |it| it.ambiguity().is_some());
            site.change(Action::Release, |_| true);
        },
    ];
    for hurry_up in hurry_ups {
        let rng = &mut Rng::with_seed(1);
        in_virtual_time(async {
            let swallowed = Some((ANY_BATCH, Mishap::Swallowed));
            let bird = smallest_plan(rng, |mood| mood.poisoned = swallowed);
            let site = with_backlog(bird, true, bulk(60), rng).await;
            let is_broken_up =
                |it: &Request| it.ambiguity().is_some_and(|it| it.guard == Guard::LookUp(None));
            let mut others = 0;
            while !requests(&site).iter().any(is_broken_up) {
                assert!(site.bird.now() < 24 * HOUR);
                submit(&site, &Mail::plain(1000 + others, "app"), OnExhausted::Queue).await;
                others += 1;
                sleep(MINUTE).await;
            }
            let members = || {
                let broken_up = requests(&site).into_iter().filter(is_broken_up);
                Vec::from_iter(broken_up.map(|it| (it.id(), it.last_attempt)))
            };
            let at_first = members();
            for _ in 0..8 {
                hurry_up(&site);
                sleep(MINUTE - Duration::from_secs(1)).await;
                assert_eq!(members(), at_first);
            }
            site.bird.state().mood.poisoned = None;
            site.drained(24 * HOUR).await;
            assert_eq!(arrived(&site), 60 + others);
        });
    }
}
