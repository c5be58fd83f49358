//! `bird-relay serve`.

use std::process::ExitCode;

use super::global::Global;
use super::output::remark_line;
use crate::config::{Log, LogFormat};
use crate::process::streams;
use crate::server::{self, SandboxQuota};

#[derive(clap::Args)]
pub struct Args {
    /// Send to a built-in stand-in for Bird, from a spool of its own; needs no key
    #[arg(long)]
    sandbox: bool,
    /// Messages that the sandbox takes in a window
    #[arg(long, value_name = "N", requires = "sandbox", default_value_t = SandboxQuota::default().messages)]
    quota: u64,
    /// Length of the sandbox's window
    #[arg(long, value_name = "SECONDS", requires = "sandbox", default_value_t = SandboxQuota::default().seconds)]
    window: u64,
}

pub fn run(global: &Global, args: Args) -> ExitCode {
    serve(global, args).unwrap_or_else(|error| {
        // Through the log's queue, so that this follows its last lines and cannot block the exit.
        format!("{error:#}").lines().for_each(|line| streams::STDERR.print(remark_line(line)));
        ExitCode::FAILURE
    })
}

fn serve(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let (config, purpose) = global.load(args.sandbox)?;
    let config = config.with_files()?;
    let format = if global.json { LogFormat::Json } else { config.log.format };
    server::logging::start(Log { format, ..config.log });
    let runtime = tokio::runtime::Runtime::new()?;
    let quota = SandboxQuota { messages: args.quota, seconds: args.window };
    let served = runtime.block_on(server::serve(config, purpose, quota));
    runtime.shutdown_background();
    match served {
        // A collector of JSON would drop the one line that matters most.
        Err(error) if format == LogFormat::Json => {
            tracing::error!(reason = format!("{error:#}"), "cannot go on");
            Ok(ExitCode::FAILURE)
        }
        served => served.map(|()| ExitCode::SUCCESS),
    }
}
