//! The shapes of mail that common clients build, beyond the captured ones.

use serde_json::{Value, json};

use crate::submission::{base64, file, mail, multipart, part, raw};

const CALENDAR: &str = "BEGIN:VCALENDAR\r\nMETHOD:CANCEL\r\nEND:VCALENDAR\r\n";

fn plain(text: &str) -> String {
    part("text/plain", text)
}

fn html(text: &str) -> String {
    part("text/html", text)
}

fn image(id: &str) -> String {
    file(&format!("image/png\r\nContent-ID: <{id}>"), id)
}

#[test]
fn outlook_with_a_signature_image_and_winmail_dat() {
    let versions = [
        part(
            "text/plain; charset=Windows-1252\r\nContent-Transfer-Encoding: quoted-printable",
            "=93Hi=94 =\r\nAnn  \r\n",
        ),
        html(
            "<img src=\"cid:image001.png@01DA.5F\"><v:imagedata src='CID:image001.png%4001DA.5F'>",
        ),
    ];
    let related =
        multipart("related", &[multipart("alternative", &versions), image("image001.png@01DA.5F")]);
    let tnef = file("application/ms-tnef", b"\x78\x9f\x3e\x22\0\r\n\n");
    let sent = mail(multipart("mixed", &[related, tnef])).sent();
    assert_eq!(sent["text"], "“Hi” Ann\n");
    assert_eq!(sent["html"], "<img src=\"cid:inline-1\"><v:imagedata src='CID:inline-1'>");
    assert_eq!(sent.file_names(), ["attachment-1.png", "winmail.dat"]);
    assert_eq!(sent.file(1), b"\x78\x9f\x3e\x22\0\r\n\n");
}

#[test]
fn apple_mail_puts_a_file_between_two_halves_of_the_body() {
    let pdf = file("application/pdf\r\nContent-Disposition: inline; filename=a.pdf", "%PDF");
    let rich = multipart("mixed", &[html("<p>Before</p>"), pdf.clone(), html("<p>After</p>")]);
    let sent = mail(multipart("alternative", &[plain("Before After"), rich])).sent();
    assert_eq!(sent["text"], "Before After");
    assert_eq!(sent["html"], "<p>Before</p>\n<p>After</p>");
    assert_eq!(sent.file_names(), ["a.pdf"]);

    let sent = mail(multipart("mixed", &[plain("Before"), pdf, plain("After")])).sent();
    assert_eq!((&sent["text"], &sent["html"]), (&json!("Before\nAfter"), &Value::Null));
}

#[test]
fn a_plain_footer_follows_both_versions_and_stays_text() {
    let body = multipart("alternative", &[plain("Hi"), html("<p>Hi</p>")]);
    let sent = mail(multipart("mixed", &[body, plain("<list> & {{ x }}")])).sent();
    assert_eq!(sent["text"], "Hi\n<list> & {{ x }}");
    let footer = "<div style=\"white-space:pre-wrap\">&lt;list&gt; &amp; {{ x }}</div>";
    assert_eq!(sent["html"], format!("<p>Hi</p>\n{footer}"));
}

#[test]
fn html_between_plain_parts_is_in_both_versions() {
    let sent = mail(multipart("mixed", &[plain("One"), html("<b>Two</b>"), plain("Three")])).sent();
    assert_eq!(sent["text"], "One\nTwo\nThree");
    assert!(sent["html"].as_str().unwrap().contains("One</div>\n<b>Two</b>\n<div"));
}

#[test]
fn a_second_text_in_an_alternative_is_attached_and_amp_is_noted() {
    let amp = part("text/x-amp-html", "<html amp4email>");
    let parts = [plain("Log"), plain("Hi"), plain("Hi"), amp, html("<p>Hi</p>")];
    let sent = mail(multipart("alternative", &parts)).sent();
    assert_eq!(sent["text"], "Hi");
    assert_eq!((sent.file_names(), sent.file(0)), (vec!["attachment-1.txt"], b"Log".to_vec()));
    sent.notes("text/x-amp-html");
}

