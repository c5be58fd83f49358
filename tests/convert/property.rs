//! Random MIME trees and envelopes: the result is within the contract or a refusal, and no
//! recipient, text or file is lost.

use std::collections::BTreeSet;

use bird_relay::convert::{Converted, MailRules, convert};
use bird_relay::mail::Envelope;
use bird_relay::upstream::bird::wire::{self, Metadata};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::captures;
use crate::contract::{self, list};
use crate::submission::{base64, converted, rules};

#[derive(Clone, Debug)]
enum Node {
    Text { subtype: &'static str, text: String, encoding: &'static str },
    File { kind: &'static str, name: Option<String>, bytes: Vec<u8>, encoding: &'static str },
    Multipart { subtype: &'static str, children: Vec<Node> },
}

fn tree() -> impl Strategy<Value = Node> {
    let encoding = || select(&["base64", "quoted-printable", "binary"][..]);
    let words = [
        "<",
        ">",
        "<p>",
        "</p>",
        "<!--",
        "-->",
        "&",
        ";",
        "&#1;",
        "ü",
        "請",
        " ",
        "\r\n",
        "=",
        "--",
        "\"cid:1@x\"",
        " cid:2%40x ",
    ];
    let text = vec(select(words.to_vec()), 0..12).prop_map(|words| words.concat());
    let text = (select(&["plain", "html"][..]), text, encoding())
        .prop_map(|(subtype, text, encoding)| Node::Text { subtype, text, encoding });
    let kind = select(
        &["image/png", "text/csv; charset=koi8-r", "text/calendar", "x/y", "message/rfc822"][..],
    );
    let file = (kind, proptest::option::of(".{0,300}"), vec(any::<u8>(), 0..200), encoding())
        .prop_map(|(kind, name, bytes, encoding)| Node::File { kind, name, bytes, encoding });
    prop_oneof![text, file].prop_recursive(5, 40, 6, |child| {
        let subtype = select(&["mixed", "alternative", "related", "report", "parallel"][..]);
        (subtype, vec(child, 1..6))
            .prop_map(|(subtype, children)| Node::Multipart { subtype, children })
    })
}

/// A message as it is written out, and what must be found again.
#[derive(Default)]
struct Written {
    data: Vec<u8>,
    parts: usize,
    markers: Vec<String>,
    files: Vec<Vec<u8>>,
}

impl Written {
    fn put(&mut self, text: impl AsRef<[u8]>) {
        self.data.extend(text.as_ref());
    }

    fn body(&mut self, encoding: &str, bytes: &[u8]) {
        self.put(format!("\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"));
        match encoding {
            "base64" => self.put(base64(bytes)),
            "binary" => self.put(bytes),
            _ => bytes.chunks(20).for_each(|line| {
                line.iter().for_each(|byte| self.put(format!("={byte:02X}")));
                self.put("=\r\n");
            }),
        }
    }

