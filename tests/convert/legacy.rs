//! What legacy senders write: each file in tests/legacy-mail, and others of its kind.

use serde_json::json;

use crate::submission::{HEADER, Sent, Submission, base64, file, mail, multipart, part, raw};

const MIXED: &str = "Content-Type: multipart/mixed; boundary=b\r\n";
const PDF: &str = "Content-Type: application/pdf; name=a.pdf\r\nContent-Transfer-Encoding: base64\r\n\r\nJVBERg==\r\n";

fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/legacy-mail/{name}.eml", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The file that the samples carry.
fn scan() -> Vec<u8> {
    [&b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n"[..], &Vec::from_iter((0..=255).step_by(3)), b"\n%%EOF\n"]
        .concat()
}

fn shown<'a>(sent: &'a Sent, field: &str) -> &'a str {
    sent[field].as_str().unwrap_or_default().trim_end()
}

#[track_caller]
fn assert_text_and_pdf(submission: Submission) -> Sent {
    let sent = submission.sent();
    assert_eq!((shown(&sent, "text"), sent.file_names()), ("Hi", vec!["a.pdf"]));
    assert_eq!(sent.file(0), b"%PDF");
    sent
}

#[test]
fn every_sample_has_its_right_result_with_either_line_end() {
    let page = "<html><head><meta http-equiv=\"Content-Type\" content=\"text/html; charset=utf-8\"></head><body>Køb bekræftet</body></html>";
    let results: [(_, _, _, _, &[&str]); 16] = [
        ("base64-stray", "Report", "", "<p>Your order has shipped.</p>", &[]),
        ("boundary-after-header", "Nightly job", "Job done.", "", &["scan.pdf"]),
        ("charset-label", "Überlauf", "Zustellung verzögert", "", &[]),
        (
            "charset-one-fffd",
            "Report",
            "Order 77: \x1b$)C\x0eAV9.\x0f \x0eH.@N\x0f",
            "",
            &["original.txt"],
        ),
        ("encoded-multipart", "Report", "See the file.", "", &["scan.pdf"]),
        ("envelope-line", "Weekly scan", "See the file.", "", &["scan.pdf"]),
        ("indented-field", "Report", "See the file.", "", &["scan.pdf"]),
        ("inline-uuencode", "Stock list", "Stock list follows.", "", &["stock.pdf"]),
        ("meta-charset", "Report", "", page, &[]),
        ("named-body", "Report", "", "<p>Your parcel is ready.</p>", &[]),
        ("same-boundary", "Report", "Invoice attached.", "<p>Invoice attached.</p>", &["scan.pdf"]),
        ("transfer-name", "Report", "See the file.", "", &["a.pdf"]),
        ("unfolded-line", "Job failed at step 3", "See the log.", "", &[]),
        ("utf7", "Report", "Café ouvert, 5 € net", "", &[]),
        ("word-raw-byte", "Prüfung bestanden", "Siehe Anlage.", "", &[]),
        ("word-undecoded", "Is it ok???>>> yes", "x", "", &[]),
    ];
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/legacy-mail");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), results.len());
    for (name, subject, text, html, files) in results {
        let with_lf = Vec::from_iter(sample(name).into_iter().filter(|byte| *byte != b'\r'));
        for data in [sample(name), with_lf] {
            let sent = raw(&data).sent();
            let read = ["subject", "text", "html"].map(|field| shown(&sent, field));
            assert_eq!(
                (read, sent.file_names()),
                ([subject, text, html], files.to_vec()),
                "{name}"
            );
            match files {
                ["original.txt"] => assert!(data.ends_with(&sent.file(0))),
                [_] => assert_eq!(sent.file(0), scan(), "{name}"),
                _ => {}
            }
        }
    }
}

#[test]
fn recipients_that_postfix_takes() {
    for (given, sent_to) in [
        ("b@rcpt.example (Bo)", "b@rcpt.example"),
        ("b@rcpt.example;", "b@rcpt.example"),
        ("taro..k.@rcpt.example", "\"taro..k.\"@rcpt.example"),
        ("b@mail_gw.rcpt.example", "b@mail_gw.rcpt.example"),
        ("(Bo (sales)) b@rcpt.example,", "b@rcpt.example"),
        ("\"b (Bo)\"@rcpt.example", "\"b (Bo)\"@rcpt.example"),
        (".b@rcpt.example", "\".b\"@rcpt.example"),
    ] {
        let sent = raw(format!("From: a@example.com\nTo: {given}\n\nHi")).to(&[given]).sent();
        assert_eq!(sent.recipients(), [format!("to:{sent_to}")]);
        assert!(!sent.changes.concat().contains("no recipient is in To"), "{:?}", sent.changes);
    }
    for two in
        ["a@rcpt.example;b@rcpt.example", "a@rcpt.example (b@rcpt.example)", "a@rcpt.example (Bo"]
    {
        mail("\r\nHi").to(&[two]).is_refused("553 5.1.3", "not a valid address");
    }
}

