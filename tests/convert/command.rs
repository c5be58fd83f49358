//! `bird-relay convert` as a person uses it.

use std::io::Write;
use std::process::Stdio;

use crate::captures;
use crate::submission::{command, mail, raw};

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[test]
fn the_report_shows_requests_content_and_changes() {
    let mut command = command();
    let mut child = command.arg("-").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&captures::data("python-calendar")).unwrap();
    let output = child.wait_with_output().unwrap();
    let expected = "\
Request 1 of 1
  to          alice@example.org

Message
  from        app@example.com
  subject     Test calendar
  category    transactional
  tracking    opens off, clicks off
  attachment  invite.ics (text/calendar; charset=utf-8; method=REQUEST, 307 bytes)

Text
  | Hello
  | .leading dot
  | bye

Changes
  - with no --to, the envelope is taken from To, Cc and Bcc
  - a part with no name is attached as \"invite.ics\"
";
    assert_eq!((text(output.stdout).as_str(), output.status.code()), (expected, Some(0)));
}

#[test]
fn a_message_cannot_steer_the_terminal() {
    let shown = text(mail("\r\n\x1b[2J\u{9b}\u{202e}a\rb").run(&[]).stdout);
    assert!(shown.contains("| \\u{1b}[2J\\u{9b}\\u{202e}a\\rb\n"), "{shown}");
}

#[test]
fn the_envelope_comes_from_the_header_when_none_is_given() {
    let sent = mail("Cc: c@example.org\r\nBcc: b@example.org\r\n\r\nHi").sent();
    assert_eq!(sent.recipients(), ["to:alice@example.org cc:c@example.org bcc:b@example.org"]);
    let output = raw("Hi").run(&[]);
    assert_eq!(output.status.code(), Some(1));
    assert!(text(output.stdout).ends_with("name a recipient with --to\n"));
}

#[test]
fn a_saved_file_converts_like_a_clean_one() {
    let clean = text(captures::data("phpmailer-inline"));
    let expected = raw(&clean).sent().requests;
    for saved in [
        format!("\u{feff}{clean}"),
        clean.replace('\r', ""),
        format!("From app@example.com Fri Dec 25 18:42:00 2026\n{clean}"),
        clean.replace("Content-", "CONTENT-").replace("multipart/", "Multipart/"),
    ] {
        assert_eq!(raw(saved).sent().requests, expected);
    }
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    let missing = command().arg("no-such.eml").output().unwrap();
    let with = |name, value| mail("\r\nHi").option(name, value).run(&[]);
    for (output, cause) in [
        (missing, "cannot read \"no-such.eml\""),
        (with("user", "ann"), "no user \"ann\""),
        (with("listener", "25"), "it has 127.0.0.1:2525"),
    ] {
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(text(output.stderr).contains(cause), "{cause}");
    }
}
