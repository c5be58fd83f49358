//! One connection to Redis, and the scripts for the ledger. Every key expires, and none holds an
//! address, or any part of a message but its Date.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, IntoConnectionInfo};
use redis::{RedisError, RedisResult, Script, ScriptInvocation};
use tokio_util::sync::CancellationToken;

use super::roster::REMEMBERED;
use crate::clock::Moment;
use crate::config;

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));

pub(super) const LEASE_GONE: &str =
    "this relay's lease is gone: Redis was wiped, or did not hear from it in time";

pub(super) struct Snapshot {
    /// By Redis's clock.
    pub time: Moment,
    pub version: String,
    /// Empty if there is none.
    pub value: Vec<u8>,
    /// Names and entries. Empty unless it was asked for.
    pub roster: Vec<(String, String)>,
}

pub(super) struct Swapped {
    pub written: bool,
    pub lease_stood: bool,
}

pub(super) struct Link {
    connection: MultiplexedConnection,
    prefix: String,
    /// Names the key that vouches for the pending receipts published over this connection. Each
    /// connection has its own, so that what a relay failed to take back lapses by itself.
    pub lease: u64,
    lease_life: Duration,
    /// For one step.
    pub timeout: Duration,
    ahead: AtomicI64,
    /// The shortest round trip so far, in microseconds.
    round_trip: AtomicI64,
    /// When Redis had heard every receipt over this connection.
    pub republished: OnceLock<Moment>,
    fault: OnceLock<String>,
    /// A step has failed or taken too long.
    pub broken: CancellationToken,
}

impl Link {
    pub async fn open(settings: &config::Cluster) -> anyhow::Result<Self> {
        let server = settings.redis_url.0.as_str().into_connection_info();
        let tcp = TcpSettings::default().set_nodelay(true);
        let client =
            redis::Client::open(server.context("cluster.redis_url")?.set_tcp_settings(tcp))?;
        let untimed =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connecting = client.get_multiplexed_async_connection_with_config(&untimed);
        // TCP, TLS and the login are a step each.
        let limit = 3 * settings.timeout;
        let connection = tokio::time::timeout(limit, connecting).await;
        let connection = connection.map_err(|_| anyhow!(silence(limit)))?;
        Ok(Self {
            connection: connection.map_err(|error| match is_hang_up(&error) {
                true => anyhow!("{}; if it expects TLS, use rediss://", explain(&error)),
                false => anyhow!(explain(&error)),
            })?,
            timeout: settings.timeout,
            prefix: settings.prefix.clone(),
            lease: getrandom::u64()?,
            lease_life: settings.lease,
            ahead: AtomicI64::new(i64::MIN),
            round_trip: AtomicI64::new(i64::MAX),
            republished: OnceLock::new(),
            fault: OnceLock::new(),
            broken: CancellationToken::new(),
        })
    }

    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> anyhow::Result<T> {
        self.step(script.invoke_async(&mut self.connection.clone())).await
    }

    async fn step<T>(&self, request: impl Future<Output = RedisResult<T>>) -> anyhow::Result<T> {
        let answer = tokio::time::timeout(self.timeout, request);
        let fault = match self.broken.run_until_cancelled(answer).await {
            Some(Ok(Ok(value))) => return Ok(value),
            Some(Ok(Err(error))) => explain(&error),
            Some(Err(_)) | None => silence(self.timeout),
        };
        self.give_up(fault);
        Err(self.fault())
    }

    pub fn give_up(&self, fault: String) {
        self.fault.get_or_init(|| fault);
        self.broken.cancel();
    }

    /// Why the link broke.
    pub fn fault(&self) -> anyhow::Error {
        anyhow!(self.fault.get().cloned().unwrap_or_default())
    }

