//! Finds rules that are valid, but cannot do what their author meant.

use ipnet::IpNet;

use super::findings::Report;
use crate::admin::format::counted;
use crate::config::{Auth, Config, Listener};
use crate::convert::resolve_recipient;
use crate::rules::{Network, Rule, When, pattern};

const SUBJECT: &str = "rules";

pub fn check(config: &Config, report: &mut Report) {
    let before = report.findings.len();
    for (index, rule) in config.rule.iter().enumerate() {
        let place = |key: &str| config.place(&format!("rule[{index}]{key}"));
        if let Some((key, cause)) = obstacle(&rule.when, config) {
            let message =
                format!("{}: {rule} cannot match: {cause}", place(&format!(".when.{key}")));
            report.warn(SUBJECT, message, "Correct this key, or remove the rule.");
        }
        if !rule.has_action() {
            let advice = "Give it one, such as priority, limit or allowed_to, or remove it.";
            report.warn(SUBJECT, format_args!("{}: {rule} has no action", place("")), advice);
        }
        let is_account = |name: &String| config.accounts().any(|it| it.route.name() == name);
        if rule.when.unconvertible == Some(true) && rule.upstream.as_ref().is_some_and(is_account) {
            let message = format!("{}: no Bird account can carry such mail", place(".upstream"));
            report.warn(SUBJECT, message, r#"Name an upstream of the kind "smtp"."#);
        }
        for (key, pattern) in regular_expressions(rule) {
            let message =
                format!("{}: {pattern:?} is not read as a regular expression", place(&key));
            report.warn(SUBJECT, message, r#"Only `*` stands for any text, as in "Reset*"."#);
        }
        for (key, pattern) in loose_patterns(rule) {
            let message = format!("{}: {pattern:?} also allows look-alike domains", place(key));
            let advice = r#"Write "*@example.com", and "*@*.example.com" for its subdomains."#;
            report.warn(SUBJECT, message, advice);
        }
    }
    for (index, upstream) in config.upstream.iter().enumerate() {
        if config.rule.iter().all(|rule| rule.upstream.as_ref() != Some(&upstream.name)) {
            let (place, name) = (config.place(&format!("upstream[{index}]")), &upstream.name);
            let advice = format!("Add a [[rule]] with upstream = {name:?}, or remove it.");
            report.warn(SUBJECT, format_args!("{place}: no rule sends mail to {name}"), advice);
        }
    }
    let count = config.rule.iter().count() as u64;
    if count > 0 && report.findings.len() == before {
        report.ok(SUBJECT, counted(count, "rule"));
    }
}

/// The key of `when` that no mail can satisfy, and why.
fn obstacle(when: &When, config: &Config) -> Option<(String, &'static str)> {
    let lists = [
        ("user", &when.user),
        ("listener", &when.listener),
        ("from", &when.from),
        ("to", &when.to),
    ];
    let lengths =
        lists.into_iter().filter_map(|(key, list)| Some((key.to_owned(), list.as_ref()?.len())));
    let headers = when.header.iter().map(|(name, list)| (format!("header.{name}"), list.len()));
    let client = when.client.as_ref().map(|list| ("client".to_owned(), list.len()));
    if let Some((key, _)) = lengths.chain(headers).chain(client).find(|(_, length)| *length == 0) {
        return Some((key, "the list is empty"));
    }
    let has_login = config.user.iter().any(|user| when.matches_user(Some(&user.name)));
    let listeners = || config.listener.iter().filter(|it| when.matches_listener(Some(it.address)));
    let is_replaced_alias = |to: &String| {
        let resolved = resolve_recipient(to, &config.mail);
        let is_itself = |address: &String| pattern::matches(to, address);
        !to.contains('*') && resolved.is_ok_and(|addresses| !addresses.iter().any(is_itself))
    };
    let is_pickup = |pickup| when.matches_origin(&config.origin_of(pickup));
    let is_trusted = || listeners().any(|listener| trusts_a_client(listener, when));
    let (key, cause) = if !has_login && !when.matches_user(None) {
        ("user", "no [[user]] has such a name, in this letter case")
    } else if listeners().next().is_none() {
        ("listener", "no [[listener]] has such an address")
    } else if !has_login && !is_trusted() && !config.pickup.iter().any(is_pickup) {
        let key = if when.client.is_some() { "client" } else { "user" };
        (key, "no listener takes mail from such a client without a login")
    } else if when.to.as_ref().is_some_and(|list| list.iter().all(is_replaced_alias)) {
        ("to", "this is an alias, and rules see only its members")
    } else {
        return None;
    };
    Some((key.into(), cause))
}

/// Whether some client that `when` names can send there with no login.
fn trusts_a_client(listener: &Listener, when: &When) -> bool {
    let is_named = |trusted: &IpNet| {
        let overlaps = |Network(net): &Network| net.contains(trusted) || trusted.contains(net);
        when.client.as_ref().is_none_or(|networks| networks.iter().any(overlaps))
    };
    listener.auth != Auth::Required && listener.trusted_networks.iter().any(is_named)
}

/// A header may hold any text, so these are no errors, as they are in a pattern for addresses.
fn regular_expressions(rule: &Rule) -> Vec<(String, &String)> {
    let headers =
        rule.when.header.iter().map(|(name, list)| (format!(".when.header.{name}"), list));
    let lists = headers.chain([(".remove_headers".into(), &rule.remove_headers)]);
    let is_regex = |text: &&String| {
        let is_between_slashes = text.len() > 2 && text.starts_with('/') && text[1..].contains('/');
        is_between_slashes || text.starts_with('^') || text.starts_with(".*")
    };
    let found =
        lists.flat_map(|(key, list)| list.iter().filter(is_regex).map(move |it| (key.clone(), it)));
    found.collect()
}

/// Patterns such as `*corp.example`, which `ann@evilcorp.example` fits too.
fn loose_patterns(rule: &Rule) -> impl Iterator<Item = (&'static str, &String)> {
    let is_loose = |pattern: &&String| {
        let domain = pattern.rsplit('@').next().unwrap_or_default();
        domain != "*" && domain.strip_prefix("*.").unwrap_or(domain).contains('*')
    };
    let keys = [(".allowed_from", &rule.allowed_from), (".allowed_to", &rule.allowed_to)];
    keys.into_iter().flat_map(move |(key, list)| {
        list.as_deref()
            .unwrap_or_default()
            .iter()
            .filter(is_loose)
            .map(move |pattern| (key, pattern))
    })
}
