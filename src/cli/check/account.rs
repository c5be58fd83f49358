//! Checks the key, the domains that it may send from, and Redis.

use super::findings::{GIVE_ACCESS, Report};
use crate::admin::format::counted;
use crate::cli::permission;
use crate::config::Config;
use crate::upstream::bird::{Account, Client, Domain, ReadError};

pub async fn check(config: &Config, offline: bool, report: &mut Report) {
    const GIVE_KEY: &str =
        "Put the key, alone, in BIRD_API_KEY or in the file that api.key_file names.";
    match Account::find(&config.api) {
        Ok(Some(account)) if offline => {
            report.ok("key", format_args!("found, for {}; not tried", account.base_url));
        }
        Ok(Some(account)) => ask_bird(config, &account, report).await,
        Ok(None) => report.fail("key", "there is no API key", GIVE_KEY),
        Err(error) if permission::is_denied(&error) => report.fail("key", error, GIVE_ACCESS),
        Err(error) => report.fail("key", error, GIVE_KEY),
    }
    let Some(cluster) = config.cluster.as_ref().filter(|_| !offline) else { return };
    match crate::cluster::check(cluster, config).await {
        Ok(()) => report.ok("cluster", "Redis answers and runs scripts"),
        Err(error) if error.is::<crate::cluster::OtherRegion>() => {
            report.fail("cluster", error, "Until then this relay would work alone.")
        }
        Err(error) => report.fail(
            "cluster",
            format_args!("Redis is unavailable: {error}"),
            "Check cluster.redis_url and its password. Until then this relay would work alone.",
        ),
    }
}

/// What reads can tell about whether a key may send. The scope for sending includes reading the
/// list of messages, but not the workspace.
enum KeyAccess {
    Sufficient,
    /// It may read the workspace, but not the messages.
    Doubtful,
    /// It may read neither.
    Denied,
}

async fn key_access(client: &Client) -> Result<KeyAccess, ReadError> {
    match (client.may_read_workspace().await?, client.may_list_messages().await) {
        // An error is let pass, since others may have spent the small quota for lists.
        (_, Ok(true)) | (true, Err(_)) => Ok(KeyAccess::Sufficient),
        (true, Ok(false)) => Ok(KeyAccess::Doubtful),
        (false, Ok(false)) => Ok(KeyAccess::Denied),
        (false, Err(error)) => Err(error),
    }
}

async fn ask_bird(config: &Config, account: &Account, report: &mut Report) {
    let client = match Client::new(account, config.api.timeout) {
        Ok(client) => client,
        Err(error) => return report.fail("key", error, "Install the package ca-certificates."),
    };
    let url = &account.base_url;
    const GIVE_SCOPE: &str =
        "Give the key the scope emails:write at Bird, or make one that has it.";
    match key_access(&client).await {
        Ok(KeyAccess::Sufficient) => report.ok("key", format_args!("accepted by {url}")),
        Ok(KeyAccess::Doubtful) => {
            let message =
                format!("{url}: the key may not list messages, so perhaps it cannot send");
            report.warn("key", message, GIVE_SCOPE);
        }
        Ok(KeyAccess::Denied) => {
            let message = format!(
                "{url}: 403 for the workspace and for the list of messages, which a key that \
                 sends mail may read"
            );
            return report.fail("key", message, GIVE_SCOPE);
        }
        Err(error) => {
            let advice = match error {
                ReadError::BadKey(_) => {
                    "Copy the key again from Bird, or make a new one that may send email."
                }
                ReadError::Unavailable(_) => {
                    "Check DNS, the firewall and HTTPS_PROXY, or try again later."
                }
                _ => {
                    "Check the wallet, and that api.base_url or BIRD_BASE_URL is the key's region."
                }
            };
            return report.fail("key", format_args!("{url}: {error}"), advice);
        }
    }
    match client.domains().await {
        Ok(domains) => judge_domains(config, domains, report),
        Err(ReadError::Forbidden) => {
            report.ok(
                "domains",
                "not listed: the key may not read them, which sending does not need",
            );
        }
        Err(error) => {
            report.warn("domains", format_args!("cannot be listed: {error}"), "Try again later.");
        }
    }
}

fn judge_domains(config: &Config, domains: Vec<Domain>, report: &mut Report) {
    let names = |verified| -> Vec<_> {
        domains.iter().filter(|each| each.verified == verified).map(|d| d.name.clone()).collect()
    };
    let (verified, pending) = (names(true), names(false));
    const VERIFY: &str = "Add the domain at Bird, and publish the DNS records that it shows.";
    if verified.is_empty() {
        report.warn("domains", "none is verified, so Bird will refuse mail from your own", VERIFY);
    } else {
        report.ok("domains", format_args!("verified: {}", verified.join(", ")));
    }
    if !pending.is_empty() {
        let count = counted(pending.len() as u64, "domain");
        report.warn(
            "domains",
            format_args!("{count} not verified: {}", pending.join(", ")),
            "Bird refuses mail from there until the DNS records that it shows are published.",
        );
    }
    for Domain { name, .. } in domains.iter().filter(|domain| domain.has_warning) {
        report.warn(
            "domains",
            format_args!("{name} sends for now, but Bird has a warning about it"),
            "Compare its DNS records with those that Bird shows.",
        );
    }
    let senders = [
        ("mail.default_from".into(), config.mail.default_from.as_ref()),
        ("notices.from".into(), config.notices.as_ref().map(|notices| &notices.from)),
    ];
    let rules = config.mail.sender_rule.iter().enumerate();
    let rules = rules.map(|(at, rule)| (format!("mail.sender_rule[{at}].from"), Some(&rule.from)));
    let tables = config.rule.iter().enumerate();
    let tables = tables.map(|(at, rule)| (format!("rule[{at}].from"), rule.from.as_ref()));
    for (key, address) in senders.into_iter().chain(rules).chain(tables) {
        let sender = address.and_then(|text| crate::convert::configured_sender(text));
        let Some((_, domain)) = sender.as_ref().and_then(|it| it.email.rsplit_once('@')) else {
            continue;
        };
        let ascii = |name: &str| idna::domain_to_ascii(name).ok();
        if !verified.iter().any(|name| ascii(name) == ascii(domain)) {
            let message = format!("{}: {domain} is not a verified domain", config.place(&key));
            report.warn("domains", message, "Use an address at one that is, or verify it at Bird.");
        }
    }
    report.verified_domains = Some(verified);
}
