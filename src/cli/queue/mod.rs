//! `bird-relay queue`.

mod change;
mod id;
mod list;
mod recover;
mod session;
mod show;
mod steer;

use std::process::ExitCode;

use self::session::Session;
use super::control_client::ControlClient;
use super::output::Out;
use super::target::SpoolChoice;
use crate::admin::control::Steering;
use crate::admin::filter::Filter;
use crate::admin::queue::Action;
use crate::cli::global::Global;
use crate::queue::QueueId;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spool: SpoolChoice,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the mail that is not yet sent, oldest first; --state sent lists what has gone
    List(Filter),
    /// Show a message's attempts, and Bird's id or error; also after it was sent
    Show {
        /// A queue id, a Message-ID, or Bird's id
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: String,
    },
    /// Put failed or parked mail back in line, and end the back-off of other mail
    #[command(override_usage = "bird-relay queue retry [OPTIONS] <ID...|FILTERS|--all>")]
    Retry(change::Selection),
    /// Delete mail for good; `queue list` with the same filters shows what would go
    #[command(override_usage = "bird-relay queue delete [OPTIONS] <ID...|FILTERS|--all>")]
    Delete(change::Selection),
    /// Stop mail from being sent, until you release or delete it
    #[command(override_usage = "bird-relay queue quarantine [OPTIONS] <ID...|FILTERS|--all>")]
    Quarantine(change::Selection),
    /// Put quarantined mail back in line
    #[command(override_usage = "bird-relay queue release [OPTIONS] <ID...|FILTERS|--all>")]
    Release(change::Selection),
    /// Print what goes to Bird or an SMTP host for a message, as JSON, one request a line
    Export {
        /// A queue id
        #[arg(value_parser = id::parse)]
        id: QueueId,
    },
    /// Try now: end every back-off, and a pause caused by an error. The quota still holds
    Flush(steer::Scope),
    /// Stop sending, across restarts too. Mail is still taken and kept
    Pause(steer::Scope),
    /// End a pause
    Resume(steer::Scope),
    /// Rebuild a lost or damaged index from the segment files, with the relay stopped
    Recover {
        /// Rebuild even an index that opens, which parks mail in doubt
        #[arg(long)]
        force: bool,
    },
}

pub fn run(global: &Global, Args { spool, command }: Args) -> anyhow::Result<ExitCode> {
    let session = || {
        let client = ControlClient::open(global, &spool)?;
        anyhow::Ok(Session { client, out: Out::new(), json: global.json, global })
    };
    match command {
        Command::List(filter) => list::run(session()?, filter),
        Command::Show { id } => show::run(session()?, &id),
        Command::Retry(chosen) => change::run(session()?, Action::Retry, chosen),
        Command::Delete(chosen) => change::run(session()?, Action::Delete, chosen),
        Command::Quarantine(chosen) => change::run(session()?, Action::Quarantine, chosen),
        Command::Release(chosen) => change::run(session()?, Action::Release, chosen),
        Command::Export { id } => show::export(session()?, id),
        Command::Flush(scope) => steer::run(session()?, Steering::Flush, scope),
        Command::Pause(scope) => steer::run(session()?, Steering::Pause, scope),
        Command::Resume(scope) => steer::run(session()?, Steering::Resume, scope),
        Command::Recover { force } => recover::run(global, &spool, force),
    }
}

/// `queue list`, with no filter.
pub fn list_all(global: &Global) -> anyhow::Result<ExitCode> {
    run(global, Args { spool: SpoolChoice::default(), command: Command::List(Filter::default()) })
}
