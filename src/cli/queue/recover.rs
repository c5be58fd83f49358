//! `bird-relay queue recover`.

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use anyhow::Context;

use crate::admin::format::counted;
use crate::cli::global::Global;
use crate::cli::output::{Exit, Out, Progress, remark};
use crate::cli::target::{SpoolChoice, Target, cannot_open};
use crate::clock::system_wall_clock;
use crate::migrate::{self, Source};
use crate::queue::{Recovered, recover};
use crate::server;
use crate::spool::{self, Directory, Disk, FORMAT};

pub fn run(global: &Global, spool: &SpoolChoice, force: bool) -> anyhow::Result<ExitCode> {
    let target = Target::find(global, spool)?;
    if target.connect()?.is_some() {
        remark("a relay is running on this spool; stop it first");
        return Ok(Exit::NotNow.into());
    }
    target.become_owner()?;
    if !force && Progress::new().during("reading the index", || is_whole(&target))? {
        remark("the index is whole, so it was left alone; --force rebuilds it all the same");
        return Ok(Exit::NotNow.into());
    }
    let wall = system_wall_clock()();
    let mut directory =
        Directory::lock(&target.path, target.purpose).with_context(|| cannot_open(&target.path))?;
    // A migration that was cut short may have yet to put the index in its place.
    let is_current = directory.format == FORMAT;
    if is_current {
        migrate::run(&mut directory, Source::Index, wall)?;
    }
    let aside = directory.set_index_aside(wall).context("cannot move the old index aside")?;
    let mut progress = Progress::new();
    let advance = move |steps| progress.advance("reading segments", 1, steps as u64);
    let found = match is_current {
        true => {
            Disk::open(directory).map_err(Into::into).and_then(|disk| recover(&disk, wall, advance))
        }
        false => migrate::run(&mut directory, Source::Segments, wall),
    };
    let found = found.context("the index is not rebuilt; it is safe to run this again")?;

    let mut out = Out::new();
    if global.json {
        let mut report = serde_json::to_value(found)?;
        report["old_index"] = aside.map(|path| path.display().to_string()).into();
        out.json(&report)?;
        return out.end(Exit::Done);
    }
    let Recovered { waiting, parked, failed, quarantined, finished, damaged_stretches } = found;
    out.line("The index is rebuilt.")?;
    for (label, count, meaning) in [
        ("Waiting", waiting, "to be sent when the relay starts"),
        ("Parked", parked, "that Bird may have; see `queue list --state parked`"),
        ("Failed", failed, "as before"),
        ("Finished", finished, "sent or deleted before, and left out"),
    ] {
        out.row(label, format_args!("{} {meaning}", counted(count, "request")))?;
    }
    if quarantined > 0 {
        out.row("Quarantine", format_args!("{} as before", counted(quarantined, "request")))?;
    }
    if damaged_stretches > 0 {
        let places = counted(damaged_stretches, "place");
        out.row("Damaged", format_args!("{places} in the segments; any mail there is lost"))?;
    }
    aside.iter().try_for_each(|path| out.row("Old index", path.display()))?;
    out.end(Exit::Done)
}

/// An error that says nothing about the index, such as a lack of permission, stays an error.
fn is_whole(target: &Target) -> anyhow::Result<bool> {
    let open = || server::open(target.config.clone(), &target.path, target.purpose).map(drop);
    let Ok(opened) = std::panic::catch_unwind(AssertUnwindSafe(open)) else { return Ok(false) };
    let Err(error) = opened else { return Ok(true) };
    match error.downcast_ref() {
        Some(spool::Error::IndexLost(_)) => Ok(false),
        // sled's own complaints have no errno.
        Some(spool::Error::Io(cause)) if cause.raw_os_error().is_none() => Ok(false),
        _ => Err(error),
    }
}
