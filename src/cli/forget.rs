//! `bird-relay forget`: deletes an address from the history.

use std::process::ExitCode;

use super::control_client::ControlClient;
use super::global::Global;
use super::output::{Exit, Out, remark};
use super::target::SpoolChoice;
use crate::admin::control::ControlRequest;
use crate::admin::format::counted;
use crate::admin::trace::Forgotten;
use crate::history::Search;

#[derive(clap::Args)]
pub struct Args {
    /// One whole address. The mail that it has sent goes too
    #[arg(value_parser = whole_address)]
    address: String,
    #[command(flatten)]
    spool: SpoolChoice,
}

fn whole_address(text: &str) -> Result<String, &'static str> {
    match Search::typed(text) {
        Search::Name(name) if name.contains('@') => Ok(name),
        _ => Err("expected one whole address, such as ann@example.org"),
    }
}

pub fn run(global: &Global, Args { address, spool }: Args) -> anyhow::Result<ExitCode> {
    let mut client = ControlClient::open(global, &spool)?;
    let (mut deleted, mut queued, mut rest) = (0, 0, None);
    loop {
        let page: Forgotten = client.ask(&ControlRequest::Forget(address.clone(), rest))?;
        (deleted, queued, rest) = (deleted + page.rows, queued + page.queued, page.rest);
        if rest.is_none() {
            break;
        }
    }
    let mut out = Out::new();
    match global.json {
        true => out.json(&serde_json::json!({ "deleted": deleted, "still_queued": queued }))?,
        false => out.line(format_args!("Deleted {} from the history.", counted(deleted, "row")))?,
    }
    out.flush()?;
    if queued > 0 {
        remark(format_args!(
            "for {queued} of them the mail is still in the queue, and is recorded again when it leaves; \
             wait for that or use `queue delete`, and then run this again"
        ));
    }
    out.end(if deleted == 0 { Exit::NotFound } else { Exit::Done })
}
