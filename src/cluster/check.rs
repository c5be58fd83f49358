//! Tries what a relay needs of Redis, for `bird-relay check`.

use super::exchange;
use super::link::Link;
use super::member::api_origin;
use super::roster::Roster;
use crate::config::{self, Config};

/// Whether a relay could join. Leaves nothing in Redis that vouches for anything, or lasts.
pub async fn check(settings: &config::Cluster, config: &Config) -> anyhow::Result<()> {
    let link = Link::open(settings).await?;
    let snapshot = link.read(true).await?;
    exchange::decode(&snapshot, 0)?;
    if let Some(api) = api_origin(config) {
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
