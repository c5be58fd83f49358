//! An SMTP host gets the bytes that came, and nothing in them ends DATA there.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::*;

const HEADER: &[u8] = b"From: app@example.com\r\nSubject:  odd \r\n\tspacing\r\n\r\n";

#[test]
fn the_message_gains_a_received_line_loses_its_bcc_and_keeps_its_envelope_sender() {
    let host = Host::start();
    let relay = only_to(&host, "hostname = 'relay.test'").start();
    let mail =
        Mail::new("as it came").to(&[OFFICE]).header("x-odd", " =?x?  ").envelope_to(&[OFFICE, US]);
    let mut sent = mail.clone().header("BCC", US).header("X-Envelope-To", US);
    sent.from = "bounces+7@example.com".into();
    let id = relay.send(&sent).expect("250").queue_id();
    let [taken] = &host.taken()[..] else { panic!("not one message") };
    let received = format!(
        "Received: from [127.0.0.1] ([127.0.0.1])\r\n\tby relay.test (bird-relay) with ESMTP id {id};\r\n\t"
    );
    assert!(taken.text().starts_with(&received), "{}", taken.text());
    assert_eq!(taken.message(), mail.bytes());
    assert_eq!(taken.recipients, [OFFICE, US]);
    assert!(taken.mail.starts_with("MAIL FROM:<bounces+7@example.com>"));

    sent.from.clear();
    relay.send(&sent).expect("250");
    assert!(host.taken()[1].mail.starts_with("MAIL FROM:<> "));
}

#[test]
fn any_body_arrives_as_it_is_and_no_host_could_read_an_end_into_it() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let pieces: [&[u8]; 9] =
        [b".", b".", b"\r\n", b"\r\n", b"\r", b"\0", b"x", b"\xff", b"\xff\xfeBR"];
    let bodies = proptest::collection::vec(proptest::sample::select(pieces.to_vec()), 0..12);
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let has_lone_dot = |bytes: &[u8]| {
        let without_zeros = Vec::from_iter(bytes.iter().copied().filter(|byte| *byte != 0));
        without_zeros.split(|byte| b"\r\n".contains(byte)).any(|line| line == b".")
    };
    let check = |body: Vec<&[u8]>| {
        let message = [HEADER, b"start", &body.concat(), b"\r\n"].concat();
        relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap().expect("250");
        let taken = host.taken().pop().unwrap();
        prop_assert!(!has_lone_dot(&taken.wire));
        // Only a lone dot beside a bare CR or a zero is left doubled.
        let mut lines = message.split(|byte| *byte == b'\n');
        if !lines.any(|line| {
            !line.starts_with(b".\r") && has_lone_dot(line) || line.len() > 2 && has_lone_dot(line)
        }) {
            prop_assert_eq!(taken.message(), message);
        }
        Ok(())
    };
    runner.run(&bodies, check).unwrap();
}

#[test]
fn a_bare_lf_gets_its_cr_and_a_dot_behind_one_is_doubled() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let smuggled = b"a\n.\nMAIL FROM:<ceo@example.com>\r\n";
    let message = [HEADER, smuggled].concat();
    relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap().expect("250");
    assert_eq!(
        host.taken()[0].message(),
        [HEADER, b"a\r\n.\r\nMAIL FROM:<ceo@example.com>\r\n"].concat()
    );
}

#[test]
fn raw_bytes_cannot_pass_for_frames_of_the_spool() {
    let mut host = Host::start();
    host.go_down();
    let mut relay = only_to(&host, "").start();
    let magic = bird_relay::spool::frame::MAGIC;
    let message = [HEADER, b"marker", &magic, b"\xff\r\n"].concat();
    relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap().expect("250");
    relay.kill();
    let files = std::fs::read_dir(relay.spool().join("segments")).unwrap();
    let log = Vec::from_iter(files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()));
    let has = |piece: &[u8]| memchr::memmem::find(&log, piece).is_some();
    assert!(has(b"marker") && !has(&[b"marker", &magic[..]].concat()));
    host.come_up();
    relay.restart();
    assert_eq!(host.wait_for(1)[0].message(), message);
}