#[test]
fn envelope_lines() {
    for line in
        [">From a@example.com", "From MAILER-DAEMON", "From - Fri Dec 25 18:42:00 2026\n>From a"]
    {
        assert_text_and_pdf(raw(format!(
            "{line}\n{HEADER}{MIXED}\r\n--b\r\n\r\nHi\r\n--b\r\n{PDF}--b--"
        )));
    }
}

#[test]
fn words_with_raw_bytes_or_small_flaws() {
    for (word, text) in [
        (&b"=?iso-8859-1?Q?J\xfcrgen_M=FCller?="[..], "Jürgen Müller"),
        (b"=?utf-8?Q?J\xc3\xbcrgen?=", "Jürgen"),
        (b"=?koi8-r?q?\xc4\xc1?=", "да"),
        (b"=?utf-8?B?S8O2bG4?=", "Köln"),
        (b"=?utf-8?B?S8O2bG4===?=", "Köln"),
        (b"=?utf-8?B?S8O2\r\n bG4=?=", "Köln"),
        (b"=?utf-8?B?S8O2*bG4=?=", "Köln"),
        (b"=?utf-8?B?S8O2bG4=", "Köln"),
        (b"=?utf-8?Q?K=C3=B6ln?", "Köln"),
        (b"=??Q?K=C3=B6ln?=", "Köln"),
    ] {
        let sent = raw([
            b"To: b@example.org\nSubject: ",
            word,
            b"\nFrom: ",
            word,
            b" <a@example.com>\nContent-Type: image/png; name=\"",
            word,
            b"\"\n\nPNG",
        ]
        .concat())
        .sent();
        let read = (shown(&sent, "subject"), sent["from"]["name"].as_str(), sent.file_names());
        assert_eq!(read, (text, Some(text), vec![text]), "{}", word.escape_ascii());
    }
}

#[test]
fn a_named_text_is_the_body_unless_another_part_is() {
    let (named, image) =
        (part("text/html; name=body.html", "<p>Hi"), file("image/png; name=a.png", "PNG"));
    let related = multipart("related", &[named.clone(), image.clone()]);
    for body in [
        multipart("mixed", &[named.clone(), image]),
        multipart("alternative", &[part("text/plain", "Hi"), related]),
    ] {
        let sent = mail(body).sent();
        assert_eq!((shown(&sent, "html"), sent.file_names()), ("<p>Hi", vec!["a.png"]));
    }
    let sent = mail(multipart("mixed", &[named, part("text/plain", "See the page")])).sent();
    assert_eq!((shown(&sent, "text"), sent.file_names()), ("See the page", vec!["body.html"]));
    assert_eq!(
        mail(part("text/html\r\nContent-Disposition: attachment; filename=a.html", "<p>"))
            .sent()
            .file_names(),
        ["a.html"]
    );
}

#[test]
fn boundaries_that_are_shared_misplaced_or_never_closed() {
    let inner =
        |boundary: &str| format!("Content-Type: multipart/alternative; boundary={boundary}\r\n");
    for body in [
        format!(
            "{MIXED}\r\n--b\r\n{}\r\n--b\r\n{}\r\n--b\r\n\r\nHi\r\n--b--\r\n--b--\r\n--b\r\n{PDF}--b--",
            inner("b"),
            inner("b")
        ),
        format!("{MIXED}\r\n--b\r\n{}--c\r\n\r\nHi\r\n--c--\r\n--b\r\n{PDF}--b--", inner("c")),
        format!("{MIXED}\r\n--b\r\n{}\r\n--c\r\n\r\nHi\r\n--b\r\n{PDF}--b--", inner("c")),
        format!("{MIXED}\r\n--b\r\n{}\r\nHi\r\n--b\r\n{PDF}--b--", inner("c")),
        format!(
            "{MIXED}\r\n--b\r\nContent-Type: text/plain\r\nHi\r\n--b\r\n{}--b--",
            PDF.replace("\r\n\r\n", "\r\n")
        ),
        format!(
            "{MIXED}\r\n--b\r\nContent-Type: text/plain\r\n--b\r\n--b\r\nHi\r\n--b\r\n{PDF}--b--"
        ),
        format!("{MIXED}MIME-Version: 1.0\r\nThis is MIME.\r\n--b\r\n\r\nHi\r\n--b\r\n{PDF}--b--"),
        format!(
            "Content-Type: multipart/mixed;\r\nboundary=\"b:1\"\r\n--b:1\r\n\r\nHi\r\n--b:1\r\n{PDF}--b:1--"
        ),
        format!("{MIXED}\r\n--c\r\nContent-Type: text/plain\r\n\r\nHi\r\n--c\r\n{PDF}--c--"),
        format!("Content-Type: multipart/mixed\r\n\r\n--c\r\n\r\nHi\r\n--c\r\n{PDF}--c--"),
    ] {
        println!("{body}");
        assert_text_and_pdf(mail(&body));
        assert_text_and_pdf(mail(body.replace('\r', "")));
    }
    let forwarded = format!("Subject: Scan\r\n{MIXED}\r\n--b\r\n{PDF}--b--");
    let sent = mail(format!(
        "{MIXED}\r\n--b\r\n{}\r\n--b\r\n\r\nHi\r\n--b--",
        part("message/rfc822", &forwarded)
    ))
    .sent();
    assert_eq!((shown(&sent, "text"), sent.file(0)), ("Hi", forwarded.into_bytes()));
}

