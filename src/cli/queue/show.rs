//! `bird-relay queue show` and `export`: one message in full.

use std::io::IsTerminal;
use std::process::ExitCode;

use bytesize::ByteSize;
use jiff::Timestamp;

use super::session::Session;
use crate::admin::control::ControlRequest;
use crate::admin::entry::{Entry, State};
use crate::admin::filter::Filter;
use crate::admin::format::{counted, span};
use crate::admin::status::Status;
use crate::cli::output::{Exit, Out, remark};
use crate::mail::Priority;
use crate::queue::QueueId;

pub fn run(mut session: Session, name: &str) -> anyhow::Result<ExitCode> {
    let id = super::id::parse(name).ok();
    let known_as = id.is_none().then(|| name.to_owned());
    let entries = session.find(&Filter { id, known_as, ..Filter::default() })?;
    let status = session.status(&ControlRequest::Status)?;
    let Session { mut out, json, client, .. } = session;
    drop(client);
    if json {
        out.json(&entries)?;
    } else {
        for (index, requests) in entries.chunk_by(|a, b| a.id == b.id).enumerate() {
            out.raw(if index == 0 { "" } else { "\n" })?;
            message(&mut out, requests, &status)?;
        }
    }
    if entries.is_empty() {
        remark(format_args!(
            "{name} is neither in the queue nor in its history, which keeps {}; the log \
             goes further",
            status.history.limits()
        ));
    }
    out.end(if entries.is_empty() { Exit::NotFound } else { Exit::Done })
}

fn when(time: Timestamp) -> String {
    let ago = (Timestamp::now().as_second() - time.as_second()).max(0).unsigned_abs();
    format!("{time:.0}, {} ago", span(ago))
}

fn message(out: &mut Out, requests: &[Entry], status: &Status) -> anyhow::Result<()> {
    // The history keeps fewer facts, so prefer a request that is still in the queue.
    let fullest = requests.iter().find(|entry| entry.size.is_some()).unwrap_or(&requests[0]);
    let envelope = fullest.mail_from.as_ref().filter(|sender| **sender != fullest.from);
    let facts = [
        ("Id", Some(fullest.id.clone())),
        ("Accepted", Some(when(fullest.accepted))),
        ("From", Some(fullest.from.clone())),
        ("MAIL FROM", envelope.map(|sender| format!("<{sender}>"))),
        ("User", fullest.user.clone()),
        ("Client", fullest.client.map(|client| client.to_string())),
        ("Rules", Some(fullest.rules.join(", ")).filter(|names| !names.is_empty())),
        ("Subject", Some(fullest.subject.clone())),
        ("Message-ID", fullest.message_id.clone()),
        ("Size", fullest.size.map(|size| ByteSize(size).to_string())),
    ];
    rows(out, facts)?;
    for (request, number) in requests.iter().zip(1..) {
        if requests.len() > 1 {
            out.line("")?;
            out.row("Request", format_args!("{number} of {}", requests.len()))?;
        }
        let mut to = request.recipients.join(", ");
        let unnamed = (request.recipient_count as usize).saturating_sub(request.recipients.len());
        if unnamed > 0 {
            to += &format!(" and {unnamed} more");
        }
        let last = request.last_attempt.map(|time| format!("; the last at {}", when(time)));
        let ended = request.ended.map(|time| format!(" at {}", when(time)));
        let priority = request.priority.filter(|priority| *priority != Priority::Normal);
        let facts = [
            ("To", Some(to)),
            ("Instead of", Some(request.redirected.join(", ")).filter(|list| !list.is_empty())),
            ("State", Some(request.state.name() + &ended.unwrap_or_default())),
            ("Upstream", (!request.route().is_default()).then(|| request.upstream.clone())),
            ("Priority", priority.map(|priority| priority.name().into())),
            ("Attempts", Some(request.attempts.to_string() + &last.unwrap_or_default())),
            ("Bird's id", request.bird_id.clone()),
            ("Reply", request.upstream_id.clone().filter(|_| request.route().is_smtp())),
            ("Error", request.error.clone()),
            ("Next", next(request, status)),
        ];
        rows(out, facts)?;
    }
    Ok(())
}

fn rows<const N: usize>(out: &mut Out, facts: [(&str, Option<String>); N]) -> anyhow::Result<()> {
    let mut known = facts.into_iter().filter_map(|(label, value)| Some((label, value?)));
    known.try_for_each(|(label, value)| out.row(label, value))
}

/// What will happen to the request, or what the operator can do about it.
fn next(request: &Entry, status: &Status) -> Option<String> {
    let retry = status.command(&format!("queue retry {}", request.id));
    let route = request.route();
    let upstream = status.upstreams.iter().find(|upstream| upstream.route() == route)?;
    let drain = &upstream.drain;
    Some(match request.state {
        State::Sent if !route.is_smtp() => {
            format!(
                "{} shows whether it was delivered",
                status.command(&format!("trace {}", request.id))
            )
        }
        state if state.is_finished() => return None,
        State::Sending => format!("{}'s answer", route.title()),
        State::Failed | State::Parked if request.maybe_sent => {
            format!("{} may already have it; {retry} risks a duplicate", route.title())
        }
        State::Failed | State::Parked => format!("nothing, until {retry}"),
        State::Quarantined => {
            let by = request
                .quarantined_by
                .iter()
                .map(|it| format!("; it was over the limit of {it:?}"));
            let release = status.command(&format!("queue release {}", request.id));
            format!("nothing, until {release}{}", String::from_iter(by))
        }
        _ if drain.paused => format!("it waits: {}", drain.reason.as_ref()?),
        _ if !status.running => "it waits for the relay to start".into(),
        State::Ambiguous if route.is_smtp() => "it goes again, which may make a duplicate".into(),
        State::Ambiguous => "it goes again under the same key, so Bird sends it once".into(),
        _ if route.is_smtp() && request.error.is_some() => "it is tried again after a wait".into(),
        _ if route.is_smtp() || drain.drained_in_seconds.is_none() => "it goes in its turn".into(),
        _ => format!(
            "it goes in its turn; the backlog of {} is drained {}",
            counted(upstream.pending, "request"),
            status.outlook(upstream)
        ),
    })
}

pub fn export(mut session: Session, id: QueueId) -> anyhow::Result<ExitCode> {
    let entries = session.find(&Filter { id: Some(id), ..Filter::default() })?;
    let mut exported = 0;
    for entry in entries.iter().filter(|entry| !entry.state.is_finished()) {
        let request: Option<String> =
            session.client.ask(&ControlRequest::Export(id, entry.part))?;
        let Some(request) = request else { continue };
        let out = &mut session.out;
        let separator = match (session.json, exported) {
            (true, 0) => "[",
            (true, _) => ",\n",
            (false, 0) => "",
            (false, _) => "\n",
        };
        out.raw(separator)?;
        // Only a terminal gets escapes. A file gets the exact bytes that go to Bird.
        if std::io::stdout().is_terminal() {
            out.json_text(&request)?;
        } else {
            out.raw(request)?;
        }
        exported += 1;
    }
    if exported == 0 {
        remark(session.explain_absence(id)?);
        return session.out.end(Exit::NotFound);
    }
    session.out.raw(if session.json { "]\n" } else { "\n" })?;
    session.out.end(Exit::Done)
}
