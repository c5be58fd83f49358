//! A mailing list that sends with VERP learns of each dead address, once.

use std::collections::BTreeMap;

use crate::support::FakeClock;
use crate::*;

fn member(number: usize) -> String {
    format!("member{number}@example.org")
}

fn return_path(number: usize) -> String {
    format!("list-bounces+member{number}=example.org@example.com")
}

/// Of 35 members, ten are suppressed and ten bounce at once. An hour later, after a kill, five more
/// bounce who were deferred, and five who were delivered. `reports` gives each bounce with its recipient.
fn thirty_fail(toml: &str, reports: impl Fn(&Sandbox) -> Vec<(String, Value)>) {
    let clock = FakeClock::new();
    let api = Sandbox::start_with("--delivery-after 600", &clock.env());
    api.set(json!({"suppressed": Vec::from_iter((0..10).map(member))}));
    let mut relay = Relay::configure(&api.url, &format!("{POLLING}{toml}")).clock(&clock).start();
    for number in 0..35 {
        let post =
            Mail::new("Minutes").from(&return_path(number)).header("From", "chair@example.com");
        submit(&relay, post.to(&[&member(number)]).header("Cc", "list@example.com"));
    }
    api.wait_for(35);
    (10..20).for_each(|number| api.force(&member(number), ["bounce", "softbounce"][number % 2]));
    (20..25).for_each(|number| api.force(&member(number), "deferred"));
    clock.set("+11m");
    // The kill falls wherever the reports have got to.
    eventually("the first reports", || !reports(&api).is_empty());
    relay.kill();

    clock.set("+71m");
    let words = json!({"bounce_description": "5.1.1 Unknown; write to <postmaster@example.org>, or help@example.org"});
    (20..25).for_each(|number| api.force_with(&member(number), "bounce", words.clone()));
    relay.restart();
    eventually("25 reports", || reports(&api).len() >= 25);
    (25..30).for_each(|number| api.force(&member(number), "bounce"));
    eventually("30 reports", || reports(&api).len() >= 30);
    eventually("an empty queue", || say(&relay, &["queue", "list", "--json"]).trim() == "[]");
    relay.restart();
    another_round(&relay);
    eventually("an empty queue", || say(&relay, &["queue", "list", "--json"]).trim() == "[]");

    let mut reports = reports(&api);
    // An SMTP host gets a message again if the kill came before its reply was stored.
    let doubted = relay.log_lines(&["it may be a duplicate"]).len();
    let (count, mut seen) = (reports.len(), Vec::new());
    reports.retain(|report| {
        !seen.contains(report) && {
            seen.push(report.clone());
            true
        }
    });
    assert!(count - reports.len() <= doubted && reports.len() == 30, "{count} reports");
    let (senders, reports): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
    let found = BTreeMap::from_iter(senders.into_iter().zip(read_by_mailman(&reports)));
    assert_eq!(found, (0..30).map(|number| (return_path(number), vec![member(number)])).collect());
}

#[test]
fn through_bird() {
    thirty_fail(BOUNCES, |api| {
        bounces_at(api).into_iter().map(|it| (it.recipients().concat(), it.request)).collect()
    });
}

#[test]
fn through_an_smtp_host() {
    let host = Host::start();
    thirty_fail(&format!("{BOUNCES}upstream = 'mx'\n{}", host.toml("mx")), |api| {
        assert_eq!(api.counters().messages, 35, "reports cost no quota");
        host.taken().iter().map(|it| (it.recipients.concat(), it.text().into())).collect()
    });
}

#[test]
fn the_postmaster_in_a_notice_is_not_taken_for_a_failed_address() {
    let api = prompt_sandbox();
    let notices =
        "[notices]\nfrom = 'relay@example.com'\npostmaster = 'ops@example.com'\nsender = true";
    let relay = Relay::start(&api, &format!("[api]\nverdict_wait = '0s'\n{notices}"));
    submit(&relay, Mail::new("Minutes").from(UNVERIFIED));
    let notices = api.wait_for(2);
    let notice = notices.into_iter().find(|it| it.recipients() == [UNVERIFIED]).unwrap();
    assert_has(notice.text(), &["ops@example.com"]);
    assert!(!read_by_mailman(&[notice.request])[0].contains(&"ops@example.com".into()));
}
