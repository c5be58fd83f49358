//! A retry has the same digest and identity, and a message that reads differently does not.

use std::collections::HashSet;

use bird_relay::config::Config;
use bird_relay::convert::{Charset, Identity, Rules, convert};
use bird_relay::mail::Envelope;

use crate::submission::{HEADER, converted, file, multipart, part};

fn digest(data: impl AsRef<[u8]>) -> [u8; 32] {
    converted(data).unwrap().digest
}

fn newsletter(first: &str, second: &str) -> String {
    let parts = [
        part("text/html", &format!("<img src=\"cid:{first}\"><img src=\"cid:{second}\">CID:7")),
        file(&format!("image/png; name=a.png\r\nContent-ID: <{first}>"), "A"),
        file(&format!("image/png; name=b.png\r\nContent-ID: <{second}>"), "B"),
    ];
    format!("{HEADER}{}", multipart("related", &parts))
}

#[test]
fn a_rebuilt_or_relayed_message_has_the_same_digest() {
    let trace = "Received: by mx\r\nDate: Fri, 25 Dec 2026 18:42:00 +0000\r\nMessage-ID: <2@x>\r\n";
    assert_eq!(
        digest(newsletter("1@x", "2@x")),
        digest(format!("{trace}{}", newsletter("k9", "z@y")))
    );
    let encodings = [
        part("text/plain; charset=utf-8", "Köln\r\n"),
        part(
            "text/plain; charset=latin1\r\nContent-Transfer-Encoding: quoted-printable",
            "K=F6ln\r\n",
        ),
        file("text/plain; charset=UTF-8", "Köln\n"),
    ];
    assert_eq!(HashSet::from(encodings.map(|body| digest(format!("{HEADER}{body}")))).len(), 1);
}

#[test]
fn whatever_a_reader_sees_changes_the_digest() {
    let original = newsletter("1@x", "2@x");
    let mut seen = HashSet::from([digest(&original)]);
    for (old, new) in [
        ("From: app", "From: other"),
        ("From: app@example.com", "From: App <app@example.com>"),
        ("Subject: Test", "Subject: Test 2"),
        ("Subject: Test", "Subject: Test\r\nReply-To: a@example.com"),
        ("CID:7", "CID:8"),
        ("cid:1@x", "cid:2@x"),
        ("text/html", "text/plain"),
        ("a.png", "c.png"),
        ("image/png", "image/gif"),
        ("QQ==", "Qw=="),
    ] {
        assert!(seen.insert(digest(original.replace(old, new))), "{new}");
    }
    assert_ne!(digest(b"Subject: \xe4\r\n\r\nHi"), digest(b"Subject: \xf6\r\n\r\nHi"));
    assert_ne!(digest(b"\r\n\xe4"), digest(b"\r\n\xf6"));
    let [one, two] = [part("text/plain", "One"), part("text/html", "Two")];
    assert_ne!(
        digest(multipart("mixed", &[one.clone(), two.clone()])),
        digest(multipart("alternative", &[one, two]))
    );
}

#[test]
fn the_digest_depends_on_neither_recipients_nor_config() {
    let config: Config =
        toml::from_str("mail.sender_rule = [{ match = '*', from = 'b@example.com' }]").unwrap();
    let rules = Rules { charset: Charset::named("koi8-r"), ..config.rules(None, None) };
    let envelope = Envelope::new(String::new(), vec!["bob@example.org".into()]);
    for text in [&b"Hi"[..], b"K\xf6ln", "Köln".as_bytes()] {
        let data = [b"From: a@example.com\r\nSubject: ", text, b"\r\n\r\n", text, b"\r\n"].concat();
        assert_eq!(convert(&envelope, &data, &rules).unwrap().digest, digest(&data));
    }
}

/// Receipts in existing spools hold digests, so this value may change only with the version.
#[test]
fn the_digest_is_stable() {
    let digest = blake3::Hash::from(digest(newsletter("1@x", "2@x")));
    assert_eq!(
        digest.to_hex().as_str(),
        "e91c1938becc495ed494b8dea067489815c0a4a6f4d2da97e127bd93cac830a8"
    );
}

#[test]
fn identity_is_the_key_else_the_id_else_the_top_received_else_the_date() {
    let fields = [
        "X-Bird-Idempotency-Key: k1\r\n",
        "message-id: <1@x>\r\n",
        "Received: by b;\r\n now\r\nReceived: by a\r\n",
        "Date: today\r\n",
    ];
    let identities: Vec<_> = (0..5)
        .map(|first| {
            converted(format!("{HEADER}{}\r\nHi", fields[first..].concat())).unwrap().identity
        })
        .collect();
    let header = |text: &str| Identity::Header(text.into());
    let expected = [
        Identity::Key("k1".into()),
        header("Message-ID: <1@x>"),
        header("Received: by b; now"),
        header("Date: today"),
        Identity::None,
    ];
    assert_eq!(identities, expected);
}