#[test]
fn only_a_link_makes_a_part_inline() {
    let linked = "image/png\r\nContent-ID: a@b\r\nContent-Disposition: attachment; filename=a.png";
    let parts = [
        html(
            "<td style=\"background:url(cid:a@b)\">acid:a@b <img src=cid:a@bc><img src=\"cid:inline-1\"><img src=\"cid:Chart.png\">",
        ),
        file(linked, "A"),
        image("a@bc"),
        image("inline-1"),
        image("unlinked@b"),
        file("image/png; name=chart.png", "C"),
    ];
    let sent = mail(multipart("mixed", &parts)).sent();
    let ids: Vec<_> = (0..5).map(|n| sent["attachments"][n]["content_id"].as_str()).collect();
    assert_eq!(
        ids,
        [Some("inline-6"), Some("inline-2"), Some("inline-1"), None, Some("Chart.png")]
    );
    assert_eq!(
        sent["html"],
        "<td style=\"background:url(cid:inline-6)\">acid:a@b <img src=cid:inline-2><img src=\"cid:inline-1\"><img src=\"cid:Chart.png\">"
    );
}

#[test]
fn the_start_parameter_names_the_body_of_a_related() {
    let frame = part("text/html\r\nContent-ID: <frame>", "<p>Frame</p>");
    let body = part("text/html\r\nContent-ID: <root>", "<iframe src=\"cid:frame\">");
    let sent = mail(multipart("related; start=\"<root>\"", &[frame, body])).sent();
    assert_eq!(sent["html"], "<iframe src=\"cid:frame\">");
    assert_eq!(sent.file(0), b"<p>Frame</p>");
}

#[test]
fn thunderbirds_flowed_lines_are_joined() {
    let body = "One \r\ntwo\r\n> Quoted \r\n> on \r\n>> deeper\r\n From here \r\n-- \r\nAnn\r\n";
    let sent = mail(part("text/plain; format=flowed", body)).sent();
    assert_eq!(sent["text"], "One two\n> Quoted on \n>> deeper\nFrom here \n-- \nAnn\n");
    let sent = mail(part("text/plain; format=Flowed; DelSp=Yes", "請求 \r\n書\r\n")).sent();
    assert_eq!(sent["text"], "請求書\n");
}

#[test]
fn text_attachments_keep_their_bytes_and_their_charset() {
    let utf16 = b"\xff\xfea\0\r\0\n\0";
    let csv =
        "text/csv; charset=ISO-8859-1; name=a.csv\r\nContent-Transfer-Encoding: quoted-printable";
    let parts = [
        plain("See the files"),
        part(csv, "K=F6ln;1=\r\n0\r\nBonn=0A"),
        // .NET gives a name and no disposition; mutt says inline.
        file("text/plain; charset=utf-16; name=b.txt", utf16),
        part("text/plain; format=flowed\r\nContent-Disposition: inline; filename=c.txt", "a \r\nb"),
        part("text/html\r\nContent-Disposition: ATTACHMENT", "<p>"),
    ];
    let sent = mail(multipart("mixed", &parts)).sent();
    assert_eq!((&sent["text"], &sent["html"]), (&json!("See the files"), &Value::Null));
    assert_eq!(sent.file_names(), ["a.csv", "b.txt", "c.txt", "attachment-4.html"]);
    assert_eq!(sent["attachments"][0]["content_type"], "text/csv; charset=iso-8859-1");
    assert_eq!(sent.file(0), b"K\xf6ln;10\r\nBonn\n");
    assert_eq!(sent.file(1), utf16);
    assert_eq!(sent.file(2), b"a \r\nb");
}

#[test]
fn file_names_in_every_spelling() {
    let long = format!("name=\"{}.pdf\"", "ü".repeat(300));
    let cut = format!("{}.pdf", "ü".repeat(251));
    for (parameters, name) in [
        ("name*1*=%B1%82.pdf;\r\n name*0*=UTF-8'ja'%E8%AB%8B%E6", "請求.pdf"),
        ("name*0=\"a b\"; name*1*=%2Epdf; name=\"fallback\"", "a b.pdf"),
        ("name*=iso-8859-1''K%F6ln.pdf", "Köln.pdf"),
        ("name=\"=?UTF-8?B?S8M=?=\r\n =?UTF-8?B?tmxuLnBkZg==?=\"", "Köln.pdf"),
        ("NAME = Scan 001 (2).pdf", "Scan 001 (2).pdf"),
        ("name=\"C:\\scans\\a;\\\"b\\\".pdf\"", "C:_scans_a;\"b\".pdf"),
        ("name*=utf-8''a%0D%0Ab%00.pdf", "a b .pdf"),
        ("name=\"\"", "attachment-1.pdf"),
        (&long, &cut),
    ] {
        let sent = mail(file(&format!("application/pdf; {parameters}"), "%PDF")).sent();
        assert_eq!(sent.file_names(), [name]);
    }
}

