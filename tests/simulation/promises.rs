//! Checks the relay's promises at the end of each seed's story.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use bird_relay::admission::Verdict;
use bird_relay::engine::{Action, Effect};
use bird_relay::queue::{Cause, Request};
use bird_relay::spool::Store;
use tokio::time::sleep;

use crate::bird::{Bird, Delivery, addresses};
use crate::chaos::{Story, unfold};
use crate::client::{Identity, Mail, Try};
use crate::office::{LATENCY, Taken};
use crate::{HOUR, MINUTE, in_virtual_time};

/// Requests that were in quarantine at the end of their stories.
static QUARANTINED: AtomicU64 = AtomicU64::new(0);
/// Logged duplicates at the SMTP host, counted at each of a story's two audits.
static REPEATED_BY_SMTP: AtomicU64 = AtomicU64::new(0);

/// How often one recipient is to get one mail.
#[derive(Debug)]
struct Due {
    at_least: usize,
    at_most: usize,
}

impl Due {
    fn of(mail: &Mail, clients: &[Vec<Try>], clock_jumped: bool) -> Self {
        let tries = || clients.iter().flatten();
        let count = |test: fn(&Try) -> bool| tries().filter(|this| test(this)).count();
        let told_250 = count(|t| t.heard && t.verdict.as_ref().is_some_and(Verdict::is_250));
        let told_kept = count(|t| matches!(t.verdict, Some(Verdict::Held { .. })));
        let maybe_kept = count(|t| {
            matches!(t.verdict, None | Some(Verdict::Accepted { .. } | Verdict::Held { .. }))
        });
        // SMTP itself cannot help these: the client retries what was acknowledged.
        let missed_250 = count(|t| !t.heard && t.verdict.as_ref().is_none_or(Verdict::is_250));
        let times = || tries().map(|this| this.at);
        let span = times().max().unwrap_or_default() - times().min().unwrap_or_default();
        let (at_least, at_most) = match mail.identity {
            Identity::Key if span < 3 * HOUR - MINUTE && !clock_jumped => (told_250.min(1), 1),
            Identity::Key => (told_250.min(1), maybe_kept),
            Identity::None if span >= 15 * MINUTE || clock_jumped => (told_250, maybe_kept),
            _ => (told_250, clients.len() + missed_250),
        };
        Self { at_least: at_least.max(told_kept.min(1)), at_most: at_most.min(maybe_kept) }
    }
}

/// Deliveries by subject and recipient, each as its queue id and whether the relay had no way to
/// know that it had arrived.
type Received = BTreeMap<(String, String), Vec<(String, bool)>>;

/// Also checks that each went to its own recipients, and exposed no blind one.
fn received(story: &Story) -> Received {
    let mut received = Received::new();
    at_bird(story, &story.site.bird, "@mail.org", &mut received);
    at_bird(story, &story.site.eu, "@eu.org", &mut received);
    at_the_office(story, &mut received);
    received
}

fn at_the_office(story: &Story, received: &mut Received) {
    let site = &story.site;
    for Taken { at, text, recipients, is_reply_lost } in &site.office.state().taken {
        let is_it = |mail: &Mail| text.ends_with(&format!("\r\n\r\n{}\r\n", mail.text()));
        let (mail, _) = story.mails.iter().find(|(mail, _)| is_it(mail)).unwrap();
        assert!(!mail.blind.iter().any(|blind| text.contains(blind)), "exposed: {text}");
        let id = &text.split_once(" id ").unwrap().1[..26];
        // The reply is on its way for a while, and its commit too.
        let was_killed =
            site.kills.lock().iter().any(|kill| (*at..*at + 2 * LATENCY).contains(kill));
        for recipient in recipients {
            let is_own = mail.recipients().any(|own| own == recipient);
            assert!(
                is_own && recipient.ends_with("@office.org"),
                "misdelivered to {recipient}: {text}"
            );
            let copies = received.entry((mail.subject.clone(), recipient.clone())).or_default();
            let repeats = copies.iter().filter(|(other, _)| other == id).count();
            let warnings = site.warnings.lock().iter().filter(|other| *other == id).count();
            assert!(repeats <= warnings, "sent twice with no word: {text}");
            REPEATED_BY_SMTP.fetch_add(u64::from(repeats > 0), Ordering::Relaxed);
            copies.push((id.into(), *is_reply_lost || was_killed));
        }
    }
}

