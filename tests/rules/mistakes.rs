//! A wrong rule is refused with its line and key, and `check` reports one that is of no use.

use crate::support::{BINARY, command, run, user};
use crate::*;

/// What `check` says of the rules, each as `level: message`.
pub fn findings(toml: &str) -> Vec<String> {
    let report = Relay::configure("", toml).stopped().run(&["check", "--offline", "--json"]).json();
    let all = report["findings"].as_array().unwrap().iter().filter(|it| it["subject"] == "rules");
    all.map(|it| ["level", "message"].map(|key| it[key].as_str().unwrap()).join(": ")).collect()
}

#[test]
fn a_mistake_is_named_with_its_line_and_key() {
    let limit = |keys| format!("limit = {{ per = 'client', over = 'defer', {keys} }}");
    let folder = tempfile::tempdir().unwrap();
    for (line, complaint) in [
        ("name = 'first'", "name: another rule has this name"),
        ("name = \"a\\nb\"", "name: a name is 1 to 64"),
        ("allow_to = []", "allow_to: unknown key"),
        ("when = 'shop'", "when: expected a table"),
        ("when.sender = 'a@b.example'", "when.sender: unknown key"),
        ("when.user = 5", "when.user: expected text in quotes"),
        ("when.client = ['10.0.0.0/8', '10.9.*']", "when.client: expected an IP address"),
        ("when.listener = '587'", "when.listener: expected a listener's address"),
        ("when.from = '@corp.example'", "when.from: a domain alone matches nothing"),
        ("when.to = 'root'", "when.to: expected an address"),
        ("when.header = 'Subject'", "when.header: expected names with their values"),
        ("when.header.'Subject:' = '*'", "when.header.Subject:: expected the whole name"),
        ("priority = 'high'", "priority: expected one of `urgent`, `normal`, `bulk`"),
        ("limit = 500", "limit: expected a table, as in limit = {"),
        (&limit("messages = 5"), "limit: missing key `every`"),
        (
            &limit("messages = 0, every = '1h'"),
            "limit.messages: expected a whole number, at least 1",
        ),
        (&limit("messages = 5, every = '0s'"), "limit.every: must be from 1s"),
        (&limit("messages = 5, every = 60"), "limit.every: expected a time"),
        ("allowed_to = ['corp.example']", "allowed_to: expected an address"),
        ("allowed_to = '.*@corp.example'", "allowed_to: regular expressions are not read"),
        ("allowed_to = '!*@customer.example'", "allowed_to: `!` does not negate"),
        ("allowed_to = '*@a.example, *@b.example'", "allowed_to: a pattern is one address"),
        ("allowed_from = '*@localhost'", "allowed_from: this is compared with the address"),
        ("from = '@corp.example'", "from: to keep the local part"),
        ("redirect_to = '*@corp.example'", "redirect_to: expected a bare address"),
        ("bcc = ['Archive <a@corp.example>']", "bcc: expected a bare address"),
        ("remove_headers = 'Subject'", "remove_headers: this is read as a part of the message"),
        ("send.tags.app = 'a b'", "send.tags.app: a tag's value"),
    ] {
        let toml = format!("[[rule]]\nname = 'first'\n[[rule]]\n{line}\n");
        std::fs::write(folder.path().join("relay.toml"), toml).unwrap();
        let args = ["convert", "-", "--config", "relay.toml"];
        let said = run(command(BINARY).args(args).current_dir(&folder)).failure().stderr;
        assert_has(&said, &[&format!("relay.toml:4: rule.{complaint}")]);
    }
}

#[test]
fn check_reports_a_rule_that_cannot_match_has_no_action_or_allows_too_much() {
    let shop = user("shop", "secret");
    let site = format!("mail.aliases.'team@corp.example' = ['{ANN}']\n{shop}");
    let bulk = |when| format!("when = {{ {when} }}\npriority = 'bulk'");
    for (keys, complaint) in [
        (bulk("user = 'Shop'"), "rule.when.user: rule 1 cannot match: no [[user]]"),
        (bulk("listener = '*:587'"), "rule.when.listener: rule 1 cannot match: no [[listener]]"),
        (bulk("user = '', client = '10.0.0.0/8'"), "rule.when.client: rule 1 cannot match"),
        (bulk("to = 'team@corp.example'"), "rule.when.to: rule 1 cannot match: this is an alias"),
        (bulk("header.X-App = []"), "rule.when.header.X-App: rule 1 cannot match: the list is"),
        ("name = 'idle'\nwhen.user = 'shop'\nbcc = []".into(), "the rule \"idle\" has no action"),
        ("allowed_to = '*corp.example'".into(), "also allows look-alike domains"),
        ("allowed_from = '*@corp.*'".into(), "also allows look-alike domains"),
        (bulk("header.Subject = '/^Reset/i'"), "is not read as a regular expression"),
        ("remove_headers = '^X-Debug'".into(), "is not read as a regular expression"),
        ("name = 'cafe\u{301}'\npriority = 'bulk'".into(), "ok: 1 rule"),
        (bulk("client = '10.0.0.0/8'"), "ok: 1 rule"),
        (bulk("user = '', client = '127.0.0.9'"), "ok: 1 rule"),
        ("allowed_to = ['*@*.corp.example', 'ann@*']".into(), "ok: 1 rule"),
        ("allowed_to = []".into(), "ok: 1 rule"),
    ] {
        let found = findings(&format!("{site}[[rule]]\n{keys}"));
        assert!(found.len() == 1 && found[0].contains(complaint), "{keys}: {found:?}");
    }
}
