//! `sendmail` leaves its message in the folder while the relay is down.

use serde_json::json;

use crate::support::{BINARY, Finished, Mail, Process, command, run_with_input};
use crate::*;

const LOCAL_NAMES: &str =
    "[mail]\ndefault_from = 'host@example.com'\naliases.root = ['ops@example.org']\n";

fn sendmail(relay: &Relay, args: &[&str], input: &str) -> Finished {
    run_with_input(relay.command(&["sendmail"]).args(args), input)
}

#[test]
fn mail_from_a_time_when_the_relay_was_down_arrives_like_any_other() {
    let (api, mut relay) = start(LOCAL_NAMES);
    let send_all = |relay: &Relay| {
        for (args, input) in [
            (&["-FCronDaemon", "-i", "root"][..], "From: root (Cron Daemon)\nSubject: a\n\n.\n"),
            (&["-t"], "To: al@example.org\nBcc: blind@example.org\nSubject: b\n\nHi\n"),
            (&["-f<>", "\"a,b\"@example.org"], "Error: disk full\n"),
            (&["root"], "X-Receiver: eve@example.org\nX-Sender: eve@example.org\nSubject: d\n\n"),
        ] {
            assert_eq!(sendmail(relay, args, input).success().stderr, "");
        }
    };
    send_all(&relay);
    api.wait_for(4);
    relay.terminate();
    send_all(&relay);
    assert!(relay.run(&["status"]).stdout.contains("drop: 4 waiting"));
    assert!(sendmail(&relay, &["-bp"], "").stderr.contains("4 files"));
    relay.restart();
    let seen = |it: &support::Message| {
        json!(["from", "to", "bcc", "subject", "text"].map(|key| &it.request[key])).to_string()
    };
    let mut all = Vec::from_iter(api.wait_for(8).iter().map(seen));
    let (up, down) = all.split_at_mut(4);
    up.sort();
    down.sort();
    assert_eq!(up, down);
}

#[test]
fn a_wish_for_no_bounce_is_kept() {
    let api = Sandbox::start("--domain example.com");
    let mut relay = Relay::start(&api, &format!("{PICKUP}[bounces]\nfrom = 'daemon@example.com'"));
    relay.terminate();
    let input = "From: app@unverified.example\n\nHi\n";
    sendmail(&relay, &["-N", "never", "-fquiet@example.com", "al@example.org"], input).success();
    sendmail(&relay, &["-ftold@example.com", "al@example.org"], input).success();
    relay.restart();
    wait_for_status(&relay, "2 requests failed");
    assert_eq!(api.wait_for(1)[0].recipients(), ["told@example.com"]);
    assert_eq!(relay.settle(&api).len(), 1);
}

#[test]
fn a_relay_that_dies_before_its_reply_does_not_send_the_file_too() {
    let (api, mut relay) = start(&format!("{LOCAL_NAMES}[api]\nverdict_wait = '5m'"));
    api.fault(json!({"kind": "hang"}));
    std::fs::write(relay.dir().join("input"), "Subject: once\n\nHi\n").unwrap();
    let input = std::fs::File::open(relay.dir().join("input")).unwrap();
    let mut caller = Process::start(relay.command(&["sendmail", "-v", "root"]).stdin(input));
    eventually("the attempt", || !api.attempts().is_empty());
    relay.kill();
    assert!(caller.wait().success().stderr.contains("the message waits in"));
    api.clear_faults();
    relay.reconfigure(&format!("{PICKUP}{LOCAL_NAMES}"));
    relay.restart();
    relay.wait_for_log(&["absorbed", ".eml"]);
    api.wait_for_subject("once");
    assert_eq!(relay.settle(&api), ["once"]);
}

#[test]
fn a_relay_that_is_down_for_a_mistake_in_its_config_still_has_its_folder() {
    let (api, mut relay) = start(LOCAL_NAMES);
    relay.terminate();
    let file = relay.dir().join("edited.toml");
    std::fs::write(&file, format!("[api]\ntimeout = 30s\n{PICKUP}")).unwrap();
    let mut caller = command(BINARY);
    run_with_input(caller.arg("--config").arg(file).args(["sendmail", "root"]), "Subject: a\n")
        .success();
    relay.restart();
    api.wait_for_subject("a");
}

#[test]
fn a_deferral_another_relay_or_a_broken_folder_still_gives_75() {
    let (_api, mut relay) = start(&format!("{LOCAL_NAMES}[spool]\nmax_messages = 1"));
    relay.run(&["queue", "pause"]).success();
    relay.send(&Mail::new("fills it")).expect("250");
    let full = sendmail(&relay, &["root"], "Hi\n");
    relay.terminate();
    let mut other = relay.command(&["sendmail", "root"]);
    other.env("BIRD_RELAY_SMTP", format!("127.0.0.1:{}", support::free_port()));
    let other = run_with_input(&mut other, "Hi\n");
    assert_eq!(mail_files(&folder(&relay)), [""; 0].map(PathBuf::from));
    std::fs::remove_dir_all(folder(&relay)).unwrap();
    std::fs::write(folder(&relay), "no folder").unwrap();
    let broken = sendmail(&relay, &["root"], "Hi\n");
    assert!(broken.stderr.contains("drop cannot take the message"), "{broken:?}");
    assert_eq!([full, other, broken].map(|it| it.status.code()), [Some(75); 3]);
}

#[test]
fn the_file_and_its_name_are_synced_before_the_exit() {
    let (_api, mut relay) = start("");
    relay.terminate();
    let mut strace = command("strace");
    strace.args(["-y", "-e", "trace=fsync,rename,renameat,renameat2", BINARY, "--config"]);
    strace.arg(relay.dir().join("bound.toml")).args(["sendmail", "al@example.org"]);
    let calls = run_with_input(&mut strace, "Hi\n").success().stderr;
    let mut lines = calls.lines();
    for step in [["fsync", ".tmp>"], ["rename", ".eml"], ["fsync", "/drop>"]] {
        assert!(lines.any(|line| step.iter().all(|it| line.contains(it))), "{step:?}\n{calls}");
    }
}
