//! Finds the mistakes that types cannot: values out of range, at odds with each other, or unsafe.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;

use super::findings::{Findings, MILLISECOND, NOT_A_WORD, TIMEOUT, is_word};
use super::limits::Limits;
use super::listener::{Listener, Tls, User};
use super::mistake::Mistake;
use super::root::Config;
use super::secret_mistakes;
use super::tables::DAY;
use crate::mail::address::is_address;
use crate::rules::pattern::check_address_pattern;

const TEN_YEARS: Duration = Duration::from_secs(3650 * DAY.as_secs());

pub(super) fn mistakes(config: &Config) -> Vec<Mistake> {
    let mut found = Findings::default();
    super::upstream_mistakes::check(config, &mut found);
    spool(config, &mut found);
    services(config, &mut found);
    reports(config, &mut found);
    limits(&config.limits, &mut found);
    found.within("send", config.send.validate());
    found.within("mail", config.mail.validate());
    found.path("mail.aliases_file", config.mail.aliases_file.as_deref());
    found.path("mail.mailname_file", config.mail.mailname_file.as_deref());
    found.require(!config.listener.is_empty(), "listener", "at least one is needed");
    let mut taken = Vec::new();
    let listeners = config.listener.iter().enumerate();
    let addresses = listeners.clone().map(|(i, l)| (format!("listener[{i}].address"), l.address));
    for (key, address) in addresses.chain(config.http.address.map(|a| ("http.address".into(), a))) {
        if let Some(other) = taken.iter().find(|&&other| overlap(address, other)) {
            found.add(key, format_args!("this port is taken by the listener on {other}"));
        }
        taken.push(address);
    }
    for (index, each) in listeners {
        listener(each, &format!("listener[{index}]"), &mut found);
    }
    let mut names = HashSet::new();
    for (index, each) in config.user.iter().enumerate() {
        let table = format!("user[{index}]");
        found.require(
            names.insert(&each.name),
            format!("{table}.name"),
            "another user has this name",
        );
        user(each, &table, &mut found);
    }
    pickups(config, &mut found);
    secret_mistakes::in_sources(config, &mut found);
    found.0.extend(secret_mistakes::in_values(config));
    found.0.extend(super::rule_mistakes::mistakes(&config.rule));
    found.0
}

fn pickups(Config { pickup, spool, .. }: &Config, found: &mut Findings) {
    for (index, each) in pickup.iter().enumerate() {
        let key = |name: &str| format!("pickup[{index}].{name}");
        found.path(key("path"), Some(&each.path));
        found.require(!each.path.as_os_str().is_empty(), key("path"), "must not be empty");
        let mut others = pickup[..index].iter().map(|other| &other.path).chain([&spool.path]);
        let is_own = others.all(|other| *other != each.path);
        found.require(is_own, key("path"), "the spool or another pickup has this folder");
        found.time(&key("settle"), each.settle, Duration::ZERO..=DAY);
        charset(each.charset.as_deref(), key("charset"), found);
    }
}

fn charset(label: Option<&str>, key: String, found: &mut Findings) {
    found.require(
        label.is_none_or(|label| crate::convert::Charset::named(label).is_some()),
        key,
        r#"unknown charset; expected a name such as "windows-1252" or "shift_jis""#,
    );
}

fn spool(Config { spool, .. }: &Config, found: &mut Findings) {
    found.require(!spool.path.as_os_str().is_empty(), "spool.path", "must not be empty");
    found.path("spool.path", Some(&spool.path));
    found.positive("spool.max_bytes", spool.max_bytes.as_u64());
    found.positive("spool.max_messages", spool.max_messages);
    if let Some(max) = spool.max_bytes_per_principal {
        found.positive("spool.max_bytes_per_principal", max.as_u64());
    }
    if let Some(max) = spool.max_messages_per_principal {
        found.positive("spool.max_messages_per_principal", max);
    }
    found.time("spool.expire_after", spool.expire_after, MILLISECOND..=TEN_YEARS);
    found.time("spool.keep_failed", spool.keep_failed, Duration::ZERO..=TEN_YEARS);
}

/// What is remembered of mail, and who is told of it.
fn reports(config: &Config, found: &mut Findings) {
    let Config { history, delivery, notices, bounces, .. } = config;
    found.time("history.keep", history.keep, Duration::ZERO..=TEN_YEARS);
    found.require(
        history.max_bytes >= ByteSize::mib(1),
        "history.max_bytes",
        "expected 1MiB or more",
    );
    if !delivery.poll_every.is_zero() {
        found.time("delivery.poll_every", delivery.poll_every, Duration::from_millis(100)..=DAY);
    }
    let addresses = [
        ("notices.from", notices.as_ref().map(|it| &it.from)),
        ("notices.postmaster", notices.as_ref().map(|it| &it.postmaster)),
        ("bounces.from", bounces.as_ref().map(|it| &it.from)),
    ];
    for (key, address) in addresses {
        let is_one = address.is_none_or(|it| is_address(it) && !it.starts_with(['*', '|']));
        found.require(is_one, key, "expected one bare address, with its domain");
    }
    if let Some(notices) = notices {
        found.time("notices.interval", notices.interval, Duration::ZERO..=TEN_YEARS);
    }
    if bounces.is_some() && config.bounce_route().is_none() {
        let names = Vec::from_iter(config.routes().map(|route| route.to_string())).join(", ");
        found.add("bounces.upstream", format_args!("there is no such upstream; expected {names}"));
    }
}

