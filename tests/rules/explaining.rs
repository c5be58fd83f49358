//! `convert` and the log show the rules at work.

use crate::*;

const OTHERS: &str = "[[rule]]\npriority = 'bulk'\nremove_headers = 'X-Mailer'\n\
    limit = { per = 'user', messages = 5, every = '2h', over = 'defer' }\n\
    [[rule]]\nname = 'idle'\nwhen.client = '10.8.0.0/16'\nfrom = 'idle@corp.example'\n\
    [[rule]]\nname = 'ann'\nwhen.to = 'ann@*'\npriority = 'urgent'\n";

fn rules() -> String {
    format!("{ONLY_CORP}{TO_QA}when.client = '10.9.0.0/16'\n{OTHERS}{COPY}")
}

#[test]
fn convert_lists_each_rule_that_matched_and_what_it_did() {
    let report =
        converted(&rules(), &Mail::new("order").to(&[ANN, BOB]), &["--client", "10.9.0.7"]);
    let expected = json!([
        {"name": "staging", "recipients": [ANN, BOB], "actions": [
            format!("{ANN} is allowed"), format!("{BOB} is redirected to {QA}")]},
        {"name": "rule 2", "recipients": [ANN, BOB], "actions": [
            "priority is bulk", "any X-Mailer is removed",
            "it counts towards 5 every 2h per user; more are deferred"]},
        {"name": "ann", "recipients": [ANN], "actions": ["priority is urgent"]},
        {"name": "archive", "recipients": [ANN, BOB], "actions": [
            format!("{ARCHIVE} gets a blind copy")]},
    ]);
    assert_eq!(report["rules"], expected);
    assert_eq!(report["priorities"], json!(["urgent", "bulk"]));

    let text = convert(&rules(), &Mail::new("order").to(&[ANN]), &[]).success().stdout;
    assert_has(&text, &["Matched: rule 2\n  - priority would be bulk, but a later rule sets it"]);
    assert!(!text.contains("staging") && !text.contains("idle"), "{text}");
}

#[test]
fn convert_names_the_rule_that_refuses_and_wants_an_address_for_a_client() {
    let mail = Mail::new("order").to(&[BOB]);
    assert_has(&convert(ONLY_CORP, &mail, &[]).failure().stdout, &["550 5.7.1", "\"staging\""]);
    let wrong =
        Relay::configure("", "").stopped().run(&["convert", "-", "--client", "10.9.0.0/16"]);
    assert_has(&wrong.failure().stderr, &["--client", "invalid IP address"]);
}

#[test]
fn convert_shows_the_requests_that_the_relay_sends_and_the_log_names_the_rules() {
    let (api, relay) = start(&rules());
    let mail = Mail::new("order").to(&[ANN, BOB]);
    let id = client_at(&relay, "10.9.0.7").send(&mail).expect("250").queue_id();
    relay.wait_for_log(&[&id, "staging, rule 2, ann, archive"]);
    drain(&relay);
    let mut sent = Vec::from_iter(api.messages().into_iter().map(|message| message.request));
    sent.sort_by_key(|request| request["metadata"]["part"].as_u64());
    sent.iter_mut().for_each(|request| request["metadata"]["queue_id"] = json!("0".repeat(26)));
    assert_eq!(converted(&rules(), &mail, &["--client", "10.9.0.7"])["requests"], json!(sent));
}
