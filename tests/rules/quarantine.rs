//! Quarantine, by a limit or by the operator, and all that shows a limit at work.

use crate::support::user;
use crate::*;

fn brake(keys: &str) -> String {
    format!("[[rule]]\nname = 'brake'\nlimit = {{ messages = 2, every = '24h', {keys} }}\n")
}

const PER_CLIENT: &str = "per = 'client', over = 'quarantine'";
const NOTICES: &str =
    "[notices]\nfrom = 'relay@example.com'\npostmaster = 'pm@corp.example'\ninterval = '1s'\n";

#[track_caller]
fn queue(relay: &Relay, words: &str) -> Finished {
    relay.run(&[&["queue"], &Vec::from_iter(words.split(' '))[..]].concat())
}

#[track_caller]
fn subjects(relay: &Relay, filters: &str) -> Vec<String> {
    let entries = queue(relay, &format!("list --json {filters}")).success().json();
    entries.as_array().unwrap().iter().map(|it| it["subject"].as_str().unwrap().into()).collect()
}

/// Sends "loop 0" and so on from one client. Gives the last reply.
fn run_wild(relay: &Relay, count: usize) -> support::Reply {
    let mut script = client_at(relay, "10.0.0.7");
    let replies = (0..count).map(|n| script.send(&Mail::new(&format!("loop {n}")).to(&[BOB])));
    Vec::from_iter(replies).pop().unwrap()
}

#[test]
fn a_tripped_limit_is_named_everywhere_and_the_postmaster_is_told_once() {
    let (api, relay) = start(&format!("{NOTICES}{}", brake(PER_CLIENT)));
    assert_has(&relay.get("/metrics").1, &["bird_relay_quarantined_requests{rule=\"brake\"} 0"]);
    let id = run_wild(&relay, 5).expect("250").containing("quarantined").queue_id();
    let notice = api.wait_for_subject("A limit on mail has tripped");
    assert_eq!(notice.recipients(), ["pm@corp.example"]);
    assert_has(notice.text(), &["\"brake\"", "client 10.0.0.7", "quarantined"]);

    let status = relay.run(&["status", "--check"]);
    assert_eq!(status.status.code(), Some(5));
    assert_has(
        &status.stdout,
        &["3 requests quarantined by the limit of \"brake\"", "--rule brake"],
    );
    let status = relay.run(&["status", "--json"]).json();
    assert_eq!(status["quarantine"], json!([{"rule": "brake", "requests": 3}]));
    assert_eq!(status["queue"]["quarantined"], 3);
    assert_has(&relay.get("/").1, &["3 requests quarantined", "brake"]);
    assert_has(&relay.get("/metrics").1, &["bird_relay_quarantined_requests{rule=\"brake\"} 3"]);
    let shown = queue(&relay, &format!("show {id}")).success().stdout;
    assert_has(&shown, &["quarantined", "10.0.0.7", "queue release", "limit of \"brake\""]);
    relay.wait_for_log(&[&id, "quarantined", "brake"]);

    // The second notice is of another client alone, so the first was not repeated in between.
    run_wild(&relay, 3).expect("250");
    let mut other = client_at(&relay, "10.0.0.8");
    (0..3).for_each(|_| drop(other.send(&Mail::new("other")).expect("250")));
    let notices = || api.messages().into_iter().filter(|it| it.subject().contains("tripped"));
    let second = eventually("another notice", || notices().nth(1));
    assert!(second.text().contains("10.0.0.8") && !second.text().contains("10.0.0.7"));
    assert_eq!(relay.log_lines(&["limit has tripped"]).len(), 2);
}

#[test]
fn a_limit_that_defers_is_named_too() {
    let (api, relay) = start(&format!("{NOTICES}{}", brake("per = 'from', over = 'defer'")));
    run_wild(&relay, 4).expect("451 4.7.1").containing("\"brake\"").containing("not kept");
    assert_has(api.wait_for_subject("A limit on mail has tripped").text(), &["brake", "deferred"]);
    let status = relay.run(&["status", "--check"]);
    assert_eq!(status.status.code(), Some(5));
    assert_has(
        &status.stdout,
        &["The limit of \"brake\" has deferred 2 messages", "app@example.com"],
    );
    assert_has(&relay.get("/metrics").1, &["bird_relay_rule_deferred_total{rule=\"brake\"} 2"]);
    assert_eq!(reached(&api, &relay), [BOB, BOB, "pm@corp.example"]);
}

#[test]
fn it_outlasts_a_crash_a_lost_index_expiry_and_every_command_but_release() {
    let spool = "[spool]\nexpire_after = '2s'\nkeep_failed = '1s'\n";
    let (api, mut relay) = start(&format!("{spool}{}", brake(PER_CLIENT)));
    let id = run_wild(&relay, 4).expect("250").queue_id();
    assert_eq!(reached(&api, &relay), [BOB, BOB]);
    relay.restart();
    // Later mail expires and is discarded meanwhile.
    queue(&relay, "pause").success();
    let later = relay.send(&Mail::new("later")).expect("250").queue_id();
    relay.wait_for_log(&[&later, "discarded"]);
    queue(&relay, "resume").success();
    queue(&relay, "flush").success();
    assert_eq!(queue(&relay, "retry --all").status.code(), Some(3));
    assert_has(&queue(&relay, &format!("retry {id}")).failure().stderr, &["queue release"]);
    assert!(relay.terminate().success());
    std::fs::remove_dir_all(relay.spool().join("sled")).unwrap();
    assert_eq!(queue(&relay, "recover --json").success().json()["quarantined"], 2);
    relay.restart();
    assert_eq!(states(&relay), ["quarantined"; 2]);

    assert_eq!(queue(&relay, "release --all --json").success().json()["released"], 2);
    drain(&relay);
    assert_eq!(api.subjects(), ["loop 0", "loop 1", "loop 2", "loop 3"]);
    relay.wait_for_log(&[&id, "released by the operator"]);
    relay.run(&["status", "--check"]).success();
}

