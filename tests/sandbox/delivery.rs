//! What becomes of a message after its 202: statuses, events and suppressions.

use crate::support::FakeClock;
use crate::*;

const SUPPRESSIONS: &str = "/v1/email/suppressions";

/// Gives its path.
fn send_to(api: &Sandbox, to: &[&str]) -> String {
    let sent = send(api, &mail(json!({"to": to, "subject": to[0]}))).body;
    assert_eq!(sent["status"], "accepted");
    format!("{SEND}/{}", sent["id"].as_str().unwrap())
}

fn column(api: &Sandbox, path: &str, field: &str) -> Vec<String> {
    let text = |row: &Value| row[field].as_str().unwrap_or("null").to_owned();
    get(api, path).body["data"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn a_status_moves_on_with_time() {
    let clock = FakeClock::new();
    let api = Sandbox::start_with("--delivery-after 600", &clock.env());
    let path = send_to(&api, &["alice@example.org"]);
    for (offset, status) in [("+0", "accepted"), ("+6m", "processed"), ("+11m", "delivered")] {
        clock.set(offset);
        assert_eq!(get(&api, &path).body["status"], status);
        assert_eq!(column(&api, &format!("{path}/recipients"), "status"), [status]);
    }
    let events = format!("{path}/events");
    assert_eq!(
        column(&api, &events, "type"),
        ["email.accepted", "email.processed", "email.delivered"]
    );
    assert_eq!(
        column(&api, &format!("{events}?type=email.delivered"), "recipient_id"),
        column(&api, &format!("{path}/recipients"), "id")
    );
}

#[test]
fn test_addresses_force_outcomes_and_a_messages_status_follows_its_recipients() {
    let api = Sandbox::start("--delivery-after 0");
    for (names, status, statuses) in [
        ("Delivered+7", "delivered", "delivered"),
        ("deferred delivered", "deferred", "deferred delivered"),
        ("suppressed reject+x", "rejected", "rejected rejected"),
        ("bounce softbounce reject", "bounced", "bounced bounced rejected"),
        ("bounce deferred", "partial_failure", "bounced deferred"),
        ("bounce complaint", "complained", "bounced complained"),
    ] {
        let to = Vec::from_iter(names.split(' ').map(|name| format!("{name}@messagebird.dev")));
        let path = send_to(&api, &Vec::from_iter(to.iter().map(String::as_str)));
        let message = get(&api, &path).body;
        assert_eq!(message["bounced_count"], statuses.matches("bounced").count());
        assert_eq!(column(&api, &format!("{path}/recipients"), "status").join(" "), statuses);
        assert_eq!(
            column(&api, &format!("{SEND}?status={status}"), "id"),
            [message["id"].as_str().unwrap()]
        );
    }
    for query in ["status=failed", "status=bounced&status=rejected", "status=bounced,rejected"] {
        assert_eq!(get(&api, &format!("{SEND}?{query}")).status, 422, "{query}");
    }
}

#[test]
fn the_list_is_filtered_by_tags() {
    let api = Sandbox::start("");
    send(
        &api,
        &mail(
            json!({"tags": [{"name": "app", "value": "shop"}, {"name": "kind", "value": "reset"}]}),
        ),
    );
    send(&api, &mail(json!({"tags": [{"name": "app", "value": "wiki"}]})));
    for (query, count) in
        [("tag=app", 2), ("tag=app:shop", 1), ("tag=app&tag=kind", 1), ("tag=shop", 0)]
    {
        assert_eq!(column(&api, &format!("{SEND}?{query}"), "id").len(), count, "{query}");
    }
}

#[test]
fn a_bounce_after_delivery_changes_no_status_and_suppresses_the_address() {
    let api = Sandbox::start("--delivery-after 0");
    api.set(json!({"suppressed": ["Manual@example.org"]}));
    let path = send_to(&api, &["Alice@example.org", "bob@example.org"]);
    api.force("alice@example.org", "bounce");
    assert_eq!(get(&api, &path).body["status"], "delivered");
    assert_eq!(
        column(&api, &format!("{path}/events"), "type").last().unwrap(),
        "email.out_of_band_bounce"
    );
    api.force("bob@example.org", "complaint");
    assert_eq!(column(&api, SUPPRESSIONS, "reason"), ["complaint", "hard_bounce", "manual"]);
    assert_eq!(
        column(&api, &format!("{SUPPRESSIONS}?email=AL"), "source_email_id"),
        [&path[SEND.len() + 1..]]
    );
    assert_eq!(
        column(&api, &format!("{SUPPRESSIONS}?reason=manual"), "email"),
        ["manual@example.org"]
    );
    let again = send_to(&api, &["alice@example.org", "manual@example.org", "bob@example.org"]);
    let reasons = column(&api, &format!("{again}/recipients"), "rejection_reason");
    assert_eq!(reasons, ["recipient_suppressed", "recipient_suppressed", "null"]);
    api.set(json!({"management_forbidden": true}));
    assert_eq!(get(&api, SUPPRESSIONS).status, 403);
}
