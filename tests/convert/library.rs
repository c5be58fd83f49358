//! Where mail-parser alone is wrong or unbounded, which is why the relay has steps of its own.
//!
//! docs/conversion.md lists these. A test that fails after an upgrade marks code that can go.

use mail_parser::{Message, MessageParser, MimeHeaders};

use crate::submission::{HEADER, converted, mail, part};

const MIXED: &str = "Content-Type: multipart/mixed; boundary=b\r\n\r\n";
const PNG: &str = "Content-Type: image/png\r\n\r\nPNG\r\n";

/// Asserts that the relay reads `right` in the `rest` of a message, and that mail-parser does not.
#[track_caller]
fn assert_misread(
    rest: impl AsRef<[u8]>,
    right: &str,
    ours: Reading,
    theirs: fn(&Message) -> Option<String>,
) {
    let data = [&b"From: app@example.com\r\n"[..], rest.as_ref()].concat();
    let content = converted(&data).unwrap().content;
    let read = match ours {
        Reading::Subject => content.subject,
        Reading::Text => content.text.unwrap(),
        Reading::FileName => content.attachments[0].filename.clone(),
        Reading::FileCount => content.attachments.len().to_string(),
    };
    assert_eq!(read, right);
    let message = MessageParser::new().parse(&data).unwrap();
    assert_ne!(theirs(&message).map(|it| it.replace('\r', "")).as_deref(), Some(right));
}

enum Reading {
    Subject,
    Text,
    FileName,
    FileCount,
}

#[track_caller]
fn misreads_text(rest: impl AsRef<[u8]>, right: &str) {
    assert_misread(rest, right, Reading::Text, |it| it.body_text(0).map(Into::into));
}

#[test]
fn it_has_no_limits() {
    for rest in [
        MIXED.to_owned() + &"--b\r\n\r\nx\r\n".repeat(5_000),
        "X-A: 1\r\n".repeat(200_000) + "\r\n",
    ] {
        let data = format!("{HEADER}{rest}");
        let message = MessageParser::new().parse(&data).unwrap();
        assert!(message.parts.len() > 5_000 || message.headers().len() > 200_000);
        mail(rest).is_refused("552 5.3.4", "limit");
    }
}

#[test]
fn it_finds_a_boundary_inside_a_line() {
    misreads_text(format!("{MIXED}--b\r\n\r\nrun --build\r\n--b--"), "run --build");
}

#[test]
fn it_loses_parts_when_a_multipart_ends_early_or_never() {
    for start in [
        "--b\r\n\r\nHi\r\n--b--\r\n".to_owned(),
        format!("--b\r\n{}--c\r\n\r\nHi\r\n", MIXED.replace("=b", "=c")),
    ] {
        let images = |it: &Message| {
            Some(
                it.parts.iter().filter(|it| it.is_content_type("image", "png")).count().to_string(),
            )
        };
        assert_misread(format!("{MIXED}{start}--b\r\n{PNG}--b--"), "1", Reading::FileCount, images);
    }
}

#[test]
fn it_loses_text_that_follows_a_header_at_once() {
    misreads_text("Subject: UPS\r\nOn battery\r\n\r\nLoad 80%", "On battery\n\nLoad 80%");
    misreads_text(format!("{}--b\r\n\r\nHi\r\n--b--", MIXED.replace("\r\n\r\n", "\r\n")), "Hi");
}

#[test]
fn it_misses_a_field_that_is_indented_and_a_parameter_that_is_not() {
    misreads_text(
        "Content-Type: text/plain\r\n Content-Transfer-Encoding: base64\r\n\r\nSGk=",
        "Hi",
    );
    misreads_text(b"Content-Type: text/plain;\r\ncharset=latin1\r\n\r\nK\xf6ln", "Köln");
}

#[test]
fn it_does_not_divide_a_multipart_that_is_encoded_or_misnames_its_boundary() {
    misreads_text(
        format!("Content-Transfer-Encoding: base64\r\n{MIXED}LS1iCgpIaQotLWItLQ=="),
        "Hi",
    );
    misreads_text(format!("{MIXED}--c\r\n\r\nHi\r\n--c--"), "Hi");
}

#[test]
fn it_reads_no_message_in_utf_16_or_with_cr_line_ends() {
    let utf16 =
        Vec::from_iter("\u{feff}Subject: Test\r\n\r\nHi".encode_utf16().flat_map(u16::to_le_bytes));
    for data in [&utf16[..], b"Subject: Test\r\rHi\r\n"] {
        assert_eq!(converted(data).unwrap().content.subject, "Test");
        assert_ne!(
            MessageParser::new().parse(data).as_ref().and_then(Message::subject),
            Some("Test")
        );
    }
}

#[test]
fn it_turns_a_text_file_into_other_bytes() {
    let data =
        [&b"Content-Type: text/csv; charset=latin1; name=a.csv\r\n\r\n"[..], b"K\xf6ln"].concat();
    assert_eq!(mail(&data).sent().file(0), b"K\xf6ln");
    assert_eq!(
        MessageParser::new().parse(&data).unwrap().attachment(0).unwrap().contents(),
        "Köln".as_bytes()
    );
}

#[test]
fn it_gives_up_on_a_flaw_in_a_transfer_encoding_and_knows_no_uuencode() {
    for (name, body, right) in [
        ("base64", "S*Gk=", "Hi"),
        ("quoted-printable", "a ==3D b", "a == b"),
        ("uuencode", "begin 644 a\n\"2&D`\nend", "Hi"),
    ] {
        misreads_text(format!("Content-Transfer-Encoding: {name}\r\n\r\n{body}"), right);
    }
}

#[test]
fn its_charsets_lack_labels_and_its_utf_7_loses_characters() {
    misreads_text(part("text/plain; charset=utf-7", "Caf+AOk ouvert"), "Café ouvert");
    misreads_text(b"Content-Type: text/plain; charset=cp852\r\n\r\n\x9f", "č");
}

#[test]
fn it_breaks_a_character_between_two_words_and_leaves_a_flawed_word() {
    for words in ["=?utf-8?q?K=C3?= =?utf-8?q?=B6ln?=", "=?utf-8?B?S8O2bG4?="] {
        assert_misread(format!("Subject: {words}\r\n\r\nHi"), "Köln", Reading::Subject, |it| {
            it.subject().map(Into::into)
        });
    }
}

#[test]
fn it_garbles_file_names() {
    for (parameters, right) in [
        (&b"; name=scan (1).png"[..], "scan (1).png"),
        (b"; name*0*=utf-8''K%C3; name*1*=%B6ln.png", "Köln.png"),
        (b"; charset=latin1; name=\"K\xf6ln.png\"", "Köln.png"),
        (b", name=a.png", "a.png"),
    ] {
        let name = |it: &Message| it.attachment(0)?.attachment_name().map(Into::into);
        assert_misread(
            [b"Content-Type: image/png", parameters, b"\r\n\r\nPNG"].concat(),
            right,
            Reading::FileName,
            name,
        );
    }
}