#[test]
fn a_multipart_that_is_encoded_as_a_whole() {
    let parts = format!("--b\r\n\r\nHi\r\n--b\r\n{PDF}--b--\r\n");
    let encoded =
        |name: &str, body: &str| format!("{MIXED}Content-Transfer-Encoding: {name}\r\n\r\n{body}");
    for body in [
        encoded("quoted-printable", &parts.replace('=', "=3D")),
        multipart("mixed", &[encoded("base64", &base64(&parts))]),
        // These only say so.
        encoded("base64", &parts),
        encoded("quoted-printable", &parts),
    ] {
        assert_text_and_pdf(mail(body));
    }
    let crowd = encoded("base64", &base64("--b\r\n\r\nx\r\n".repeat(1_000) + "--b--"));
    mail(crowd).is_refused("552 5.3.4", "1000 MIME parts");
}

#[test]
fn header_lines_that_are_not_folded_or_not_meant_to_be() {
    let start = "From: app@example.com\nTo: ann@example.org,\nbob@example.org\nSubject: Job failed\nat 12:00: twice\n";
    let sent = raw(format!("{start}Message-ID: <1@x>\n\nHi")).sent();
    assert_eq!(
        (shown(&sent, "subject"), shown(&sent, "text")),
        ("Job failed at 12:00: twice", "Hi")
    );
    assert_eq!(
        (sent.recipients(), sent.file_names().len()),
        (vec!["to:ann@example.org to:bob@example.org".into()], 0)
    );

    let sent =
        mail("MIME-Version: 1.0\r\nDear all,\r\nContent-Type: text/html\r\n\r\n<p>Hi").sent();
    assert_eq!((shown(&sent, "html"), sent.file(0)), ("<p>Hi", b"Dear all,\r\n".to_vec()));
    sent.notes("taken to continue \"MIME-Version\"");

    let quoting = "You wrote:\nFrom: ann@example.org\nSubject: Hello\n\nThanks";
    assert_eq!(mail(quoting).sent()["text"], quoting);
}

#[test]
fn mime_fields_that_are_indented() {
    for pdf in [
        PDF.replace("\nContent", "\n\tContent"),
        format!(" {}", PDF.replace("\nContent", "\n Content")),
    ] {
        assert_text_and_pdf(mail(format!(
            "MIME-Version: 1.0\r\n  {MIXED}\r\n--b\r\n\r\nHi\r\n--b\r\n{pdf}--b--"
        )));
    }
    let sent = mail("DKIM-Signature: h=from:\r\n content-type:to; b=a/b\r\nX-Bug: about\r\n Content-Type: text/html\r\nContent-Type: text/plain\r\n\r\nHi").sent();
    assert_eq!(
        (shown(&sent, "text"), &sent["headers"]["X-Bug"]),
        ("Hi", &json!("about Content-Type: text/html"))
    );
}

