//! Reads the configuration, from its file and the environment.

use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use toml::de::DeTable;

use super::mistake::{Mistake, Source};
use super::root::Config;
use super::{environment, placeholder, validate};

/// A path such as `~/spool` may have been used as it stands, and its mail must not be left behind.
const MOVED_SPOOL: &str = ". If a relay has run with this path, move its folder to the new one";

/// Read when no file is named, if it exists.
pub const SYSTEM_FILE: &str = "/etc/bird-relay/bird-relay.toml";

impl Config {
    /// As [`Self::load_from`], but with no `path` it reads the system's file, if there is one.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        // A file that is hidden from this user is not an absent one.
        let system =
            Some(Path::new(SYSTEM_FILE)).filter(|it| !matches!(it.try_exists(), Ok(false)));
        Self::load_from(path.or(system))
    }

    /// Reads and validates the file and the environment. Reads none of the files that they name: see
    /// [`Self::with_files`]. If the file cannot be read, the cause is an `io::Error`.
    pub fn load_from(path: Option<&Path>) -> anyhow::Result<Self> {
        let (text, malformed) = path.map(read).transpose()?.unwrap_or_default();
        let variables = environment::variables()?;
        let source = Source { path, text: &text, variables: &variables };
        if malformed {
            let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            bail!("{}: this is not UTF-8; save the file as UTF-8", source.line(offset));
        }
        let mut document =
            DeTable::parse(&text).map_err(|error| anyhow!(source.syntax_error(&error)))?;
        let merged;
        if !variables.is_empty() {
            merged = environment::merged(&text, &variables)?;
            document = DeTable::parse(&merged)?;
        }
        report(&source, &placeholder::mistakes(document.get_ref()))?;
        let names_spool =
            document.get_ref().get("spool").is_some_and(|it| it.get_ref().get("path").is_some());
        let mut config: Self = serde_path_to_error::deserialize(toml::Deserializer::from(document))
            .map_err(|error| anyhow!(source.schema_error(&error)))?;
        config.mail.postmaster = config.notices.as_ref().map(|notices| notices.postmaster.clone());
        report(&source, &validate::mistakes(&config))?;

        if let Some(path) = path {
            let absolute = std::path::absolute(path)?;
            let folder = absolute.parent().unwrap_or(&absolute);
            config.named_paths().for_each(|named| *named = folder.join(&named));
            if names_spool {
                config.spool.path = folder.join(&config.spool.path);
            }
        }
        config.source = path.map(Into::into);
        Ok(config)
    }

    /// `FILE:LINE: KEY` for a key such as `listener[0].certificate`, to put in front of a mistake
    /// that shows only when the value is used.
    pub fn place(&self, key: &str) -> String {
        let file = self.source.as_deref().and_then(|path| Some((path, read(path).ok()?.0)));
        let (path, text) = file.unzip();
        let variables = environment::variables().unwrap_or_default();
        Source { path, text: &text.unwrap_or_default(), variables: &variables }.place(key)
    }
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
pub(super) fn read(path: &Path) -> anyhow::Result<(String, bool)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), malformed))
}
