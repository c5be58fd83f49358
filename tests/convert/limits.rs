//! Each limit, from both sides, and input built to make a careless parser slow or deep.

use bird_relay::convert::MAX_MESSAGE_BYTES;

use crate::submission::{HEADER, converted, file, mail, multipart, part, raw};

fn nested_multiparts(levels: usize) -> String {
    let open = (0..levels)
        .map(|n| part(&format!("multipart/mixed; boundary=b{n}"), &format!("--b{n}\r\n")));
    let close = (0..levels).rev().map(|n| format!("\r\n--b{n}--"));
    open.chain(["\r\nHi".into()]).chain(close).collect()
}

fn nested_messages(levels: usize) -> String {
    part("message/rfc822", "").repeat(levels) + "\r\nHi"
}

#[test]
fn nesting() {
    assert_eq!(mail(nested_multiparts(50)).sent()["text"], "Hi");
    assert_eq!(mail(nested_messages(50)).sent().file(0), nested_messages(49).as_bytes());
    for levels in [51, 20_000] {
        mail(nested_multiparts(levels)).is_refused("552 5.3.4", "50 levels");
        mail(nested_messages(levels)).is_refused("552 5.3.4", "50 levels");
    }
}

#[test]
fn the_deepest_message_fits_a_small_stack() {
    let thread = std::thread::Builder::new().stack_size(512 * 1024);
    let run = || [50, 20_000].map(|levels| converted(nested_multiparts(levels)).is_ok());
    assert_eq!(thread.spawn(run).unwrap().join().unwrap(), [true, false]);
}

#[test]
fn parts_and_attachments() {
    let texts = |count| mail(multipart("mixed", &vec![part("text/plain", "x"); count]));
    assert_eq!(texts(999).sent()["text"], ["x"; 999].join("\n"));
    texts(1_000).is_refused("552 5.3.4", "1000 MIME parts");
    let files = |count| mail(multipart("mixed", &vec![file("image/png", "x"); count]));
    assert_eq!(files(20).sent().file_names().len(), 20);
    files(21).is_refused("552 5.3.4", "limit of 20");
}

#[test]
fn headers_count_over_all_parts() {
    let padded = "X-Padding: 0123456789\r\n".repeat(26_000) + "\r\nHi";
    assert_eq!(mail(&padded).sent()["text"], "Hi");
    mail(multipart("mixed", &[padded.clone(), padded])).is_refused("552 5.3.4", "1048576 bytes");
}

#[test]
fn addresses_in_the_header() {
    let listing = |count| {
        let cc = vec!["absent@example.org"; count].join(",");
        mail(format!("Cc: {cc}\r\n\r\nHi")).to(&["alice@example.org"])
    };
    assert_eq!(listing(19_998).sent().recipients(), ["to:alice@example.org"]);
    listing(19_999).is_refused("552 5.3.4", "20000 addresses");
}

#[test]
fn a_body_past_birds_limit_becomes_a_preview_and_a_file() {
    let text = |body: &str| mail(part("text/plain; charset=utf-8", body)).sent();
    let longest = "ü".repeat(524_288);
    assert_eq!(text(&longest)["text"], longest);
    let log = "Sicherung läuft\n".repeat(40_000);
    let sent = text(&log);
    let preview = sent["text"].as_str().unwrap();
    assert!(preview.starts_with("Sicherung läuft\n") && preview.len() < 33_000);
    assert!(
        preview.ends_with(
            "läuft\n\n[This message is too long to show. All of it is in message.txt.]\n"
        )
    );
    assert!(sent.file_names() == ["message.txt"] && sent.file(0) == log.as_bytes());

    let html = format!("<p>Chart</p><img src=\"data:image/png;base64,{}\">", "A".repeat(600_000));
    let sent = mail(part("text/html", &html)).sent();
    assert!(sent["text"].as_str().unwrap().starts_with("Chart\n\n[This") && sent["html"].is_null());
    assert!(sent.file_names() == ["message.html"] && sent.file(0) == html.as_bytes());

    let sent =
        mail(multipart("alternative", &[part("text/plain", &log), part("text/html", &html)]))
            .sent();
    assert_eq!(sent.file_names(), ["message.html", "message.txt"]);
    assert!(sent.file(1) == log.as_bytes());
}