    fn node(&mut self, node: &Node) {
        self.parts += 1;
        let number = self.parts;
        match node {
            Node::Text { subtype, text, encoding } => {
                let marker = format!("text{number}.");
                self.put(format!("Content-Type: text/{subtype}; charset=utf-8"));
                self.body(encoding, format!("{marker}{text}").as_bytes());
                self.markers.push(marker);
            }
            Node::File { kind, name, bytes, encoding } => {
                self.put(format!("Content-ID: <{}@x>\r\nContent-Type: {kind}", number % 4));
                for (section, chunk) in
                    name.iter().flat_map(|n| n.as_bytes().chunks(25)).enumerate()
                {
                    self.put(format!(
                        ";\r\n name*{section}*={}",
                        if section == 0 { "utf-8''" } else { "" }
                    ));
                    chunk.iter().for_each(|byte| self.put(format!("%{byte:02X}")));
                }
                self.body(encoding, bytes);
                self.files.extend(Some(bytes.clone()).filter(|bytes| !bytes.is_empty()));
            }
            Node::Multipart { subtype, children } => {
                self.put(format!("Content-Type: multipart/{subtype}; boundary=\"=_{number}\"\r\n"));
                for child in children {
                    self.put(format!("\r\n--=_{number}\r\n"));
                    self.node(child);
                }
                self.put(format!("\r\n--=_{number}--"));
            }
        }
    }
}

fn requests(converted: &Converted) -> Vec<Value> {
    let content = serde_json::to_vec(&converted.content).unwrap();
    let headers: Vec<_> = converted.versions[0].headers.iter().collect();
    let metadata = Metadata { queue_id: "0".repeat(26), part: 0 };
    let request = |group: &Vec<_>| {
        let bytes = wire::request(&group.iter().collect::<Vec<_>>(), &headers, &metadata, &content);
        serde_json::from_slice(&bytes).unwrap()
    };
    let requests: Vec<_> =
        wire::group(converted.versions[0].recipients.clone()).iter().map(request).collect();
    contract::check(&requests);
    requests
}

fn people(most: usize) -> impl Strategy<Value = Vec<String>> {
    let person =
        (select(&["user", "USER"][..]), 0..160).prop_map(|(u, n)| format!("{u}{n}@example.org"));
    prop_oneof![vec(person.clone(), 0..3), vec(person, 0..most)]
}

fn lower(addresses: &[String]) -> BTreeSet<String> {
    addresses.iter().map(|address| address.to_lowercase()).collect()
}

/// `PROPTEST_CASES` asks for more than the usual 256.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2525), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn texts_and_files_are_conserved(root in tree(), subject in ".{0,1100}") {
        let mut written = Written::default();
        written.put(format!("Subject: =?utf-8?B?{}?=\r\n", base64(subject).replace("\r\n", "")));
        written.node(&root);
        let converted = match converted(&written.data) {
            Ok(converted) => converted,
            Err(rejection) => {
                prop_assert!(rejection.reason.contains("limit of 20"), "{rejection}");
                prop_assert!(written.files.len() + written.markers.len() > 20);
                return Ok(());
            }
        };
        let request = &requests(&converted)[0];
        let mut attached: Vec<_> = list(&request["attachments"]).iter().map(contract::bytes).collect();
        for file in &written.files {
            let position = attached.iter().position(|bytes| bytes == file);
            attached.remove(position.expect("a file is lost or changed"));
        }
        prop_assert!(attached.iter().all(|bytes| bytes.starts_with(b"text")));
        let rest = format!("{}{}{}", request["text"], request["html"], attached.concat().escape_ascii());
        for marker in &written.markers {
            prop_assert!(rest.contains(marker), "{marker} is lost");
        }
    }

    #[test]
    fn recipients_are_conserved(to in people(120), cc in people(120), rcpt_to in people(250)) {
        let data = format!("To: {}\r\nCc: {}\r\nBcc: {}\r\n\r\nHi", to.join(", "), cc.join(",\r\n "), rcpt_to.join(","));
        let envelope = Envelope::new("app@example.com".into(), rcpt_to);
        let result = convert(&envelope, data.as_bytes(), &rules(&MailRules::default()));
        prop_assert_eq!(result.is_err(), envelope.rcpt_to.is_empty());
        let visible = lower(&[to, cc].concat());
        let mut reached = BTreeSet::new();
        for request in result.iter().flat_map(requests) {
            let [to, cc, bcc] = ["to", "cc", "bcc"].map(|field| {
                let emails = list(&request[field]).iter().map(|r| r["email"].as_str().unwrap());
                emails.map(str::to_lowercase).collect::<BTreeSet<_>>()
            });
            let is_alone = to.len() + cc.len() + bcc.len() == 1;
            prop_assert!(is_alone || to.is_subset(&visible) && cc.is_subset(&visible));
            prop_assert!(bcc.is_disjoint(&visible));
            reached.extend([to, cc, bcc].into_iter().flatten());
        }
        prop_assert_eq!(reached, lower(&envelope.rcpt_to));
    }

    #[test]
    fn a_mangled_capture_is_within_the_contract_or_refused(
        name in select(captures::names()),
        edits in vec((any::<Index>(), 0..12usize, select(SPLINTERS)), 1..12),
    ) {
        let mut data = captures::data(&name);
        for (at, removed, inserted) in edits {
            let at = at.index(data.len() + 1);
            data.splice(at..data.len().min(at + removed), inserted.iter().copied());
        }
        match converted(&data) {
            Ok(converted) => prop_assert_eq!(requests(&converted).len(), 1),
            Err(rejection) => prop_assert!(rejection.code >= 550 && !rejection.reason.contains(char::is_control)),
        }
    }
}

const SPLINTERS: &[&[u8]] = &[
    b"",
    b"\r",
    b"\n",
    b"\r\n ",
    b"\r\n\r\n",
    b"\0",
    b"\x1b",
    b"\xff",
    b"\xc3\xbc",
    b"\"",
    b"\\",
    b"(",
    b")",
    b"<",
    b">",
    b"@",
    b",",
    b":",
    b";",
    b"=",
    b"*",
    b"'",
    b"%",
    b"--",
    b"=?",
    b"?=",
    b"=?utf-7?q?+2AA?=",
    b"=?utf-8?q?=0A?=",
    b"cid:",
];
