//! Whoever may write to a folder gets nothing else by it.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{BINARY, command, run};
use crate::*;

#[test]
fn only_regular_files_are_read_and_no_link_is_followed() {
    let (api, mut relay) = start("");
    let secret = relay.dir().join("secret");
    std::fs::write(&secret, mail("the secret")).unwrap();
    symlink(&secret, folder(&relay).join("soft.eml")).unwrap();
    std::fs::hard_link(&secret, folder(&relay).join("hard.eml")).unwrap();
    std::fs::create_dir(folder(&relay).join("folder.eml")).unwrap();
    run(command("mkfifo").arg(folder(&relay).join("pipe.eml"))).success();
    let _socket = std::os::unix::net::UnixListener::bind(folder(&relay).join("socket.eml"));
    for (name, cause) in [
        ("soft.eml", "a link"),
        ("hard.eml", "a hard link"),
        ("folder.eml", "not a regular file"),
        ("pipe.eml", "not a regular file"),
        ("socket.eml", "not a regular file"),
    ] {
        assert!(set_aside(&relay, name).1.contains(cause), "{name}");
    }
    assert_eq!(relay.settle(&api), [""; 0]);
    assert_eq!(std::fs::read_to_string(secret).unwrap(), mail("the secret"));
}

#[test]
fn a_link_in_place_of_a_subfolder_is_not_followed_either() {
    for name in ["taken", "failed"] {
        let api = Sandbox::start("");
        let mut relay = Relay::configure(&api.url, PICKUP).file("secret.eml", mail("x")).stopped();
        leave(&relay, "waits.eml", mail("waits"));
        symlink(relay.dir(), folder(&relay).join(name)).unwrap();
        relay.restart();
        wait_for_status(&relay, &format!("its subfolder {name}"));
        assert_eq!(relay.settle(&api), [""; 0]);
    }
}

#[test]
fn a_sandbox_leaves_alone_the_folder_of_a_real_relay() {
    let api = Sandbox::start("");
    let mut relay = Relay::configure(&api.url, PICKUP).stopped();
    // First there is only the key to show that it is real, and then only the spool.
    for (subject, key) in [("before its first start", support::KEY), ("after it", "")] {
        leave(&relay, "real.eml", mail(subject));
        let mut serve = relay.command(&["serve", "--sandbox"]);
        let mut sandbox = support::Process::start(serve.env("BIRD_API_KEY", key));
        let has_warned = |it: &support::Process| it.stderr().contains("leaves them alone");
        sandbox.wait_until("its warning", |it| has_warned(it).then_some(()));
        sandbox.kill();
        relay.restart();
        api.wait_for_subject(subject);
        relay.terminate();
    }
}

/// Needs root, or sudo.
#[test]
fn in_a_shared_folder_users_reach_only_their_own_mail_and_the_relay_all() {
    let home = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&home, Permissions::from_mode(0o755)).unwrap();
    let config = format!(
        "[spool]\npath = 'spool'\nmin_free = 1\n[http]\naddress = '127.0.0.1:0'\n{PICKUP}\
         [[listener]]\naddress = '127.0.0.1:{}'",
        support::free_port()
    );
    std::fs::write(home.path().join("relay.toml"), config).unwrap();
    let script = r#"
        set -eu
        trap 'kill ${relay:-} 2>/dev/null || true; wait; rm -rf ./*' EXIT
        as() { uid=$1; shift; setpriv --reuid "$uid" --regid 54320 --clear-groups "$@"; }
        install -m 755 "$1" relay; chmod 644 relay.toml
        install -d -o 54321 -g 54321 -m 3733 drop
        install -d -o 54321 -g 54321 -m 700 spool
        echo 'Subject: private' | as 54322 sh -c 'umask 0; ./relay --config relay.toml sendmail -f a@example.com b@example.org'
        file=$(echo drop/*.eml)
        for try in "ls drop" "cat $file" "rm -f $file" "mv $file drop/mine" "tee -a $file"; do
          if as 54323 $try </dev/null; then echo "allowed: $try"; exit 1; fi
        done
        BIRD_API_KEY=bk_us1_test BIRD_BASE_URL=$2 timeout 80 setpriv --reuid 54321 --regid 54321 --clear-groups ./relay --config relay.toml serve &
        relay=$!
        until curl -s --noproxy '*' "$2/sandbox/messages" | grep -q private; do kill -0 $relay; sleep 0.1; done
    "#;
    let api = Sandbox::start("");
    let mut root = command(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    run(root.args(["bash", "-c", script, "bash", BINARY, &api.url]).current_dir(&home)).success();
    assert_eq!(api.subjects(), ["private"]);
}
