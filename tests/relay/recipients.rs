//! Mail reaches the envelope's recipients, each once, and shows no blind one.

use crate::*;

fn people(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("user{n:03}@example.org")).collect()
}

fn to_all(subject: &str, people: &[String]) -> Mail {
    Mail::new(subject).to(&people.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn a_long_list_is_split_with_nobody_twice() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    relay.send(&to_all("many", &people(120))).expect("250");
    relay.settle(&api);
    assert_eq!(delivered(&api, "many"), people(120));
    assert!(api.messages().iter().all(|message| message.recipients().len() <= 50));
}

#[test]
fn blind_recipients_get_a_mail_each_and_a_header_alone_gets_none() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    let mail = to_all("blind", &people(3)).header("To", "nobody@example.org");
    relay.send(&mail.header("Bcc", &people(3).join(", "))).expect("250");
    assert_eq!(relay.settle(&api), ["blind"; 3]);
    assert_eq!(delivered(&api, "blind"), people(3));
    for message in api.messages() {
        assert!(message.request.to_string().matches("@example.org").count() == 1, "{message:?}");
    }
}

#[test]
fn a_recipient_whom_bird_refuses_does_not_cost_the_others_and_the_250_says_so() {
    for (named, place) in [(false, 0), (false, 5), (false, 7), (true, 1)] {
        let api = Sandbox::start("");
        let mut people = people(8);
        api.set(json!({"refused_recipients": [people[place]], "recipient_index": named}));
        let mut relay = Relay::start(&api, AWAIT_VERDICT);
        // A 554 would tell the client that nobody got it.
        let reply = relay.send(&to_all("partly", &people)).expect("250");
        let id = reply.containing("refused some of the recipients").containing("E04011").queue_id();
        eventually("seven recipients", || api.counters().recipients >= 7);
        relay.wait_for_log(&["failed", &id, "E04011"]);
        relay.settle(&api);
        people.remove(place);
        assert_eq!(delivered(&api, "partly"), people);
    }
}

#[test]
fn it_says_so_too_when_the_quota_ends_before_the_recipient_is_found() {
    let api = Sandbox::start("");
    api.fault(json!({"kind": "status", "status": 422, "code": "E04011", "param": "to"}));
    api.fault(json!({"kind": "abuse", "retry_after": 600, "count": 2}));
    let relay = Relay::start(&api, &format!("{AWAIT_VERDICT}[[listener]]\non_exhausted = 'queue'"));
    let reply = relay.send(&to_all("partly", &people(8))).expect("250");
    reply.containing("refused some of the recipients");
}

#[test]
fn a_refusal_of_every_recipient_is_a_554_though_bird_names_none() {
    let api = Sandbox::start("--strict");
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&to_all("reserved", &people(5))).expect("554").containing("E04011");
}

#[test]
fn a_refusal_of_the_only_recipient_is_a_554() {
    let api = Sandbox::start("--strict");
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("reserved")).expect("554").containing("E04011");
}
