//! The `queue` commands that change mail: `retry`, `delete`, `quarantine` and `release`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Context;
use serde_json::json;

use super::session::Session;
use super::steer::why_not_sending;
use crate::admin::control::ControlRequest;
use crate::admin::entry::State;
use crate::admin::filter::Filter;
use crate::admin::format::{counted, figure};
use crate::admin::queue::{Action, Changed};
use crate::cli::output::{Exit, Out, remark};
use crate::queue::QueueId;

const CONDITIONS: [&str; 10] = [
    "ids",
    "state",
    "from",
    "to",
    "user",
    "client",
    "rule",
    "upstream",
    "older_than",
    "newer_than",
];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("mail").args(CONDITIONS).arg("all").required(true).multiple(true))]
pub struct Selection {
    /// Queue ids
    #[arg(value_name = "ID", value_parser = super::id::parse)]
    ids: Vec<QueueId>,
    /// Everything in the queue, or everything that the filters match
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(mut session: Session, action: Action, chosen: Selection) -> anyhow::Result<ExitCode> {
    let (doing, done) = match action {
        Action::Retry => ("retrying", "retried"),
        Action::Delete => ("deleting", "deleted"),
        Action::Quarantine => ("quarantining", "quarantined"),
        Action::Release => ("releasing", "released"),
    };
    let lets_go = matches!(action, Action::Retry | Action::Release);
    let matched = |counts: &Changed| counts.changed + counts.busy + counts.forbidden;
    let only_waiting = |counts: &Changed| if action == Action::Retry { counts.pending } else { 0 };
    let ids: BTreeSet<_> = chosen.ids.iter().copied().map(Some).collect();
    let (mut total, mut missing) = (Changed::default(), Vec::new());
    // One walk for each id, or a single one with only the filters.
    let walks = if ids.is_empty() { [None].into() } else { ids };
    for id in walks {
        let (filter, before) = (Filter { id, ..chosen.filter.clone() }, matched(&total));
        let add = |_: &mut Out, page: Changed| {
            total.changed += page.changed;
            total.pending += page.pending;
            total.maybe_sent += page.maybe_sent;
            total.held += page.held;
            total.busy += page.busy;
            total.forbidden += page.forbidden;
            Ok(())
        };
        let request = |cursor| ControlRequest::Change(action, filter.clone(), cursor);
        let walked = session.walk(Some(doing), request, add);
        let so_far = counted(total.changed - only_waiting(&total), "request");
        walked.with_context(|| format!("{done} at least {so_far}"))?;
        if let Some(id) = id.filter(|_| matched(&total) == before) {
            remark(explain_no_match(&mut session, action, id)?);
            missing.push(id.to_string());
        }
    }
    let Changed { changed, maybe_sent, held, busy, forbidden, .. } = total;
    let waiting = only_waiting(&total);
    let exit = match action {
        // What is under way needs no retry.
        _ if forbidden > 0 || (busy > 0 && action != Action::Retry) => Exit::NotNow,
        _ if !missing.is_empty() || matched(&total) == 0 => Exit::NotFound,
        _ => Exit::Done,
    };
    if session.json {
        let mut report = json!({
            done: changed - waiting,
            "maybe_sent": maybe_sent,
            "held": held,
            "busy": busy,
            "not_found": missing,
        });
        if action == Action::Retry {
            report["already_waiting"] = waiting.into();
        }
        if lets_go {
            report["forbidden"] = forbidden.into();
        }
        session.out.json(&report)?;
        return session.out.end(exit);
    }
    let mut lines = Vec::new();
    if changed > waiting {
        lines.push(format!("{} {done}.", counted(changed - waiting, "request")));
    }
    if waiting > 0 {
        let count = counted(waiting, "request");
        lines.push(format!("{count} already waiting: any back-off is ended, but the quota holds."));
    }
    if matched(&total) == 0 && missing.is_empty() {
        lines.push("Nothing matches.".into());
    }
    if maybe_sent > 0 {
        lines.push(format!("Bird may already have had {} of them.", figure(maybe_sent)));
    }
    if action == Action::Delete && held > 0 {
        lines.push(format!(
            "{} {} held; a client that retries, such as Postfix, still has a copy and will send \
             it again. Delete it there too.",
            figure(held),
            if held == 1 { "was" } else { "were" }
        ));
    }
    if busy > 0 {
        let left = counted(busy, "request");
        lines.push(format!("{left} left alone: being sent, or in a batch with no answer yet."));
    }
    if forbidden > 0 {
        let left = counted(forbidden, "request");
        lines.push(format!(
            "{left} left alone, since a rule now forbids it; `queue list` says why."
        ));
    }
    if lets_go && changed > 0 {
        // The change is made, even if the relay has stopped since.
        let status = session.status(&ControlRequest::Status).ok();
        lines.extend(
            status.as_ref().and_then(|it| why_not_sending(it, chosen.filter.upstream.as_deref())),
        );
    }
    lines.iter().try_for_each(|line| session.out.line(line))?;
    session.out.end(exit)
}

/// Why an action found no request of `id`.
fn explain_no_match(session: &mut Session, action: Action, id: QueueId) -> anyhow::Result<String> {
    let entries = session.find(&Filter { id: Some(id), ..Filter::default() })?;
    let states = Vec::from_iter(entries.iter().map(|it| it.state).filter(|it| !it.is_finished()));
    let all = |wanted: fn(&State) -> bool| !states.is_empty() && states.iter().all(wanted);
    Ok(match action {
        Action::Retry if all(|state| *state == State::Quarantined) => {
            format!("{id} is quarantined; `queue release` lets it go")
        }
        Action::Release if all(|state| *state != State::Quarantined) => {
            format!("{id} is not quarantined: it is {}", states[0].name())
        }
        Action::Quarantine
            if all(|it| matches!(it, State::Failed | State::Parked | State::Quarantined)) =>
        {
            format!("{id} is not being sent: it is {}", states[0].name())
        }
        _ => session.explain_absence(id)?,
    })
}
