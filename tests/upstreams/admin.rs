//! The commands, the page and the metrics know upstreams by name.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::run_with_input;
use crate::*;

fn arrived(site: &Site) -> [usize; 3] {
    [site.us.counters().messages, site.eu.counters().messages, site.office.taken().len()]
}

fn send_to_each(relay: &Relay) {
    [US, EU, OFFICE]
        .iter()
        .for_each(|to| drop(relay.send(&Mail::new("a").to(&[to])).expect("250")));
}

#[test]
fn one_upstream_can_be_paused_across_a_restart_and_resumed() {
    let mut site = Site::start("");
    assert_has(
        &site.relay.run(&["queue", "pause", "office"]).success().stdout,
        &["Mail for office"],
    );
    site.relay.restart();
    send_to_each(&site.relay);
    assert_eq!(arrived(&site), [1, 1, 0]);
    let said = site.relay.run(&["queue", "flush", "office"]).failure().stdout;
    assert_has(&said, &["The drain for office is paused until", "queue resume --upstream office"]);
    assert_eq!(site.relay.run(&["status", "--json"]).json()["drain"]["paused"], false);
    site.relay.run(&["queue", "resume", "--upstream", "office"]).success();
    site.office.wait_for(1);

    site.relay.run(&["queue", "pause"]).success();
    site.relay.run(&["queue", "resume", "eu"]).success();
    send_to_each(&site.relay);
    assert_eq!(arrived(&site), [1, 2, 1]);
    site.relay.run(&["queue", "resume"]).success();
    eventually("the rest", || arrived(&site) == [2; 3]);
    assert_has(
        &site.relay.run(&["queue", "pause", "Office"]).failure().stderr,
        &["bird, eu, office"],
    );
}

#[test]
fn status_the_page_the_metrics_and_the_queue_show_each_upstream() {
    let mut site = Site::start("");
    send_to_each(&site.relay);
    site.office.go_down();
    let mail = Mail::new("waits").to(&[OFFICE]);
    let id = site.relay.send(&mail).expect("250").containing("office is unavailable").queue_id();
    let relay = &site.relay;
    assert_has(
        &relay.run(&["status", "--check"]).failure().stdout,
        &[
            "bird (bird): idle",
            "eu (bird): idle",
            "office (smtp): paused, 1 waiting",
            "cannot connect",
        ],
    );
    assert_has(&relay.get("/").1, &["id=\"upstreams\"", ">office</td>", "The drain for office"]);
    assert_has(
        &relay.get("/metrics").1,
        &[
            "\nbird_relay_sent_total 2\n",
            "bird_relay_api_calls_total{endpoint=\"send\"} 2\n",
            "bird_relay_drain_paused{cause=\"outage\"} 0\n",
            "bird_relay_upstream_sent_total{upstream=\"office\"} 1\n",
            "bird_relay_upstream_pending_requests{upstream=\"office\"} 1\n",
            "bird_relay_upstream_paused{cause=\"outage\",upstream=\"office\"} 1\n",
            "bird_relay_upstream_quota_limit{policy=\"email_send\",upstream=\"eu\"}",
        ],
    );
    let [sent] = &listed(relay, &["--state", "sent", "--upstream", "office"])[..] else { panic!() };
    assert_eq!(
        (&sent["bird_id"], &sent["upstream_id"]),
        (&Value::Null, &json!("250 2.0.0 queued as Q0"))
    );
    assert!(listed(relay, &["--state", "sent", "--upstream", "eu"])[0]["bird_id"].is_string());
    relay.wait_for_log(&["INFO sent", "upstream=office", "queued as Q0"]);
    relay.wait_for_log(&["INFO sent", "upstream=eu", "bird_id="]);

    let exported = relay.run(&["queue", "export", &id]).success().json();
    assert_eq!(exported["rcpt_to"], json!([OFFICE]));
    assert_eq!(BASE64_STANDARD.decode(exported["data"].as_str().unwrap()).unwrap(), mail.bytes());
    relay.run(&["queue", "delete", "--upstream", "eu"]).failure();
    relay.run(&["queue", "delete", "--upstream", "office"]).success();
    assert_eq!(listed(relay, &[]), [Value::Null; 0]);
}

#[test]
fn convert_shows_which_way_each_recipient_goes() {
    let toml = three_lanes(&Sandbox::start(""), &Host::start());
    let (relay, mail) =
        (Relay::configure("", &toml).stopped(), Mail::new("split").to(&[US, EU, OFFICE]));
    let convert = |flags: &[&str]| {
        run_with_input(&mut relay.command(&[&["convert", "-"], flags].concat()), mail.bytes())
            .success()
    };
    let shown = convert(&[]).stdout;
    assert_has(
        &shown,
        &["upstream    eu", "Request 3 of 3", "office (SMTP)", "RCPT TO     <olaf@office"],
    );
    let json = convert(&["--json"]).json();
    assert_eq!(
        (&json["upstreams"], json["requests"].as_array().unwrap().len()),
        (&json!(["bird", "eu"]), 2)
    );
    assert_eq!(
        (&json["smtp"][0]["upstream"], &json["smtp"][0]["rcpt_to"]),
        (&json!("office"), &json!([OFFICE]))
    );
}

#[test]
fn a_relay_that_sends_nothing_to_bird_needs_no_key_and_is_content() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    relay.send(&Mail::new("a")).expect("250");
    relay.run(&["check"]).success();
    assert!(!relay.run(&["status", "--check"]).success().stdout.contains("bird (bird)"));
}
