//! Keeps mail that was taken for Bird from draining into `bird-relay sandbox`, which would report
//! it sent. The spool's label cannot, since that sandbox is only another base URL. It speaks plain
//! HTTP, and Bird never does.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use url::Url;

use crate::admin::format::counted;

/// In a spool that may hold real mail.
const MARK: &str = "FOR-BIRD";

fn is_real(api: &Url) -> bool {
    api.scheme() == "https"
}

/// Fails if `api` is a stand-in, and the spool's `messages` were taken for Bird.
pub fn check(spool: &Path, api: &Url, messages: u64) -> anyhow::Result<()> {
    let mark = spool.join(MARK);
    ensure!(
        is_real(api) || messages == 0 || !mark.exists(),
        "the spool holds {} for Bird, which a sandbox at {} would swallow; give the test its own \
         spool.path, or delete {} if that address does lead to Bird",
        counted(messages, "message"),
        api.origin().ascii_serialization(),
        mark.display()
    );
    Ok(())
}

/// New mail is for `api`.
pub fn note(spool: &Path, api: &Url) -> anyhow::Result<()> {
    let mark = spool.join(MARK);
    let noted = match is_real(api) {
        // An empty file, so that a full disk does not keep the drain from making room.
        true => OpenOptions::new().append(true).create(true).mode(0o600).open(&mark).map(drop),
        false => clear(spool),
    };
    noted.with_context(|| format!("cannot update {}", mark.display()))
}

pub fn clear(spool: &Path) -> std::io::Result<()> {
    match fs::remove_file(spool.join(MARK)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