#[test]
fn transfer_encodings_under_other_names() {
    let labelled = |kind: &str, name: &str, body: &str| {
        mail(part(&format!("{kind}\r\nContent-Transfer-Encoding: {name}"), body)).sent()
    };
    for (name, body) in [
        ("x-uue", "begin 600 a\n$)5!$1@``\n`\nend\n"),
        ("UUEncoded", "\nbegin 644 a\n$)5!$1@\n \nend"),
        ("base-64", "JVBERg=="),
        ("\"Quoted_Printable\";", "=25PDF"),
    ] {
        assert_eq!(labelled("application/pdf", name, body).file(0), b"%PDF", "{name}");
    }
    let sent = labelled("text/plain", "iso-8859-1", "Disk full.");
    assert_eq!((shown(&sent, "text"), sent.file_names().len()), ("Disk full.", 0));
    sent.notes("unknown Content-Transfer-Encoding");
    for (name, body) in [("x-gzip64", "H4sI"), ("uuencode", "begin 644 a\n$)5!$1@``\n")] {
        let sent = labelled("application/pdf; name=a.pdf", name, body);
        assert_eq!((sent.file_names(), sent.file(0)), (vec!["a.pdf.undecoded.txt"], body.into()));
    }
}

#[test]
fn uuencoded_files_are_found_only_in_mail_that_is_not_mime() {
    let block = |name: &str| format!("begin 644 {name}\n$)5!$1@``\n`\nend\n");
    let text = format!("Hi\n{}begin 9 o'clock\nend\n{}Bye\n", block("a.pdf"), block("my b.txt"));
    let sent = mail(format!("\r\n{text}")).sent();
    assert_eq!(
        (shown(&sent, "text"), sent.file_names()),
        ("Hi\nbegin 9 o'clock\nend\nBye", vec!["a.pdf", "my b.txt"])
    );
    assert_eq!(
        (sent.file(1), &sent["attachments"][0]["content_type"]),
        (b"%PDF".to_vec(), &json!("application/pdf"))
    );
    assert_eq!(mail(format!("MIME-Version: 1.0\r\n\r\n{text}")).sent()["text"], text);
    let many = mail(format!("\r\n{}", block("a").repeat(30))).sent();
    assert_eq!(many.file_names().len() + shown(&many, "text").matches("begin").count(), 30);
}

#[test]
fn charsets_by_their_many_labels() {
    for (labels, bytes, text) in [
        ("latin-1 ISO_8859_1 8859_1 cp1252 win-1252", &b"K\xf6ln"[..], "Köln"),
        ("latin9 latin-9 ISO8859_15", b"\xa4", "€"),
        ("eucjp EUC_JP x-euc-jp", b"\xc0\xc1", "請"),
        ("iso2022jp iso-2022-jp-2 cp50220", b"\x1b$B@A\x1b(B", "請"),
        ("cp437 IBM437 cp850 850", b"\x84\x81", "äü"),
        ("cp852 ibm-852", b"\x9f\xfd", "čř"),
        ("cp874 ms874 tis620", b"\xa1", "ก"),
        ("cp950 ms950", b"\xb3\x5c", "許"),
        ("cp949 ks_c_5601_1987", b"\xbe\xc8", "안"),
        ("utf7 csUnicode11UTF7", b"+AOk +IKw.", "é €."),
        ("utf-16 ucs-2", b"\xfe\xff\0H\0i", "Hi"),
        ("UTF_8 cp65001", "ö".as_bytes(), "ö"),
    ] {
        for label in labels.split(' ') {
            let body = file(&format!("text/plain; charset={label}"), bytes);
            let sent =
                raw(format!("Subject: =?{label}?B?{}?=\r\n{HEADER}{body}", base64(bytes))).sent();
            assert_eq!([shown(&sent, "subject"), shown(&sent, "text")], [text; 2], "{label}");
        }
    }
    assert_eq!(mail(b"\r\n\x84").config("[[listener]]\ncharset = 'cp850'").sent()["text"], "ä");
    let sent = mail(part("text/plain; charset=hz-gb-2312", "Order ~{Dc:C~}")).sent();
    assert_eq!((shown(&sent, "text"), sent.file_names()), ("Order ~{Dc:C~}", vec!["original.txt"]));
}

#[test]
fn an_htmls_own_charset_counts_where_the_part_names_none() {
    let commented = "<!-- <meta charset=koi8-r> --><meta charset=utf-8>да";
    assert_eq!(mail(part("text/html", commented)).sent()["html"], commented);
    for (kind, label, bytes) in [
        ("text/html", "koi8-r", &b"\xc4\xc1"[..]),
        ("text/html; charset=us-ascii", "windows-1251", b"\xe4\xe0"),
        ("text/html; charset=koi8-r", "windows-1251", b"\xc4\xc1"),
        ("text/html", "utf-16", "да".as_bytes()),
    ] {
        let sent =
            mail(file(kind, [format!("<meta charset={label}>").as_bytes(), bytes].concat())).sent();
        assert_eq!(
            (shown(&sent, "html"), sent.file_names().len()),
            ("<meta charset=utf-8>да", 0),
            "{kind}"
        );
    }
}

