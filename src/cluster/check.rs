//! Tries what a relay needs of Redis, for `bird-relay check`.

use super::accounts::SharedAccount;
use super::exchange;
use super::link::Link;
use super::roster::Roster;
use crate::config::{self, Config};

/// Whether a relay could join. Leaves nothing in Redis that vouches for anything, or lasts.
pub async fn check(settings: &config::Cluster, config: &Config) -> anyhow::Result<()> {
    let link = Link::open(settings).await?;
    let snapshot = link.read("", true).await?;
    exchange::decode(&snapshot, 0)?;
    let SharedAccount { api, .. } = SharedAccount::all(config).remove(0);
    if !api.is_empty() {
        Roster::decode(&snapshot.roster, 0).require_api(
            &api,
            None,
            settings.lease,
            snapshot.time,
        )?;
    }
    // A replica or a full server reads as well as any.
    link.try_scripts().await?;
    link.try_swap().await
}
