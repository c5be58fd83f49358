//! A client's retry of a held message is absorbed, whatever the rules did to its recipients.

use crate::support::Redis;
use crate::*;

fn config() -> String {
    format!("{AWAIT_VERDICT}{ONLY_CORP}{TO_QA}{COPY}")
}

#[test]
fn a_retry_is_absorbed_while_the_copy_waits_and_after_it_has_gone() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, &config());
    let [early, late] = ["early", "late"].map(|it| Mail::new(it).to(&[ANN, QA, BOB, EVE]));
    let id = relay.send(&early).expect("452").queue_id();
    relay.send(&early.envelope_to(&[EVE, BOB, QA, ANN])).expect("250").containing(&id);
    let id = relay.send(&late).expect("452").queue_id();
    reopen(&api);
    drain(&relay);
    relay.restart();
    relay.send(&late).expect("250").containing(&format!("already kept as {id}"));
    assert_eq!(reached(&api, &relay), [ANN, ANN, ARCHIVE, ARCHIVE, QA, QA, QA, QA]);
}

#[test]
fn a_retry_is_absorbed_when_the_redirected_recipients_fill_several_requests() {
    let api = exhausted_api();
    let relay = Relay::start(&api, &config());
    let mail = Mail::new("many").to(&borrowed(&customers(120)));
    relay.send(&mail).expect("452");
    relay.send(&mail).expect("250").containing("already kept");
    reopen(&api);
    assert_eq!(reached(&api, &relay), [ARCHIVE, QA, QA, QA]);
}

#[test]
fn the_second_half_of_a_split_envelope_is_not_taken_for_a_retry() {
    let api = exhausted_api();
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{ONLY_CORP}{TO_QA}"));
    let mail = Mail::new("split").to(&[BOB, EVE]);
    for reply in ["452", "250"] {
        for half in [BOB, EVE] {
            relay.send(&mail.clone().envelope_to(&[half])).expect(reply);
        }
    }
    reopen(&api);
    assert_eq!(reached(&api, &relay), [QA, QA]);
    let named = String::from_iter(api.messages().iter().filter_map(|m| m.header("X-Original-To")));
    assert_has(&named, &[BOB, EVE]);
}

#[test]
fn a_peer_absorbs_the_retry_too() {
    let (api, redis) = (exhausted_api(), Redis::start());
    let toml = format!("{}[cluster]\nredis_url = {:?}\ntimeout = '60s'", config(), redis.url());
    let [first, second] = [(); 2].map(|()| Relay::start(&api, &toml));
    [&first, &second].iter().for_each(|it| drop(it.wait_for_log(&["joined the cluster"])));
    let mail = Mail::new("held").to(&[ANN, BOB, EVE]);
    let id = first.send(&mail).expect("452").queue_id();
    reopen(&api);
    drain(&first);
    let reply = eventually("a verdict", || Some(second.send(&mail)).filter(|it| it.code != 451));
    reply.expect("250").containing(&format!("already kept as {id}"));
    assert_eq!(reached(&api, &second), [ANN, ARCHIVE, QA]);
}

#[test]
fn a_retry_is_absorbed_for_some_of_the_recipients_and_after_the_rules_have_changed() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{ONLY_CORP}{TO_QA}"));
    let mail = Mail::new("held").to(&[ANN, BOB, EVE]);
    let id = relay.send(&mail).expect("452").queue_id();
    let shown = relay.run(&["queue", "list", "--json", "--to", BOB]).success().json();
    assert_eq!(shown[0]["redirected"], json!([BOB, EVE]));
    relay.send(&mail.clone().envelope_to(&[ANN, BOB])).expect("250").containing(&id);
    reload(&mut relay, &format!("{AWAIT_VERDICT}{COPY}"));
    relay.send(&mail.envelope_to(&[EVE])).expect("250").containing(&id);
    reopen(&api);
    assert_eq!(reached(&api, &relay), [ANN, QA]);
}

#[test]
fn a_blind_copy_hides_no_refusal_from_the_client() {
    let api = Sandbox::start("--window 1");
    api.set(json!({"refused_recipients": [BOB]}));
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}{COPY}"));
    relay.send(&Mail::new("at once").to(&[BOB])).expect("554");
    relay.send(&Mail::new("blind").envelope_to(&[BOB])).expect("554");
    drain(&relay);
    api.set(json!({"quota": 0}));
    let held = Mail::new("held").to(&[BOB]);
    relay.send(&held).expect("452");
    reopen(&api);
    drain(&relay);
    relay.send(&held).expect("554");
}

#[test]
fn mail_that_is_partly_in_quarantine_is_not_said_to_be_on_its_way() {
    let api = exhausted_api();
    let limit = "limit = { per = 'recipient', messages = 1, every = '1d', over = 'quarantine' }";
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}[[rule]]\n{limit}"));
    relay.send(&Mail::new("first").to(&[BOB])).expect("452");
    relay
        .send(&Mail::new("second").to(&[ANN, BOB]))
        .expect("250")
        .containing("quarantined for some");
}
