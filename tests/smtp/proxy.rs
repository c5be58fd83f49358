//! The PROXY protocol. The addresses in its headers are only text: all traffic is on loopback.

use std::net::SocketAddr;

use crate::support::{Mail, Smtp, user};
use crate::{expect_hang_up, start};

pub const BEHIND_PROXY: &str = "[[listener]]\nproxy_from = ['127.0.0.1']\n";

fn after(listener: SocketAddr, header: impl AsRef<[u8]>) -> Smtp {
    let mut smtp = Smtp::connect(listener);
    smtp.write(header);
    smtp
}

/// A session whose client has the address `client`, on a listener [`BEHIND_PROXY`].
#[track_caller]
pub fn open_from(listener: SocketAddr, client: &str) -> Smtp {
    let mut smtp = after(listener, v1(client));
    smtp.reply().expect("220");
    smtp
}

pub fn v1(client: &str) -> String {
    if client.contains(':') {
        format!("PROXY TCP6 {client} ::1 40000 25\r\n")
    } else {
        format!("PROXY TCP4 {client} 127.0.0.1 40000 25\r\n")
    }
}

/// `command` is 0 for LOCAL and 1 for PROXY. Ends with a padding field, as from a load balancer.
fn v2(command: u8, client: [u8; 4]) -> Vec<u8> {
    let start = [0x20 | command, 0x11, 0, 17];
    let rest = [127, 0, 0, 1, 0x9c, 0x40, 0, 25, 0x04, 0, 2, 0, 0];
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &start, &client, &rest].concat()
}

#[test]
fn trust_follows_the_proxied_address() {
    let trusted = "trusted_networks = ['127.0.0.0/8', '10.0.0.0/8', 'fd00::/8']";
    let (_api, relay) = start(&format!("{BEHIND_PROXY}{trusted}"));
    for (header, reply) in [
        (v1("10.1.2.3").into_bytes(), "250"),
        (v1("fd00::1").into_bytes(), "250"),
        (v1("::ffff:10.1.2.3").into_bytes(), "250"),
        (v1("192.0.2.1").into_bytes(), "530"),
        (v1("2001:db8::1").into_bytes(), "530"),
        (v2(1, [10, 1, 2, 3]), "250"),
        (v2(1, [192, 0, 2, 1]), "530"),
    ] {
        let mut smtp = after(relay.address(), [&header[..], b"MAIL FROM:<>\r\n"].concat());
        smtp.reply().expect("220");
        smtp.reply().expect(reply);
    }
}

#[test]
fn a_header_that_names_no_client_earns_none_of_the_trust_in_the_proxy() {
    let (_api, relay) = start(&format!("{BEHIND_PROXY}{}", user("app", "pw")));
    let unspecified = b"\r\n\r\n\0\r\nQUIT\n\x21\0\0\0".to_vec();
    for header in [b"PROXY UNKNOWN\r\n".to_vec(), v2(0, [127, 0, 0, 1]), unspecified] {
        let mut smtp = after(relay.address(), header);
        smtp.reply().expect("220");
        smtp.send(&Mail::new("relayed")).expect("530");
        smtp.login("app", "pw").expect("538");
    }
}

#[test]
fn a_proxy_must_send_a_sound_header() {
    let (_api, relay) = start(BEHIND_PROXY);
    let long = format!("PROXY {}", "x".repeat(200));
    let huge = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xff\xff";
    for header in [b"EHLO client\r\n", &b"PROXY TCP4 nonsense\r\n"[..], long.as_bytes(), huge] {
        expect_hang_up(&mut after(relay.address(), header));
    }
    relay.wait_for_log(&["no valid PROXY header"]);
}

#[test]
fn a_header_from_anyone_else_is_not_believed() {
    let (_api, relay) =
        start("[[listener]]\nproxy_from = ['192.0.2.9']\ntrusted_networks = ['10.0.0.0/8']");
    let mut smtp = after(relay.address(), v1("10.1.2.3") + "MAIL FROM:<>\r\n");
    smtp.transcript("S: 220\nS: 421");
    expect_hang_up(&mut smtp);
    relay.wait_for_log(&["not in this listener's proxy_from"]);
}

#[test]
fn a_binary_header_from_anyone_else_is_named_in_the_log() {
    let (_api, relay) = start("[[listener]]\nproxy_from = ['192.0.2.9']");
    let _smtp = after(relay.address(), v2(1, [10, 1, 2, 3]));
    relay.wait_for_log(&["not in this listener's proxy_from"]);
}

#[test]
fn connections_are_counted_by_proxied_address_and_ipv6_by_network() {
    let (_api, relay) =
        start(&format!("[limits]\nmax_connections_per_address = 1\n{BEHIND_PROXY}"));
    let _open = ["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8:0:1::1"]
        .map(|client| open_from(relay.address(), client));
    for client in ["192.0.2.1", "2001:db8::2"] {
        after(relay.address(), v1(client)).reply().expect("421 4.7.0");
    }
}
