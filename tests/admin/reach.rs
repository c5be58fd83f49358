//! How commands find the spool: stopped, deep, the sandbox's, another user's, or with no index.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::{BINARY, Mail, Relay, Sandbox, command, run};
use crate::*;

#[test]
fn commands_work_on_the_spool_of_a_killed_relay_and_send_nothing() {
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    let [_, doomed] = ["kept", "doomed"].map(|subject| submit(&relay, Mail::new(subject)));
    relay.kill();
    assert_has(&ask(&relay, "status"), &["not running", "2 waiting"]);
    ask(&relay, &format!("queue delete {doomed}"));
    assert_has(&ask(&relay, "queue resume"), &["The relay is stopped"]);
    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| assert_eq!(listed(&relay, ""), ["kept"]))));
    });
    assert_eq!(api.counters().sends, 0);
    relay.restart();
    assert_eq!(relay.settle(&api), ["kept"]);
}

#[test]
fn the_socket_is_the_owners_alone_however_long_its_path() {
    let api = Sandbox::start("");
    let deep = "a-long-name/".repeat(12) + "spool";
    let relay = Relay::start(&api, &format!("[spool]\npath = '{deep}'"));
    assert_eq!(report(&relay, "status")["running"], true);
    let socket = relay.dir().join(deep).join("control").metadata().unwrap();
    assert_eq!(socket.mode() & 0o777, 0o600);
}

#[test]
fn a_missing_spool_is_an_error_and_is_not_made() {
    let relay = Relay::configure("", "").stopped();
    assert_has(&attempt(&relay, "queue list").failure().stderr, &["there is no spool at"]);
    assert!(!relay.spool().exists());
}

#[test]
fn the_sandbox_flag_reaches_the_sandboxes_spool() {
    let mut relay = Relay::configure("", "").flag("--sandbox").start();
    assert_has(&attempt(&relay, "status").failure().stderr, &["add --sandbox"]);
    assert_has(&ask(&relay, "queue pause --sandbox"), &["queue resume --sandbox"]);
    submit(&relay, Mail::new("test"));
    relay.terminate();
    assert_eq!(listed(&relay, "--sandbox"), ["test"]);
}

#[test]
fn root_leaves_no_file_of_its_own_in_another_users_spool() {
    const OWNER: &str = "54321";
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    submit(&relay, Mail::new("doomed"));
    relay.terminate();
    std::fs::set_permissions(relay.dir(), PermissionsExt::from_mode(0o755)).unwrap();
    let as_root = |words: &[&str]| {
        let mut shell = command(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
        run(shell.args(words).current_dir(relay.dir())).success().stdout
    };
    as_root(&["chown", "-R", &format!("{OWNER}:{OWNER}"), "spool"]);
    let deleted = as_root(&[BINARY, "--config", "relay.toml", "queue", "delete", "--all"]);
    as_root(&[BINARY, "--config", "relay.toml", "queue", "recover", "--force"]);
    let strays = as_root(&["find", "spool", "!", "-uid", OWNER]);
    as_root(&["rm", "-r", "spool"]);
    assert_eq!((deleted.as_str(), strays.as_str()), ("1 request deleted.\n", ""));
}

#[test]
fn recover_rebuilds_a_lost_index_and_leaves_a_whole_one_alone() {
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    submit(&relay, Mail::new("survivor"));
    assert_has(&attempt(&relay, "queue recover").failure().stderr, &["stop it first"]);
    relay.terminate();
    assert_has(&attempt(&relay, "queue recover").failure().stderr, &["--force"]);
    std::fs::remove_dir_all(relay.spool().join("sled")).unwrap();
    assert_has(&attempt(&relay, "status").failure().stderr, &["queue recover"]);
    assert_has(&ask(&relay, "queue recover"), &["The index is rebuilt."]);
    assert_eq!(listed(&relay, ""), ["survivor"]);
}
