//! The configuration file: how it is read, its mistakes, and its documentation.

#[path = "../support/mod.rs"]
mod support;

mod aliases;
mod environment;
mod layers;
mod links;
mod mistakes;
mod reading;
mod reference;

use bird_relay::config::Config;

/// Well formed, and of no password.
const HASH: &str = "$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$AAAAAAAAAAAAAAAAAAAAAA";

/// Loads `content` as `relay.toml`, in a folder that is gone afterwards.
fn load(content: impl AsRef<[u8]>) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("relay.toml");
    std::fs::write(&path, content).unwrap();
    let loaded = Config::load(Some(&path)).map_err(|error| format!("{error:#}"))?;
    Ok(Config { source: None, ..loaded })
}

/// All of a config's values, to compare.
#[track_caller]
fn values(content: impl AsRef<[u8]>) -> String {
    format!("{:#?}", load(content).unwrap())
}
