//! One seed's story: a site, its clients, and what goes wrong around them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bird_relay::config::{Config, OnExhausted};
use bird_relay::engine::Action;
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::bird::{Bird, Mishap, Mood};
use crate::client::{self, Mail, Try};
use crate::limiter::Windows;
use crate::office::{Office, Trouble};
use crate::site::{Site, config_with};
use crate::{HOUR, MINUTE, any_span};

pub struct Story {
    pub site: Arc<Site>,
    /// Each mail, with the tries of each client that sent it. Two clients make twins.
    pub mails: Vec<(Mail, Vec<Vec<Try>>)>,
    pub clock_jumped: bool,
}

/// Returns once the clients are done and all is well again.
pub async fn unfold(seed: u64) -> Story {
    let rng = &mut Rng::with_seed(seed);
    let bird = Bird::new([rng.u64(1..15), rng.u64(1..4)], Windows::any(rng), rng.fork());
    bird.state().mood = any_mood(rng);
    let site = Site::start(bird, any_config(rng), rng.fork());
    site.eu.state().mood = any_mood(rng);
    let span = MINUTE + any_span(rng, HOUR);
    let mails: Vec<_> = (0..rng.usize(1..50)).map(|number| Mail::any(number, rng)).collect();
    let mut clients = Vec::new();
    for mail in &mails {
        let start = any_span(rng, span);
        let twins = (0..if rng.u8(..8) == 0 { 2 } else { 1 }).map(|_| {
            let modes =
                [OnExhausted::Hold, OnExhausted::Hold, OnExhausted::Queue, OnExhausted::Refuse];
            let start = start + any_span(rng, 10 * MINUTE);
            let client =
                client::run(site.clone(), mail.clone(), rng.choice(modes).unwrap(), rng.fork());
            tokio::spawn(async move {
                sleep(start).await;
                client.await
            })
        });
        clients.push(twins.collect::<Vec<_>>());
    }
    let clock_jumps = rng.u8(..6) == 0;
    let mut troubles = JoinSet::new();
    for bird in [&site.bird, &site.eu] {
        troubles.spawn(trouble_bird(bird.clone(), span, rng.fork()));
    }
    troubles.spawn(trouble_office(site.office.clone(), span, rng.fork()));
    troubles.spawn(trouble_relay(site.clone(), span, clock_jumps, rng.fork()));
    troubles.join_all().await;
    let mut told = Vec::new();
    for (mail, twins) in mails.into_iter().zip(clients) {
        told.push((mail, futures_util::future::try_join_all(twins).await.unwrap()));
    }
    Story { site, mails: told, clock_jumped: clock_jumps }
}

fn any_config(rng: &mut Rng) -> Config {
    let mut rules = String::new();
    for _ in 0..rng.choice([0, 0, 1, 2]).unwrap() {
        let (messages, per) = (rng.u8(1..10), rng.choice(["client", "user", "from", "recipient"]));
        let (per, over) =
            (per.unwrap(), rng.choice(["quarantine", "quarantine", "defer"]).unwrap());
        rules += &format!(
            "[[rule]]\nlimit = {{ per = '{per}', messages = {messages}, every = '1h', over = '{over}' }}\n"
        );
    }
    if rng.u8(..4) == 0 {
        rules += "[[rule]]\nwhen.to = '*-1@*'\npriority = 'bulk'\n";
    }
    let (batch, rate) =
        (rng.bool(), rng.choice(["", "rate = { messages = 5, every = '1m' }"]).unwrap());
    rules += &format!(
        "[[rule]]\nwhen.to = '*@eu.org'\nupstream = 'eu'\n\
         [[rule]]\nwhen.to = '*@office.org'\nupstream = 'office'\n\
         [[upstream]]\nname = 'eu'\nkind = 'bird'\nbatch = {batch}\n\
         [[upstream]]\nname = 'office'\nkind = 'smtp'\nurl = 'smtp://office.org'\n{rate}"
    );
    let mut config = config_with(&rules);
    config.api.batch = rng.bool();
    config.api.verdict_wait = Duration::from_secs(rng.choice([0, 2, 2]).unwrap());
    config.api.concurrency = rng.choice([1, 4, 32]).unwrap();
    config.api.quota_reserve = rng.choice([0, 0, 0, 2]).unwrap();
    config.spool.max_messages = rng.choice([10, 1000, 1000, 1000]).unwrap();
    config.spool.expire_after = rng.choice([1, 120, 120, 120]).unwrap() * HOUR;
    config.spool.keep_failed = 10_000 * HOUR;
    config
}

