//! Which headers reach Bird, and the options of a send.

use bird_relay::convert::SendOptions;
use serde_json::json;

use crate::addresses::user;
use crate::submission::{mail, raw};

#[test]
fn the_important_headers_come_before_bird_runs_out_of_room() {
    let filler: String = (0..30).map(|n| format!("X-Filler-{n}: {n}\r\n")).collect();
    let important = [
        ("Message-ID", "<1@example.com>"),
        ("Date", "Fri, 25 Dec 2026 18:42:00 +0000"),
        ("In-Reply-To", "<0@example.com>"),
        ("List-Unsubscribe", "<https://example.com/u?a=1>"),
        ("List-Help", "<mailto:help@example.com>"),
        ("Auto-Submitted", "auto-generated"),
        ("X-Priority", "1 (Highest)"),
    ];
    let fields: String =
        important.iter().map(|(name, value)| format!("{name}:\r\n {value}\r\n")).collect();
    let sent = mail(format!("{filler}{fields}\r\nHi")).sent();
    important.iter().for_each(|(name, value)| assert_eq!(sent["headers"][name], *value));
    assert_eq!(sent["headers"].as_object().unwrap().len(), 25);
    sent.notes("limit of 25: \"X-Filler-18\"");
}

#[test]
fn nothing_that_names_a_blind_recipient_or_steers_bird_is_passed_on() {
    let fields = "Bcc: hidden@example.net\r\nResent-Bcc: hidden@example.net\r\n\
        Received: by mx for <hidden@example.net>\r\nX-Original-To: other@example.net\r\n\
        X-MS-Exchange-Organization-BCC: other@example.net\r\n\
        X-Cron-Env: <MAILTO=Hidden@example.net>\r\nX-Bird-Idempotency-Key: k\r\n\
        DKIM-Signature: v=1\r\nReturn-Path: <a@example.com>\r\nX-Kept: yes\r\n";
    let sent =
        mail(format!("{fields}\r\nHi")).to(&["alice@example.org", "hidden@example.net"]).sent();
    assert_eq!(sent["headers"], json!({"X-Kept": "yes"}));
    sent.notes("name a blind recipient: \"X-Cron-Env\"");
    sent.notes("\"DKIM-Signature\"");
}

#[test]
fn a_decoded_line_break_reaches_no_value() {
    let word = "=?utf-8?Q?a=0D=0ABcc:_b?=";
    let sent = raw(format!("From: {word} <a@example.com>\nTo: {word} <b@example.org>\nSubject: {word}\nX-Note: {word}\n\nHi")).sent();
    let values = [
        &sent["from"]["name"],
        &sent["to"][0]["name"],
        &sent["subject"],
        &sent["headers"]["X-Note"],
    ];
    assert_eq!(values, ["a Bcc: b"; 4]);
}

#[test]
fn encoded_words_in_a_subject() {
    for (field, subject) in [
        ("=?utf-8?B?S8M=?=\r\n =?UTF-8?Q?=B6ln?= am\r\n\tRhein", "Köln am Rhein"),
        ("[=?latin1?q?K=F6ln?=]  =?utf-8*de?q?a_b?= =?latin1?q?=FC?=", "[Köln]  a bü"),
        ("=?iso-2022-jp?B?GyRCQEEbKEI=?= =?iso-2022-jp?B?GyRCNWEbKEI=?=", "請求"),
        ("2+2=? =?utf-8?x?y?= =?", "2+2=? =?utf-8?x?y?= =?"),
    ] {
        let data =
            format!("From: a@example.com\r\nTo: b@example.org\r\nSUBJECT : {field}\r\n\r\nHi");
        assert_eq!(raw(data).sent()["subject"], subject);
    }
}

#[test]
fn over_long_values_are_cut_or_left_out_with_a_note() {
    let long = "ü".repeat(1_200);
    let ids: Vec<_> = (0..100).map(|n| format!("<{n}@lists.example.com>")).collect();
    let references = ids.join("\r\n ");
    let sent = raw(format!("From: {long} <a@example.com>\r\nTo: b@example.org\r\nSubject: {long}\r\nX-Long: {long}\r\nReferences: {references}\r\n\r\nHi")).sent();
    assert_eq!(sent["subject"], "ü".repeat(998));
    assert_eq!(sent["from"]["name"], "ü".repeat(256));
    assert_eq!(
        sent["headers"],
        json!({"References": format!("{} {}", ids[0], ids[58..].join(" "))})
    );
    for note in ["subject is cut", "cut to 256", "\"X-Long\"", "References is shortened"] {
        sent.notes(note);
    }
}

#[test]
fn the_narrowest_send_option_wins() {
    let config = format!(
        "[send]\ntrack_opens = true\ntrack_clicks = true\ntags = {{ app = 'any', site = 'a' }}\n\
         [[listener]]\nsend = {{ track_opens = false, ip_pool_id = 'ipp_shared' }}\n\
         {}send = {{ category = 'marketing', tags = {{ app = 'shop' }} }}",
        user("shop")
    );
    let newsletter = mail("List-Unsubscribe: <https://example.com/u>\r\n\r\nHi").config(&config);
    assert_eq!(newsletter.sent()["category"], "transactional");
    let sent = newsletter.option("user", "shop").sent();
    assert_eq!([&sent["category"], &sent["ip_pool_id"]], ["marketing", "ipp_shared"]);
    assert_eq!([&sent["track_opens"], &sent["track_clicks"]], [false, true]);
    assert_eq!(
        sent["tags"],
        json!([{"name": "app", "value": "shop"}, {"name": "site", "value": "a"}])
    );
    assert!(sent["headers"].is_null());
    sent.notes("marketing mail: \"List-Unsubscribe\"");
}

#[test]
fn send_options_that_bird_would_refuse_are_named() {
    let key = |table: &str| {
        toml::from_str::<SendOptions>(table).unwrap().validate().err().map(|(key, _)| key)
    };
    let many: String = (0..21).map(|n| format!("tags.t{n} = 'v'\n")).collect();
    assert_eq!(key("ip_pool_id = 'ipp_01jg3k5m7n9p1q3r5s7t9v1w3x'\ntags.a-b = 'c_d'"), None);
    assert_eq!(key("ip_pool_id = 'ipp_main'").unwrap(), "ip_pool_id");
    assert_eq!(key("tags.app = 'a b'").unwrap(), "tags.app");
    assert_eq!(key(&many).unwrap(), "tags");
}
