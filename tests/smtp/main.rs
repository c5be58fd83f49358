//! The SMTP side of the relay: dialogues, access, TLS, limits, reloads and `sendmail`.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod data;
mod descriptors;
mod dialogue;
mod intake;
mod limits;
mod memory;
mod old_tls;
mod parsers;
mod proxy;
mod running;
mod sendmail;
mod tls;

use support::{Relay, Sandbox, Smtp};

fn start(toml: &str) -> (Sandbox, Relay) {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, toml);
    (api, relay)
}

/// Gets as far as the 354.
#[track_caller]
fn begin_data(smtp: &mut Smtp) {
    smtp.write("MAIL FROM:<app@example.com>\r\nRCPT TO:<alice@example.org>\r\nDATA\r\n");
    smtp.transcript("S: 250\nS: 250\nS: 354");
}

#[track_caller]
fn expect_hang_up(smtp: &mut Smtp) {
    let error = smtp.try_reply().expect_err("the relay should have hung up");
    assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the relay kept the connection");
}

/// A message whose bulk is a base64 attachment named `data.bin`, of 57 zero bytes to a line.
fn large_message(size: usize) -> Vec<u8> {
    let head = "From: app@example.com\r\nTo: alice@example.org\r\nSubject: large\r\n\
                Content-Type: application/octet-stream; name=data.bin\r\n\
                Content-Transfer-Encoding: base64\r\n\r\n";
    (head.to_owned() + &("A".repeat(76) + "\r\n").repeat(size / 78)).into_bytes()
}