fn at_bird(story: &Story, bird: &Bird, domain: &str, received: &mut Received) {
    let state = bird.state();
    assert_eq!(state.conflicts, 0, "a key was used for two different bodies");
    for Delivery { request, key, .. } in &state.deliveries {
        let (mail, _) = story.mails.iter().find(|(m, _)| request["subject"] == m.subject).unwrap();
        assert_eq!(request["text"].as_str().unwrap().trim_end(), mail.text());
        let all = ["to", "cc", "bcc"].map(|field| addresses(request, field));
        for shown in all[..2].concat() {
            let alone = all.concat().len() == 1;
            assert!(alone || !mail.blind.iter().any(|a| a == shown), "{shown} exposed: {request}");
        }
        for recipient in all.concat() {
            assert!(mail.recipients().any(|a| a == recipient), "misdelivered: {request}");
            assert!(recipient.ends_with(domain), "through the wrong account: {request}");
            let copies = received.entry((mail.subject.clone(), recipient.into())).or_default();
            let id = request["metadata"]["queue_id"].as_str().unwrap();
            copies.push((id.into(), state.unknowable.contains(key)));
        }
    }
}

/// Every kept message was sent or is a visible failure, and none went twice.
fn check_after_drain(story: &Story) {
    let (received, spooled) = (received(story), story.site.spooled());
    let expire_after = story.site.config.lock().spool.expire_after;
    for (mail, clients) in &story.mails {
        let due = Due::of(mail, clients, story.clock_jumped);
        for recipient in mail.recipients() {
            let failed: Vec<&Request> = (spooled.iter())
                .filter(|(_, subject, to)| *subject == mail.subject && to.contains(recipient))
                .map(|(request, ..)| request)
                .collect();
            let copies = received.get(&(mail.subject.clone(), recipient.clone()));
            let copies = copies.map_or(&[][..], Vec::as_slice);
            let case =
                || format!("{recipient}: {due:?}\n{mail:?}\n{clients:#?}\n{copies:?}\n{failed:#?}");
            for (index, (id, was_unknowable)) in copies.iter().enumerate() {
                let again = copies[index + 1..].iter().any(|(other, _)| other == id);
                assert!(!again || *was_unknowable, "sent twice to {}", case());
            }
            for request in &failed {
                let failure = request.failure().unwrap();
                let justified = match failure.cause {
                    Cause::Refused(_) => mail.is_refused_for(recipient),
                    Cause::Expired => failure.at.running.since(request.queued) >= expire_after,
                    Cause::Parked => failure.at.running.since(Default::default()) >= expire_after,
                    Cause::Damaged => false,
                };
                assert!(justified, "failed for no reason for {}", case());
            }
            let ids: BTreeSet<String> = copies.iter().map(|(id, _)| id.clone()).collect();
            let lapsed = failed.iter().filter(|r| ids.contains(&r.message.to_string())).count();
            let at_least = match mail.is_refused_for(recipient) {
                true => due.at_least.min(1),
                false => due.at_least,
            };
            assert!(ids.len() + failed.len() - lapsed >= at_least, "lost for {}", case());
            assert!(ids.len() <= due.at_most + lapsed, "kept twice for {}", case());
        }
        for this in clients.iter().flatten() {
            let refused = matches!(this.verdict, Some(Verdict::Refused(..)));
            assert!(
                !refused || mail.recipients().all(|to| mail.is_refused_for(to)),
                "554 for {mail:?}"
            );
        }
    }
}

/// Quarantined mail stays however long it waits, and leaves only when it is released.
async fn check_quarantine(story: &Story) {
    let site = &story.site;
    let quarantined = || {
        let all = site.spooled().into_iter().filter(|(request, ..)| request.is_quarantined());
        Vec::from_iter(all.map(|(request, ..)| request.id()))
    };
    let deliveries = || {
        let at_birds = [&site.bird, &site.eu].map(|bird| bird.state().deliveries.len());
        (at_birds, site.office.state().taken.len())
    };
    let (before, sent) = (quarantined(), deliveries());
    if before.is_empty() {
        return;
    }
    QUARANTINED.fetch_add(before.len() as u64, Ordering::Relaxed);
    site.restart();
    sleep(2 * HOUR).await;
    assert_eq!((quarantined(), deliveries()), (before, sent));
    site.change(Action::Release, |_| true);
    site.drained(24 * HOUR).await;
    assert_eq!(quarantined(), []);
}

