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
fn with_no_config_the_commands_find_the_spool_that_a_first_sandbox_made() {
    let relay = Relay::configure("", "").flag("--sandbox").start();
    ask(&relay, "queue pause --sandbox");
    submit(&relay, Mail::new("first try"));
    let bare = |words: &[&str]| run(command(BINARY).args(words).current_dir(relay.dir()));
    assert_has(&bare(&["queue", "list", "--sandbox"]).success().stdout, &["first try"]);
    // An installed relay's spool comes first.
    if !std::path::Path::new("/etc/bird-relay").exists() {
        let listing = bare(&["queue", "list"]).success();
        assert_has(&listing.stdout, &["first try"]);
        assert_has(&listing.stderr, &["the sandbox's"]);
        assert_eq!(bare(&["status", "--json"]).success().json()["sandbox"], true);
    }
}

#[test]
fn the_variable_names_the_config_unless_it_is_empty() {
    let relay = Relay::configure("", "").stopped();
    let check = |file: &str, flags: &[&str]| {
        let mut check = command(BINARY);
        check.args(["check", "--sandbox"]).args(flags).env("BIRD_RELAY_CONFIG", file);
        run(check.current_dir(relay.dir())).stdout
    };
    assert_has(&check("relay.toml", &[]), &["relay.toml: SMTP on"]);
    assert_has(&check("absent.toml", &["--config", "relay.toml"]), &["relay.toml: SMTP on"]);
    assert_has(&check("", &[]), &["no file, so the defaults"]);
}

#[test]
fn a_stopped_real_spool_points_to_the_sandbox_that_runs_beside_it() {
    let api = Sandbox::start("");
    let mut real = Relay::start(&api, "");
    real.terminate();
    let toml = format!("[spool]\npath = {:?}", real.spool());
    let _sandbox = Relay::configure("", &toml).flag("--sandbox").start();
    let status = attempt(&real, "status").success();
    assert_has(&status.stdout, &["not running"]);
    assert_has(&status.stderr, &["add --sandbox"]);
}

#[test]
fn a_mistake_in_the_config_does_not_put_a_running_relay_out_of_reach() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    let file = relay.dir().join("edited.toml");
    let with_file = |words: [&str; 2]| run(command(BINARY).args(words).arg("--config").arg(&file));
    for mistake in ["batsh = true", "timeout = 30s", "base_url = 'open"] {
        std::fs::write(&file, format!("[api]\n{mistake}\n[spool]\npath = 'spool'\n")).unwrap();
        assert_has(&with_file(["queue", "pause"]).success().stderr, &["edited.toml:2"]);
        assert_eq!(report(&relay, "status")["drain"]["cause"], "operator");
        ask(&relay, "queue resume");
    }
    relay.terminate();
    assert_has(&with_file(["queue", "pause"]).failure().stderr, &["edited.toml:2"]);
    assert_eq!(report(&relay, "status")["drain"]["paused"], false);
}

#[test]
fn mail_that_was_taken_for_bird_does_not_drain_into_a_sandbox() {
    let (api, bird) = (Sandbox::start(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let real = format!("{NO_VERDICT}base_url = 'https://{}'", bird.local_addr().unwrap());
    let mut relay = Relay::start(&api, &real);
    let mark = relay.spool().join("FOR-BIRD");
    relay.terminate();
    assert!(!mark.exists(), "an empty spool is free for any use");
    relay.restart();
    ask(&relay, "queue pause");
    submit(&relay, Mail::new("real"));

    relay.reconfigure(NO_VERDICT);
    relay.hang_up();
    relay.wait_for_log(&["reload failed", "1 message for Bird"]);
    relay.terminate();
    ask(&relay, "queue resume");
    assert_has(&attempt(&relay, "serve").failure().stderr, &["1 message for Bird", "FOR-BIRD"]);
    assert_eq!(api.counters().sends, 0);
    std::fs::remove_file(mark).unwrap();
    relay.restart();
    assert_eq!(relay.settle(&api), ["real"]);
}

#[test]
fn root_leaves_no_file_of_its_own_in_another_users_spool() {
    const OWNER: &str = "54321";
    let api = Sandbox::start("");
    let mut relay = paused(&api);
    submit(&relay, Mail::new("doomed"));
    relay.terminate();
    std::fs::set_permissions(relay.dir(), PermissionsExt::from_mode(0o755)).unwrap();
    let try_as_root = |words: &[&str]| {
        let mut shell = command(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
        run(shell.args(words).current_dir(relay.dir()))
    };
    let as_root = |words: &[&str]| try_as_root(words).success().stdout;
    as_root(&["chown", "-R", &format!("{OWNER}:{OWNER}"), "spool"]);
    let deleted = as_root(&[BINARY, "--config", "relay.toml", "queue", "delete", "--all"]);
    as_root(&[BINARY, "--config", "relay.toml", "queue", "recover", "--force"]);
    let served = try_as_root(&[BINARY, "--config", "relay.toml", "serve"]);
    let stranger = ["setpriv", "--reuid=54322", "--regid=54322", "--clear-groups"];
    as_root(&["cp", BINARY, "bird-relay"]);
    let status = ["./bird-relay", "--config", "relay.toml", "status"];
    let denied = try_as_root(&[&stranger[..], &status].concat());
    let strays = as_root(&["find", "spool", "!", "-uid", OWNER]);
    as_root(&["rm", "-r", "spool"]);
    assert_eq!((deleted.as_str(), strays.as_str()), ("1 request deleted.\n", ""));
    assert_has(&served.failure().stderr, &["belongs to uid 54321", "sudo -u"]);
    assert_has(&denied.failure().stderr, &["Permission denied", "run this with sudo"]);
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
