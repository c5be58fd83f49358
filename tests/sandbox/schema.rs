//! The schema and limits of a send request, and the key.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::*;

fn addresses(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("user{n}@example.org")).collect()
}

fn headers(count: usize) -> Value {
    (0..count).map(|n| (format!("X-{n}"), "v".repeat(998))).collect()
}

fn tags(count: usize) -> Value {
    (0..count).map(|n| json!({"name": format!("n{n}"), "value": "v".repeat(64)})).collect()
}

fn file(field: &str, value: &str) -> Value {
    let mut file = json!({"filename": "a.txt", "content": "aGk="});
    file[field] = value.into();
    json!({ "attachments": [file] })
}

#[test]
fn a_message_at_every_limit_is_accepted_and_kept_as_sent() {
    let api = Sandbox::start("");
    let file =
        json!({"filename": "é".repeat(255), "content": "aGk=", "content_id": "a".repeat(128)});
    let request = mail(json!({
        "from": {"email": "app@example.com", "name": "é".repeat(256)},
        "to": addresses(50),
        "cc": ["Carol <carol@example.org>", "\"odd one\"@example.org", "zoë@example.org"],
        "bcc": [],
        "reply_to": addresses(25),
        "subject": "é".repeat(998),
        "html": "é".repeat(524_288),
        "headers": headers(25),
        "attachments": vec![file; 20],
        "tags": tags(20),
        "metadata": {"k": "v".repeat(2040)},
        "ip_pool_id": "ipp_shared",
    }));
    let answer = send(&api, &request);
    assert_eq!((answer.status, answer.params()), (202, vec![]));
    assert_eq!(answer.body["status"], "accepted");
    let [kept] = &api.messages()[..] else { panic!("one message") };
    assert_eq!(answer.body["id"], kept.id);
    assert!(kept.id.starts_with("em_") && kept.id.len() == 29);
    assert!(kept.request == request && !kept.batch);
}

#[test]
fn each_breach_is_named_by_its_path() {
    let api = Sandbox::start("");
    let named = |name: &str| json!({"to": [{"email": "a@example.org", "name": name}]});
    let tag = json!({"name": "a", "value": "b"});
    let small = json!({"filename": "a.txt", "content": "aGk="});
    for (changes, path) in [
        (json!({"from": null}), "from"),
        (json!({"from": {"email": "root"}}), "from.email"),
        (json!({"from": "root@container"}), "from"),
        (json!({"to": null}), "to"),
        (json!({"to": []}), "to"),
        (json!({"to": "a@example.org"}), "to"),
        (json!({"to": addresses(51)}), "to"),
        (json!({"cc": addresses(51)}), "cc"),
        (json!({"bcc": ["a@example.org", {"email": "a b@example.org"}]}), "bcc[1].email"),
        (json!({"to": [{"email": "a@example.org", "role": "x"}]}), "to[0].role"),
        (named(""), "to[0].name"),
        (named("a\r\nb"), "to[0].name"),
        (named(&"a".repeat(257)), "to[0].name"),
        (json!({"reply_to": []}), "reply_to"),
        (json!({"reply_to": addresses(26)}), "reply_to"),
        (json!({"subject": null}), "subject"),
        (json!({"subject": ""}), "subject"),
        (json!({"subject": "a".repeat(999)}), "subject"),
        (json!({"text": null}), "text"),
        (json!({"text": ""}), "text"),
        (json!({"html": "a".repeat(524_289)}), "html"),
        (json!({"headers": headers(26)}), "headers"),
        (json!({"headers": {"X-A": "a\nb"}}), "headers.X-A"),
        (json!({"headers": {"X-A": "a".repeat(999)}}), "headers.X-A"),
        (json!({"headers": {"X A": "a"}}), "headers.X A"),
        (json!({"headers": {"bCC": "a@example.org"}}), "headers.bCC"),
        (json!({"headers": {"MIME-Version": "1.0"}}), "headers.MIME-Version"),
        (
            json!({"category": null, "headers": {"List-Unsubscribe": "x"}}),
            "headers.List-Unsubscribe",
        ),
        (json!({"attachments": vec![small; 21]}), "attachments"),
        (file("filename", ""), "attachments[0].filename"),
        (file("filename", "a\tb"), "attachments[0].filename"),
        (file("filename", "setup.EXE"), "attachments[0].filename"),
        (file("content", ""), "attachments[0].content"),
        (file("content", "not base64"), "attachments[0].content"),
        (file("content_type", "Application/X-Sh; a=b"), "attachments[0].content_type"),
        (file("content_id", "logo@host"), "attachments[0].content_id"),
        (json!({"category": "bulk"}), "category"),
        (json!({"track_opens": "no"}), "track_opens"),
        (json!({"tags": tags(21)}), "tags"),
        (json!({"tags": [tag, tag]}), "tags[1].name"),
        (json!({"tags": [{"name": "a", "value": "b c"}]}), "tags[0].value"),
        (json!({"metadata": {"k": "v".repeat(2041)}}), "metadata"),
        (json!({"metadata": []}), "metadata"),
        (json!({"ip_pool_id": "pool"}), "ip_pool_id"),
        (json!({"parameters": {}}), "parameters"),
        (json!({"raw": "x"}), "raw"),
    ] {
        let answer = send(&api, &mail(changes));
        assert_eq!((answer.error(), answer.params()), ((422, "E01001"), vec![path]));
    }
    assert_eq!(api.counters().messages, 0);
}

