//! Each outcome has a line that grep can find, and one key takes the addresses out.

use crate::*;

/// Mail that is sent, bounces, is delayed, fails and is deleted. Gives the first one's queue id.
fn every_outcome(api: &Sandbox, more: &str) -> (Relay, String) {
    let relay = Relay::start(api, &format!("{POLLING}{BOUNCES}[api]\nverdict_wait = '0s'\n{more}"));
    let mail = |name: &str| Mail::new(name).header("Message-ID", &format!("<{name}@ids.test>"));
    api.fault(json!({"kind": "status", "status": 503}));
    let sent = mail("sent").from("return@example.com").header("From", "news@example.com");
    let id =
        submit(&relay, sent.to(&["ann@example.org", "\"odd one\"@example.org", "bob@example.org"]));
    api.wait_for(1);
    api.force_with(
        "bob@example.org",
        "bounce",
        json!({"bounce_description": "<bob@example.org>: unknown"}),
    );
    let failed = submit(&relay, mail("failed").from(UNVERIFIED));
    api.wait_for(3);
    say(&relay, &["queue", "delete", &failed]);
    relay.wait_for_log(&["deleted by the operator"]);
    (relay, id)
}

#[test]
fn each_line_has_the_recipients_the_senders_and_the_ids() {
    let api = prompt_sandbox();
    let (relay, id) = every_outcome(&api, "");
    let bird_id = api.wait_for_subject("sent").id;
    let own = [&id, "bob@example.org", "return@example.com", "news@example.com", "<sent@ids.test>"];
    for outcome in [
        &[" sent ", "ann@example.org", &bird_id][..],
        &["bounced after the send", &bird_id, "unknown"],
        &["503"],
    ] {
        assert_eq!(
            relay.log_lines(&[outcome, &own].concat()).len(),
            1,
            "{outcome:?} in {}",
            relay.logs()
        );
    }
    for outcome in [" failed ", "deleted by the operator"] {
        assert_eq!(
            relay.log_lines(&[outcome, "alice@example.org", UNVERIFIED, "<failed@ids.test>"]).len(),
            1
        );
    }
}

#[test]
fn one_key_turns_addresses_off_in_text_and_in_json() {
    for format in ["text", "json"] {
        let api = prompt_sandbox();
        let (relay, id) = every_outcome(
            &api,
            &format!("[log]\naddresses = false\nlevel = 'debug'\nformat = '{format}'"),
        );
        let logs = relay.logs();
        assert!(
            !logs.replace("@ids.test", "").contains('@') && !logs.contains("odd one"),
            "{logs}"
        );
        assert_eq!(relay.log_lines(&["bounced after the send", &id, "<sent@ids.test>"]).len(), 1);
        if format == "json" {
            logs.lines().for_each(|line| drop(serde_json::from_str::<Value>(line).expect(line)));
        }
    }
}
