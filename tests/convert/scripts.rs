//! What hand-written scripts and devices make of addresses, headers and encodings.

use bird_relay::convert::{MailRules, resolve_recipient};
use serde_json::json;

use crate::submission::{file, mail, multipart, part, raw};

#[test]
fn address_lists_as_scripts_write_them() {
    let (ann, bob) = ("ann@example.org", "bob@example.org");
    for (list, names) in [
        ("ann@example.org; bob@example.org", [None, None]),
        ("['ann@example.org', 'bob@example.org']", [None, None]),
        ("<mailto:ann@example.org>, 'bob@example.org'", [None, None]),
        ("<Ann <ann@example.org>>, bob@example.org", [Some("Ann"), None]),
        ("Ops: Ann <ann@example.org>, bob@example.org", [Some("Ops: Ann"), None]),
        ("Ops: Ann <ann@example.org>, bob@example.org;", [Some("Ann"), None]),
        (
            "=?utf-8?q?Zo=C3=AB_<ann@example.org>=2C_Doe=2C_Bob_<bob@example.org>?=",
            [Some("Zoë"), Some("Doe, Bob")],
        ),
    ] {
        let sent = raw(format!("From: app@example.com\nTo: {list}\n\nHi")).to(&[ann, bob]).sent();
        assert_eq!(sent.recipients(), [format!("to:{ann} to:{bob}")], "{list}");
        assert_eq!([0, 1].map(|n| sent["to"][n]["name"].as_str()), names, "{list}");
    }
}

#[test]
fn an_unquoted_comma_stays_in_the_name_of_a_reply_to() {
    let sent = mail("Reply-To: Doe, Ann <ann@example.org>, bob@example.org\r\n\r\nHi").sent();
    assert_eq!(
        sent["reply_to"],
        json!([{"email": "ann@example.org", "name": "Doe, Ann"}, {"email": "bob@example.org"}])
    );
}

#[test]
fn addresses_inside_an_encoded_word_count_towards_the_limit() {
    mail(format!("Cc: =?utf-8?q?{}?=\r\n\r\nHi", "a@b=2C".repeat(20_000)))
        .is_refused("552 5.3.4", "20000 addresses");
}

#[test]
fn a_private_domain_is_a_local_host() {
    let rules: MailRules = toml::from_str("aliases.root = ['ops@example.org']").unwrap();
    for (host, is_private) in [
        ("nas.local", true),
        ("NAS.LAN", true),
        ("nas.home", true),
        ("nas.home.arpa", true),
        ("ip-10-0-0-1.ec2.internal", true),
        ("local.example.com", false),
        ("example.milan", false),
    ] {
        let root = format!("root@{host}");
        let [recipient, sender] =
            if is_private { ["ops@example.org", "relay@example.com"] } else { [&*root; 2] };
        assert_eq!(resolve_recipient(&root, &rules).unwrap(), [recipient]);

        let message = raw(format!("From: {root}\nTo: ann@example.org\n\nHi"));
        assert_eq!(message.sent()["from"]["email"], root);
        let sent = message.config("mail.default_from = 'relay@example.com'").sent();
        assert_eq!(sent["from"]["email"], sender);
        assert!(sent["reply_to"].is_null(), "{host}");
    }
}

#[test]
fn lines_of_a_report_are_told_from_fields() {
    for (rest, text) in [
        ("Status: failed\nDate: today\n", "Status: failed\nDate: today\n"),
        ("Status: failed\r\n\r\n", "Status: failed\n\n"),
        ("Assigned-To: Bob\nplease check\n", "Assigned-To: Bob\nplease check\n"),
        (" \r\nStatus: failed\r\n\r\nHi", "Status: failed\n\nHi"),
        ("Status: RO\r\n\r\nHi", "Hi"),
        ("Envelope-To: eve@example.org\nHi", "Hi"),
        ("Sensitivity: Private\r\n\r\n", "(no body)"),
        ("MIME-Version: 1.0\r\nStatus: RO\r\n\r\n", "(no body)"),
    ] {
        assert_eq!(mail(rest).sent()["text"], text, "{rest:?}");
    }
    let order = "Order: 7\nShip-To: Ann\n\nThanks\n";
    assert_eq!(raw(order).sender("app@example.com").to(&["ann@example.org"]).sent()["text"], order);
}

#[test]
fn a_misplaced_bcc_line_is_never_shown() {
    let submit = |data: &str| raw(data).sender("app@example.com").to(&["ann@example.org"]);
    for data in [
        "\nTo: ann@example.org\nBcc: eve@example.org\n\nHi",
        "    To: ann@example.org\n    Bcc: eve@example.org\n\n    Hi",
        "Subject: Hi\n    To: ann@example.org\n    Bcc: eve@example.org\n\n    Hi",
        "Date: Fri, 25 Dec 2026 18:42:00 +0000\n    Bcc: eve@example.org\n\n    Hi",
    ] {
        submit(data).is_refused("554 5.6.0", "Bcc line would be shown");
    }
    let quoted = "Bcc: eve@example.org\n";
    assert_eq!(submit(&format!("Subject: Fwd\n\n{quoted}")).sent()["text"], quoted);
}

#[test]
fn hand_written_content_types() {
    for kind in ["text/plain, charset=latin1", "text/plain: charset=latin1", "charset=latin1"] {
        assert_eq!(mail(file(kind, b"K\xf6ln")).sent()["text"], "Köln", "{kind}");
    }
}

