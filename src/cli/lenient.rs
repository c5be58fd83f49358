//! Reads what it can from a configuration file that has mistakes. A relay keeps running after a
//! bad edit, and its commands must still find it.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::config::{Listener, SYSTEM_FILE};

/// The keys that say where a listener is, and whom it serves.
const ACCESS_KEYS: [&str; 6] =
    ["address", "auth", "tls", "certificate", "trusted_networks", "proxy_from"];
/// The values of `auth` and `tls` that demand something of a client have one of these.
const DEMANDING_VALUES: [&str; 2] = ["required", "implicit"];

fn read(file: Option<&Path>) -> Option<(&Path, String)> {
    let file = file.unwrap_or(Path::new(SYSTEM_FILE));
    let bytes = std::fs::read(file).ok()?;
    Some((file, encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

pub fn spool_path(file: Option<&Path>) -> Option<PathBuf> {
    let (file, text) = read(file)?;
    let (document, _) = DeTable::parse_recoverable(&text);
    let path = document.get_ref().get("spool")?.get_ref().get("path")?.get_ref().as_str()?;
    Some(file.parent()?.join(path))
}

pub fn pickup_path(file: Option<&Path>) -> Option<PathBuf> {
    let (file, text) = read(file)?;
    let (document, _) = DeTable::parse_recoverable(&text);
    let first = document.get_ref().get("pickup")?.get_ref().as_array()?.first()?;
    let path = first.get_ref().get("path")?.get_ref().as_str()?;
    // The mistake may be in this very path, and no relay would look there.
    Some(file.parent()?.join(path)).filter(|folder| folder.join("taken").exists())
}

/// The listeners that name their address, and show no sign of demanding a login or TLS. The default
/// address is never assumed: the mistake may hide the real one, and another relay may have that port.
pub fn open_listeners(file: Option<&Path>) -> Vec<Listener> {
    let Some((_, text)) = read(file) else { return Vec::new() };
    let (document, _) = DeTable::parse_recoverable(&text);
    let tables = document.get_ref().get("listener").and_then(|list| list.get_ref().as_array());
    tables.iter().flat_map(|list| list.iter()).filter_map(|it| open_listener(it, &text)).collect()
}

fn open_listener(table: &Spanned<DeValue>, text: &str) -> Option<Listener> {
    // From the text, since the demand may be under a misspelt key or on a line that was not parsed.
    let lines = text.get(table.span().start..)?.lines().skip(1);
    let mut settings = (lines.take_while(|line| !line.trim_start().starts_with('[')))
        .filter_map(|line| line.split('#').next());
    let demands = settings.any(|line| DEMANDING_VALUES.iter().any(|word| line.contains(word)));
    let keys =
        table.get_ref().as_table().filter(|keys| keys.contains_key("address") && !demands)?;
    let access =
        keys.clone().into_iter().filter(|(key, _)| ACCESS_KEYS.contains(&&**key.get_ref()));
    Listener::deserialize(Deserializer::from(Spanned::new(table.span(), access.collect()))).ok()
}
