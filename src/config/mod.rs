//! The configuration file: its keys, their defaults, and the mistakes that can be made in it.

mod file;
mod limits;
mod listener;
mod mistake;
mod placeholder;
mod tables;
mod validate;

use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use self::limits::Limits;
pub use self::listener::{Auth, Listener, OnExhausted, Tls, User};
pub use self::tables::{Api, Cluster, Http, Log, LogFormat, LogLevel, Notices, Spool};
pub use self::validate::check_base_url;
use crate::convert::{MailRules, Rules, SendOptions};

/// Read when no file is named, if it exists.
pub const SYSTEM_FILE: &str = "/etc/bird-relay/bird-relay.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    pub api: Api,
    pub spool: Spool,
    pub http: Http,
    pub log: Log,
    pub limits: Limits,
    pub send: SendOptions,
    pub mail: MailRules,
    pub notices: Option<Notices>,
    pub cluster: Option<Cluster>,
    pub listener: Vec<Listener>,
    pub user: Vec<User>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source: None,
            api: Api::default(),
            spool: Spool::default(),
            http: Http::default(),
            log: Log::default(),
            limits: Limits::default(),
            send: SendOptions::default(),
            mail: MailRules::default(),
            notices: None,
            cluster: None,
            listener: vec![Listener::default()],
            user: Vec::new(),
        }
    }
}

impl Config {
    /// Reads and validates `path`, else the system's file, else gives the defaults. Reads none of
    /// the files that the config names. If the file cannot be read, the cause is an `io::Error`.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let system = Path::new(SYSTEM_FILE);
        match path {
            Some(path) => file::load(path),
            // A file that is hidden from this user is not an absent one.
            None if matches!(system.try_exists(), Ok(false)) => Ok(Self::default()),
            None => file::load(system),
        }
    }

    /// `FILE:LINE: KEY` for a key such as `listener[0].certificate`, to put in front of a mistake
    /// that shows only when the value is used.
    pub fn place(&self, key: &str) -> String {
        file::place(self.source.as_deref(), key)
    }

    /// The rules for mail from `user` on `listener`.
    pub fn rules<'a>(
        &'a self,
        listener: Option<&'a Listener>,
        user: Option<&'a User>,
    ) -> Rules<'a> {
        Rules {
            mail: &self.mail,
            send: [Some(&self.send), listener.map(|l| &l.send), user.map(|u| &u.send)],
            charset: listener
                .and_then(|l| l.charset.as_ref())
                .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes())),
            allowed_from: user.map_or(&[], |u| &u.allowed_from),
        }
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(secret)")
    }
}
