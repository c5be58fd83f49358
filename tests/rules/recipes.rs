//! The examples of docs/rules.md, as they stand there.

use crate::support::{repository, user};
use crate::*;

fn page() -> String {
    std::fs::read_to_string(repository("docs/rules.md")).unwrap()
}

/// The first block of TOML under this heading.
fn recipe(heading: &str) -> String {
    let page = page();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    section.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0.into()
}

#[test]
fn check_finds_no_fault_in_any_example() {
    let page = page();
    let blocks = page.split("```toml\n").skip(1).map(|it| it.split_once("```").unwrap().0);
    let site = "[[listener]]\naddress = '127.0.0.1:2526'\ntrusted_networks = ['10.0.0.0/8']\n";
    let toml = format!("{site}{}{}", user("shop", "secret"), String::from_iter(blocks));
    assert_eq!(mistakes::findings(&toml), ["ok: 6 rules"]);
}

#[test]
fn password_resets_first() {
    let api = exhausted_api();
    let site = QUEUE.replace("[api]", "[api]\nconcurrency = 1") + &user("shop", "secret");
    let relay = Relay::start(&api, &(site + &recipe("Password resets first")));
    let mut shop = relay.smtp();
    shop.login("shop", "secret").expect("235");
    for customer in customers(40) {
        shop.send(&Mail::new("Our news").to(&[&customer])).expect("250");
    }
    shop.send(&Mail::new("Reset your password, Bob").to(&[BOB])).expect("250");
    reopen(&api);
    let place = api.wait_for_subject("Reset your password, Bob").number;
    assert!(place <= 3, "it left as number {place}");
    api.wait_for(41);
}

#[test]
fn a_brake_on_runaways() {
    let (api, relay) = start(&recipe("A brake on runaways"));
    let (began, mut script) = (std::time::Instant::now(), client_at(&relay, "10.0.0.7"));
    for _ in 0..550 {
        script.send(&Mail::new("loop").to(&[BOB])).expect("250");
    }
    let refilled = began.elapsed().as_secs() as usize / 7;
    client_at(&relay, "10.0.0.8").send(&Mail::new("other").to(&[BOB])).expect("250");
    let looped = reached(&api, &relay).len() - 1;
    assert!((500..=500 + refilled).contains(&looped), "{looped} were sent");
    api.wait_for_subject("other");
    assert_eq!(states(&relay), vec!["quarantined"; 550 - looped]);
    relay.run(&["queue", "release", "--rule", "brake"]).success();
    assert_eq!(reached(&api, &relay).len(), 551);
}

#[test]
fn staging_that_reaches_no_customer() {
    let rules = recipe("Staging that reaches no customer");
    let (api, relay) = start(&rules);
    let order = Mail::new("order").to(&[ANN, BOB]);
    client_at(&relay, "10.9.0.7").send(&order).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, QA]);
    client_at(&relay, "10.8.0.7").send(&order).expect("250");
    assert_eq!(reached(&api, &relay), [ANN, ANN, BOB, QA]);

    let mut printer = client_at(&relay, "10.1.0.20");
    printer.send(&Mail::new("scan").from("boss@corp.example")).expect("550 5.7.1");
    printer.send(&Mail::new("scan").from("scanner@corp.example")).expect("250");

    let page = page();
    let shown = page.split_once("    ...\n").unwrap().1.split_once("\n\n").unwrap().0;
    let shown = Vec::from_iter(shown.lines().map(|line| &line[4..])).join("\n");
    assert_has(&convert(&rules, &order, &["--client", "10.9.0.7"]).success().stdout, &[&shown]);
}

#[test]
fn an_archive_copy() {
    let (api, relay) = start(&recipe("An archive copy"));
    relay.send(&Mail::new("order").to(&[BOB])).expect("250");
    assert_eq!(reached(&api, &relay), ["archive@corp.example", BOB]);
    assert_eq!(api.messages()[0].addresses("bcc"), ["archive@corp.example"]);
}

#[test]
fn another_sender_for_one_listeners_mail_from_a_refused_domain() {
    let (api, port) = (Sandbox::start(""), support::free_port());
    let rule = recipe("Senders").replace("2526", &port.to_string());
    let listeners = format!("[[listener]]\n[[listener]]\naddress = '127.0.0.1:{port}'\n");
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{listeners}{rule}"));
    let mail = Mail::new("scan").from("scanner@unverified.example");
    relay.send(&mail).expect("554");
    Smtp::open(relay.listeners[1]).send(&mail).expect("250");
    let message = api.wait_for_subject("scan");
    assert_eq!(message.sender(), "scanner@corp.example");
    assert_eq!(message.addresses("reply_to"), ["scanner@unverified.example"]);
}