/// Once the cause is gone, the operator's retry sends every failure, and the disk is empty again.
async fn check_retry(story: &Story) {
    let site = &story.site;
    [&site.bird, &site.eu].iter().for_each(|bird| bird.state().mood.lenient = true);
    site.office.state().lenient = true;
    site.config.lock().spool.expire_after = 1000 * HOUR;
    site.restart();
    let failed = site.spooled();
    let retried = site.change(Action::Retry, |_| true);
    assert!(retried.iter().all(|effect| matches!(effect, Effect::Done(_))));
    site.drained(24 * HOUR).await;
    let received = received(story);
    for (request, subject, recipients) in failed {
        for recipient in recipients {
            let copies = &received[&(subject.clone(), recipient)];
            assert!(
                copies.iter().any(|(id, _)| id.contains(&request.message.to_string())),
                "{request:?}"
            );
        }
    }
    sleep(20 * MINUTE).await;
    assert_eq!(site.spooled(), []);
    // Receipts that lapse still make a small commit now and then.
    let deadline = site.bird.now() + HOUR;
    while !site.disk.segments().unwrap().is_empty() {
        assert!(site.bird.now() < deadline, "segments are left: {:?}", site.disk.segments());
        sleep(MINUTE).await;
    }
}

/// Gives all that the two accounts delivered.
fn run(seed: u64) -> Vec<Delivery> {
    in_virtual_time(async {
        let story = unfold(seed).await;
        story.site.drained(24 * HOUR).await;
        story.site.relay().unwrap().sync().await.unwrap();
        check_quarantine(&story).await;
        check_after_drain(&story);
        check_retry(&story).await;
        [&story.site.bird, &story.site.eu]
            .map(|bird| std::mem::take(&mut bird.state().deliveries))
            .concat()
    })
}

#[test]
fn the_promises_hold_for_every_seed() {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().unwrap());
    let (first, count) = (setting("FIRST_SEED", 0), setting("SEEDS", 500));
    if count == 1 {
        tracing_subscriber::fmt().without_time().with_test_writer().init();
    }
    let next = AtomicU64::new(first);
    let seeds = || std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
    let work = || -> Vec<_> {
        let batched = |sent: Vec<Delivery>| (sent.len(), sent.iter().filter(|d| d.batched).count());
        let outcome = |seed| (seed, std::panic::catch_unwind(|| batched(run(seed))).ok());
        seeds().take_while(|seed| *seed < first + count).map(outcome).collect()
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let broken: Vec<_> = outcomes.iter().filter(|(_, sent)| sent.is_none()).map(|o| o.0).collect();
    assert!(broken.is_empty(), "broken seeds: {broken:?}");
    let sent = outcomes.iter().filter_map(|(_, sent)| *sent);
    let (all, batched) = sent.fold((0, 0), |sum, sent| (sum.0 + sent.0, sum.1 + sent.1));
    let released = QUARANTINED.load(Ordering::Relaxed);
    println!("{count} seeds: {all} requests delivered, {batched} in batches; {released} released");
    assert!(count < 100 || released > 0, "the stories no longer reach the quarantine");
    assert!(count < 100 || REPEATED_BY_SMTP.load(Ordering::Relaxed) > 0, "no SMTP reply is lost");
    assert!(count < 100 || batched > 0, "the stories no longer reach the batch code");
}

/// In these stories some members of an open batch must wait for an attempt that a kill cut off.
#[test]
fn an_open_batch_goes_again_whole_though_its_members_have_different_waits() {
    for seed in [2233, 14128, 27151, 28769, 43206, 44450, 49458, 73226, 86068, 94178, 95586, 97847]
    {
        assert!(!run(seed).is_empty());
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed));
    }
}
