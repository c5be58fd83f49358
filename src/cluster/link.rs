//! One connection to Redis, and the scripts that are run over it. Every key expires, and none holds
//! an address or any part of a message.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, ErrorKind, FromRedisValue, IntoConnectionInfo};
use redis::{RedisError, Script, ScriptInvocation};
use tokio_util::sync::CancellationToken;

use crate::clock::Moment;
use crate::config;
use crate::spool::{QueueId, ReceiptKey};

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));
static RECEIPTS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("receipts.lua")));

pub(super) struct Snapshot {
    /// By Redis's clock.
    pub time: Moment,
    pub version: String,
    /// Empty if there is none.
    pub value: Vec<u8>,
}

pub(super) struct Swapped {
    pub written: bool,
    pub lease_stood: bool,
}

/// What has become of the receipt for one kept copy.
#[derive(Clone)]
pub(super) struct Update {
    pub key: ReceiptKey,
    pub id: QueueId,
    pub change: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// In a state that `receipts.lua` knows, for this long.
    Stands(&'static str, Duration),
    Gone,
    /// The claim made under this lease led to no 250.
    Unclaimed(u64),
}

/// For one receipt: its state, the id of the copy that is in it, and the copies that were claimed.
pub(super) type Found = (String, String, Vec<String>);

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
            fault: OnceLock::new(),
            broken: CancellationToken::new(),
        })
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> anyhow::Result<T> {
        let mut connection = self.connection.clone();
        let answer = tokio::time::timeout(self.timeout, script.invoke_async(&mut connection));
        let fault = match self.broken.run_until_cancelled(answer).await {
            Some(Ok(Ok(value))) => return Ok(value),
            Some(Ok(Err(error))) => explain(&error),
            Some(Err(_)) | None => silence(self.timeout),
        };
        self.fault.get_or_init(|| fault);
        self.broken.cancel();
        Err(self.fault())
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
        ahead
    }

    fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.prefix)
    }

    fn receipt(&self, key: ReceiptKey) -> String {
        let hex: String = key.0.iter().map(|byte| format!("{byte:02x}")).collect();
        self.key("receipt:") + &hex
    }

    pub async fn read(&self) -> anyhow::Result<Snapshot> {
        let (seconds, micros, version, value): (i64, i64, _, _) =
            self.run(&READ.key(self.key("ledger"))).await?;
        Ok(Snapshot { time: Moment(seconds * 1_000_000 + micros), version, value })
    }

    /// A relay that `insists` and does not get to write takes a place in the line.
    pub async fn swap(
        &self,
        version: &str,
        value: &[u8],
        insists: bool,
    ) -> anyhow::Result<Swapped> {
        let mut swap = SWAP.key(self.key("ledger"));
        swap.key(self.key("lease:") + &lease_name(self.lease)).key(self.key("line"));
        swap.arg(version).arg(getrandom::u64()?).arg(value);
        swap.arg(millis(self.lease_life)).arg(insists);
        let (written, lease_stood) = self.run(&swap).await?;
        Ok(Swapped { written, lease_stood })
    }

    fn on_receipts(&self, action: &str) -> ScriptInvocation<'static> {
        let mut script = RECEIPTS.arg(action);
        script.arg(self.key("lease:")).arg(lease_name(self.lease));
        script
    }

    pub async fn publish(&self, updates: &[Update]) -> anyhow::Result<()> {
        for updates in updates.chunks(500) {
            let mut publish = self.on_receipts("publish");
            for Update { key, id, change } in updates {
                publish.key(self.receipt(*key)).arg(id.to_string());
                match *change {
                    Change::Stands(state, life) => publish.arg(state).arg(millis(life)),
                    Change::Gone => publish.arg("gone").arg(""),
                    Change::Unclaimed(lease) => publish.arg("unclaimed").arg(lease_name(lease)),
                };
            }
            self.run::<()>(&publish).await?;
        }
        Ok(())
    }

    /// Takes each receipt's key, and the id that it has in this relay's spool. Gives nothing if a
    /// peer has yet to send one of the copies. The receipts absorb repeats for `grace` longer.
    pub async fn claim(
        &self,
        receipts: &[(ReceiptKey, Option<QueueId>)],
        grace: Duration,
    ) -> anyhow::Result<Option<Vec<Found>>> {
        let mut claim = self.on_receipts("claim");
        claim.arg(grace.as_millis() as u64);
        for (key, own) in receipts {
            claim.key(self.receipt(*key)).arg(own.map(|id| id.to_string()).unwrap_or_default());
        }
        let found: Vec<Found> = self.run(&claim).await?;
        Ok(Some(found).filter(|found| found.len() == receipts.len()))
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

fn lease_name(lease: u64) -> String {
    format!("{lease:016x}")
}

fn millis(span: Duration) -> u64 {
    (span.as_millis() as u64).max(1)
}
