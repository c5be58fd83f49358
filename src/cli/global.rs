//! The options that every command takes.

use std::path::PathBuf;

use crate::config::Config;
use crate::spool::Purpose;

#[derive(clap::Args)]
pub struct Global {
    /// The configuration file [default: $BIRD_RELAY_CONFIG, else /etc/bird-relay/bird-relay.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print reports, and the log of `serve`, as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Global {
    pub fn load(&self, sandbox: bool) -> anyhow::Result<(Config, Purpose)> {
        Ok(match (&self.config, sandbox) {
            // The installed relay's config would have the sandbox fight it for ports.
            (file, true) => (Config::load_from(file.as_deref())?, Purpose::Sandbox),
            (file, false) => (Config::load(file.as_deref())?, Purpose::Bird),
        })
    }
}