#[test]
fn the_defaults_are_marketing_and_tracking() {
    let body = send(&Sandbox::start(""), &mail(json!({"category": null}))).body;
    assert_eq!(body["category"], "marketing");
    assert!(body["track_opens"] == true && body["track_clicks"] == true);
}

#[test]
fn a_body_that_is_no_json_object_gets_400() {
    let api = Sandbox::start("");
    let deep = format!("{{\"metadata\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for body in ["", "{", "[]", &deep] {
        let request = api.api(Method::POST, SEND).header("Content-Type", "application/json");
        assert_eq!(Answer::to(request.body(body.to_owned())).error(), (400, "E01002"));
    }
    assert_eq!(Answer::to(api.api(Method::POST, SEND).body(hello().to_string())).status, 400);
}

#[test]
fn the_size_limit_counts_mime_encoding() {
    let api = Sandbox::start("");
    let of = |bytes| mail(file("content", &BASE64_STANDARD.encode(vec![0; bytes])));
    assert_eq!(send(&api, &of(14_500_000)).status, 202);
    assert_eq!(send(&api, &of(14_700_000)).status, 413);
    assert_eq!(send(&api, &of(21_000_000)).status, 413);
    assert_eq!(batch(&api, &[of(8_000_000), of(8_000_000)]).status, 413);
}

#[test]
fn senders_must_be_verified() {
    let from = |address| mail(json!({ "from": address }));
    let api = Sandbox::start("");
    assert_eq!(send(&api, &from("a@anything.dev")).status, 202);
    assert_eq!(send(&api, &from("a@unverified.example.com")).error(), (422, "E04006"));
    let api = Sandbox::start("--domain shop.dev");
    assert_eq!(send(&api, &from("a@Shop.dev")).status, 202);
    let answer = send(&api, &from("a@anything.dev"));
    assert_eq!((answer.error(), answer.body["error"].get("param")), ((422, "E04006"), None));
}

#[test]
fn a_pool_must_exist_and_a_tag_can_be_refused() {
    let [known, unknown] = [1, 2].map(|n| format!("ipp_{n:026}"));
    let api = Sandbox::start(&format!("--ip-pool {known}"));
    let through = |pool: &str| send(&api, &mail(json!({ "ip_pool_id": pool })));
    assert_eq!([&known, "ipp_shared"].map(|pool| through(pool).status), [202; 2]);
    let answer = through(&unknown);
    assert_eq!((answer.status, answer.params()), (422, vec!["ip_pool_id"]));
    api.set(json!({"refused_tags": ["n1"]}));
    assert_eq!(send(&api, &mail(json!({"tags": tags(2)}))).params(), ["tags[1].name"]);
}

#[test]
fn strict_refuses_reserved_recipients() {
    let api = Sandbox::start("--strict");
    let answer = send(&api, &mail(json!({"to": ["a@shop.dev"], "cc": ["b@mail.invalid"]})));
    assert_eq!((answer.error(), answer.params()), ((422, "E04011"), vec![]));
    assert_eq!(answer.body["error"]["param"], "to");
    api.set(json!({"recipient_index": true}));
    let answer = send(&api, &mail(json!({"cc": ["a@shop.dev", "b@mail.invalid"]})));
    assert_eq!(answer.params(), ["to[0].email", "cc[1].email"]);
    assert_eq!(send(&api, &mail(json!({"to": ["a@shop.dev"]}))).status, 202);
}

#[test]
fn keys_must_be_well_formed_or_the_one_that_was_named() {
    let status = |api: &Sandbox, key: &str| {
        let request = support::http().post(format!("{}{SEND}", api.url));
        Answer::to(request.bearer_auth(key).json(&hello())).status
    };
    let api = Sandbox::start("");
    assert_eq!(["bk_us1_a", "bm_eu12_a_b"].map(|key| status(&api, key)), [202; 2]);
    assert_eq!(["", "bk_us1_", "bk_us_a", "sk_us1_a"].map(|key| status(&api, key)), [401; 4]);
    let api = Sandbox::start("--key bk_eu1_only");
    assert_eq!(["bk_eu1_only", "bk_us1_a"].map(|key| status(&api, key)), [202, 401]);
}
