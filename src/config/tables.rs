//! The tables of the relay as a whole: `[api]`, `[spool]`, `[http]`, `[log]`, `[history]`,
//! `[delivery]`, `[notices]`, `[bounces]` and `[cluster]`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::secret::Secret;
use crate::mail::Route;

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Api {
    /// An `[[upstream]]` of the kind `bird` has these keys too.
    #[serde(skip)]
    pub route: Route,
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
            route: Route::default(),
            base_url: None,
            key_file: None,
            batch: false,
            verdict_wait: Duration::from_secs(2),
            quota_reserve: 0,
            concurrency: 32,
            timeout: Duration::from_secs(60),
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
    /// The most finished requests that the history keeps. Unset: only `[history]` limits it.
    pub history: Option<u64>,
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
            history: None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// Unset: 127.0.0.1:9025, if that port is free.
    pub address: Option<SocketAddr>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
    /// Whether lines name senders and recipients.
    pub addresses: bool,
}

impl Default for Log {
    fn default() -> Self {
        Self { format: LogFormat::default(), level: LogLevel::default(), addresses: true }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    #[serde(with = "humantime_serde")]
    pub keep: Duration,
    pub max_bytes: ByteSize,
}

impl Default for History {
    fn default() -> Self {
        Self { keep: 30 * DAY, max_bytes: ByteSize::gib(1) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Delivery {
    /// How often Bird is asked for mail that has failed after the send. Zero: never.
    #[serde(with = "humantime_serde")]
    pub poll_every: Duration,
}

impl Default for Delivery {
    fn default() -> Self {
        Self { poll_every: Duration::from_secs(60) }
    }
}

/// Reports each failure to the envelope's sender.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounces {
    pub from: String,
    /// The name of the upstream that carries the reports. Unset: the account in `[api]`.
    pub upstream: Option<String>,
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
    /// Empty until `redis_url_file` is read, if that is set.
    #[serde(default)]
    pub redis_url: Secret,
    pub redis_url_file: Option<PathBuf>,
    #[serde(default = "Cluster::default_prefix")]
    pub prefix: String,
    /// How the peers list this relay. Unset: the host's name and the first listener's port.
    pub name: Option<String>,
    /// How long the others wait for a silent relay before they accept retries of its mail.
    #[serde(default = "Cluster::default_lease", with = "humantime_serde")]
    pub lease: Duration,
    /// How long one step in Redis may take before this relay goes on alone.
    #[serde(default = "Cluster::default_timeout", with = "humantime_serde")]
    pub timeout: Duration,
}

impl Cluster {
    fn default_prefix() -> String {
        "bird-relay".into()
    }

    fn default_lease() -> Duration {
        Duration::from_secs(20)
    }

    fn default_timeout() -> Duration {
        Duration::from_secs(1)
    }
}
