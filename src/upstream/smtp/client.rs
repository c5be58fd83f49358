//! Delivers to a real SMTP host, over connections that are kept for a moment and used again.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{Connection, Dialler, NoConnection};
use super::payload::Transaction;
use super::sender::Host;
use super::transaction::Broken;
use crate::config::{Config, SmtpHost};
use crate::upstream::contract::{Answer, Outcome};

/// An idle connection takes up one of the host's few places.
const IDLE: Duration = Duration::from_secs(5);
/// For the reply to RSET or QUIT, on which no mail depends.
const COURTESY: Duration = Duration::from_secs(1);

/// Each with the time of its last use, the latest last.
type Pool = Mutex<Vec<(Instant, Connection)>>;

pub struct Client {
    dialler: Dialler,
    address: String,
    idle: Arc<Pool>,
}

impl Client {
    /// Reads the host's files. Needs a runtime.
    pub fn new(settings: &SmtpHost, config: &Config) -> anyhow::Result<Self> {
        let listeners = config.listener.iter().map(|listener| listener.address).collect();
        let (dialler, idle) = (Dialler::new(settings, listeners)?, Arc::default());
        tokio::spawn(close_idle(Arc::downgrade(&idle)));
        Ok(Self { dialler, address: settings.address.to_string(), idle })
    }

    /// Goes as far as the login, and sends nothing.
    pub async fn probe(&self) -> Result<(), NoConnection> {
        say(&mut self.dialler.connect().await?, "QUIT\r\n").await;
        Ok(())
    }

    async fn attempt(
        &self,
        mut connection: Connection,
        transaction: &Transaction,
    ) -> Result<Vec<Outcome>, Broken> {
        let outcomes = connection.transact(transaction).await?;
        let has_ended = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Sent(_)));
        if has_ended || say(&mut connection, "RSET\r\n").await {
            self.idle.lock().push((Instant::now(), connection));
        }
        Ok(outcomes)
    }
}

impl From<NoConnection> for Answer {
    fn from(fault: NoConnection) -> Self {
        match fault {
            NoConnection::Denied(reason) => Self::Denied(reason),
            NoConnection::Unreached(reason) => Self::Unreached(reason),
        }
    }
}

impl Host for Client {
    async fn deliver(&self, transaction: Transaction) -> Result<Vec<Outcome>, Answer> {
        let used_before = self.idle.lock().pop();
        let first = match used_before {
            Some((_, connection)) => Some(self.attempt(connection, &transaction).await),
            None => None,
        };
        let result = match first {
            // The host may have closed it, or allow only so many messages on one connection.
            None | Some(Err(Broken::AtStart(_))) => {
                self.attempt(self.dialler.connect().await?, &transaction).await
            }
            Some(result) => result,
        };
        let address = &self.address;
        match result {
            Ok(outcomes) => Ok(outcomes),
            // This message may be the cause, so it waits alone.
            Err(Broken::Midway(why)) => {
                let outcome = Outcome::Postponed(format!("{address} broke off: {why}"));
                Ok(vec![outcome; transaction.rcpt_to.len()])
            }
            Err(Broken::AtStart(why)) => {
                Err(Answer::Unreached(format!("{address} broke off: {why}")))
            }
            Err(Broken::AtEnd(why)) => {
                Err(Answer::Ambiguous(format!("{address} gave no reply to the message: {why}")))
            }
            Err(Broken::Denied(why)) => Err(Answer::Denied(format!("{address} said: {why}"))),
        }
    }
}

/// Gives whether the host agreed.
async fn say(connection: &mut Connection, command: &str) -> bool {
    let reply = tokio::time::timeout(COURTESY, connection.client.cmd(command)).await;
    matches!(reply, Ok(Ok(reply)) if reply.code == 250)
}

/// Runs for as long as the pool is in use.
async fn close_idle(pool: Weak<Pool>) {
    while let Some(idle) = pool.upgrade() {
        let old = Vec::from_iter(idle.lock().extract_if(.., |(used, _)| used.elapsed() >= IDLE));
        drop(idle);
        for (_, mut connection) in old {
            tokio::spawn(async move { say(&mut connection, "QUIT\r\n").await });
        }
        tokio::time::sleep(IDLE / 5).await;
    }
}