#[test]
fn a_message_of_the_advertised_size_fits_with_everything_else_at_its_longest() {
    let wide = |count| "🐦".repeat(count);
    let to: Vec<_> = (0..50).map(|n| format!("{n:0>242}@example.org")).collect();
    let named =
        |count| to[..count].iter().map(|to| format!("{} <{to}>,", wide(256))).collect::<String>();
    let custom: String = (0..25).map(|n| format!("X-{n}: {}\r\n", wide(998))).collect();
    let header = format!(
        "Subject: {}\r\nTo: {}\r\nReply-To: {}\r\n{custom}",
        wide(998),
        named(50),
        named(25)
    );
    let size = MAX_MESSAGE_BYTES as usize;
    let bytes = (size - header.len() - 200) / 78 * 57;
    let mut data = header + HEADER + &file("application/pdf", vec![7; bytes]);
    data += &" ".repeat(size - data.len());

    let output = raw(&data).to(&to).run(&["--json"]);
    assert!(output.status.success(), "{}", output.stdout.escape_ascii());
    assert!((bytes / 3 * 4..20_000_000).contains(&output.stdout.len()));
    raw(data + " ").to(&to).is_refused("552 5.3.4", "19500000 bytes");
}

#[test]
fn content_that_grows_past_the_limit_when_encoded_is_refused() {
    mail(part("application/pdf", &"x".repeat(15_000_000))).is_refused("552 5.3.4", "20000000");
    mail([&b"\r\n"[..], &vec![0x80; 7_000_000]].concat()).is_refused("552 5.3.4", "20000000");
    let parts = [part("text/html", "<p>"), part("text/plain", &"&".repeat(4_000_000))];
    mail(multipart("mixed", &parts)).is_refused("552 5.3.4", "20000000");
    // Each of these characters takes six bytes in JSON.
    let parts =
        [part("text/plain", &"\x01".repeat(500_000)), part("image/png", &"x".repeat(13_000_000))];
    mail(multipart("mixed", &parts)).is_refused("552 5.3.4", "20000000");
}

/// Work that grew with the square of any of these would not end within a test run.
#[test]
fn repetitive_input_converts() {
    for unit in ["=?aa?q?", "=?", "(", "\"", "<", "a@b ", "\r\n "] {
        let value = unit.repeat(150_000 / unit.len());
        let fields = ["Cc", "Reply-To", "X-Any", "References", "Content-Disposition"];
        let header: String = fields.iter().map(|name| format!("{name}: x{value}\r\n")).collect();
        assert_eq!(
            mail(format!("{header}\r\nHi")).to(&["alice@example.org"]).sent()["text"],
            "Hi",
            "{unit}"
        );
    }
    let sections: String = (0..50_000).rev().map(|n| format!("; name*{n}*=a")).collect();
    assert_eq!(
        mail(file(&format!("image/png{sections}"), "A")).sent().file_names(),
        ["a".repeat(255)]
    );
    for unit in ["cid:", "\"cid:", " cid:a@b", "'cid:a@b'"] {
        let html = part("text/html", &unit.repeat(300_000 / unit.len()));
        let image = file("image/png\r\nContent-ID: <a@b>", "A");
        assert_eq!(mail(multipart("related", &[html, image])).sent().file(0), b"A");
    }
}

#[test]
fn a_refusal_says_when_a_body_is_the_attachment_too_many() {
    let page = |html: &str| {
        let images = (0..20).map(|n| file(&format!("image/png\r\nContent-ID: <{n}>"), "A"));
        let parts: Vec<_> = [part("text/html", html)].into_iter().chain(images).collect();
        mail(multipart("related", &parts))
    };
    assert_eq!(page("<img src=cid:0>").sent().file_names().len(), 20);
    page(&"x".repeat(524_289)).is_refused("552 5.3.4", "has 20, and a body past Bird's 524288");
}
