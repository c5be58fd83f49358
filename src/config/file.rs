//! Reads the configuration file.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};

use super::mistake::{self, Mistake, Source};
use super::{Config, validate};

pub(super) fn load(path: &Path) -> anyhow::Result<Config> {
    let (text, malformed) = read(path)?;
    let source = Source { path, text: &text };
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        bail!("{}: this is not UTF-8; save the file as UTF-8", source.line(offset));
    }
    let document =
        toml::Deserializer::parse(&text).map_err(|error| anyhow!(source.syntax(&error)))?;
    let mut config: Config = serde_path_to_error::deserialize(document)
        .map_err(|error| anyhow!(source.shape(&error)))?;

    let mistakes: Vec<_> = (validate::mistakes(&config).iter())
        .map(|Mistake { key, cause }| format!("{}: {cause}", source.place(key)))
        .collect();
    ensure!(mistakes.is_empty(), "{}", mistakes.join("\n"));

    let absolute = std::path::absolute(path)?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let listeners = config.listener.iter_mut();
    let files = listeners.flat_map(|l| [l.certificate.as_mut(), l.private_key.as_mut()]);
    let spool = source.has("spool.path").then_some(&mut config.spool.path);
    for named in files.chain([config.api.key_file.as_mut(), spool]).flatten() {
        *named = folder.join(&named);
    }
    config.source = Some(path.to_owned());
    Ok(config)
}

/// The text, and whether any of it could not be decoded.
fn read(path: &Path) -> anyhow::Result<(String, bool)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), malformed))
}

pub(super) fn place(path: Option<&Path>, key: &str) -> String {
    match path.map(|path| (path, read(path))) {
        Some((path, Ok((text, _)))) => Source { path, text: &text }.place(key),
        _ => mistake::shown(key),
    }
}
