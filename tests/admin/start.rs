//! The first moments of `serve`: a folder that is another user's, and a signal that comes early.

use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::support::{BINARY, Mail, Process, Relay, Sandbox, Smtp, command, free_port, run};
use crate::*;

const GROUP: &str = "54330";

/// A spool's folder that belongs to one user and to [`GROUP`], and is used by others.
struct Volume {
    relay: Relay,
    smtp: std::net::SocketAddr,
}

impl Volume {
    fn new(api: &Sandbox, owner: &str, mode: &str) -> Self {
        let smtp = ([127, 0, 0, 1], free_port()).into();
        let toml = format!("api.key_file = 'key'\n[[listener]]\naddress = '{smtp}'");
        let relay = Relay::configure(&api.url, &toml).file("key", crate::support::KEY).stopped();
        std::fs::set_permissions(relay.dir(), PermissionsExt::from_mode(0o755)).unwrap();
        let volume = Self { relay, smtp };
        volume.as_root(&format!(
            "cp '{BINARY}' bird-relay && mkdir spool && chown {owner}:{GROUP} spool key && \
             chmod {mode} spool && chmod 640 key"
        ));
        volume
    }

    fn root(&self) -> std::process::Command {
        let mut root = command(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
        root.current_dir(self.relay.dir());
        root
    }

    fn as_root(&self, script: &str) -> String {
        run(self.root().args(["sh", "-c", script])).success().stdout
    }

    fn start(&self, uid: &str, verb: &str) -> Process {
        let mut user = self.root();
        user.args(["setpriv", "--reuid", uid, "--regid", uid, "--groups", GROUP]);
        user.args(["--pdeathsig", "KILL", "./bird-relay", "--config", "relay.toml", verb]);
        Process::start(&mut user)
    }

    fn relays_mail(&self, api: &Sandbox, uid: &str) {
        let mut serve = self.start(uid, "serve");
        let mut smtp = serve.wait_until("the greeting", |_| Smtp::try_open(self.smtp).ok());
        smtp.send(&Mail::new(uid)).expect("250");
        api.wait_for_subject(uid);
        serve.signal(Signal::TERM);
        serve.wait().success();
    }

    /// As that user, and as root.
    #[track_caller]
    fn passes_check(&self, uid: &str) {
        for uid in [uid, "0"] {
            let said = self.start(uid, "check").wait().success().stdout;
            assert!(!said.contains("warning spool") && !said.contains("warning secrets"), "{said}");
        }
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        run(self.root().args(["rm", "-r", "spool"]));
    }
}

#[test]
fn a_folder_that_the_group_may_write_serves_and_passes_check() {
    for owner in ["0", "54333"] {
        let api = Sandbox::start("");
        let volume = Volume::new(&api, owner, "2770");
        volume.passes_check("54331");
        volume.relays_mail(&api, "54331");
        volume.passes_check("54331");
        assert_eq!(volume.as_root("find spool -maxdepth 1 -perm /077 -printf %m"), "2770");
    }
}

#[test]
fn another_users_files_serve_and_pass_check_only_once_the_group_may_use_them() {
    let api = Sandbox::start("");
    let volume = Volume::new(&api, "0", "2770");
    volume.relays_mail(&api, "54331");
    // What Kubernetes does to a volume at each mount, for `fsGroup`.
    let share = format!("chgrp -R {GROUP} spool && chmod -R g+rwX spool");
    volume.as_root(&format!("{share} && chmod g-w spool/sled/db"));
    assert_has(&volume.start("54332", "check").wait().failure().stdout, &["sled/db", "chown"]);
    assert_has(&volume.start("54332", "serve").wait().failure().stderr, &["Permission denied"]);
    volume.as_root(&share);
    volume.start("54332", "check").wait().success();
    volume.relays_mail(&api, "54332");
}

#[test]
fn a_folder_that_cannot_be_both_read_and_written_fails_serve_and_check() {
    let api = Sandbox::start("");
    for mode in ["2750", "2730"] {
        let volume = Volume::new(&api, "0", mode);
        assert_has(&volume.start("54331", "check").wait().failure().stdout, &["ERROR   spool"]);
        assert_has(&volume.start("54331", "serve").wait().failure().stderr, &["Permission denied"]);
    }
}

/// Returns once a process is reading the named pipe at `path`, and so is held up there.
fn writing_end(path: &std::path::Path) -> std::fs::File {
    let mut options = std::fs::File::options();
    options.write(true).custom_flags(libc::O_NONBLOCK);
    eventually("the configuration to be opened", || options.open(path).ok())
}

#[test]
fn sighup_while_the_configuration_is_first_read_is_a_reload() {
    let api = Sandbox::start("");
    let mut relay = Relay::configure(&api.url, "").stopped();
    let (path, aside) = (relay.config_path(), relay.dir().join("aside"));
    std::fs::rename(&path, &aside).unwrap();
    run(command("mkfifo").arg(&path)).success();
    relay.spawn();
    let mut pipe = writing_end(&path);
    relay.hang_up();
    std::fs::rename(&aside, &path).unwrap();
    pipe.write_all(&std::fs::read(&path).unwrap()).unwrap();
    drop(pipe);
    eventually("the reload", || {
        assert!(relay.is_running());
        relay.logs().contains("configuration reloaded")
    });
    assert!(relay.terminate().success());
}

#[test]
fn sighup_still_ends_other_commands() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("relay.toml");
    run(command("mkfifo").arg(&path)).success();
    // The test itself may run under `nohup`.
    let mut status = command("env");
    status.args(["--default-signal=HUP", BINARY, "status", "--config"]).arg(&path);
    let mut status = Process::start(&mut status);
    let _pipe = writing_end(&path);
    status.signal(Signal::HUP);
    assert_eq!(status.wait().status.signal(), Some(libc::SIGHUP));
}
