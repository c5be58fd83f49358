//! Checks who can use each pickup folder.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Access, Mode};

use super::findings::Report;
use crate::config::{Config, Pickup};
use crate::pickup;

const SUBJECT: &str = "pickup";

pub fn check(config: &Config, report: &mut Report) {
    config.pickup.iter().for_each(|Pickup { path, .. }| folder(path, report));
    if let Some(path) = pickup::unread_system_folder(config) {
        let message = format!("sendmail leaves mail in {path}, which no [[pickup]] names");
        report.warn(SUBJECT, message, "Add such a table, or remove the folder.");
    }
}

fn folder(path: &Path, report: &mut Report) {
    let shown = path.display();
    let folder = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return report.ok(SUBJECT, format_args!("{shown}, made at the first start"));
        }
        Err(error) => {
            let advice = "Run this as the relay's user or with sudo.";
            return report.fail(SUBJECT, format_args!("{shown}: {error}"), advice);
        }
        Ok(folder) => folder,
    };
    let mode = Mode::from_raw_mode(folder.mode());
    let needed = Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK;
    if !folder.is_dir() {
        let message = format!("{shown} is not a directory");
        report.fail(SUBJECT, message, "Set pickup.path to a directory.");
    } else if let Err(error) = rustix::fs::access(path, needed) {
        let advice = "Run this as the relay's user or with sudo, or give that user the directory.";
        report.fail(SUBJECT, format_args!("cannot read and write {shown}: {error}"), advice);
    } else if mode.contains(Mode::WOTH) && (mode.contains(Mode::ROTH) || !mode.contains(Mode::SVTX))
    {
        let message = format!("every user can list or remove the others' mail in {shown}");
        report.warn(SUBJECT, message, format_args!("Run: chmod 3733 {shown}"));
    } else if mode.contains(Mode::WOTH) && !mode.contains(Mode::SGID) {
        let message = format!("the relay may be unable to read other users' files in {shown}");
        report.warn(SUBJECT, message, format_args!("Run: chmod 3733 {shown}"));
    } else {
        let writers = if mode.contains(Mode::WOTH) { ", open to every user" } else { "" };
        report.ok(SUBJECT, format_args!("{shown}{writers}"));
    }
}
