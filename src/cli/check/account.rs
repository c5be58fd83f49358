//! Checks each Bird account's key, and the domains that it may send from.

use super::findings::{GIVE_ACCESS, Report};
use crate::admin::format::counted;
use crate::cli::permission;
use crate::config::{Api, Config};
use crate::delivery::Standing;
use crate::upstream::bird::{Account, Client, Domain, ReadError};

pub async fn check(config: &Config, offline: bool, report: &mut Report) {
    let (mut accounts, mut verified) = (Vec::new(), Some(Vec::new()));
    for settings in config.accounts() {
        let first_finding = report.findings.len();
        let account = find(config, &settings, report);
        let domains = match &account {
            Some(account) if offline => {
                report.ok("key", format_args!("found, for {}; not tried", account.base_url));
                None
            }
            Some(account) => ask_bird(&settings, account, report).await,
            None if settings.route.is_default() && !config.uses_api() => continue,
            None => None,
        };
        if account.is_some() && accounts.contains(&account) {
            let advice =
                "Two upstreams would each spend one quota in full. Route this mail to the first.";
            report.warn("key", "another upstream has the same key", advice);
        }
        accounts.push(account);
        if settings.route.is_default() {
            report.verified_domains = domains.clone();
        } else {
            let own = report.findings[first_finding..].iter_mut();
            own.for_each(|finding| finding.message.insert_str(0, &format!("{}: ", settings.route)));
        }
        verified = verified.zip(domains).map(|(others, own)| [others, own].concat());
    }
    if let Some(verified) = verified.filter(|_| !accounts.is_empty()) {
        judge_senders(config, &verified, report);
    }
}

fn find(config: &Config, settings: &Api, report: &mut Report) -> Option<Account> {
    let give_key = match settings.route.is_default() {
        true => "Put the key, alone, in BIRD_API_KEY or in the file that api.key_file names.",
        false => "Put the key, alone, in the file that its key_file names.",
    };
    match Account::find(settings) {
        Ok(Some(account)) => return Some(account),
        Ok(None) if !config.uses_api() => {}
        Ok(None) => report.fail("key", "there is no API key", give_key),
        Err(error) if permission::is_denied(&error) => report.fail("key", error, GIVE_ACCESS),
        Err(error) => report.fail("key", error, give_key),
    }
    None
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

/// Gives the verified domains, if they can be read.
async fn ask_bird(settings: &Api, account: &Account, report: &mut Report) -> Option<Vec<String>> {
    let client = match Client::new(account, settings.timeout) {
        Ok(client) => client,
        Err(error) => {
            report.fail("key", error, "Install the package ca-certificates.");
            return None;
        }
    };
    let url = &account.base_url;
    const GIVE_SCOPE: &str =
        "Give the key the scope emails:write at Bird, or make one that has it.";
    match key_access(&client).await {
        Ok(KeyAccess::Sufficient) => {
            report.ok("key", format_args!("accepted by {url}"));
            if client.may_list_suppressions().await == Ok(false) {
                let unknown = Standing::WITHOUT_SUPPRESSIONS;
                report.ok(
                    "delivery",
                    format_args!("the key may not read suppressions, so {unknown}"),
                );
            }
        }
        Ok(KeyAccess::Doubtful) => {
            let message =
                format!("{url}: the key may not list messages, so perhaps it cannot send");
            report.warn("key", message, GIVE_SCOPE);
            note_unread(report);
        }
        Ok(KeyAccess::Denied) => {
            let message = format!(
                "{url}: 403 for the workspace and for the list of messages, which a key that \
                 sends mail may read"
            );
            report.fail("key", message, GIVE_SCOPE);
            note_unread(report);
            return None;
        }
        Err(error) => {
            let advice = match error {
                ReadError::BadKey(_) => {
                    "Copy the key again from Bird, or make a new one that may send email."
                }
                ReadError::Unavailable(_) => {
                    "Check DNS, the firewall and HTTPS_PROXY, or try again later."
                }
                _ => "Check the wallet, and that base_url or BIRD_BASE_URL is the key's region.",
            };
            report.fail("key", format_args!("{url}: {error}"), advice);
            return None;
        }
    }
    match client.domains().await {
        Ok(domains) => return Some(judge_domains(domains, report)),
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
    None
}

fn note_unread(report: &mut Report) {
    report.ok(
        "delivery",
        format_args!("the key may not read messages, so {}", Standing::WITHOUT_MESSAGES),
    );
}

fn judge_domains(domains: Vec<Domain>, report: &mut Report) -> Vec<String> {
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
    verified
}

/// `verified` are the domains of all accounts.
fn judge_senders(config: &Config, verified: &[String], report: &mut Report) {
    let by_bird = config.bounce_route().is_some_and(|route| !route.is_smtp());
    let senders = [
        ("mail.default_from".into(), config.mail.default_from.as_ref()),
        ("notices.from".into(), config.notices.as_ref().map(|notices| &notices.from)),
        ("bounces.from".into(), config.bounces.as_ref().filter(|_| by_bird).map(|it| &it.from)),
    ];
    let rules = config.mail.sender_rule.iter().enumerate();
    let rules = rules.map(|(at, rule)| (format!("mail.sender_rule[{at}].from"), Some(&rule.from)));
    let is_host = |name: &String| config.smtp_hosts().any(|host| host.route.name() == name);
    let tables =
        config.rule.iter().enumerate().filter(|(_, it)| !it.upstream.as_ref().is_some_and(is_host));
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
}
