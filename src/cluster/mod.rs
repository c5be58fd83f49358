//! Lets several relays share one quota and one set of receipts, through Redis or Valkey.

use std::sync::Arc;

use crate::admission::Verdict;
use crate::config::{self, OnExhausted};
use crate::relay::{Halted, Relay};
use crate::spool::NewMessage;

pub struct Cluster {
    relay: Arc<Relay>,
}

impl Cluster {
    pub async fn join(
        _relay: Arc<Relay>,
        _settings: &config::Cluster,
    ) -> anyhow::Result<Arc<Self>> {
        anyhow::bail!("clusters are not built yet")
    }

    pub async fn submit(&self, message: NewMessage, mode: OnExhausted) -> Result<Verdict, Halted> {
        self.relay.submit(message, mode, &[]).await
    }

    pub async fn leave(&self) {}
}

/// Whether Redis answers. Changes nothing there.
pub async fn check(_settings: &config::Cluster) -> anyhow::Result<()> {
    anyhow::bail!("clusters are not built yet")
}
