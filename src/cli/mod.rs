//! The command line.

mod check;
mod control_client;
mod convert;
mod forget;
mod global;
mod hash_password;
mod lenient;
mod links;
mod manual;
mod output;
mod permission;
mod queue;
mod reload;
mod sandbox;
mod sendmail;
mod serve;
mod status;
mod target;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::global::Global;
use self::target::AS_OWNER;
use crate::process::streams;
use crate::server::sighup;

/// An SMTP submission relay for Bird's email API
///
/// Takes mail over SMTP, keeps it in a spool on disk, and sends it through Bird as fast as the
/// quota allows. `status`, `queue` and `trace` work whether the relay is running or stopped.
#[derive(Parser)]
#[command(name = "bird-relay", version)]
#[command(after_long_help = format!("Exit status:\n{}", output::EXIT_STATUSES))]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the relay
    Serve(serve::Args),
    /// Show the quota, the queue, and when it will be drained
    Status(status::Args),
    /// List, retry, delete and steer the mail in the spool
    Queue(queue::Args),
    /// Show who got what: waiting, refused and finished mail, with a timeline for each recipient
    Trace(trace::Args),
    /// Delete an address from the history
    Forget(forget::Args),
    /// Have the running relay read its configuration, certificates and keys again
    Reload(target::SpoolChoice),
    /// Check the configuration, certificates, spool and API key, sending no mail
    Check(check::Args),
    /// Run a local stand-in for Bird's API
    Sandbox(sandbox::Args),
    /// Print the requests that a message would become, sending nothing
    Convert(convert::Args),
    /// Hash a password for a user in the configuration
    HashPassword(hash_password::Args),
    /// Submit a message from standard input, as sendmail(1) does
    Sendmail(sendmail::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, as roff
    Man,
}

/// Writes out what a server has printed, also when a panic ends it.
struct FlushAtExit;

impl Drop for FlushAtExit {
    fn drop(&mut self) {
        streams::flush();
    }
}

pub fn main() -> ExitCode {
    let Cli { mut global, command } = Cli::parse_from(links::arguments());
    if !matches!(command, Command::Serve(_)) {
        sighup::release();
    }
    let _flush = FlushAtExit;
    // Not left to clap, which refuses the empty variable that Compose passes for an unset one.
    let named = std::env::var_os("BIRD_RELAY_CONFIG").filter(|file| !file.is_empty());
    global.config = global.config.or(named.map(PathBuf::from));
    let result = match command {
        Command::Serve(args) => Ok(serve::run(&global, args)),
        Command::Status(args) => status::run(&global, args),
        Command::Queue(args) => queue::run(&global, args),
        Command::Trace(args) => trace::run(&global, args),
        Command::Forget(args) => forget::run(&global, args),
        Command::Reload(spool) => reload::run(&global, spool),
        Command::Check(args) => check::run(&global, args),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::Man => manual::man(Cli::command()),
        Command::Sandbox(args) => sandbox::run(&global, args),
        Command::Convert(args) => convert::run(&global, args),
        Command::HashPassword(args) => hash_password::run(&global, args),
        Command::Sendmail(args) => sendmail::run(&global, args),
    };
    result.unwrap_or_else(|error| {
        format!("{error:#}").lines().for_each(output::remark);
        if let Ok(uid) = std::env::var(AS_OWNER) {
            output::remark(format_args!(
                "the relay is stopped, so this ran as the spool's owner, uid {uid}"
            ));
        }
        ExitCode::FAILURE
    })
}
