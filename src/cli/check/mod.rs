//! `bird-relay check`: finds what would stop the relay or its mail. Sends no mail and changes nothing.

mod account;
mod aliases;
mod files;
mod findings;
mod pickup;
mod ports;
mod rules;
mod servers;

use std::process::ExitCode;

use self::findings::{Finding, Level, Report};
use super::output::Out;
use crate::admin::format::counted;
use crate::cli::global::Global;
use crate::config::{Config, misspelt_variables, variables_in_use};

#[derive(clap::Args)]
pub struct Args {
    /// Check the set-up of `serve --sandbox`, which needs no key
    #[arg(long)]
    sandbox: bool,
    /// Ask neither Bird, nor an SMTP host, nor Redis
    #[arg(long)]
    offline: bool,
}

pub fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let mut report = Report::default();
    let with_files = |(config, purpose): (Config, _)| Ok((config.with_files()?, purpose));
    match global.load(args.sandbox).and_then(with_files) {
        Ok((config, purpose)) => {
            describe(&config, &mut report);
            aliases::check(&config, &mut report);
            rules::check(&config, &mut report);
            ports::check(&config, purpose, &mut report);
            files::check(&config, purpose, &mut report);
            pickup::check(&config, &mut report);
            if !args.sandbox {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(account::check(&config, args.offline, &mut report));
                runtime.block_on(servers::check(&config, args.offline, &mut report));
                runtime.shutdown_background();
            }
        }
        Err(error) if error.downcast_ref::<std::io::Error>().is_some() => {
            let advice = "Name a file that exists and that you may read, or use sudo.";
            report.fail("config", error, advice);
        }
        Err(error) => format!("{error:#}").lines().for_each(|mistake| {
            report.fail("config", mistake, "Correct the file, and check again.");
        }),
    }
    let (errors, warnings) = (report.count(Level::Error), report.count(Level::Warning));
    report.ok = errors == 0;

    let mut out = Out::new();
    if global.json {
        out.json(&report)?;
    } else {
        for Finding { level, subject, message, advice } in &report.findings {
            let level = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Error => "ERROR",
            };
            out.line(format_args!("{level:8}{subject:12} {message}"))?;
            advice.iter().try_for_each(|advice| out.line(format_args!("{:21}{advice}", "")))?;
        }
        out.line(format_args!("{}, {}.", counted(errors, "error"), counted(warnings, "warning")))?;
    }
    out.end(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(config: &Config, report: &mut Report) {
    let source = config.source.as_ref().map(|path| path.display().to_string());
    let listeners: Vec<_> = config.listener.iter().map(|l| l.address.to_string()).collect();
    report.ok(
        "config",
        format_args!(
            "{}: SMTP on {}; {}",
            source.as_deref().unwrap_or("no file, so the defaults"),
            listeners.join(", "),
            counted(config.user.len() as u64, "user"),
        ),
    );
    let variables = variables_in_use();
    if !variables.is_empty() {
        report.ok("config", format_args!("from the environment: {}", variables.join(", ")));
    }
    for (name, meant) in misspelt_variables() {
        let advice = format!("Two underscores follow the table's name, as in {meant}.");
        report.warn("config", format_args!("{name} sets no key"), advice);
    }
}
