//! Failed mail goes through the present rules when the operator retries it.

use bird_relay::queue::{AccountId, IdempotencyKey};
use bird_relay::upstream::bird::{Edits, under_present_rules};

use crate::*;

const OLD: &str = "app@unverified.example";
const MEND: &str = "[[rule]]\nwhen.from = '*@unverified.example'\nfrom = '*@corp.example'\n";

/// The fields that a retry under the `later` rules changes in a message's first request.
fn changed(first: &str, later: &str, mail: &Mail) -> Result<Value, String> {
    let items = kept::items(&kept::config(first), &kept::origin("10.9.0.7"), mail).unwrap();
    let renewed = under_present_rules(&items[0], &kept::config(later))?;
    Ok(json!(renewed.map(|it| serde_json::from_slice::<Edits>(&it.edits).unwrap().fields)))
}

#[test]
fn the_sender_is_chosen_again_from_the_one_that_was_submitted() {
    let mail = Mail::new("order").from(OLD).header("From", &format!("Shop <{OLD}>"));
    let from = json!({"email": "app@corp.example", "name": "Shop"});
    let reply_to = json!([{"email": OLD, "name": "Shop"}]);
    assert_eq!(changed("", MEND, &mail), Ok(json!({"from": from, "reply_to": reply_to})));
    assert_eq!(changed(&MEND.replace("corp", "typo"), MEND, &mail), Ok(json!({"from": from})));
    let short = "[[mail.sender_rule]]\nmatch = 'app@*'\nfrom = '*@corp.example'";
    assert_eq!(
        changed("", short, &mail.clone().header("Reply-To", ANN)),
        Ok(json!({"from": from}))
    );
    assert_eq!(changed(MEND, MEND, &mail), Ok(Value::Null));
    assert_eq!(changed("", &format!("{MEND}when.client = '10.8.0.7'"), &mail), Ok(Value::Null));
}

#[test]
fn a_new_restriction_holds() {
    let mail = Mail::new("order").to(&[ANN, BOB]).header("X-Env", "test").header("Sender", QA);
    for later in [
        ONLY_CORP.to_owned(),
        format!("{ONLY_CORP}{TO_QA}"),
        format!("{ONLY_CORP}when.header.x-env = 'test'"),
        format!("{ONLY_CORP}when.header.Subject = 'order'"),
        "[[rule]]\nname = 'staging'\nwhen.to = 'bob@*'\nallowed_from = 'shop@*'".into(),
    ] {
        assert_has(&changed("", &later, &mail).unwrap_err(), &["\"staging\" allows no mail"]);
    }
    // Sender is not passed on, so only the condition that matched it is known, whatever its name.
    let first = "[[rule]]\nname = 'staging'\nwhen.header.Sender = 'qa@*'\n";
    assert!(changed(first, &format!("{first}allowed_to = []"), &mail).is_err());
    let renamed = first.replace("staging", "test") + "allowed_to = []";
    assert!(changed(first, &renamed, &mail).is_err());
    assert!(changed(first, &(first.replace("qa@", "ceo@") + "allowed_to = []"), &mail).is_ok());
    assert!(changed("", &format!("{ONLY_CORP}when.header.X-Env = 'live'"), &mail).is_ok());
}

#[test]
fn mail_that_may_have_been_sent_is_judged_by_the_sender_that_it_keeps() {
    let mail = Mail::new("order").from(OLD);
    let mut item =
        kept::items(&kept::config(""), &kept::origin("10.9.0.7"), &mail).unwrap().remove(0);
    let later = kept::config(&format!("{MEND}allowed_from = '*@corp.example'"));
    assert!(under_present_rules(&item, &later).is_ok());
    item.request.begin_attempt(
        IdempotencyKey([0; 16]),
        false,
        AccountId::of(&[]),
        Default::default(),
    );
    assert_has(&under_present_rules(&item, &later).unwrap_err(), &[OLD]);
}

#[test]
fn queue_retry_mends_the_sender_and_is_no_way_round_a_restriction() {
    let api = exhausted_api();
    let mut relay = Relay::start(&api, QUEUE);
    for to in [ANN, BOB] {
        relay.send(&Mail::new("order").from(OLD).to(&[to])).expect("250");
    }
    reopen(&api);
    eventually("both to fail", || states(&relay) == ["failed"; 2]);
    reload(&mut relay, &format!("{QUEUE}{MEND}{ONLY_CORP}"));
    relay.run(&["queue", "retry", "--all"]);
    assert_eq!(reached(&api, &relay), [ANN]);
    assert_eq!(api.messages()[0].sender(), "app@corp.example");
    assert_eq!(states(&relay), ["failed"]);
}
