//! What an administrator finds in the log.

use serde_json::Value;

use crate::support::{Mail, Relay, Sandbox};
use crate::*;

#[test]
fn the_spools_path_is_quoted_once_and_stays_on_its_line() {
    let api = Sandbox::start("");
    let start =
        |format| Relay::start(&api, &format!("log.format = '{format}'\nspool.path = \"a\\nb\""));
    let relay = start("json");
    let line: Value = serde_json::from_str(&relay.wait_for_log(&["spool open"])).unwrap();
    assert_eq!(line["path"], relay.dir().join("a\nb").to_str().unwrap());
    assert_has(&start("text").wait_for_log(&["spool open"]), &["/a\\nb\""]);
}

#[test]
fn refused_mail_is_traced_by_its_message_id() {
    let api = Sandbox::start("");
    let relay = Relay::start(&api, "[api]\nverdict_wait = '1m'");
    let mail = Mail::new("refused").from(UNVERIFIED).header("Message-ID", "<m1@example.com>");
    relay.send(&mail).expect("554");
    relay.wait_for_log(&["refused", "m1@example.com", "E04006"]);
    let found = &report(&relay, "queue show m1@example.com")[0];
    assert_eq!(found["state"], "withdrawn");
    relay.wait_for_log(&[found["id"].as_str().unwrap(), "E04006"]);
}
