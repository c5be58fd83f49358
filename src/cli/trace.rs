//! `bird-relay trace`: who got what, with a timeline for each recipient.

use std::process::ExitCode;

use super::control_client::ControlClient;
use super::global::Global;
use super::output::{Exit, Out, Progress, remark};
use super::target::SpoolChoice;
use crate::admin::control::ControlRequest;
use crate::admin::format::counted;
use crate::admin::trace::{MAX_QUERY_BYTES, TracePage, TraceRequest, Traced};
use crate::admin::when::{self, Dates, When, local};

/// Recipients that are shown to a person who names no limit.
const SHOWN: u64 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// An address, a recipient's domain, a Message-ID, a queue id, Bird's id, or words of a subject
    #[arg(required = true, value_name = "QUERY")]
    words: Vec<String>,
    /// Only mail that was under way since then: 2026-12-22, "22 Dec 14:00", yesterday, tuesday, 3d
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    since: Option<When>,
    /// Only mail that came until then; a day counts to its end
    #[arg(long, value_name = "WHEN", value_parser = when::parse, allow_hyphen_values = true)]
    until: Option<When>,
    /// Show so many recipients, newest first [default: 100, or all with --json]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Do not ask Bird about mail whose delivery is still open
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    spool: SpoolChoice,
}

pub fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let query = args.words.join(" ");
    anyhow::ensure!(
        !query.trim().is_empty(),
        "the query is empty; give an address, an id or words of a subject"
    );
    anyhow::ensure!(
        query.len() <= MAX_QUERY_BYTES,
        "the query is longer than {MAX_QUERY_BYTES} bytes"
    );
    let dates = Dates { since: args.since, until: args.until };
    let period = dates.period();
    anyhow::ensure!(!period.is_empty(), "--since is later than --until");
    let mut client = ControlClient::open(global, &args.spool)?;
    if !args.offline {
        client.reach_bird();
    }
    let most = args.limit.unwrap_or(if global.json { u64::MAX } else { SHOWN });
    let mut request = TraceRequest {
        query: query.clone(),
        period,
        limit: 0,
        asks_bird: !args.offline,
        rows: None,
    };
    let (mut out, mut progress, mut notes) = (Out::new(), Progress::new(), Vec::new());
    let (mut shown, mut previous, mut has_more) = (0, None::<Traced>, false);
    loop {
        // One more, to learn whether there are more.
        request.limit = (most - shown).saturating_add(1).min(u32::MAX.into()) as usize;
        let page: TracePage = client.ask(&ControlRequest::Trace(request.clone()))?;
        for traced in page.found {
            has_more = shown == most;
            if has_more {
                break;
            }
            progress.bar.suspend(|| match global.json {
                true => out
                    .raw(if shown == 0 { "[\n" } else { ",\n" })
                    .and_then(|()| out.json_text(&serde_json::to_string(&traced)?)),
                false => print(&mut out, &traced, previous.as_ref()),
            })?;
            (shown, previous) = (shown + 1, Some(traced));
        }
        out.flush()?;
        notes.extend(page.notes);
        let Some(rest) = page.rest.filter(|_| !has_more && !out.closed) else { break };
        let left = rest.end.abs_diff(rest.start);
        let searched = request.rows.map_or(0, |before| before.end.abs_diff(rest.end));
        progress.advance("searching", searched, left);
        (request.rows, request.asks_bird) = (Some(rest), request.asks_bird && !page.had_open);
    }
    drop(progress);
    if global.json {
        out.raw(if shown == 0 { "[]\n" } else { "\n]\n" })?;
    }
    if shown == 0 {
        let said = client.status(&ControlRequest::Status, global)?.nothing_traced(&query, dates);
        if global.json { remark(said) } else { out.line(said)? }
    } else if has_more {
        notes.push(format!(
            "these are the newest {}; --limit, --since and --until show others",
            counted(shown, "recipient")
        ));
    }
    out.flush()?;
    notes.iter().for_each(remark);
    out.end(if shown == 0 { Exit::NotFound } else { Exit::Done })
}

/// A message's facts stand once, above its recipients.
fn print(out: &mut Out, traced: &Traced, previous: Option<&Traced>) -> anyhow::Result<()> {
    if previous.is_none_or(|it| {
        (&it.id, it.accepted, &it.from) != (&traced.id, traced.accepted, &traced.from)
    }) {
        out.raw(if previous.is_some() { "\n" } else { "" })?;
        traced.facts().try_for_each(|(label, value)| out.row(label, value))?;
    }
    let instead =
        traced.original_recipient.as_ref().map(|it| format!(" (for {it})")).unwrap_or_default();
    out.row("To", format_args!("{}{instead}: {}", traced.recipient, traced.status.name()))?;
    for step in &traced.steps {
        out.line(format_args!(
            "  {}  {:11}  {}",
            local(step.time),
            step.step,
            traced.detail(step)
        ))?;
    }
    traced.untold_reason().map_or(Ok(()), |reason| out.line(format_args!("  {reason}")))
}
