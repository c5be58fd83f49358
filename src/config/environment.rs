//! Takes keys from environment variables, which win over the file. `BIRD_RELAY_API__BATCH` is
//! `api.batch`, and `BIRD_RELAY_LISTENER__0__ADDRESS` the `address` of the first `[[listener]]`.

use anyhow::{anyhow, bail, ensure};
use config::{Environment, Source, Value};
use serde::Deserialize;

const PREFIX: &str = "BIRD_RELAY";
/// Other variables have the prefix too: Kubernetes sets `BIRD_RELAY_PORT` for a service of that name.
const TABLES: &str = "api spool http log history delivery limits send mail notices bounces cluster \
    listener pickup user rule upstream";

pub(super) struct Variable {
    /// Such as `listener[0].address`.
    pub key: String,
    pub name: String,
    text: String,
}

/// All that have the prefix, by their keys' order. An empty one counts as unset, as Compose passes it.
fn with_prefix() -> anyhow::Result<Vec<Variable>> {
    let source = Environment::with_prefix(PREFIX).prefix_separator("_").separator("__");
    // The library's error would quote the value.
    let found = source.ignore_empty(true).collect();
    let found = found.map_err(|_| anyhow!("a {PREFIX}_ variable is not UTF-8"))?;
    let variable = |(path, value): (String, Value)| {
        let name = format!("{PREFIX}_{}", path.replace('.', "__").to_uppercase());
        let step = |step: &str| match step.parse::<u8>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{step}"),
        };
        let key = String::from_iter(path.split('.').map(step)).trim_start_matches('.').into();
        Variable { key, name, text: value.to_string() }
    };
    let mut all = Vec::from_iter(found.into_iter().map(variable));
    all.sort_by_cached_key(|it| (it.key.len(), it.key.clone()));
    Ok(all)
}

fn names_a_key(variable: &Variable) -> bool {
    variable.name.contains("__") || TABLES.split_whitespace().any(|table| variable.key == table)
}

pub(super) fn variables() -> anyhow::Result<Vec<Variable>> {
    Ok(with_prefix()?.into_iter().filter(names_a_key).collect())
}

/// The names of the variables that set keys.
pub fn variables_in_use() -> Vec<String> {
    variables().into_iter().flatten().map(|variable| variable.name).collect()
}

/// Variables such as `BIRD_RELAY_API_BATCH`, which set nothing, each with what was probably meant.
pub fn misspelt_variables() -> Vec<(String, String)> {
    let misspelt = |Variable { key, name, .. }: Variable| {
        let (table, rest) = key.split_once('_')?;
        let meant = format!("{PREFIX}_{table}__{rest}").to_uppercase();
        TABLES.split_whitespace().any(|known| known == table).then_some((name, meant))
    };
    with_prefix().into_iter().flatten().filter(|it| !names_a_key(it)).filter_map(misspelt).collect()
}

impl Variable {
    /// A number, a list or a table is written as in the file. Text needs no quotes.
    fn value(&self) -> toml::Value {
        let text = self.text.trim();
        match (text.to_lowercase().parse::<bool>(), text.parse()) {
            (Ok(flag), _) => flag.into(),
            (_, Ok(toml::Value::Float(_) | toml::Value::Datetime(_)) | Err(_)) => text.into(),
            (_, Ok(value)) => value,
        }
    }
}

/// The text of a file that has the `variables` in it. `file` is valid TOML.
pub(super) fn merged(file: &str, variables: &[Variable]) -> anyhow::Result<String> {
    let mut merged: toml::Table = file.parse()?;
    // One at a time, so that a mistake can be put down to its variable.
    for variable @ Variable { key, name, .. } in variables {
        let mut layers = config::Config::builder();
        for (table, value) in merged {
            layers = layers.set_default(table, Value::deserialize(value)?)?;
        }
        let layers = layers.set_override(key, Value::deserialize(variable.value())?);
        ensure!(layers.is_ok(), "{name}: this names no key");
        let Ok(table) = layers?.build()?.try_deserialize() else {
            bail!("{name}: the entries of a list count from 0, and none may be left out");
        };
        merged = table;
    }
    Ok(toml::to_string(&merged)?)
}
