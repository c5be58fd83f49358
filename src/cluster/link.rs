//! One connection to Redis, and the four scripts that are run over it. Every key expires, and none
//! holds an address or any part of a message.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Script, ScriptInvocation};
use tokio_util::sync::CancellationToken;

use crate::clock::Moment;
use crate::config;
use crate::spool::{QueueId, ReceiptKey};

/// No SMTP reply waits longer than this on one step in Redis.
pub(super) const PATIENCE: Duration = Duration::from_millis(800);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than any wait that the ledger holds.
const LEDGER_LIFE: Duration = Duration::from_secs(2 * 3600);

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));
static PUBLISH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("publish.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));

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

/// A change to a receipt, in the words of `publish.lua`.
#[derive(Clone)]
pub(super) struct Update {
    pub key: ReceiptKey,
    pub id: QueueId,
    pub state: &'static str,
    pub lasting: bool,
    pub life: Duration,
}

pub(super) struct Link {
    connection: MultiplexedConnection,
    prefix: String,
    /// The key that vouches for the pending receipts published over this connection. Each
    /// connection has its own, so that what a relay failed to take back lapses by itself.
    lease: String,
    lease_life: Duration,
    /// A step has failed or taken too long.
    pub broken: CancellationToken,
}

impl Link {
    pub async fn open(settings: &config::Cluster) -> anyhow::Result<Self> {
        let client =
            redis::Client::open(settings.redis_url.0.as_str()).context("cluster.redis_url")?;
        let timeouts = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(CONNECT_TIMEOUT));
        let connection = client.get_multiplexed_async_connection_with_config(&timeouts).await?;
        Ok(Self {
            connection,
            prefix: settings.prefix.clone(),
            lease: format!("{}:lease:{:016x}", settings.prefix, getrandom::u64()?),
            lease_life: settings.lease,
            broken: CancellationToken::new(),
        })
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> anyhow::Result<T> {
        let mut connection = self.connection.clone();
        let result =
            match tokio::time::timeout(PATIENCE, script.invoke_async(&mut connection)).await {
                Ok(result) => result.map_err(anyhow::Error::from),
                Err(_) => Err(anyhow::anyhow!("no answer within {} ms", PATIENCE.as_millis())),
            };
        result.inspect_err(|_| self.broken.cancel())
    }

    fn ledger(&self) -> String {
        format!("{}:ledger", self.prefix)
    }

    fn receipt(&self, key: ReceiptKey) -> String {
        let hex: String = key.0.iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}:receipt:{hex}", self.prefix)
    }

    pub async fn read(&self) -> anyhow::Result<Snapshot> {
        let (seconds, micros, version, value): (i64, i64, _, _) =
            self.run(&READ.key(self.ledger())).await?;
        Ok(Snapshot { time: Moment(seconds * 1_000_000 + micros), version, value })
    }

    pub async fn swap(&self, version: &str, value: &[u8]) -> anyhow::Result<Swapped> {
        let mut swap = SWAP.key(self.ledger());
        swap.key(&self.lease).arg(version).arg(getrandom::u64()?).arg(value);
        swap.arg(millis(LEDGER_LIFE)).arg(millis(self.lease_life));
        let (written, lease_stood) = self.run(&swap).await?;
        Ok(Swapped { written, lease_stood })
    }

    pub async fn publish(&self, updates: &[Update]) -> anyhow::Result<()> {
        for updates in updates.chunks(500) {
            let mut publish = PUBLISH.arg(&self.lease);
            for Update { key, id, state, lasting, life } in updates {
                publish
                    .key(self.receipt(*key))
                    .arg(id.to_string())
                    .arg(state)
                    .arg(lasting)
                    .arg(millis(*life));
            }
            self.run::<()>(&publish).await?;
        }
        Ok(())
    }

    /// Takes each receipt's key, and the id that it has in this relay's spool. Gives what
    /// `claim.lua` gives.
    pub async fn claim(
        &self,
        receipts: &[(ReceiptKey, Option<QueueId>)],
    ) -> anyhow::Result<Vec<(String, String)>> {
        let mut claim = CLAIM.arg(&self.lease);
        for (key, own) in receipts {
            claim.key(self.receipt(*key)).arg(own.map(|id| id.to_string()).unwrap_or_default());
        }
        self.run(&claim).await
    }
}

fn millis(span: Duration) -> u64 {
    (span.as_millis() as u64).max(1)
}
