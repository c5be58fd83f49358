//! `bird-relay serve`.

use std::process::ExitCode;

use crate::server;

#[derive(clap::Args)]
pub struct Args {
    /// Send to a built-in stand-in for Bird, from a spool of its own; needs no key
    #[arg(long)]
    sandbox: bool,
}

pub fn run(global: &super::Global, args: Args) -> anyhow::Result<ExitCode> {
    let (config, purpose) = global.load(args.sandbox)?;
    server::logging::start(&config.log);
    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(server::serve(config, purpose));
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}
