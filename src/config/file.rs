//! Reads the configuration file.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use toml::de::DeTable;

use super::mistake::{self, Mistake, Source};
use super::root::Config;
use super::{placeholder, validate};

/// A path such as `~/spool` may have been used as it stands, and its mail must not be left behind.
const MOVED_SPOOL: &str = ". If a relay has run with this path, move its folder to the new one";

/// Read when no file is named, if it exists.
pub const SYSTEM_FILE: &str = "/etc/bird-relay/bird-relay.toml";

impl Config {
    /// Reads and validates `path`, else the system's file, else gives the defaults. Reads none of
    /// the files that the config names. If the file cannot be read, the cause is an `io::Error`.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let system = Path::new(SYSTEM_FILE);
        match path {
            Some(path) => load(path),
            // A file that is hidden from this user is not an absent one.
            None if matches!(system.try_exists(), Ok(false)) => Ok(Self::default()),
            None => load(system),
        }
    }

    /// `FILE:LINE: KEY` for a key such as `listener[0].certificate`, to put in front of a mistake
    /// that shows only when the value is used.
    pub fn place(&self, key: &str) -> String {
        place(self.source.as_deref(), key)
    }
}

fn load(path: &Path) -> anyhow::Result<Config> {
    let (text, malformed) = read(path)?;
    let source = Source { path, text: &text };
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        bail!("{}: this is not UTF-8; save the file as UTF-8", source.line(offset));
    }
    let document = DeTable::parse(&text).map_err(|error| anyhow!(source.syntax_error(&error)))?;
    report(&source, &placeholder::mistakes(document.get_ref()))?;
    let mut config: Config = serde_path_to_error::deserialize(toml::Deserializer::from(document))
        .map_err(|error| anyhow!(source.schema_error(&error)))?;
    config.mail.postmaster = config.notices.as_ref().map(|notices| notices.postmaster.clone());
    report(&source, &validate::mistakes(&config))?;

    let absolute = std::path::absolute(path)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let listeners = config.listener.iter_mut();
    let files = listeners.flat_map(|l| [l.certificate.as_mut(), l.private_key.as_mut()]);
    let upstreams = config.upstream.iter_mut();
    let files = files.chain(
        upstreams
            .flat_map(|it| [it.key_file.as_mut(), it.ca_file.as_mut(), it.password_file.as_mut()]),
    );
    let spool = source.has("spool.path").then_some(&mut config.spool.path);
    for named in files.chain([config.api.key_file.as_mut(), spool]).flatten() {
        *named = folder.join(&named);
    }
    config.source = Some(path.to_owned());
    Ok(config)
}

/// Fails with all the mistakes, one to a line, if there are any.
fn report(source: &Source, mistakes: &[Mistake]) -> anyhow::Result<()> {
    let lines: Vec<_> = (mistakes.iter())
        .map(|Mistake { key, cause }| {
            let warning = if key == "spool.path" { MOVED_SPOOL } else { "" };
            format!("{}: {cause}{warning}", source.place(key))
        })
        .collect();
    ensure!(lines.is_empty(), "{}", lines.join("\n"));
    Ok(())
}

/// The text, and whether any of it could not be decoded.
fn read(path: &Path) -> anyhow::Result<(String, bool)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), malformed))
}

fn place(path: Option<&Path>, key: &str) -> String {
    match path.map(|path| (path, read(path))) {
        Some((path, Ok((text, _)))) => Source { path, text: &text }.place(key),
        _ => mistake::without_indexes(key),
    }
}
