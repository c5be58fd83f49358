//! /etc/aliases and /etc/mailname.

use crate::support::{Mail, Relay, Sandbox, run_with_input};

const FILES: &str = "[mail]\naliases_file = 'aliases'\nmailname_file = 'mailname'\n";

fn start(toml: &str, aliases: &str, mailname: &str) -> (Sandbox, Relay) {
    let api = Sandbox::start("");
    let relay = Relay::configure(&api.url, &format!("{FILES}{toml}"));
    let relay = relay.file("aliases", aliases).file("mailname", mailname);
    (api, relay.file("team", "# Two\ncy@example.org\ndi@example.org\n").start())
}

fn resolved(api: &Sandbox, relay: &Relay, name: &str) -> String {
    relay.send(&Mail::new(name).to(&[name])).expect("250");
    api.wait_for_subject(name).recipients().join(" ").replace("@example.org", "")
}

#[test]
fn the_file_is_read_as_postfix_reads_it() {
    let aliases = "\u{feff}# See aliases(5)\r\nPostmaster:    root\r\n\r\n\
                   root: al@example.org,\r\n# Away\r\n\t\"Doe, Bo\" <bo@example.org> # On call\r\n\
                   team: :include:team\r\nown: \\own, al@example.org\r\nwins: al@example.org\r\n";
    let (api, relay) = start("aliases.Wins = ['toml@example.org']", aliases, "example.org\n");
    for (name, members) in [
        ("postmaster", "al bo"),
        ("team", "cy di"),
        ("own", "own al"),
        ("wins", "toml"),
        ("ed", "ed"),
    ] {
        assert_eq!(resolved(&api, &relay, name), members);
    }
    std::fs::write(relay.dir().join("aliases"), "root: new\rnew: new@example.org\r").unwrap();
    relay.run(&["reload"]).success();
    assert_eq!(resolved(&api, &relay, "root"), "new");
}

#[test]
fn what_the_relay_cannot_follow_is_reported_and_never_becomes_an_address() {
    let aliases = "nobody: /dev/null\nrt: \"|/usr/bin/rt --queue a, b\"\nlog: /var/log/m, al@example.org\n\
                   no colon\nping: pong\npong: ping\n";
    let (api, relay) = start("", aliases, "example.org");
    for name in ["nobody", "rt", "ping"] {
        relay.send(&Mail::new(name).to(&[name])).expect("550").containing("leads to nobody");
    }
    assert_eq!(resolved(&api, &relay, "log"), "al");
    let report = relay.run(&["check", "--offline"]).stdout;
    for piece in ["aliases:1: a member of nobody", "aliases:4: this line", "nobody, ping, pong, rt"]
    {
        assert!(report.contains(piece), "{report}");
    }
    relay.wait_for_log(&["an alias is not followed", "aliases:2"]);
}

#[test]
fn the_mailname_completes_a_local_sender_unless_there_is_a_default() {
    let cron = |toml, mailname| {
        let (api, relay) = start(toml, "root: ops@example.org", mailname);
        let mut sendmail = relay.command(&["sendmail", "-froot@myhost", "root"]);
        let finished = run_with_input(&mut sendmail, "From: root (Cron Daemon)\n\nHi\n");
        finished.status.success().then(|| api.wait_for(1)[0].sender().to_owned())
    };
    assert_eq!(cron("", "example.com\n").unwrap(), "root@example.com");
    assert_eq!(
        cron("default_from = 'host@example.com'", "example.com").unwrap(),
        "host@example.com"
    );
    assert_eq!([cron("", "localhost"), cron("", "nas.lan"), cron("", "")], [None, None, None]);
}

#[test]
fn an_alias_in_the_configuration_can_rely_on_the_files() {
    let toml = "aliases.alerts = ['root', 'bo']";
    let (api, relay) = start(toml, "root: al@example.org", "example.org");
    assert_eq!(resolved(&api, &relay, "alerts"), "al bo");
    std::fs::write(relay.dir().join("mailname"), "localhost").unwrap();
    let report = relay.run(&["check", "--offline"]).stdout;
    assert!(report.contains("mail for alerts is refused"), "{report}");
}

#[test]
fn quotes_and_comments_change_no_address() {
    let aliases = "\"one\": \"al@example.org\"\ntwo: \"al@example.org, bo@example.org\"\n\
                   three: \"one\" (On call), Bo <bo@example.org>, cy@example.org (Cy, Jr)\n";
    let (api, relay) = start("", aliases, "example.com");
    for (name, members) in [("one", "al"), ("two", "al bo"), ("three", "al bo cy")] {
        assert_eq!(resolved(&api, &relay, name), members);
    }
}

#[test]
fn an_open_comment_refuses_the_alias_and_drops_no_member() {
    let (_api, relay) = start("", "team: al@example.org (Al, bo@example.org", "example.org");
    relay.send(&Mail::new("team").to(&["team"])).expect("55");
    assert!(relay.run(&["check", "--offline"]).stdout.contains("mail for team is refused"));
}

#[test]
fn a_missing_list_refuses_its_own_mail_and_no_other() {
    let aliases = "root: al@example.org\nstaff: bo@example.org, :include:missing\n";
    let (api, relay) = start("", aliases, "example.org");
    relay.send(&Mail::new("staff").to(&["staff"])).expect("550");
    assert_eq!(resolved(&api, &relay, "root"), "al");
    relay.wait_for_log(&["aliases:2", "every member of staff", "missing"]);
}