#[test]
fn the_date_is_read_with_its_zone_and_unreadable_ones_are_equal_or_far_apart() {
    let date = |fields: &str| converted(format!("{HEADER}{fields}\r\n\r\nHi")).unwrap().date;
    for fields in [
        "Date: Fri, 2 Jan 1970 01:00:05 +0100",
        "date: 2 Jan 1970\r\n 00:00:05 GMT",
        "Date: Fri, 2 Jan 1970 00:00:05",
        "Received: by b; 3 Jan 1970 00:00:00 GMT\r\nReceived: by a;\r\n 2 Jan 1970 00:00:05 GMT",
    ] {
        assert_eq!(date(fields), Some(86_405), "{fields}");
    }
    assert_eq!(date("Message-ID: <1@x>"), None);
    for name in ["Date", "Received"] {
        let [one, same, other] = [1, 1, 2].map(|day| date(&format!("{name}: day {day}")).unwrap());
        assert!(one == same && one.abs_diff(other) > 86_400);
    }
}

/// So the retry of mail that it holds is absorbed after an upgrade. The values come from its own code.
#[test]
fn what_the_last_release_read_rightly_has_the_digest_that_it_gave() {
    let short = |data: &[u8]| blake3::Hash::from(digest(data)).to_hex()[..16].to_owned();
    for line in include_str!("released-digests.txt").lines().skip(1) {
        let (released, file) = line.split_once(' ').unwrap();
        assert_eq!(
            short(&crate::captures::data(file.trim_end_matches(".eml"))),
            released,
            "{file}"
        );
    }
    let oddities: [(&str, &[u8]); 19] = [
("5e8def710ece6af5", b"Content-Type: text/plain; charset=cp850\n\n\x84\x81"),
("e2e3b8573575cd70", b"Content-Type: text/plain; charset=utf-7\n\nK+APY-ln"),
("14d1fdfb0d8891f1", b"Content-Type: text/plain; charset=csGB18030\n\n\xc4\xe3"),
("451f447763bdddaf", b"Content-Type: text/plain; charset=utf-16\n\n\xfe\xff\x00H\x00i"),
("e2e3b8573575cd70", b"Content-Type: text/plain; charset=x-made-up\n\nK\xc3\xb6ln"),
("49e0b681efd9f863", b"Subject: K\xf6ln =?utf-8?q?=C3?= =?utf-8?q?=B6?=\nContent-Type: text/plain; charset=latin1\n\nHi"),
("9b37a378fdd72d9e", b"Subject: =?utf-8?q?K\xf6ln?=\nContent-Type: text/plain; charset=latin1\n\nHi"),
("625c2a3b41730931", b"Content-Type: text/html\n\n<meta charset=latin1>K\xf6ln"),
("b1a6ab553d2ccd7e", b"Content-Type: text/html\n\n<meta charset=utf-8>K\xc3\xb6ln"),
("29203ffdd46373b8", b"Subject: UPS\nStatus: failed\nplease check\n"),
("69653d449ef5e898", b"From a@example.com Fri Dec 25 18:42:00 2026\nSubject: Saved\n\nHi"),
("69653d449ef5e898", b"\xef\xbb\xbfSubject: Saved\n\nHi"),
("a5f23f53cc355af9", b"Content-Type: multipart/mixed; boundary=b\n\nDisk full\n"),
("8f22fc90dfc29893", b"Content-Type: multipart/mixed; boundary=b\n\n--b\n\nHi\n--b--\nStray\n--b\nContent-Type: image/png; name=scan (1).png\n\nPNG\n"),
("61b4546758b1e843", b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/plain; name=\"C:\\a.txt\"\n\nA\n--b\n\nHi\n--b\n"),
("ba7236c2b3c967c7", b"Content-Type: multipart/digest; boundary=b\n\n--b\n\nSubject: One\n\nHi\n--b--\n"),
("ceec86cd19642d27", b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: multipart/alternative; boundary=c\n\n--c\n\nHi\n\n--b\n--b--"),
("5be42880deb4547d", b"MIME-Version: 1.0\n\nbegin 644 a\n$)5!$1@``\n`\nend\n"),
("2829b8159f4d729b", b"Content-Type: application/pdf\nContent-Transfer-Encoding: x-uuencode\n\nbegin 644 a\n$)5!$1@``\n`\nend\n"),
    ];
    for (released, data) in oddities {
        assert_eq!(short(data), released, "{}", data.escape_ascii());
    }
}
