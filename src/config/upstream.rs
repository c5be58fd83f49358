//! The `[[upstream]]` tables: further Bird accounts, and SMTP hosts.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use url::Url;

use super::tables::Api;
use crate::mail::Route;

/// One table, with the keys of both kinds. A tagged enum would lose the line of a mistake.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub name: String,
    pub kind: UpstreamKind,
    pub concurrency: Option<usize>,
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub verdict_wait: Option<Duration>,

    pub base_url: Option<String>,
    pub key_file: Option<PathBuf>,
    pub batch: Option<bool>,
    pub quota_reserve: Option<u64>,

    pub url: Option<String>,
    pub tls: Option<HostTls>,
    pub ca_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub hostname: Option<String>,
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UpstreamKind {
    Bird,
    Smtp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostTls {
    Verified,
    /// Encrypted, with any certificate.
    Unverified,
    None,
}

/// So many messages, evenly spaced.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub messages: NonZeroU32,
    #[serde(with = "humantime_serde")]
    pub every: Duration,
}

/// An upstream of the kind `smtp`, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct SmtpHost {
    pub route: Route,
    pub address: HostAddress,
    pub tls: HostTls,
    pub ca_file: Option<PathBuf>,
    /// The user, and the file with the password.
    pub login: Option<(String, PathBuf)>,
    /// What the relay calls itself there.
    pub hostname: String,
    pub concurrency: usize,
    pub timeout: Duration,
    pub verdict_wait: Duration,
    pub rate: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostAddress {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
    /// `smtps://`: TLS from the first byte.
    pub is_implicit_tls: bool,
}

impl Upstream {
    pub fn route(&self) -> Route {
        match self.kind {
            UpstreamKind::Bird => Route::bird(&self.name),
            UpstreamKind::Smtp => Route::smtp(&self.name),
        }
    }

    /// `None` unless it is a Bird account.
    pub fn api(&self) -> Option<Api> {
        let default = Api::default();
        (self.kind == UpstreamKind::Bird).then(|| Api {
            route: self.route(),
            base_url: self.base_url.clone(),
            key_file: self.key_file.clone(),
            batch: self.batch.unwrap_or(default.batch),
            verdict_wait: self.verdict_wait.unwrap_or(default.verdict_wait),
            quota_reserve: self.quota_reserve.unwrap_or(default.quota_reserve),
            concurrency: self.concurrency.unwrap_or(default.concurrency),
            timeout: self.timeout.unwrap_or(default.timeout),
        })
    }

    /// `None` unless it is an SMTP host with a valid `url`.
    pub fn smtp_host(&self) -> Option<SmtpHost> {
        let url = self.url.as_deref().filter(|_| self.kind == UpstreamKind::Smtp)?;
        let address = HostAddress::parse(url).ok()?;
        let is_plain = address.is_loopback() && !address.is_implicit_tls && self.ca_file.is_none();
        Some(SmtpHost {
            route: self.route(),
            address,
            tls: self.tls.unwrap_or(if is_plain { HostTls::None } else { HostTls::Verified }),
            ca_file: self.ca_file.clone(),
            login: self.user.clone().zip(self.password_file.clone()),
            hostname: self.hostname.clone().unwrap_or_else(machine_name),
            concurrency: self.concurrency.unwrap_or(10),
            // A host may scan a message before it answers, and giving up on that doubles the mail.
            timeout: self.timeout.unwrap_or(Duration::from_secs(600)),
            verdict_wait: self.verdict_wait.unwrap_or(Api::default().verdict_wait),
            rate: self.rate,
        })
    }
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl HostAddress {
    /// The cause does not quote the URL, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = r#"expected a URL such as "smtp://mail.example.com:587", or "smtps://..." for port 465"#;
        let url = Url::parse(text).map_err(|_| EXPECTED)?;
        let (is_implicit_tls, usual_port) = match url.scheme() {
            "smtp" => (false, 25),
            "smtps" => (true, 465),
            _ => return Err(EXPECTED),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL may not have a login; set user and password_file");
        }
        let host = url.host_str().ok_or(EXPECTED)?.trim_matches(['[', ']']).to_ascii_lowercase();
        let has_more = url.path().len() > 1 || url.query().or(url.fragment()).is_some();
        if has_more || host.is_empty() || host.contains('%') || url.port() == Some(0) {
            return Err(EXPECTED);
        }
        Ok(Self { host, port: url.port().unwrap_or(usual_port), is_implicit_tls })
    }

    /// Those that are known without asking DNS.
    pub fn known_addresses(&self) -> Vec<SocketAddr> {
        let written = if self.host == "localhost" { "127.0.0.1 ::1" } else { &self.host };
        let ips = written.split(' ').filter_map(|ip| ip.parse::<IpAddr>().ok());
        ips.map(|ip| SocketAddr::new(ip.to_canonical(), self.port)).collect()
    }

    pub fn is_loopback(&self) -> bool {
        self.known_addresses().iter().any(|address| address.ip().is_loopback())
    }
}

impl std::fmt::Display for HostAddress {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

/// Whether a connection to `target` would arrive at a `listener` of this machine.
pub fn leads_to(target: SocketAddr, listener: SocketAddr) -> bool {
    let (to, bound) = (target.ip().to_canonical(), listener.ip().to_canonical());
    // Connecting a UDP socket sends nothing, and shows the address that this machine would send from.
    let is_this_machine = || {
        let any: IpAddr = if to.is_ipv4() { [0; 4].into() } else { [0; 16].into() };
        let socket = UdpSocket::bind((any, 0));
        let own = socket.and_then(|it| it.connect((to, target.port())).and(it.local_addr()));
        to.is_loopback() || to.is_unspecified() || own.is_ok_and(|own| own.ip() == to)
    };
    // `[::]` takes IPv4 too, and a connection to `0.0.0.0` arrives on loopback.
    let takes_all = bound.is_unspecified() && (bound.is_ipv6() || to.is_ipv4());
    let is_same = to == bound || (to.is_unspecified() && bound.is_loopback());
    target.port() == listener.port() && (is_same || (takes_all && is_this_machine()))
}