#[test]
fn it_counts_towards_the_limits_of_the_spool() {
    let (api, relay) = start(&format!("[spool]\nmax_messages = 4\n{}", brake(PER_CLIENT)));
    run_wild(&relay, 2).expect("250");
    assert_eq!(reached(&api, &relay).len(), 2);
    run_wild(&relay, 4).expect("250");
    run_wild(&relay, 1).expect("452").containing("spool.max_messages");
}

#[test]
fn the_operator_stops_one_user_client_or_rule_and_other_mail_goes() {
    let api = exhausted_api();
    let rules = "[[rule]]\nname = 'news'\nwhen.header.Subject = 'news'\npriority = 'bulk'\n";
    let mut relay = Relay::start(&api, &format!("{QUEUE}{}{rules}", user("shop", "secret")));
    let mut shop = relay.smtp();
    shop.login("shop", "secret").expect("235");
    shop.send(&Mail::new("by user")).expect("250");
    client_at(&relay, "10.9.0.7").send(&Mail::new("by client")).expect("250");
    client_at(&relay, "10.8.0.7").send(&Mail::new("news")).expect("250");
    client_at(&relay, "10.8.0.7").send(&Mail::new("innocent")).expect("250");
    // Commands work on a stopped relay too, and there nothing is being sent.
    assert!(relay.terminate().success());
    let filters = ["--user shop", "--client 10.9.0.0/16", "--rule news"];
    for (filter, subject) in filters.into_iter().zip(["by user", "by client", "news"]) {
        assert_eq!(subjects(&relay, filter), [subject]);
        let report = queue(&relay, &format!("quarantine --json {filter}")).success().json();
        assert_eq!(report["quarantined"], 1);
    }
    assert_has(&queue(&relay, "list --client printer").failure().stderr, &["IP address"]);
    reopen(&api);
    relay.restart();
    drain(&relay);
    assert_eq!(api.subjects(), ["innocent"]);
    assert_has(&relay.run(&["status"]).stdout, &["3 requests quarantined by the operator"]);
    queue(&relay, "release --client 10.9.0.7").success();
    queue(&relay, "delete --user shop").success();
    queue(&relay, "release --rule news").success();
    drain(&relay);
    assert_eq!(api.subjects(), ["by client", "innocent", "news"]);
    assert_eq!(subjects(&relay, "--state sent --rule news"), ["news"]);
}

#[test]
fn the_name_of_a_limit_selects_only_what_it_quarantined() {
    let (_api, relay) = start(&brake(PER_CLIENT));
    queue(&relay, "pause").success();
    run_wild(&relay, 3).expect("250");
    queue(&relay, "delete --rule brake").success();
    assert_eq!(subjects(&relay, "--state waiting,quarantined"), ["loop 0", "loop 1"]);
}

#[test]
fn a_held_message_that_is_quarantined_still_absorbs_its_retry() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    let mail = Mail::new("held");
    let id = relay.send(&mail).expect("452").queue_id();
    assert!(relay.terminate().success());
    queue(&relay, &format!("quarantine {id}")).success();
    reopen(&api);
    relay.restart();
    relay.send(&mail).expect("250").containing("already kept");
    assert_eq!(reached(&api, &relay).len(), 0);
    queue(&relay, &format!("release {id}")).success();
    assert_eq!(reached(&api, &relay).len(), 1);
}

#[test]
fn over_a_limit_the_reply_is_250_although_the_quota_is_exhausted() {
    let api = exhausted_api();
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{}", brake(PER_CLIENT)));
    for (subject, reply) in [("one", "452"), ("two", "452"), ("three", "250")] {
        relay.send(&Mail::new(subject)).expect(reply);
    }
}

#[test]
fn only_the_recipients_that_are_over_a_limit_wait_and_a_copy_goes_once() {
    let limit = brake("per = 'recipient', over = 'quarantine'");
    let (api, relay) = start(&format!("{limit}{COPY}"));
    run_wild(&relay, 3).expect("250");
    assert_eq!(reached(&api, &relay), [ARCHIVE, ARCHIVE, BOB, BOB]);
    let both = Mail::new("both").to(&[BOB, EVE]);
    relay.send(&both).expect("250").containing("some of the recipients");
    assert_eq!(reached(&api, &relay), [ARCHIVE, ARCHIVE, ARCHIVE, BOB, BOB, EVE]);
    queue(&relay, "release --all").success();
    assert_eq!(
        reached(&api, &relay),
        [[ARCHIVE; 4], [BOB; 4]].concat().into_iter().chain([EVE]).collect::<Vec<_>>()
    );
}

#[test]
fn a_release_is_no_way_round_a_new_restriction() {
    let (api, mut relay) = start(&brake(PER_CLIENT));
    let id = run_wild(&relay, 3).expect("250").queue_id();
    assert_eq!(reached(&api, &relay), [BOB, BOB]);
    reload(&mut relay, &format!("{QUEUE}{ONLY_CORP}"));
    let released = queue(&relay, "release --all");
    assert_eq!(released.status.code(), Some(4));
    assert_has(&released.stdout, &["1 request left alone"]);
    assert_has(&queue(&relay, &format!("show {id}")).stdout, &["quarantined", "staging"]);
    assert_eq!(reached(&api, &relay), [BOB, BOB]);
}
