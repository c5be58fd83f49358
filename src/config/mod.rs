//! The configuration file: its keys and their defaults.

mod limits;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use serde::Deserialize;

pub use self::limits::Limits;
use crate::convert::{MailRules, Rules, SendOptions};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    pub api: Api,
    pub spool: Spool,
    pub http: Http,
    pub log: Log,
    pub limits: Limits,
    pub send: SendOptions,
    pub mail: MailRules,
    pub notices: Option<Notices>,
    pub cluster: Option<Cluster>,
    pub listener: Vec<Listener>,
    pub user: Vec<User>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source: None,
            api: Api::default(),
            spool: Spool::default(),
            http: Http::default(),
            log: Log::default(),
            limits: Limits::default(),
            send: SendOptions::default(),
            mail: MailRules::default(),
            notices: None,
            cluster: None,
            listener: vec![Listener::default()],
            user: Vec::new(),
        }
    }
}

impl Config {
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let config = toml::from_str(&std::fs::read_to_string(path)?)?;
        Ok(Self { source: Some(path.to_owned()), ..config })
    }

    /// The rules for mail from `user` on `listener`.
    pub fn rules<'a>(
        &'a self,
        listener: Option<&'a Listener>,
        user: Option<&'a User>,
    ) -> Rules<'a> {
        Rules {
            mail: &self.mail,
            send: [Some(&self.send), listener.map(|l| &l.send), user.map(|u| &u.send)],
            charset: listener
                .and_then(|l| l.charset.as_ref())
                .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes())),
            allowed_from: user.map_or(&[], |u| &u.allowed_from),
        }
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(secret)")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    pub base_url: Option<String>,
    pub key_file: Option<PathBuf>,
    pub batch: bool,
    #[serde(with = "humantime_serde")]
    pub verdict_wait: Duration,
    /// Units of `email_send` that each window leaves to the organisation's other senders.
    pub quota_reserve: u64,
    /// Requests under way at once.
    pub concurrency: usize,
    /// Time for Bird's answer. A large request gets more, for its upload.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Api {
    fn default() -> Self {
        Self {
            base_url: None,
            key_file: None,
            batch: false,
            verdict_wait: Duration::from_secs(2),
            quota_reserve: 0,
            concurrency: 32,
            timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spool {
    pub path: PathBuf,
    pub max_bytes: ByteSize,
    pub max_messages: u64,
    pub max_bytes_per_principal: Option<ByteSize>,
    pub max_messages_per_principal: Option<u64>,
    pub min_free: ByteSize,
    #[serde(with = "humantime_serde")]
    pub expire_after: Duration,
    #[serde(with = "humantime_serde")]
    pub keep_failed: Duration,
    /// How many finished requests `queue show` remembers, for a week at most.
    pub history: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self {
            path: "spool".into(),
            max_bytes: ByteSize::gib(10),
            max_messages: 2_000_000,
            max_bytes_per_principal: None,
            max_messages_per_principal: None,
            min_free: ByteSize::mib(256),
            expire_after: 5 * DAY,
            keep_failed: 7 * DAY,
            history: 50_000,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Unset: 127.0.0.1:9025, if that port is free.
    pub address: Option<SocketAddr>,
    pub token: Option<Secret>,
    /// Names by which the page may be reached, besides its address and `localhost`.
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

/// Who is told of mail that fails after it was kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notices {
    pub from: String,
    pub postmaster: String,
    /// Also tell the envelope's sender.
    #[serde(default)]
    pub sender: bool,
    /// The least time between two notices to one address; failures in between make a digest.
    #[serde(default = "Notices::default_interval", with = "humantime_serde")]
    pub interval: Duration,
}

impl Notices {
    fn default_interval() -> Duration {
        Duration::from_secs(15 * 60)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub redis_url: Secret,
    #[serde(default = "Cluster::default_prefix")]
    pub prefix: String,
    /// How the peers list this relay. Unset: the host's name.
    pub name: Option<String>,
    /// How long the others wait for a silent relay before they take over the mail that it holds.
    #[serde(default = "Cluster::default_lease", with = "humantime_serde")]
    pub lease: Duration,
}

impl Cluster {
    fn default_prefix() -> String {
        "bird-relay".into()
    }

    fn default_lease() -> Duration {
        Duration::from_secs(60)
    }
}

/// What happens to a message when the quota is exhausted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnExhausted {
    /// 452, but kept and drained.
    #[default]
    Hold,
    /// 250, kept and drained.
    Queue,
    /// 452, and nothing kept.
    Refuse,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Trusted networks need no login.
    #[default]
    Optional,
    Required,
    /// Trusted networks may also give any login, and stay anonymous.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tls {
    None,
    Starttls,
    StarttlsRequired,
    Implicit,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listener {
    pub address: SocketAddr,
    pub hostname: Option<String>,
    pub on_exhausted: OnExhausted,
    pub auth: Auth,
    pub trusted_networks: Vec<IpNet>,
    pub allow_insecure_auth: bool,
    /// Unset: `starttls` with a certificate, else `none`.
    pub tls: Option<Tls>,
    pub certificate: Option<PathBuf>,
    pub private_key: Option<PathBuf>,
    pub proxy_from: Vec<IpNet>,
    pub allow_bare_lf_end: bool,
    pub charset: Option<String>,
    pub send: SendOptions,
}

impl Listener {
    pub fn tls_mode(&self) -> Tls {
        self.tls.unwrap_or(if self.certificate.is_some() { Tls::Starttls } else { Tls::None })
    }
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            address: ([127, 0, 0, 1], 2525).into(),
            hostname: None,
            on_exhausted: OnExhausted::default(),
            auth: Auth::default(),
            trusted_networks: ["127.0.0.0/8", "::1/128"].iter().flat_map(|n| n.parse()).collect(),
            allow_insecure_auth: false,
            tls: None,
            certificate: None,
            private_key: None,
            proxy_from: Vec::new(),
            allow_bare_lf_end: false,
            charset: None,
            send: SendOptions::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub name: String,
    pub password_hash: Secret,
    pub on_exhausted: Option<OnExhausted>,
    #[serde(default)]
    pub allowed_from: Vec<String>,
    #[serde(default)]
    pub send: SendOptions,
}
