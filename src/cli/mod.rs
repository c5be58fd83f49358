//! The command line.

mod convert;
mod hash_password;
mod sandbox;
mod sendmail;
mod serve;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An SMTP submission relay for Bird's email API.
#[derive(Parser)]
#[command(name = "bird-relay", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Global {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", env = "BIRD_RELAY_CONFIG")]
    config: Option<PathBuf>,
    /// Print reports as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the relay
    Serve(serve::Args),
    /// Run a local stand-in for Bird's API
    Sandbox(sandbox::Args),
    /// Print the requests that a message would become, sending nothing
    Convert(convert::Args),
    /// Hash a password for a user in the configuration
    HashPassword(hash_password::Args),
    /// Submit a message from standard input, as sendmail(1) does
    Sendmail(sendmail::Args),
}

pub fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.first().is_some_and(|name| Path::new(name).ends_with("sendmail")) {
        words.splice(..1, ["bird-relay".into(), "sendmail".into()]);
    }
    let Cli { global, command } = Cli::parse_from(words);
    let result = match command {
        Command::Serve(args) => serve::run(&global, args),
        Command::Sandbox(args) => sandbox::run(&global, args),
        Command::Convert(args) => convert::run(&global, args),
        Command::HashPassword(args) => hash_password::run(&global, args),
        Command::Sendmail(args) => sendmail::run(&global, args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("bird-relay: {error:#}");
        ExitCode::FAILURE
    })
}