    /// How far Redis's clock is ahead of this relay's, in microseconds, given that it read `time`
    /// between two moments here. The estimate moves only when it must, since each move would blur
    /// the order of the ledger's readings.
    pub fn ahead(&self, time: Moment, asked: Moment, answered: Moment) -> i64 {
        let ahead = self.ahead.load(Ordering::Relaxed).clamp(time.0 - answered.0, time.0 - asked.0);
        self.ahead.store(ahead, Ordering::Relaxed);
        self.round_trip.fetch_min(answered.0 - asked.0, Ordering::Relaxed);
        ahead
    }

    /// The best estimate, for putting the events at different relays in order. [`Self::ahead`]
    /// falls short by the time that an answer takes to arrive.
    pub fn on_redis_clock(&self, moment: Moment) -> Moment {
        let way_back = self.round_trip.load(Ordering::Relaxed) / 2;
        Moment(moment.0.saturating_add(self.ahead.load(Ordering::Relaxed)).saturating_add(way_back))
    }

    pub fn lease_name(&self) -> String {
        lease_name(self.lease)
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }

    /// `account` is what the names of an account's keys start with.
    pub async fn read(&self, account: &str, with_roster: bool) -> anyhow::Result<Snapshot> {
        let mut read = READ.key(self.key(account) + "ledger");
        if with_roster {
            read.key(self.key("relays"));
        }
        let (seconds, micros, version, value, roster): (i64, i64, _, _, _) =
            self.run(&read).await?;
        Ok(Snapshot { time: Moment(seconds * 1_000_000 + micros), version, value, roster })
    }

    /// A relay that `insists` and does not get to write takes a place in the line.
    pub async fn swap(
        &self,
        account: &str,
        version: &str,
        value: &[u8],
        roster: &[(String, String)],
        insists: bool,
    ) -> anyhow::Result<Swapped> {
        let mut swap = SWAP.key(self.key(account) + "ledger");
        swap.key(self.key("lease:") + &self.lease_name());
        swap.key(self.key(account) + "line").key(self.key("relays"));
        swap.arg(version).arg(getrandom::u64()?).arg(value);
        swap.arg(millis(self.lease_life)).arg(insists).arg(millis(REMEMBERED)).arg(roster);
        let (written, lease_stood) = self.run(&swap).await?;
        Ok(Swapped { written, lease_stood })
    }

    /// Tries all that writing the ledger takes, and leaves the real one as it is.
    pub async fn try_swap(mut self) -> anyhow::Result<()> {
        // Redis has the script now, but not after its next restart.
        self.step(SWAP.load_async(&mut self.connection.clone())).await?;
        // Versions are numbers, so this matches none.
        self.swap("", "check", &[], &[], false).await?;
        self.prefix = self.key("check:") + &self.lease_name();
        self.swap("", "check", &[], &[], true).await?;
        let entered_and_deleted = ["{}", ""].map(|value| ("check".to_owned(), value.to_owned()));
        self.swap("", "", &[], &entered_and_deleted, false).await.map(drop)
    }
}

/// For the operator. A server's answer to a login may quote the password, so that is left out.
fn explain(error: &RedisError) -> String {
    // The client drops the code from an error in choosing the database.
    if error.code() == Some("NOAUTH") || error.to_string().contains("Authentication required") {
        "it wants a password, and cluster.redis_url has none".into()
    } else if error.kind() == ErrorKind::AuthenticationFailed || error.code() == Some("WRONGPASS") {
        "it refused the user name or password in cluster.redis_url".into()
    } else if is_hang_up(error) {
        format!("it closed the connection ({error})")
    } else {
        // An unknown command is answered with its arguments.
        error.to_string().split(", with args").next().unwrap_or_default().into()
    }
}

fn is_hang_up(error: &RedisError) -> bool {
    error.is_connection_dropped() && !error.is_connection_refusal()
}

fn silence(limit: Duration) -> String {
    format!("no answer within {}", humantime::format_duration(limit))
}

pub(super) fn lease_name(lease: u64) -> String {
    format!("{lease:016x}")
}

pub(super) fn millis(span: Duration) -> u64 {
    (span.as_millis() as u64).max(1)
}