#[test]
fn labelled_charsets() {
    for (label, bytes, text) in [
        ("shift_jis", &b"\x90\xbf\x8b\x81"[..], "請求"),
        ("cp932", b"\x90\xbf\x8b\x81", "請求"),
        ("ISO-2022-JP", b"\x1b$B@A5a\x1b(B", "請求"),
        ("gb2312", b"\xc4\xe3\xba\xc3", "你好"),
        ("ks_c_5601-1987", b"\xbe\xc8\xb3\xe7", "안녕"),
        ("koi8-r", b"\xc4\xc1", "да"),
        ("utf-16", b"\xff\xfeH\0i\0", "Hi"),
        ("utf-7", b"K+APY-ln", "Köln"),
        ("utf8", "Köln".as_bytes(), "Köln"),
    ] {
        let subject = format!("=?{label}?B?{}?=", base64(bytes));
        let body = file(&format!("text/plain; charset=\"{label}\""), bytes);
        let sent = raw(format!("Subject: {subject}\r\n{}{body}", crate::submission::HEADER)).sent();
        assert_eq!((&sent["subject"], &sent["text"]), (&json!(text), &json!(text)), "{label}");
    }
}

#[test]
fn a_listener_names_the_charset_of_devices_that_label_nothing() {
    let config = "[[listener]]\naddress = '127.0.0.1:2525'\n\
        [[listener]]\naddress = '127.0.0.1:2526'\ncharset = 'windows-1252'";
    let ups = raw(
        b"From: K\xf6ln <ups@example.com>\r\nTo: a@example.org\r\nSubject: 40\xb0C\r\n\r\n40\xb0C",
    )
    .config(config);
    let sent = ups.clone().option("listener", "2526").sent();
    assert_eq!([&sent["from"]["name"], &sent["subject"], &sent["text"]], ["Köln", "40°C", "40°C"]);
    assert!(sent.file_names().is_empty());

    let sent = ups.sent();
    assert_eq!(sent["text"], "40\u{fffd}C");
    assert_eq!((sent.file_names(), sent.file(0)), (vec!["original.txt"], b"40\xb0C".to_vec()));
    sent.notes("listener's `charset`");

    let labelled = mail(part("text/plain; charset=utf-8", "40°C")).config(config);
    assert_eq!(labelled.option("listener", "127.0.0.1:2526").sent()["text"], "40°C");
}

#[test]
fn a_raw_subject_is_in_the_charset_of_the_body() {
    let data = b"From: a@example.com\nTo: b@example.org\nSubject: K\xf6ln\nContent-Type: text/plain; charset=latin1\n\nHi";
    assert_eq!(raw(data).sent()["subject"], "Köln");
}

#[test]
fn an_invitation_is_attached_once_with_its_method() {
    let body = multipart("alternative", &[plain("Hi"), file("text/calendar", CALENDAR)]);
    let copy = file("application/ics; name=Review.ics", CALENDAR.replace('\r', ""));
    let other = file("text/calendar; name=other.ics", CALENDAR.replace("CANCEL", "PUBLISH"));
    let sent = mail(multipart("mixed", &[body, copy, other])).sent();
    assert_eq!(sent.file_names(), ["Review.ics", "other.ics"]);
    assert_eq!(sent["attachments"][0]["content_type"], "text/calendar; method=CANCEL");
    assert_eq!(sent.file(0), CALENDAR.as_bytes());
}

#[test]
fn an_invitation_in_a_message_with_lf_line_ends_keeps_its_crlf() {
    for encoding in ["8bit", "quoted-printable"] {
        let kind = format!("text/calendar\r\nContent-Transfer-Encoding: {encoding}");
        let body = multipart("alternative", &[plain("Hi"), part(&kind, CALENDAR)]);
        assert_eq!(mail(body.replace('\r', "")).sent().file(0), CALENDAR.as_bytes());
    }
}

