//! `bird-relay serve`.

use std::process::ExitCode;

use crate::config::Config;
use crate::server;
use crate::spool::Purpose;

#[derive(clap::Args)]
pub struct Args {
    /// Send to a built-in stand-in for Bird, from a spool of its own; needs no key
    #[arg(long)]
    sandbox: bool,
}

pub fn run(global: &super::Global, args: Args) -> anyhow::Result<ExitCode> {
    let (config, purpose) = match (&global.config, args.sandbox) {
        // The installed relay's config would have the sandbox fight it for ports.
        (None, true) => (Config::default(), Purpose::Sandbox),
        (file, true) => (Config::load(file.as_deref())?, Purpose::Sandbox),
        (file, false) => (Config::load(file.as_deref())?, Purpose::Bird),
    };
    server::logging::start(&config.log);
    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(server::serve(config, purpose));
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}