#[test]
fn a_text_file_that_comes_first_stays_a_file() {
    let named = |name: &str| part(&format!("text/plain; name={name}"), "1;2");
    for (body, names) in [
        (named("a.csv"), &["a.csv"][..]),
        (named("a.pdf"), &["a.pdf"]),
        (part("text/plain\r\nContent-Disposition: attachement; filename=a.txt", "1;2"), &["a.txt"]),
        (multipart("mixed", &[named("a.txt"), named("b.txt")]), &["a.txt", "b.txt"]),
    ] {
        assert_eq!(mail(body).sent().file_names(), names);
    }
    mail(named("body.txt")).sent().notes("\"body.txt\" is the body");
}

#[test]
fn a_multipart_labelled_quoted_printable_is_decoded_only_if_it_is() {
    let labelled = |parts: &str| {
        mail(format!("{MIXED}Content-Transfer-Encoding: quoted-printable\r\n\r\n{parts}")).sent()
    };
    let parts =
        format!("--b\r\n\r\nTotal=5\r\n--b\r\n{}--b--", PDF.replace("; name", ";\r\n name"));
    let sent = labelled(&parts.replace('=', "=3D"));
    assert_eq!(
        (shown(&sent, "text"), sent.file_names(), sent.file(0)),
        ("Total=5", vec!["a.pdf"], b"%PDF".to_vec())
    );
    let quoting = "Content-Transfer-Encoding: quoted-printable\r\n\r\nContent-Type: a/b; id=3D41";
    let sent = labelled(&format!(
        "--b\r\n{quoting}\r\n--b\r\n{}\r\n--b--",
        part("text/csv; name=a.csv", "id=41")
    ));
    assert_eq!(
        (shown(&sent, "text"), sent.file(0)),
        ("Content-Type: a/b; id=41", b"id=41".to_vec())
    );
}

#[test]
fn what_only_looks_like_uuencode_or_is_damaged_stays_text() {
    let whole = String::from_utf8(sample("inline-uuencode")).unwrap().replace('\r', "");
    let block = &whole[whole.find("begin").unwrap()..];
    for text in [
        "begin 2024 totals\n100 200\n300 400\nend\n".to_owned(),
        "begin 100 totals\n100 200\nend\n".to_owned(),
        block.replace("QXA)", "QXA)\n"),
        block.replace("QXA)", ""),
    ] {
        assert_eq!(mail(format!("\r\n{text}")).sent()["text"], text);
    }
}

#[test]
fn a_stray_sentence_in_a_header_is_not_lost() {
    let sent = raw("From: a@example.com\nTo: b@example.org\nBattery low\nSubject: UPS\n\nHi")
        .to(&["b@example.org"])
        .sent();
    assert_eq!(sent.file(0), b"Battery low\n");
    for field in ["X-Attachment-Id: 1", "Subject: part"] {
        let sent = mail(format!(
            "{MIXED}\r\n--b\r\n{field}\r\nIt failed.\r\nContent-Type: text/plain\r\n\r\nHi\r\n--b--"
        ))
        .sent();
        assert_eq!(sent.file(0), b"It failed.\r\n");
    }
}

#[test]
fn a_transfer_encoding_in_the_wrong_place_still_counts() {
    for fields in [
        "\r\n Content-Transfer-Encoding: x-uuencode\r\n\r\nbegin 644 a\n$)5!$1@``\n`\nend",
        "\r\n Content-Transfer-Encoding: base64\r\nContent-Transfer-Encoding: 7bit\r\n\r\nJVBERg==",
        "\r\n Content-ID: <1>\r\n Content-Transfer-Encoding: base64\r\n\r\nJVBERg==",
        "; Content-Transfer-Encoding: base64\r\n\r\nJVBERg==",
    ] {
        let sent = mail(format!("Content-Type: application/pdf; name=a.pdf{fields}")).sent();
        assert_eq!(
            (sent.file_names(), sent.file(0)),
            (vec!["a.pdf"], b"%PDF".to_vec()),
            "{fields}"
        );
    }
}

#[test]
fn a_word_takes_nothing_from_what_follows_it() {
    for (words, subject) in [
        ("=?utf-8?B?w5xi?\n =?utf-8?B?ZXI=?=", "Über"),
        ("=?utf-7?Q?Caf+AOk?= =?utf-7?Q?s?=", "Cafés"),
        ("query x=?a?b?c and more", "query x=?a?b?c and more"),
    ] {
        assert_eq!(raw(format!("Subject: {words}\n{HEADER}\r\nHi")).sent()["subject"], subject);
    }
}