#[test]
fn addresses_pasted_with_no_break_spaces_are_not_reported_as_changed() {
    let sent = raw("From:\u{a0}a@example.com\nTo: b@example.org\u{a0}\nSubject: Hi\n\nHi").sent();
    assert_eq!(sent.recipients(), ["to:b@example.org"]);
    assert_eq!(sent.changes, ["with no --to, the envelope is taken from To, Cc and Bcc"]);
}

#[test]
fn a_postfix_bounce_keeps_its_report_and_the_cut_off_original() {
    let status = "Reporting-MTA: dns; mx.example.com\r\n\r\nAction: failed\r\n";
    let original =
        part("multipart/signed; boundary=x", "--x\r\nContent-Transfer-Encoding: base64\r\n\r\nA");
    let parts = [
        plain("Undelivered"),
        part("message/delivery-status", status),
        part("message/rfc822", &original),
        part("text/rfc822-headers", "Subject: Hi\r\n"),
    ];
    let header =
        "From: MAILER-DAEMON@mx.example.com (Mail Delivery System)\r\nTo: a@example.org\r\n";
    let sent = raw(format!("{header}{}", multipart("report", &parts))).sender("").sent();
    assert_eq!(sent["from"]["name"], "Mail Delivery System");
    assert_eq!(sent["text"], "Undelivered");
    assert_eq!(sent.file_names(), ["delivery-status.txt", "message-2.eml", "rfc822-headers.txt"]);
    assert_eq!((sent.file(0), sent.file(1)), (status.into(), original.into()));
}

#[test]
fn the_parts_of_a_digest_are_messages() {
    let named = part("message/rfc822; name=\"Re: plan\"", "Subject: Two\r\n\r\n2");
    let sent = mail(multipart("digest", &["\r\nSubject: One\r\n\r\n1".into(), named])).sent();
    assert_eq!(sent.file_names(), ["message-1.eml", "Re: plan.eml"]);
    assert_eq!(sent.file(0), b"Subject: One\r\n\r\n1");
}

#[test]
fn uuencode_and_a_file_with_no_type() {
    let header =
        "Content-Disposition: attachment; filename=a.pdf\r\nContent-Transfer-Encoding: x-uuencode";
    let sent = mail(format!("{header}\r\n\r\nbegin 644 a.pdf\r\n&0V%T_P\r\n`\r\nend\r\n")).sent();
    assert_eq!(sent["attachments"][0]["content_type"], "application/pdf");
    assert_eq!(sent.file(0), b"Cat\xff\0\0");
}

#[test]
fn signed_and_encrypted_mail() {
    let signed = multipart("signed", &[plain("Hi"), part("application/pgp-signature", "SIG")]);
    let on_a_list = mail(multipart("mixed", &[signed, plain("Footer")]));
    on_a_list.is_refused("554 5.6.1", "mail.signed");
    let sent = on_a_list.config("mail.signed = 'strip'").sent();
    assert_eq!((&sent["text"], sent.file_names().len()), (&json!("Hi\nFooter"), 0));

    let pgp = multipart("encrypted", &[part("application/pgp-encrypted", "Version: 1")]);
    let smime =
        |kind| file(&format!("application/pkcs7-mime; smime-type={kind}; name=smime.p7m"), "0");
    for (body, cause) in [
        (pgp, "encrypted"),
        (smime("enveloped-data"), "encrypted"),
        (smime("signed-data"), "opaque"),
    ] {
        mail(body).config("mail.signed = 'strip'").is_refused("554 5.6.1", cause);
    }
}

#[test]
fn inline_pgp_and_signed_files_survive_and_so_pass() {
    let armour = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nOne \ntwo\n- -- \n";
    let invoice = file("application/pkcs7-mime; name=invoice.xml.p7m", "signed");
    let sent =
        mail(multipart("mixed", &[part("text/plain; format=flowed", armour), invoice])).sent();
    assert_eq!(sent["text"], armour);
    assert_eq!(sent.file(0), b"signed");
}
