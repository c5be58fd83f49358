//! Finds the mistakes in `[api]` and the `[[upstream]]` tables that types cannot.

use std::collections::HashSet;
use std::time::Duration;

use url::{Host, Url};

use super::findings::{Findings, NOT_A_WORD, TIMEOUT, is_word};
use super::root::Config;
use super::tables::{Api, DAY};
use super::upstream::{HostAddress, HostTls, Upstream, UpstreamKind, leads_to};
use crate::mail::Route;

/// What is known of each shares one row of the spool's index.
const MAX_UPSTREAMS: usize = 16;
const MAX_NAME_BYTES: usize = 32;

pub(super) fn check(config: &Config, found: &mut Findings) {
    api(&config.api, "api", found);
    let mut names = HashSet::from([Route::DEFAULT_NAME]);
    for (index, upstream) in config.upstream.iter().enumerate() {
        let table = format!("upstream[{index}]");
        let (key, name) = (format!("{table}.name"), upstream.name.as_str());
        if name == Route::DEFAULT_NAME {
            found.add(&key, "this is the name of the account in [api]; choose another");
        } else {
            found.require(names.insert(name), &key, "another upstream has this name");
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_name = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_plain);
        found.require(is_name, &key, "a name is 1 to 32 ASCII letters, digits and - _ .");
        let too_many = format_args!("at most {MAX_UPSTREAMS} upstreams");
        found.require(index != MAX_UPSTREAMS, &table, too_many);
        keys_of_the_other_kind(upstream, &table, found);
        match upstream.api() {
            Some(account) => {
                let cause = "missing key `key_file`; BIRD_API_KEY is for [api] alone";
                found.require(account.key_file.is_some(), &table, cause);
                api(&account, &table, found);
            }
            None => smtp_host(upstream, &table, config, found),
        }
    }
    for (index, rule) in config.rule.iter().enumerate() {
        if rule.upstream.as_ref().is_some_and(|name| !names.contains(name.as_str())) {
            let known = Vec::from_iter(config.routes().map(|route| route.to_string())).join(", ");
            let cause = format!("no upstream has this name, in this letter case; expected {known}");
            found.add(format_args!("rule[{index}].upstream"), cause);
        }
    }
}

fn keys_of_the_other_kind(upstream: &Upstream, table: &str, found: &mut Findings) {
    let (other, keys): (_, &[_]) = match upstream.kind {
        UpstreamKind::Smtp => (
            "bird",
            &[
                ("base_url", upstream.base_url.is_some()),
                ("key_file", upstream.key_file.is_some()),
                ("batch", upstream.batch.is_some()),
                ("quota_reserve", upstream.quota_reserve.is_some()),
            ],
        ),
        UpstreamKind::Bird => (
            "smtp",
            &[
                ("url", upstream.url.is_some()),
                ("tls", upstream.tls.is_some()),
                ("ca_file", upstream.ca_file.is_some()),
                ("user", upstream.user.is_some()),
                ("password_file", upstream.password_file.is_some()),
                ("hostname", upstream.hostname.is_some()),
                ("rate", upstream.rate.is_some()),
            ],
        ),
    };
    for (key, _) in keys.iter().filter(|(_, is_given)| *is_given) {
        found.add(format_args!("{table}.{key}"), format_args!("this key is for kind = {other:?}"));
    }
}

fn api(api: &Api, table: &str, found: &mut Findings) {
    let key = |name| format!("{table}.{name}");
    if let Some(Err(cause)) = api.base_url.as_deref().map(check_base_url) {
        found.add(key("base_url"), cause);
    }
    let name = api.key_file.as_ref().and_then(|path| path.to_str()).unwrap_or_default();
    let or_variable = if api.route.is_default() { ", or set BIRD_API_KEY" } else { "" };
    found.require(
        !(name.starts_with("bk_") || name.starts_with("bm_")) || name.contains(['/', '.']),
        key("key_file"),
        format!("this looks like the key itself; put it in a file and name that{or_variable}"),
    );
    found.path(key("key_file"), api.key_file.as_deref());
    pace(table, (api.concurrency, api.timeout, api.verdict_wait), found);
}

fn pace(
    table: &str,
    (concurrency, timeout, wait): (usize, Duration, Duration),
    found: &mut Findings,
) {
    found.number(&format!("{table}.concurrency"), concurrency as u64, 4096);
    found.time(&format!("{table}.timeout"), timeout, TIMEOUT);
    // A client waits ten minutes for the reply to its message.
    found.time(&format!("{table}.verdict_wait"), wait, Duration::ZERO..=Duration::from_secs(300));
}

fn smtp_host(upstream: &Upstream, table: &str, config: &Config, found: &mut Findings) {
    let key = |name| format!("{table}.{name}");
    let Some(host) = upstream.smtp_host() else {
        return match upstream.url.as_deref().map(HostAddress::parse) {
            Some(Err(cause)) => found.add(key("url"), cause),
            _ => found.add(table, "missing key `url`"),
        };
    };
    let targets = host.address.known_addresses();
    for listener in config.listener.iter().map(|listener| listener.address) {
        found.require(
            !targets.iter().any(|target| leads_to(*target, listener)),
            key("url"),
            format_args!("this is the relay's own listener on {listener}, so mail would loop"),
        );
    }
    let is_plain = host.tls == HostTls::None;
    found.require(
        !(is_plain && host.address.is_implicit_tls),
        key("tls"),
        "smtps:// is TLS from the first byte; write smtp:// for a host with none",
    );
    found.require(
        host.ca_file.is_none() || host.tls == HostTls::Verified,
        key("ca_file"),
        r#"this has no effect unless tls is "verified""#,
    );
    match (&upstream.user, &upstream.password_file) {
        (Some(_), None) => found.add(key("user"), "needs a password_file"),
        (None, Some(_)) => found.add(key("password_file"), "needs a user"),
        (Some(user), Some(_)) => {
            let is_name = !user.is_empty() && !user.contains(char::is_control);
            found.require(is_name, key("user"), "must not be empty, or have a control character");
            found.require(
                !is_plain || host.address.is_loopback(),
                key("tls"),
                r#"a login with no TLS would expose the password; use "verified" or "unverified""#,
            );
        }
        (None, None) => {}
    }
    found.path(key("ca_file"), upstream.ca_file.as_deref());
    found.path(key("password_file"), upstream.password_file.as_deref());
    found.require(upstream.hostname.as_deref().is_none_or(is_word), key("hostname"), NOT_A_WORD);
    if let Some(rate) = host.rate {
        found.time(&key("rate.every"), rate.every, Duration::from_secs(1)..=DAY);
    }
    pace(table, (host.concurrency, host.timeout, host.verdict_wait), found);
}

/// Whether the API key may be sent to `text`. The cause does not quote it.
pub fn check_base_url(text: &str) -> Result<(), &'static str> {
    const EXPECTED: &str = r#"expected a URL such as "https://us1.platform.bird.com""#;
    let url = Url::parse(text).map_err(|_| EXPECTED)?;
    let on_loopback = match url.host().ok_or(EXPECTED)? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("the URL may not have a login or a query");
    }
    if url.path().trim_end_matches('/').ends_with("/v1") || url.path().contains("/v1/email") {
        return Err("the relay adds /v1 and the endpoint itself; end the URL before them");
    }
    match url.scheme() {
        "https" => Ok(()),
        "http" if on_loopback => Ok(()),
        "http" => {
            Err("plain http would expose the key and the mail; use https, except on loopback")
        }
        _ => Err(EXPECTED),
    }
}
