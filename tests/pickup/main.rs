//! Pickup folders, and `sendmail` while the relay is down.

#[path = "../support/mod.rs"]
mod support;

mod crashes;
mod files;
mod guards;
mod sendmail;

use std::path::{Path, PathBuf};

use support::{Relay, Sandbox, eventually};

/// More keys of the table may follow.
const PICKUP: &str = "[[pickup]]\npath = 'drop'\nsettle = '50ms'\n";

fn start(toml: &str) -> (Sandbox, Relay) {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, &format!("{PICKUP}{toml}"));
    wait_for_status(&relay, "drop: 0 waiting");
    (api, relay)
}

fn folder(relay: &Relay) -> PathBuf {
    relay.dir().join("drop")
}

fn mail(subject: &str) -> String {
    format!("From: app@example.com\r\nTo: al@example.org\r\nSubject: {subject}\r\n\r\nHi\r\n")
}

/// Writes under another name first, as a careful program does.
fn leave(relay: &Relay, name: &str, content: impl AsRef<[u8]>) {
    let draft = folder(relay).join("draft.tmp");
    std::fs::create_dir_all(folder(relay)).unwrap();
    std::fs::write(&draft, content).unwrap();
    std::fs::rename(draft, folder(relay).join(name)).unwrap();
}

fn mail_files(folder: &Path) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("eml"))).collect()
}

fn wait_until_empty(relay: &Relay) {
    let places = [folder(relay), folder(relay).join("taken")];
    eventually("the folder to be empty", || places.iter().all(|it| mail_files(it).is_empty()));
}

/// The file of this name, once it has been set aside, and its reason.
#[track_caller]
fn set_aside(relay: &Relay, name: &str) -> (PathBuf, String) {
    let file = eventually(&format!("{name} to be set aside"), || {
        let mut files = mail_files(&folder(relay).join("failed")).into_iter();
        let file = files.find(|path| path.to_string_lossy().ends_with(&format!("-{name}")))?;
        (!folder(relay).join("taken").join(file.file_name()?).exists()).then_some(file)
    });
    let reason = std::fs::read_to_string(file.with_extension("eml.reason.txt")).unwrap();
    (file, reason)
}

fn wait_for_status(relay: &Relay, text: &str) {
    eventually(text, || relay.run(&["status"]).success().stdout.contains(text));
}
