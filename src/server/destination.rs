//! Keeps mail that was taken for Bird from draining into `bird-relay sandbox`, which would report
//! it sent. The spool's label cannot, since that sandbox is only another base URL. It speaks plain
//! HTTP, and Bird never does.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::upstreams::Accounts;
use crate::admin::format::counted;
use crate::mail::Route;
use crate::queue::Tally;
use crate::upstream::bird::Account;

/// In a spool that may hold real mail for this account.
fn mark(spool: &Path, route: &Route) -> PathBuf {
    spool.join(if route.is_default() { "FOR-BIRD".into() } else { format!("FOR-BIRD.{route}") })
}

fn is_real(account: &Account) -> bool {
    account.base_url.scheme() == "https"
}

/// Fails if an account is a stand-in, and the spool's mail for it was taken for Bird.
pub fn check(spool: &Path, accounts: &Accounts, tally: &Tally) -> anyhow::Result<()> {
    for (route, own) in &tally.upstreams {
        let Some(account) = accounts.get(route) else { continue };
        let mark = mark(spool, route);
        ensure!(
            is_real(account) || !mark.exists(),
            "the spool holds {} for {}, which a sandbox at {} would swallow; give the test its own \
             spool.path, or delete {} if that address does lead to Bird",
            counted(own.all.min(tally.load.messages), "message"),
            route.title(),
            account.base_url.origin().ascii_serialization(),
            mark.display()
        );
    }
    Ok(())
}

/// New mail is for these accounts.
pub fn note(spool: &Path, accounts: &Accounts) -> anyhow::Result<()> {
    accounts.iter().try_for_each(|(route, account)| {
        let mark = mark(spool, route);
        let noted = match is_real(account) {
            // An empty file, so that a full disk does not keep the drain from making room.
            true => OpenOptions::new().append(true).create(true).mode(0o600).open(&mark).map(drop),
            false => clear(spool, route),
        };
        noted.with_context(|| format!("cannot update {}", mark.display()))
    })
}

pub fn clear(spool: &Path, route: &Route) -> std::io::Result<()> {
    match fs::remove_file(mark(spool, route)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
