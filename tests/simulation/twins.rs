//! Two clients that send the same bytes at the same moment.

use std::time::Duration;

use bird_relay::admission::Verdict;
use bird_relay::config::{Config, OnExhausted};
use fastrand::Rng;
use tokio::time::sleep;

use crate::bird::Bird;
use crate::client::{Identity, Mail, submit};
use crate::limiter::Windows;
use crate::pacing::{bulk_site, verdict};
use crate::site::Site;
use crate::{HOUR, in_virtual_time};

#[test]
fn twins_that_meet_a_429_together_share_no_receipt() {
    in_virtual_time(async {
        let rng = &mut Rng::with_seed(1);
        let bird = Bird::new([5, 5], Windows::any_fixed(rng), rng.fork());
        let site = Site::start(bird, Config::default(), rng.fork());
        verdict(&site, &Mail::plain(0, "other"), OnExhausted::Hold).await;
        // A rival spends the rest, unseen.
        while site.bird.state().limiters[0].spend(site.bird.now()) {}
        let mail = Mail::plain(1, "app");
        let send = || verdict(&site, &mail, OnExhausted::Hold);
        let second = async {
            sleep(Duration::from_millis(60)).await;
            send().await
        };
        let told: [Verdict; 2] = tokio::join!(send(), second).into();
        assert_eq!(told.iter().filter(|verdict| verdict.is_250()).count(), 1, "{told:?}");
        assert!(matches!(send().await, Verdict::Absorbed { .. }));
        site.drained(HOUR).await;
        assert_eq!(site.bird.state().deliveries.len(), 3);
    });
}

#[test]
fn keyed_twins_in_a_commit_that_is_cut_short_make_one_mail() {
    for seed in 0..20 {
        in_virtual_time(async {
            let rng = &mut Rng::with_seed(seed);
            let site = bulk_site(5, 0, rng).await;
            let mail = Mail { identity: Identity::Key, ..Mail::plain(1, "app") };
            let send = || submit(&site, &mail, OnExhausted::Hold);
            site.disk.cut_power(Some(rng.fork()));
            tokio::join!(send(), send());
            site.restart();
            assert!(verdict(&site, &mail, OnExhausted::Hold).await.is_250());
            site.drained(HOUR).await;
            assert_eq!(site.bird.state().deliveries.len(), 1, "seed {seed}");
        });
    }
}
