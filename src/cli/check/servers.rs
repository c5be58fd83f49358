//! Checks the SMTP hosts and Redis.

use super::findings::{GIVE_ACCESS, Report};
use crate::cli::permission;
use crate::cluster::{self, OtherRegion};
use crate::config::{Config, HostTls, SmtpHost};
use crate::upstream::smtp::{Client, NoConnection};

pub async fn check(config: &Config, offline: bool, report: &mut Report) {
    for settings in config.smtp_hosts() {
        smtp_host(&settings, config, offline, report).await;
    }
    let Some(settings) = config.cluster.as_ref().filter(|_| !offline) else { return };
    match cluster::check(settings, config).await {
        Ok(()) => report.ok("cluster", "Redis answers and runs scripts"),
        Err(error) if error.is::<OtherRegion>() => {
            report.fail("cluster", error, "Until then this relay would work alone.")
        }
        Err(error) => report.fail(
            "cluster",
            format_args!("Redis is unavailable: {error}"),
            "Check cluster.redis_url and its password. Until then this relay would work alone.",
        ),
    }
}

async fn smtp_host(settings: &SmtpHost, config: &Config, offline: bool, report: &mut Report) {
    const SUBJECT: &str = "upstream";
    let SmtpHost { route, address, tls, login, .. } = settings;
    let client = match Client::new(settings, config) {
        Ok(_) if offline => {
            return report.ok(SUBJECT, format_args!("{route}: {address}; not tried"));
        }
        Ok(client) => client,
        Err(error) => {
            let advice =
                if permission::is_denied(&error) { GIVE_ACCESS } else { "Correct that file." };
            return report.fail(SUBJECT, format_args!("{route}: {error:#}"), advice);
        }
    };
    let tls = match tls {
        HostTls::Verified => "with a verified certificate",
        HostTls::Unverified => "with TLS and any certificate",
        HostTls::None => "with no TLS",
    };
    let login = if login.is_some() { ", and takes the login" } else { "" };
    let (reason, advice) = match client.probe().await {
        Ok(()) => {
            return report.ok(SUBJECT, format_args!("{route}: {address} answers {tls}{login}"));
        }
        Err(NoConnection::Denied(reason)) => (
            reason,
            "Check its url, user and password_file. For a certificate of your own authority, set ca_file.",
        ),
        Err(NoConnection::Unreached(reason)) => {
            (reason, "Check its url, DNS and the firewall. Port 465 needs smtps://.")
        }
    };
    report.fail(SUBJECT, format_args!("{route}: {reason}"), advice);
}
