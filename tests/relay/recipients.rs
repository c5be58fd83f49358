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

/// `refuse` has Bird refuse the second of four recipients.
fn assert_the_others_get_their_mail(refuse: fn(&Sandbox, &str)) {
    let api = Sandbox::start("");
    let mut people = people(4);
    refuse(&api, &people[1]);
    let mut relay = Relay::start(&api, AWAIT_VERDICT);
    // A 554 would tell the client that nobody got it.
    let id = relay.send(&to_all("partly", &people)).expect("250").queue_id();
    eventually("three recipients", || api.counters().recipients >= 3);
    relay.wait_for_log(&[&id, "E04011"]);
    relay.settle(&api);
    people.remove(1);
    assert_eq!(delivered(&api, "partly"), people);
}

#[test]
fn a_recipient_whom_bird_refuses_does_not_cost_the_others() {
    assert_the_others_get_their_mail(|api, who| api.set(json!({"refused_recipients": [who]})));
}

#[test]
fn nor_does_one_whom_bird_does_not_name() {
    assert_the_others_get_their_mail(|api, who| {
        api.set(json!({"refused_recipients": [who]}));
        api.fault(json!({"kind": "status", "status": 422, "code": "E04011"}));
    });
}

#[test]
fn a_refusal_of_the_only_recipient_is_a_554() {
    let api = Sandbox::start("--strict");
    let relay = Relay::start(&api, AWAIT_VERDICT);
    relay.send(&Mail::new("reserved")).expect("554").containing("E04011");
}