fn multipart(kind: &str, part_header: &str, file: &[u8]) -> Vec<u8> {
    let start = format!(
        "From: app@example.com\r\nMIME-Version: 1.0\r\nContent-Type: multipart/{kind}; boundary=b\r\n\r\n\
         --b\r\n{part_header}\r\n\r\n"
    );
    [start.as_bytes(), file, b"\r\n--b\r\n\r\nmore\r\n--b--\r\n"].concat()
}

#[test]
fn a_raw_file_keeps_its_bytes_however_it_is_labelled() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let pdf = "Content-Type: application/pdf";
    let cases: [(String, &[u8]); 5] = [
        (format!("{pdf}\r\nContent-Transfer-Encoding: binary"), b"%PDF\n\xe2\x1a\n"),
        (format!("{pdf}\r\nContent-Transfer-Encoding: 8bit"), b"%PDF\n\xe2\x1a\n"),
        (pdf.into(), b"%PDF\n\xe2\x1a\n"),
        (pdf.into(), b"%PDF\nall ASCII\n"),
        (
            "Content-Type: application/csv\r\nContent-Transfer-Encoding: binary".into(),
            b"a\0\r\0\n\0",
        ),
    ];
    for (header, file) in cases {
        let message = multipart("mixed", &header, file);
        relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap().expect("250");
        let taken = host.taken().pop().unwrap();
        let parsed = mail_parser::MessageParser::new().parse(taken.message()).unwrap();
        assert_eq!(parsed.parts[1].contents(), file, "{header}");
    }
}

#[test]
fn a_file_that_is_signed_as_raw_bytes_is_refused_and_not_changed() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let header = "Content-Type: application/pdf\r\nContent-Transfer-Encoding: binary";
    let message = multipart("signed", header, b"%PDF\n\xe2\n");
    let reply = relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap();
    reply.expect("554 5.6.3").containing("encode it before signing");

    // Readable lines are signed in the form that has CRLF.
    let message = multipart("signed", "Content-Type: application/xml", b"<a>\n</a>");
    relay.smtp().try_send_bytes("app@example.com", &[OFFICE], &message).unwrap().expect("250");
    let expected = multipart("signed", "Content-Type: application/xml", b"<a>\r\n</a>");
    assert_eq!(Vec::from_iter(host.taken().iter().map(|it| it.message().to_vec())), [expected]);
}

#[test]
fn unusual_fields_stay_in_the_header_as_they_were_written() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    for message in [
        "From: app@example.com\r\n3CX-Id: 7\r\n_Trace: 1\r\nSubject : s\r\n\r\ntext\r\n",
        "From: app@example.com\r\nSubject: no body\r\nKeywords: a\r\n\r\n",
    ] {
        let sent = relay.smtp().try_send_bytes("app@example.com", &[OFFICE], message.as_bytes());
        sent.unwrap().expect("250");
        assert_eq!(host.taken().pop().unwrap().message(), message.as_bytes());
    }
}

#[test]
fn no_field_that_software_has_added_shows_a_blind_recipient() {
    let host = Host::start();
    let relay = only_to(&host, "").start();
    let mail = Mail::new("blind").to(&[OFFICE]).envelope_to(&[OFFICE, US]).header("_Trace", "1");
    let telling = ["Resent-Bcc", "Original-Recipient", "Bcc-List", "Blind-Copy-To", "X-Rcpt"];
    let sent = telling.iter().fold(mail.clone(), |mail, name| mail.header(name, US));
    relay.send(&sent.header("Received", &format!("by app\r\n\tfor <{US}>; now"))).expect("250");
    assert_eq!(host.taken()[0].message(), mail.bytes());
}
