//! Limits and the warning of a runaway: their arithmetic in virtual time, and then in a relay.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bird_relay::mail::Origin;
use bird_relay::rules::{Brake, Limiter, MAX_COUNTED, Over, Runaways};

use crate::*;

fn rule(name: &str, per: &str, messages: u32, over: &str) -> String {
    format!(
        "[[rule]]\nname = '{name}'\n\
         limit = {{ per = '{per}', messages = {messages}, every = '1h', over = '{over}' }}\n"
    )
}

fn client(number: usize) -> Origin {
    Origin { client: Some(Ipv4Addr::from(number as u32).into()), ..Origin::default() }
}

#[derive(Default)]
struct Bench {
    limiter: Arc<Limiter>,
    rules: String,
    now: Duration,
}

impl Bench {
    fn new(rules: String) -> Self {
        Self { rules, ..Self::default() }
    }

    fn send(&self, origin: &Origin, mail: &Mail) -> Option<Brake> {
        let it = kept::converted(&kept::config(&self.rules), origin, mail).unwrap();
        let recipients = Vec::from_iter(it.versions.iter().flat_map(|it| &it.recipients));
        self.limiter.brake(&it.rulings, origin, &it.submitted_from, self.now)(&recipients).pop()
    }

    /// How many of 20 messages from one client pass.
    fn passing(&self) -> usize {
        (0..20).filter(|_| self.send(&client(0), &Mail::new("loop")).is_none()).count()
    }
}

#[test]
fn a_burst_passes_and_the_allowance_refills_evenly() {
    let mut bench = Bench::new(rule("brake", "client", 6, "defer"));
    assert_eq!(bench.passing(), 6);
    let Brake { rule, over, retry_after, .. } = bench.send(&client(0), &Mail::new("loop")).unwrap();
    assert_eq!((&*rule, over, retry_after), ("brake", Over::Defer, Duration::from_mins(10)));
    for (minutes, passing) in [(9, 0), (1, 1), (30, 3), (60, 6), (600, 6)] {
        bench.now += Duration::from_mins(minutes);
        assert_eq!(bench.passing(), passing, "after {minutes} more minutes");
    }
}

#[test]
fn each_client_user_sender_or_recipient_has_its_own_allowance() {
    let shop = |number| Origin { user: Some("shop".into()), ..client(number) };
    let mail = |from, to| Mail::new("loop").from(from).to(&[to]);
    let (first, other) = (mail(QA, BOB), mail(ANN, EVE));
    for (per, same, another) in [
        ("client", (client(1), &other), (shop(2), &first)),
        ("user", (shop(2), &other), (client(1), &first)),
        ("from", (client(2), &mail("QA@Corp.example", EVE)), (shop(1), &mail(ANN, BOB))),
        ("recipient", (client(2), &mail(ANN, "BOB@customer.example.")), (shop(1), &mail(QA, EVE))),
        ("recipient", (client(2), &mail(ANN, "robert")), (shop(1), &mail(QA, EVE))),
    ] {
        // Neither the address that replaces every recipient, nor the new sender, nor a copy counts.
        let limit = rule("brake", per, 1, "quarantine");
        let bench = Bench::new(format!(
            "mail.aliases.robert = ['{BOB}']\n{limit}{TO_QA}from = 'all@corp.example'\n{COPY}"
        ));
        assert_eq!(bench.send(&shop(1), &first), None, "{per}");
        assert!(bench.send(&same.0, same.1).is_some(), "{per}");
        assert_eq!(bench.send(&another.0, another.1), None, "{per}");
    }
}

#[test]
fn only_covered_and_new_recipients_count() {
    let bench = Bench::new(rule("brake", "client", 1, "defer") + "when.to = '*@customer.example'");
    let (origin, to) = (client(0), |to| Mail::new("loop").to(to));
    let retry = kept::converted(&kept::config(&bench.rules), &origin, &to(&[BOB])).unwrap();
    assert_eq!(bench.limiter.brake(&retry.rulings, &origin, ANN, bench.now)(&[]), []);
    let braked = [&[ANN][..], &[BOB, EVE], &[ANN], &[ANN, EVE]]
        .map(|it| bench.send(&origin, &to(it)).is_some());
    assert_eq!(braked, [false, false, false, true]);
}

#[test]
fn defer_wins_over_quarantine_and_deferred_mail_counts_nowhere() {
    let bench =
        Bench::new(rule("soft", "client", 1, "quarantine") + &rule("hard", "client", 2, "defer"));
    let rules = [(); 3].map(|()| bench.send(&client(0), &Mail::new("loop")).map(|it| it.rule));
    assert_eq!(rules, [None, Some("soft".into()), Some("hard".into())]);

    let bench =
        Bench::new(rule("wide", "client", 2, "defer") + &rule("each", "recipient", 1, "defer"));
    assert_eq!(bench.passing(), 1);
    assert_eq!(bench.send(&client(0), &Mail::new("other").to(&[BOB])), None);
}

