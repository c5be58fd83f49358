//! SIGHUP and SIGTERM, as open sessions see them.

use rustix::process::Signal;

use crate::support::{Authority, Mail, Relay, Smtp, eventually, free_port, user};
use crate::tls::Secure;
use crate::{begin_data, expect_hang_up, start};

/// Reloads, and waits until new sessions are under `toml`, which must end in a listener's table.
fn reload(relay: &mut Relay, toml: &str) {
    let name = format!("reload-{}", fastrand::u64(..));
    relay.reconfigure(&format!("{toml}\nhostname = '{name}'"));
    relay.hang_up();
    eventually("the reload", || Smtp::connect(relay.address()).reply().text.contains(&name));
}

#[test]
fn users_change_under_open_sessions_from_their_next_message() {
    let listener = "[[listener]]\nauth = 'required'";
    let kept = user("kept", "pw");
    let before = [kept.as_str(), &user("removed", "pw"), &user("changed", "pw"), listener].concat();
    let (api, mut relay) = start(&before);
    let [mut kept_session, mut removed, mut changed] = ["kept", "removed", "changed"].map(|name| {
        let mut smtp = relay.smtp();
        smtp.login(name, "pw").expect("235");
        smtp
    });
    begin_data(&mut removed);

    let users = [kept, "send.category = 'marketing'\n".into(), user("changed", "new")].concat();
    reload(&mut relay, &(users + listener));

    removed.transcript("C: Subject: under way\nC: .\nS: 250");
    removed.send(&Mail::new("late")).expect("530");
    changed.send(&Mail::new("late")).expect("530");
    changed.login("changed", "pw").expect("535");
    changed.login("changed", "new").expect("235");
    kept_session.send(&Mail::new("kept")).expect("250");
    assert_eq!(api.wait_for_subject("kept").request["category"], "marketing");
}

#[test]
fn rules_and_trust_change_under_an_open_session() {
    let (_api, mut relay) = start("");
    let mut smtp = relay.smtp();
    let to_root = Mail::new("to root").envelope_to(&["root"]);
    smtp.send(&to_root).expect("5");
    reload(&mut relay, "mail.aliases.root = ['ops@example.org']\n[[listener]]");
    smtp.send(&to_root).expect("250");
    reload(&mut relay, "[[listener]]\ntrusted_networks = []");
    smtp.send(&Mail::new("untrusted")).expect("530");
}

#[test]
fn a_renewed_certificate_is_served_and_a_bad_one_changes_nothing() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let (served, renewed) = (old.localhost(), new.localhost());
    let listener = format!("[[listener]]\n{}", served.toml());
    let (_api, mut relay) = start(&listener);
    let secure = |relay: &Relay, authority| {
        let mut plain = relay.smtp();
        plain.command("STARTTLS").expect("220");
        Secure::handshake(&plain, authority).unwrap()
    };
    let mut session = secure(&relay, &old);

    std::fs::copy(&renewed.certificate, &served.certificate).unwrap();
    relay.reconfigure(&format!("{listener}trusted_networks = []"));
    relay.hang_up();
    relay.wait_for_log(&["does not belong"]);
    secure(&relay, &old).say("MAIL FROM:<>\r\n", "250");

    std::fs::copy(&renewed.private_key, &served.private_key).unwrap();
    reload(&mut relay, &listener);
    secure(&relay, &new).say("NOOP\r\n", "250");
    session.say("MAIL FROM:<>\r\n", "250");
}

#[test]
fn a_bad_file_keeps_the_old_config() {
    let (_api, mut relay) = start("");
    relay.reconfigure("[[listener]]\ntrusted_networks = []\ncolour = 'blue'");
    relay.hang_up();
    relay.wait_for_log(&["listener.colour", "unknown key"]);
    relay.send(&Mail::new("still")).expect("250");
}

#[test]
fn a_moved_listener_stays_until_a_restart_but_loses_removed_users() {
    let (_api, mut relay) = start(&user("app", "pw"));
    let address = format!("127.0.0.1:{}", free_port());
    relay.reconfigure(&format!("[[listener]]\naddress = '{address}'"));
    relay.hang_up();
    relay.wait_for_log(&[&address, "needs a restart"]);
    relay.smtp().login("app", "pw").expect("535");
    relay.send(&Mail::new("still")).expect("250");
}

#[test]
fn sigterm_dismisses_idle_sessions_and_lets_a_message_finish() {
    let (api, mut relay) = start("");
    let (mut idle, mut busy) = (relay.smtp(), relay.smtp());
    begin_data(&mut busy);
    relay.signal(Signal::TERM);
    idle.reply().expect("421 4.3.2");
    busy.transcript("C: Subject: last\nC: .\nS: 250\nS: 421 4.3.2");
    expect_hang_up(&mut busy);
    assert!(relay.wait_for_exit().success());
    relay.restart();
    api.wait_for_subject("last");
}
