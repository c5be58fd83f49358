//! `bird-relay queue flush`, `pause` and `resume`.

use std::process::ExitCode;

use super::session::Session;
use crate::admin::control::{ControlRequest, Steering};
use crate::admin::format::counted;
use crate::admin::status::Status;
use crate::admin::upstreams::Pause;
use crate::cli::output::Exit;

#[derive(clap::Args)]
pub struct Scope {
    /// Only the upstream of this name; the account in [api] is `bird`
    #[arg(value_name = "UPSTREAM")]
    name: Option<String>,
    /// The same, as `queue list` spells it
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    upstream: Option<String>,
}

/// Why nothing will be sent, or nothing to the upstream of this `name`, until the operator does more.
pub fn why_not_sending(status: &Status, name: Option<&str>) -> Option<String> {
    let named = status.upstreams.iter().find(|upstream| Some(upstream.name.as_str()) == name);
    match named {
        _ if status.is_all_paused_by_operator() => {
            Some(format!("The drain is paused until {}.", status.command("queue resume")))
        }
        Some(named) if named.drain.cause == Some(Pause::Operator) => {
            let resume = status.command_for(named, "queue resume");
            Some(format!("The drain for {} is paused until {resume}.", named.name))
        }
        Some(named) if named.drain.cause == Some(Pause::Removed) => {
            Some(format!("The upstream {} is not in the configuration.", named.name))
        }
        _ if status.running => None,
        _ => Some("The relay is stopped. It tries everything when it starts.".into()),
    }
}

pub fn run(mut session: Session, how: Steering, scope: Scope) -> anyhow::Result<ExitCode> {
    let name = scope.name.or(scope.upstream);
    let status = session.status(&match (name.clone(), how) {
        (Some(name), _) => ControlRequest::Steer(how, name),
        (None, Steering::Flush) => ControlRequest::Flush,
        (None, Steering::Pause) => ControlRequest::Pause,
        (None, Steering::Resume) => ControlRequest::Resume,
    })?;
    let named = status.upstreams.iter().find(|upstream| Some(&upstream.name) == name.as_ref());
    let pending = counted(named.map_or(status.queue.pending, |named| named.pending), "request");
    let (line, exit) = match (how, why_not_sending(&status, name.as_deref())) {
        (Steering::Pause, _) if let Some(named) = named => {
            let resume = status.command_for(named, "queue resume");
            (
                format!("Paused. Mail for {} is taken and kept until {resume}.", named.name),
                Exit::Done,
            )
        }
        (Steering::Pause, _) => {
            let under_way = match status.queue.sending {
                0 => String::new(),
                count => format!(" {} under way will finish.", counted(count, "request")),
            };
            let resume = status.command("queue resume");
            (format!("Paused. Mail is taken and kept until {resume}.{under_way}"), Exit::Done)
        }
        (Steering::Resume, Some(reason)) => (format!("Resumed. {reason}"), Exit::Done),
        (Steering::Resume, None) => (format!("Resumed, with {pending} to send."), Exit::Done),
        (Steering::Flush, Some(reason)) => (reason, Exit::NotNow),
        (Steering::Flush, None) => {
            (format!("Trying now, within the quota: {pending} to send."), Exit::Done)
        }
    };
    if session.json {
        session.out.json(&status)?;
    } else {
        session.out.line(line)?;
    }
    session.out.end(exit)
}