#[test]
fn a_reload_keeps_the_counts_of_an_unchanged_limit_only() {
    let brake = rule("brake", "client", 3, "defer");
    let mut bench = Bench::new(brake.clone());
    assert_eq!(bench.passing(), 3);
    for (rules, passing) in [
        (format!("{COPY}{brake}priority = 'bulk'"), 0),
        (rule("brake", "client", 4, "defer"), 4),
        (brake, 3),
    ] {
        bench.limiter.keep_only(&kept::config(&rules).rule);
        bench.rules = rules;
        assert_eq!(bench.passing(), passing);
    }
}

#[test]
fn a_crowd_of_senders_makes_a_limit_forget_quiet_ones_and_never_a_runaway() {
    let bench = Bench::new(rule("brake", "client", 2, "quarantine"));
    assert_eq!(bench.passing(), 2);
    let it = kept::converted(&kept::config(&bench.rules), &client(0), &Mail::new("one")).unwrap();
    let to = [&it.versions[0].recipients[0]];
    let passes = |number, micros| {
        let now = Duration::from_micros(micros as u64);
        bench.limiter.brake(&it.rulings, &client(number), ANN, now)(&to).is_empty()
    };
    let crowd = MAX_COUNTED + 100;
    assert!((1..=crowd).all(|number| passes(number, number)));
    assert!(!passes(0, crowd));
    // The latest is remembered, and the earliest has a full allowance again.
    assert_eq!([crowd; 2].map(|number| passes(number, crowd)), [true, false]);
    assert_eq!([1; 3].map(|number| passes(number, crowd)), [true, true, false]);
}

#[test]
fn a_runaway_is_over_a_thousand_in_the_last_hour_even_in_a_crowd() {
    let (mut runaways, origin, at) = (Runaways::default(), client(1), Duration::from_secs);
    for n in 0..1000 {
        runaways.count(&origin, ANN, BOB, at(3 * n));
        (0..30)
            .for_each(|k| runaways.count(&origin, ANN, &format!("{n}.{k}@x.example"), at(3 * n)));
    }
    assert_eq!(runaways.worst(at(3000)), []);
    runaways.count(&origin, &ANN.to_uppercase(), &BOB.to_uppercase(), at(3000));
    assert_eq!(Vec::from_iter(runaways.worst(at(3000)).iter().map(|it| it.messages)), [1001]);
    assert_eq!(runaways.worst(at(3600)), []);

    (0..3000).for_each(|n| runaways.count(&origin, ANN, EVE, at(3600 + 4 * n)));
    assert_eq!(runaways.worst(at(15_600)), []);
}

#[test]
fn status_warns_of_a_runaway_with_no_rule() {
    let (_api, relay) = start("");
    relay.run(&["queue", "pause"]).success();
    let mail = Mail::new("loop").from(ANN).to(&[BOB]);
    std::thread::scope(|scope| {
        for mut client in [(); 8].map(|()| client_at(&relay, "10.9.0.7")) {
            let mail = &mail;
            scope.spawn(move || (0..125).for_each(|_| drop(client.send(mail).expect("250"))));
        }
    });
    let runaways = || relay.run(&["status", "--json"]).json()["runaways"].clone();
    assert_eq!(runaways(), json!([]));
    client_at(&relay, "10.9.0.7").send(&mail).expect("250");
    let submitter = "client 10.9.0.7";
    assert_eq!(
        runaways(),
        json!([{"from": ANN, "to": BOB, "submitter": submitter, "messages": 1001}])
    );
    let warning = format!("! {ANN} ({submitter}) has sent {BOB} 1,001 messages in the last hour.");
    assert_has(&relay.run(&["status"]).stdout, &[&warning]);
}

#[test]
fn a_relay_defers_over_a_limit_counts_no_absorbed_retry_and_starts_again_at_a_restart() {
    let api = exhausted_api();
    let toml = format!("{AWAIT_VERDICT}{}", rule("brake", "client", 2, "defer"));
    let mut relay = Relay::start(&api, &toml);
    for mail in ["first", "second"].map(Mail::new) {
        relay.send(&mail).expect("452");
        relay.send(&mail).expect("250").containing("already kept");
    }
    reopen(&api);
    drain(&relay);
    relay.send(&Mail::new("over")).expect("451");
    reload(&mut relay, &toml);
    relay.send(&Mail::new("over")).expect("451");
    relay.restart();
    relay.send(&Mail::new("third")).expect("250");
    drain(&relay);
    assert_eq!(api.subjects(), ["first", "second", "third"]);
}