fn services(Config { http, cluster, .. }: &Config, found: &mut Findings) {
    let is_private = http.address.is_none_or(|address| address.ip().to_canonical().is_loopback());
    found.require(
        is_private || http.token.is_some() || http.token_file.is_some(),
        "http.address",
        "the status page shows who mails whom; off loopback, set http.token",
    );
    for (index, host) in http.hosts.iter().enumerate() {
        let is_name = is_word(host) && !host.contains(['/', '*', ',']) && !host.starts_with('.');
        found.require(
            is_name,
            format!("http.hosts[{index}]"),
            "expected one host name, with no wildcard",
        );
    }
    if let Some(cluster) = cluster {
        found.require(is_word(&cluster.prefix), "cluster.prefix", NOT_A_WORD);
        found.require(cluster.name.as_deref().is_none_or(is_word), "cluster.name", NOT_A_WORD);
        // An idle relay is heard from once a second.
        found.time("cluster.lease", cluster.lease, Duration::from_secs(2)..=DAY);
        found.time("cluster.timeout", cluster.timeout, TIMEOUT);
    }
}

fn limits(limits: &Limits, found: &mut Findings) {
    let most = Limits::default();
    let size = limits.max_message_size.as_u64();
    found.number("limits.max_message_size", size, most.max_message_size.as_u64());
    found.number("limits.max_recipients", limits.max_recipients as u64, most.max_recipients as u64);
    found.positive("limits.max_connections", limits.max_connections as u64);
    if let Some(max) = limits.max_connections_per_address {
        found.positive("limits.max_connections_per_address", max as u64);
    }
    found.positive("limits.max_errors", limits.max_errors.into());
    found.positive("limits.max_failed_logins", limits.max_failed_logins.into());
    found.time("limits.idle_timeout", limits.idle_timeout, TIMEOUT);
    found.time("limits.total_timeout", limits.total_timeout, TIMEOUT);
}

fn listener(listener: &Listener, table: &str, found: &mut Findings) {
    let key = |name: &str| format!("{table}.{name}");
    found.within(&key("send"), listener.send.validate());
    if listener.certificate.is_none() {
        found.require(listener.tls_mode() == Tls::None, key("tls"), "TLS needs a certificate");
        found.require(listener.private_key.is_none(), key("private_key"), "needs a certificate");
    }
    found.path(key("certificate"), listener.certificate.as_deref());
    found.path(key("private_key"), listener.private_key.as_deref());
    found.require(listener.hostname.as_deref().is_none_or(is_word), key("hostname"), NOT_A_WORD);
    charset(listener.charset.as_deref(), key("charset"), found);
    // A proxy is believed about its client's address, so it is as good as trusted.
    for (name, networks) in
        [("trusted_networks", &listener.trusted_networks), ("proxy_from", &listener.proxy_from)]
    {
        for (index, network) in networks.iter().enumerate() {
            found.require(
                !is_too_wide(network),
                format!("{}[{index}]", key(name)),
                "a network this wide makes an open relay; name your own networks",
            );
            found.require(
                !network.addr().is_unspecified() || network.prefix_len() < network.max_prefix_len(),
                format!("{}[{index}]", key(name)),
                r#"no client has this address; name your own networks, such as "10.0.0.0/8""#,
            );
        }
    }
}

fn user(user: &User, table: &str, found: &mut Findings) {
    found.require(
        !user.name.is_empty() && user.name.len() <= 255 && !user.name.contains(char::is_control),
        format!("{table}.name"),
        "must be 1 to 255 bytes, with no control character",
    );
    found.within(&format!("{table}.send"), user.send.validate());
    for (index, pattern) in user.allowed_from.iter().enumerate() {
        if let Err(cause) = check_address_pattern(pattern) {
            found.add(format_args!("{table}.allowed_from[{index}]"), cause);
        }
    }
}

/// Wider than the widest private network, 10.0.0.0/8 or fc00::/7.
fn is_too_wide(network: &IpNet) -> bool {
    network.prefix_len() < if network.addr().is_ipv4() { 8 } else { 7 }
}

/// Whether both cannot be bound. `[::]` takes IPv4 too.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers =
        |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() != 0 && a.port() == b.port() && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}
