//! `bird-relay reload`: what SIGHUP does, with the result.

use std::process::ExitCode;

use super::control_client::ControlClient;
use super::global::Global;
use super::output::{Exit, Out, remark};
use super::target::{SpoolChoice, Target};
use crate::admin::control::ControlRequest;

pub fn run(global: &Global, spool: SpoolChoice) -> anyhow::Result<ExitCode> {
    let Some(stream) = Target::find(global, &spool)?.connect()? else {
        remark("the relay is not running; it reads its configuration when it starts");
        return Ok(Exit::NotNow.into());
    };
    let status = ControlClient::running(stream)?.status(&ControlRequest::Reload, global)?;
    if let Some(fault) = &status.reload_fault {
        anyhow::bail!("nothing was reloaded: {fault}");
    }
    let mut out = Out::new();
    if global.json {
        out.json(&status)?;
    } else {
        out.line("Reloaded.")?;
        status
            .restart_for
            .iter()
            .try_for_each(|change| out.line(format_args!("This needs a restart: {change}.")))?;
    }
    out.end(if status.restart_for.is_empty() { Exit::Done } else { Exit::NotNow })
}