#[test]
fn of_two_transfer_encodings_the_one_that_encodes_counts() {
    for (first, second, body) in [
        ("7bit", "base64", "S8O2bG4="),
        ("base64", "8bit", "S8O2bG4="),
        ("base64", "base64", "S8O2bG4="),
        ("7bit", "quoted-printable", "K=C3=B6ln"),
        ("8BITMIME", "8bit", "Köln"),
    ] {
        let fields = [first, second].map(|name| format!("Content-Transfer-Encoding: {name}\r\n"));
        let sent = mail(format!("{}\r\n{body}", fields.concat())).sent();
        assert_eq!(sent["text"], "Köln", "{first}, {second}");
    }
}

#[test]
fn a_subject_that_is_encoded_like_a_body() {
    for (word, subject) in [
        ("=?utf-8?Q?K=C3=B6ln? Bonn??=", "Köln? Bonn?"),
        ("=?utf-8?Q?a=b =C3=BC?=", "a=b ü"),
        ("=?utf-8?Q?a?= ? =?utf-8?Q?b?=", "a ? b"),
    ] {
        let sent = raw(format!("From: a@example.com\nTo: b@example.org\nSubject: {word}\n\nHi"));
        assert_eq!(sent.sent()["subject"], subject);
    }
}

#[test]
fn a_byte_order_mark_labels_only_text_that_has_no_label() {
    let config = "[[listener]]\ncharset = 'windows-1252'";
    for (kind, bytes, text) in [
        ("text/plain", &b"\xff\xfeK\0\xf6\0"[..], "Kö"),
        ("text/plain", b"\xef\xbb\xbfK\xc3\xb6", "Kö"),
        ("text/plain; charset=utf-8", b"\xef\xbb\xbfK\xc3\xb6", "Kö"),
        ("text/plain; charset=latin1", b"\xff\xfeK\xf6", "ÿþKö"),
    ] {
        let sent = mail(file(kind, bytes)).config(config).sent();
        assert_eq!((&sent["text"], sent.file_names().len()), (&json!(text), 0), "{kind}");
    }
}

#[test]
fn an_unknown_charset_is_noted() {
    let sent = mail(part("text/plain; charset=x-made-up", "Köln")).sent();
    assert_eq!(sent["text"], "Köln");
    sent.notes("unknown charset \"x-made-up\"");
    let sent = mail(part("text/plain; charset=US-ASCII", "Hi")).sent();
    assert!(!sent.changes.concat().contains("charset"), "{:?}", sent.changes);
}

#[test]
fn a_meta_charset_is_made_true() {
    let word = "<META http-equiv=Content-Type content=\"text/html; charset=LABEL\">";
    for (page, bytes, text, label) in [
        (word, &b"K\xf6ln"[..], "Köln", "utf-8"),
        ("<meta charset='LABEL'>", b"K\xf6ln", "Köln", "utf-8"),
        ("<meta charset='LABEL'>", b"Bonn", "Bonn", "koi8-r"),
        ("<p>charset=LABEL ", b"K\xf6ln", "Köln", "koi8-r"),
    ] {
        let html = [page.replace("LABEL", "koi8-r").as_bytes(), bytes].concat();
        let sent = mail(file("text/html; charset=latin1", html)).sent();
        assert_eq!(sent["html"], page.replace("LABEL", label) + text);
    }
}

#[test]
fn python_encodes_a_whole_field_for_the_sake_of_a_file_name() {
    for fields in [
        "text/plain\r\nContent-Disposition: =?utf-8?q?attachment=3B_filename=3D=22Gr=C3=B6=C3=9Fe?=\r\n =?utf-8?q?=2Etxt=22?=",
        "text/plain\r\nContent-Disposition: =?utf-8?b?YXR0YWNobWVudDsgZmlsZW5hbWU9IEdyw7bDn2UudHh0?=",
        "=?utf-8?q?text/plain=3B_name=3D=22Gr=C3=B6=C3=9Fe=2Etxt=22?=",
    ] {
        let sent =
            mail(multipart("mixed", &[part("text/plain", "Hi"), file(fields, "a;b")])).sent();
        assert_eq!(sent["text"], "Hi", "{fields}");
        assert_eq!((sent.file_names(), sent.file(0)), (vec!["Größe.txt"], b"a;b".to_vec()));
        assert_eq!(sent["attachments"][0]["content_type"], "text/plain");
    }
}

#[test]
fn an_image_is_found_however_its_id_and_its_link_are_escaped() {
    for (id, link) in [
        ("=?utf-8?q?=3C17=2E1=40ip-10?=\r\n =?utf-8?q?=2Einternal=3E?=", "17.1@ip-10.internal"),
        ("<a+b@c>", "a&#43;b&#x40;c"),
        ("<a&b@c>", "a&amp;b&#64;c"),
        ("<a&b@c>", "a&b%40c"),
        ("<a b@c>", "A B@c"),
    ] {
        let html = part("text/html", &format!("<img src=\"cid:{link}\">"));
        let image = file(&format!("image/png\r\nContent-ID: {id}"), "PNG");
        let sent = mail(multipart("related", &[html, image])).sent();
        assert_eq!(sent["html"], "<img src=\"cid:inline-1\">", "{link}");
    }
}

#[test]
fn a_calendar_straight_after_the_header_is_whole() {
    let calendar = "BEGIN:VCALENDAR\r\nX-WR-CALNAME:Ops\r\nMETHOD:REQUEST\r\nEND:VCALENDAR\r\n";
    let sent = mail(format!("Content-Type: text/calendar\r\n{calendar}")).sent();
    assert_eq!(sent.file(0), calendar.as_bytes());
}
