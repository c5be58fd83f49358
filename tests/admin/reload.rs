//! `bird-relay reload` says what has come of it.

use crate::*;

#[test]
fn a_change_is_in_force_when_it_returns_and_a_mistake_changes_nothing() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    let to_root = Mail::new("cron").to(&["root"]);
    relay.send(&to_root).expect("553");
    relay.reconfigure("[mail]\naliases = { root = ['ops@example.org'] }");
    assert_eq!(ask(&relay, "reload"), "Reloaded.\n");
    relay.send(&to_root).expect("250");

    relay.reconfigure("[mail]\nalias = 1");
    assert_has(
        &attempt(&relay, "reload").failure().stderr,
        &["nothing was reloaded", "mail.alias"],
    );
    relay.send(&to_root).expect("250");

    relay.reconfigure("[log]\nlevel = 'debug'");
    let partly = attempt(&relay, "reload");
    assert_eq!(
        (partly.status.code(), &*partly.stdout),
        (Some(4), "Reloaded.\nThis needs a restart: [log].\n")
    );

    relay.kill();
    let stopped = attempt(&relay, "reload");
    assert_eq!(stopped.status.code(), Some(4));
    assert_has(&stopped.stderr, &["not running"]);
}

#[test]
fn alive_says_whether_the_relay_runs_and_nothing_of_its_mail() {
    let api = Sandbox::start("");
    let mut relay = Relay::start(&api, "");
    relay.run(&["queue", "pause"]).success();
    assert_eq!(relay.run(&["status", "--alive"]).success().stdout, "");
    relay.kill();
    assert_eq!(relay.run(&["status", "--alive"]).status.code(), Some(4));
}
