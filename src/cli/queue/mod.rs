//! `bird-relay queue`.

mod change;
mod list;
mod recover;
mod show;

use std::process::ExitCode;

use serde::de::DeserializeOwned;

use super::control_client::ControlClient;
use super::output::{Out, Progress};
use super::target::SpoolChoice;
use crate::admin::control::ControlRequest;
use crate::admin::entry::Entry;
use crate::admin::filter::Filter;
use crate::admin::queue::{Action, Cursor, Page};
use crate::admin::status::Status;
use crate::cli::global::Global;
use crate::spool::QueueId;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spool: SpoolChoice,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the mail that is not yet sent, oldest first; --state sent lists what has gone lately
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
    /// Print a message as the JSON that goes to Bird, one request a line
    Export {
        /// A queue id
        #[arg(value_parser = queue_id)]
        id: QueueId,
    },
    /// Try now: end every back-off, and a pause caused by an error. The quota still holds
    Flush,
    /// Stop sending, across restarts too. Mail is still taken and kept
    Pause,
    /// End a pause
    Resume,
    /// Rebuild a lost or damaged index from the segment files, with the relay stopped
    Recover {
        /// Rebuild even an index that opens, which loses the history and parks mail in doubt
        #[arg(long)]
        force: bool,
    },
}

fn queue_id(text: &str) -> Result<QueueId, &'static str> {
    // The punctuation that follows an id in a reply or a log is easily copied with it.
    if text.eq_ignore_ascii_case("all") {
        return Err("`queue delete` and `queue retry` take --all for everything in the queue");
    }
    let id = text.trim().trim_end_matches([';', ',', '.']).parse();
    id.map_err(|_| "a queue id has 26 letters and digits; `queue show MESSAGE-ID` finds it")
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
        Command::Export { id } => show::export(session()?, id),
        Command::Flush => change::pause_or_flush(session()?, ControlRequest::Flush),
        Command::Pause => change::pause_or_flush(session()?, ControlRequest::Pause),
        Command::Resume => change::pause_or_flush(session()?, ControlRequest::Resume),
        Command::Recover { force } => recover::run(global, &spool, force),
    }
}

/// `queue list`, with no filter.
pub fn list_all(global: &Global) -> anyhow::Result<ExitCode> {
    run(global, Args { spool: SpoolChoice::default(), command: Command::List(Filter::default()) })
}

struct Session<'a> {
    client: ControlClient,
    out: Out,
    json: bool,
    global: &'a Global,
}

impl Session<'_> {
    fn status(&mut self, request: &ControlRequest) -> anyhow::Result<Status> {
        self.client.status(request, self.global)
    }

    /// Asks page after page, until the last or until nobody reads the output.
    fn walk<T: DeserializeOwned>(
        &mut self,
        doing: Option<&'static str>,
        request: impl Fn(Option<Cursor>) -> ControlRequest,
        mut each: impl FnMut(&mut Out, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut cursor, mut progress) = (None, Progress::new());
        loop {
            let Page { found, scanned, total, next } = self.client.ask(&request(cursor))?;
            progress.bar.suspend(|| each(&mut self.out, found))?;
            doing.inspect(|doing| progress.advance(doing, scanned, total));
            cursor = next;
            if cursor.is_none() || self.out.closed {
                return Ok(());
            }
        }
    }

    /// Every request that `filter` matches, in the queue or in its history.
    fn find(&mut self, filter: &Filter) -> anyhow::Result<Vec<Entry>> {
        // In this order, a request that is sent meanwhile is seen twice rather than missed.
        let mut found = std::collections::BTreeMap::new();
        for request in [ControlRequest::List, ControlRequest::History] {
            let keep = |_: &mut Out, entries: Vec<Entry>| {
                found.extend(entries.into_iter().map(|each| ((each.id.clone(), each.part), each)));
                Ok(())
            };
            self.walk(Some("searching"), |cursor| request(filter.clone(), cursor), keep)?;
        }
        Ok(found.into_values().collect())
    }

    /// Why no request of `id` is in the queue.
    fn absence(&mut self, id: QueueId) -> anyhow::Result<String> {
        let entries = self.find(&Filter { id: Some(id), ..Filter::default() })?;
        Ok(match entries.last() {
            _ if entries.iter().any(|entry| !entry.state.is_finished()) => {
                format!("{id} does not match the filters")
            }
            Some(entry) => format!("{id} has left the queue: it was {}", entry.state.name()),
            None => format!("{id} is not in the queue"),
        })
    }
}
