//! The workspace, domains and messages, as the API shows them.

use crate::*;

fn subjects(page: &Answer) -> Vec<&str> {
    page.body["data"].as_array().unwrap().iter().map(|m| m["subject"].as_str().unwrap()).collect()
}

#[test]
fn messages_are_filtered_and_paged_newest_first() {
    let api = Sandbox::start("");
    for n in 0..5 {
        let to = if n == 3 { "bob@example.org" } else { "alice@example.org" };
        send(&api, &mail(json!({"subject": n.to_string(), "to": [to], "metadata": {"n": n}})));
    }
    let path = format!("{SEND}?to=Alice@example.org&from=app@example.com&limit=2");
    let first = get(&api, &path);
    assert_eq!(subjects(&first), ["4", "2"]);
    assert_eq!(first.body["data"][0]["metadata"], json!({"n": 4}));
    let cursor = first.body["next_cursor"].as_str().unwrap();
    let second = get(&api, &format!("{path}&starting_after={cursor}"));
    assert_eq!(subjects(&second), ["1", "0"]);
    assert!(second.body["next_cursor"].is_null());
    for (query, count) in [
        ("from=other@example.com", 0),
        ("created_after=2000-01-01T00:00:00Z", 5),
        ("created_after=2999-01-01T00:00:00Z", 0),
    ] {
        assert_eq!(subjects(&get(&api, &format!("{SEND}?{query}"))).len(), count, "{query}");
    }
    for query in ["limit=0", "created_after=today", "starting_after=x", "metadata=x"] {
        assert_eq!(get(&api, &format!("{SEND}?{query}")).status, 422, "{query}");
    }
    assert_eq!(get(&api, &format!("{SEND}?starting_after=x")).error(), (422, "E01012"));
}

#[test]
fn a_message_and_its_recipients_are_found_by_id() {
    let api = Sandbox::start("--delivery-after 600");
    let sent = send(&api, &mail(json!({"bcc": ["Bob <bob@example.org>"]}))).body;
    let path = format!("{SEND}/{}", sent["id"].as_str().unwrap());
    assert_eq!(get(&api, &path).body, sent);
    let bob = &get(&api, &format!("{path}/recipients")).body["data"][1];
    assert_eq!([&bob["role"], &bob["recipient"], &bob["name"]], ["bcc", "bob@example.org", "Bob"]);
    assert_eq!(get(&api, &format!("{SEND}/em_0")).status, 404);
}

#[test]
fn domains_say_whether_they_can_send() {
    let domain = &get(&Sandbox::start("--domain shop.dev"), "/v1/email/domains").body["data"][0];
    assert_eq!(domain["domain"], "shop.dev");
    assert_eq!(domain["capabilities"]["sending"]["status"], "verified");
}

#[test]
fn a_domain_in_warning_still_sends_and_domains_come_in_pages() {
    let api = Sandbox::start("--domain shop.dev");
    api.set(json!({"warning_domains": ["old.dev"]}));
    let first = get(&api, "/v1/email/domains?limit=1").body;
    let cursor = first["next_cursor"].as_str().unwrap();
    let second = get(&api, &format!("/v1/email/domains?starting_after={cursor}")).body;
    assert_eq!(second["data"][0]["domain"], "old.dev");
    assert_eq!(second["data"][0]["capabilities"]["sending"]["status"], "warning");
    assert_eq!(send(&api, &mail(json!({"from": "a@old.dev"}))).status, 202);
}

#[test]
fn reads_can_lag_and_each_kind_has_its_policy() {
    let api = Sandbox::start("--read-quota 2 --window 600");
    api.set(json!({"read_lag": 600}));
    let sent = send(&api, &mail(json!({"bcc": ["bob@example.org"]}))).body;
    let list = format!("{SEND}?to=bob@example.org");
    let message = format!("{SEND}/{}", sent["id"].as_str().unwrap());
    assert_eq!((subjects(&get(&api, &list)).len(), get(&api, &message).status), (0, 404));
    api.set(json!({"read_lag": 0}));
    assert_eq!((subjects(&get(&api, &list)).len(), get(&api, &message).status), (1, 200));
    for (path, policy) in [(&list, "api_list"), (&message, "message_status_read")] {
        assert_eq!(get(&api, path).body["error"]["rate_limit"]["policy"], policy);
    }
    assert_eq!(get(&api, "/v1/workspace").header("ratelimit"), Some("\"api_get\";r=1;t=600"));
}

#[test]
fn reads_cost_no_sends_and_a_send_only_key_gets_403() {
    let api = Sandbox::start("--quota 1");
    let paths = ["/v1/workspace", "/v1/email/domains", SEND];
    assert_eq!(paths.map(|path| get(&api, path).status), [200; 3]);
    api.set(json!({"management_forbidden": true}));
    assert_eq!(paths.map(|path| get(&api, path).status), [403, 403, 200]);
    api.set(json!({"reads_forbidden": true}));
    assert_eq!(paths.map(|path| get(&api, path).status), [403; 3]);
    assert_eq!(send(&api, &hello()).status, 202);
}