fn any_mood(rng: &mut Rng) -> Mood {
    Mood {
        latency: any_span(rng, Duration::from_secs(10)),
        names_item: rng.bool(),
        names_recipient: rng.bool(),
        no_reads: rng.u8(..5) == 0,
        ..Mood::default()
    }
}

async fn trouble_office(office: Office, span: Duration, mut rng: Rng) {
    use Trouble::*;
    for _ in 0..rng.u8(..6) {
        let trouble = rng.choice([Down, RefusesLogin, Defers, Defers, LosesReply, LosesMessage]);
        office.state().trouble = trouble.zip(rng.choice([0.3, 0.3, 1.0]));
        sleep(any_span(&mut rng, span).max(span.mul_f64(rng.f64() / 4.0))).await;
    }
    office.state().trouble = None;
}

async fn trouble_bird(bird: Bird, span: Duration, mut rng: Rng) {
    let calm = bird.state().mood.clone();
    for _ in 0..rng.u8(..8) {
        let mishaps = [
            Mishap::Unreachable,
            Mishap::Swallowed,
            Mishap::ReplyLost,
            Mishap::ReplyLost,
            Mishap::Garbled,
            Mishap::Slow,
            Mishap::Abuse,
            Mishap::Cap,
            Mishap::Status(429, "E04010"),
            Mishap::NoPool,
            Mishap::Foreign(400),
            Mishap::Foreign(403),
            Mishap::Status(401, ""),
            Mishap::Status(402, ""),
            Mishap::Status(500, ""),
            Mishap::Status(503, "E01033"),
        ];
        let mut any_mishap = |chance| (rng.choice(mishaps).unwrap(), chance);
        let (flaky, total) = (vec![any_mishap(0.3), any_mishap(0.3)], vec![any_mishap(1.0)]);
        let mut lasts = any_span(&mut rng, span).max(span.mul_f64(rng.f64() / 4.0));
        {
            let state = &mut *bird.state();
            state.mood = calm.clone();
            match rng.u8(..13) {
                0..4 => state.mood.mishaps = flaky,
                4 => state.mood.mishaps = total,
                5 | 6 => (state.mood.mishaps, lasts) = (total, HOUR.mul_f64(5.0 * rng.f64())),
                7 => state.mood.no_headers = true,
                8 => state.mood.no_batches = true,
                9 => state.limiters[rng.usize(..2)].quota = rng.u64(..30),
                10 => state.forget_keys(),
                11 => (state.mood.reads_down, lasts) = (true, HOUR.mul_f64(5.0 * rng.f64())),
                // A rival.
                _ => (0..rng.u8(..20)).for_each(|_| _ = state.limiters[0].spend(bird.now())),
            }
        }
        sleep(lasts).await;
    }
    let mut state = bird.state();
    state.mood = calm;
    state.limiters.iter_mut().for_each(|limiter| limiter.quota = limiter.quota.max(1));
}

async fn trouble_relay(site: Arc<Site>, span: Duration, clock_jumps: bool, mut rng: Rng) {
    for _ in 0..rng.u8(..8) {
        sleep(any_span(&mut rng, span)).await;
        let relay = site.relay().unwrap();
        match rng.u8(..11) {
            0 | 1 if clock_jumps => {
                site.skew.store(rng.i64(-240..240) * 3_600_000, Ordering::SeqCst);
                continue;
            }
            2 => {
                let only = rng
                    .choice([None, relay.config.load().routes().nth(rng.clone().usize(..3))])
                    .unwrap();
                for paused in [true, false] {
                    relay
                        .set_paused(paused, only.as_ref())
                        .and_then(|()| relay.flush(None))
                        .unwrap();
                    relay.sync().await.unwrap();
                    sleep(any_span(&mut rng, HOUR)).await;
                }
                continue;
            }
            8.. => {
                let actions =
                    [Action::Quarantine, Action::Quarantine, Action::Release, Action::Retry];
                // A retry of failed mail may send it twice, which is the operator's choice.
                site.change(rng.choice(actions).unwrap(), |it| !it.has_failed() && rng.bool());
                continue;
            }
            3..6 => {
                site.disk.cut_power(Some(rng.fork()));
                let _ = tokio::time::timeout(10 * MINUTE, relay.halted()).await;
            }
            _ => {}
        }
        site.kill();
        // With its wall clock wrong, a relay cannot know for how long it was down.
        let long = !clock_jumps && rng.u8(..5) == 0;
        sleep(if long { HOUR.mul_f64(6.0 * rng.f64()) } else { any_span(&mut rng, MINUTE) }).await;
        site.config.lock().api.batch ^= rng.u8(..4) == 0;
        site.restart();
    }
}
