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
