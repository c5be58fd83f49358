//! Which way mail leaves: an upstream's name, together with its kind.

use std::fmt;

use serde::{Deserialize, Serialize};

/// No name has a colon.
const SMTP: &str = "smtp:";

/// Mail is kept in the form that its upstream takes. The kind is therefore part of the route, so
/// that a name which is given to the other kind does not inherit mail that it could not read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Route(String);

impl Route {
    /// The name of the upstream that `[api]` configures.
    pub const DEFAULT_NAME: &str = "bird";

    pub fn bird(name: &str) -> Self {
        Self(name.into())
    }

    pub fn smtp(name: &str) -> Self {
        Self(format!("{SMTP}{name}"))
    }

    /// The other way round from [`Self::kind`] and [`Self::name`].
    pub fn of_kind(kind: &str, name: &str) -> Self {
        if kind == "smtp" { Self::smtp(name) } else { Self::bird(name) }
    }

    pub fn name(&self) -> &str {
        self.0.strip_prefix(SMTP).unwrap_or(&self.0)
    }

    pub fn is_smtp(&self) -> bool {
        self.0.starts_with(SMTP)
    }

    pub fn is_default(&self) -> bool {
        self.0 == Self::DEFAULT_NAME
    }

    /// As the configuration spells it.
    pub fn kind(&self) -> &'static str {
        if self.is_smtp() { "smtp" } else { "bird" }
    }

    /// As a sentence names it.
    pub fn title(&self) -> String {
        match self.name() {
            name if self.is_smtp() => format!("the SMTP host {name}"),
            _ if self.is_default() => "Bird".into(),
            name => format!("Bird ({name})"),
        }
    }
}

impl Default for Route {
    fn default() -> Self {
        Self::bird(Self::DEFAULT_NAME)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
