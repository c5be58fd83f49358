//! `bird-relay status`.

use std::process::ExitCode;

use super::control_client::ControlClient;
use super::global::Global;
use super::output::{Exit, Out};
use super::target::{SpoolChoice, Target};
use crate::admin::control::ControlRequest;
use crate::admin::format::{counted, figure, span};
use crate::admin::status::Status;
use crate::admin::upstreams::Upstream;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spool: SpoolChoice,
    /// Exit with 5 if anything needs attention, such as a stopped relay, a pause or failed mail
    #[arg(long)]
    check: bool,
    /// Print nothing, and exit with 4 unless the relay is running and answers
    #[arg(long, conflicts_with = "check")]
    alive: bool,
}

pub fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    if args.alive {
        // Never opens the spool, which would hold up a relay that is starting.
        let Some(stream) = Target::find(global, &args.spool)?.connect()? else {
            return Ok(Exit::NotNow.into());
        };
        ControlClient::running(stream)?.status(&ControlRequest::Status, global)?;
        return Ok(Exit::Done.into());
    }
    let status =
        ControlClient::open(global, &args.spool)?.status(&ControlRequest::Status, global)?;
    let mut out = Out::new();
    if global.json {
        out.json(&status)?;
    } else {
        report(&mut out, &status)?;
    }
    out.end(if args.check && !status.concerns().is_empty() { Exit::Attention } else { Exit::Done })
}

fn report(out: &mut Out, status: &Status) -> anyhow::Result<()> {
    let queue = &status.queue;
    let life = status.uptime_seconds.map_or("stopped".into(), |s| format!("up {}", span(s)));
    let sandbox = if status.sandbox { ", sending to its sandbox" } else { "" };
    out.row("Relay", format_args!("{life}{sandbox}, version {}", status.version))?;
    out.row("Drain", status.activity())?;

    match status.sole_upstream() {
        Some(sole) => rows(out, "Quota", quota(sole))?,
        None => {
            rows(out, "Upstreams", status.upstreams.iter().flat_map(|it| upstream(status, it)))?
        }
    }

    let counts = queue.by_state().into_iter().filter(|(_, count)| *count > 0);
    let counts: Vec<_> = counts.map(|(state, n)| format!("{} {state}", figure(n))).collect();
    out.row("Queue", if counts.is_empty() { "empty".into() } else { counts.join(", ") })?;
    if let Some(oldest) = &queue.oldest {
        out.row("Oldest", format_args!("{}, {}", span(oldest.age_seconds), oldest.id))?;
        rows(out, "Drained", status.sole_upstream().map(|sole| drained(status, sole)))?;
    }
    rows(out, "Spool", [status.spool.path.clone(), status.spool.usage()])?;
    rows(out, "Pickup", status.pickup.iter().map(|folder| folder.usage()))?;
    rows(out, "History", (status.history.max_bytes > 0).then(|| status.history.usage()))?;
    if let Some(cluster) = &status.cluster {
        let heading = match cluster.redis_up {
            true => counted(cluster.peers.len() as u64, "relay") + " on one quota",
            false => "Redis is unavailable".into(),
        };
        let width = cluster.peers.iter().map(|peer| peer.name.len()).max().unwrap_or(0);
        let peers = cluster.peers.iter().map(|peer| {
            format!("{:width$}  backlog {}, {}", peer.name, figure(peer.backlog), peer.presence())
        });
        rows(out, "Cluster", [heading].into_iter().chain(peers))?;
    }
    for concern in status.concerns() {
        out.line("")?;
        out.line(format_args!("! {}", concern.what))?;
        out.line(format_args!("  {}", concern.advice))?;
    }
    let notes = status.delivery_notes().into_iter().map(|note| format!("Note: {note}"));
    for advice in notes.chain(status.batching_advice()) {
        out.line("")?;
        out.line(advice)?;
    }
    Ok(())
}

fn quota(upstream: &Upstream) -> Vec<String> {
    let quota = &upstream.quota;
    let width = quota.iter().map(|each| each.policy.len()).max().unwrap_or(0);
    let policies = quota.iter().map(|p| format!("{:width$}  {}", p.policy, p.standing()));
    let is_unknown = quota.is_empty() && !upstream.route().is_smtp();
    policies.chain(is_unknown.then(|| "unknown until Bird names its limit".into())).collect()
}

fn drained(status: &Status, upstream: &Upstream) -> String {
    status.outlook(upstream) + if upstream.batching.in_use { ", with batches" } else { "" }
}

/// One of several: a line for its state, and its quota below that.
fn upstream(status: &Status, upstream: &Upstream) -> Vec<String> {
    let Upstream { name, kind, pending, drain, .. } = upstream;
    let mut state = format!("{name} ({kind}): {}", status.activity_of(drain.paused, *pending));
    if *pending > 0 {
        state += &format!(", {} waiting; drained {}", figure(*pending), drained(status, upstream));
    }
    [state]
        .into_iter()
        .chain(quota(upstream).iter().map(|line| format!("  quota {line}")))
        .collect()
}

fn rows(out: &mut Out, label: &str, lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(lines).try_for_each(|(label, line)| out.row(label, line))
}
