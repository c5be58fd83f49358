//! Who gets a message, and whom it is from.

use bird_relay::convert::{MailRules, is_address, resolve_recipient};
use serde_json::json;

use crate::submission::{Submission, mail, raw};

pub fn user(name: &str) -> String {
    let hash = "$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHRzYWx0c2FsdA$\
        AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    format!("[[user]]\nname = '{name}'\npassword_hash = '{hash}'\n")
}

fn addressed(fields: &str) -> Submission {
    raw(format!("From: app@example.com\r\n{fields}\r\n\r\nHi"))
}

fn written_by(fields: &str) -> Submission {
    raw(format!("To: alice@example.org\r\n{fields}\r\n\r\nHi"))
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}@example.org")).collect()
}

#[test]
fn the_envelope_decides_and_the_header_sorts() {
    let fields = "To: absent@example.org, Team: Ann <ANN@Example.org>;\r\nCc: ann@example.org\r\n\
        Cc: bob@example.org (Bob)\r\nBcc: Secret <eve@example.org>";
    let envelope = ["eve@example.org", "bob@example.org", "ann@example.org", "Ann@EXAMPLE.org"];
    let sent = addressed(fields).to(&envelope).sent();
    assert_eq!(sent.requests.len(), 1);
    assert_eq!(sent["to"], json!([{"email": "ann@example.org", "name": "Ann"}]));
    assert_eq!(sent["cc"], json!([{"email": "bob@example.org", "name": "Bob"}]));
    assert_eq!(sent["bcc"], json!([{"email": "eve@example.org"}]));
    sent.notes("not in the envelope (1)");
}

#[test]
fn a_cc_is_promoted_but_blind_recipients_go_alone() {
    let envelope = ["a@example.org", "b@example.org", "c@example.org"];
    let sent = addressed("Cc: b@example.org, a@example.org").to(&envelope).sent();
    assert_eq!(sent.recipients(), ["to:b@example.org cc:a@example.org bcc:c@example.org"]);
    let sent = addressed("To: undisclosed-recipients:;").to(&envelope).sent();
    assert_eq!(sent.recipients(), envelope.map(|address| format!("to:{address}")));
}

#[test]
fn a_thousand_recipients_are_split_with_nobody_twice_and_nobody_exposed() {
    for (to, cc, requests) in
        [(1_000, 0, 20), (10, 10, 20), (0, 120, 20), (1, 0, 951), (0, 0, 1_000)]
    {
        let [to, cc, blind] =
            [numbered("to", to), numbered("cc", cc), numbered("blind", 1_000 - to - cc)];
        let fields = format!("To: {}\r\nCc: {}", to.join(",\r\n "), cc.join(", "));
        let sent = addressed(&fields).to(&blind).to(&cc).to(&to).sent();
        let recipients = sent.recipients();
        assert_eq!(recipients.len(), requests);
        assert_eq!(recipients.join(" ").split(' ').count(), 1_000);
        for request in recipients.iter().filter(|request| request.contains(' ')) {
            assert!(request.split(' ').all(|one| one.starts_with("bcc:") == one.contains("blind")));
        }
    }
}

#[test]
fn more_than_a_thousand_after_aliases_are_refused() {
    let config = format!("mail.aliases.all = {:?}", numbered("member", 1_000));
    let to_all = mail("\r\nHi").config(&config).to(&["all"]);
    assert_eq!(to_all.sent().requests.len(), 1_000);
    to_all.to(&["one-more@example.org"]).is_refused("554 5.5.3", "1000 recipients");
}

#[test]
fn spellings_of_one_address_are_one_recipient() {
    let fields = "To: Zoë <zoe@BÜCHER.example>, \"ann\"@example.org, \"a b\"@example.org";
    let envelope = [
        "zoe@xn--bcher-kva.example",
        "zoe@bücher.example",
        "ann@example.org.",
        "\"a b\"@example.org",
    ];
    let sent = addressed(fields).to(&envelope).sent();
    let expected = json!([
        {"email": "zoe@xn--bcher-kva.example", "name": "Zoë"},
        {"email": "ann@example.org"},
        {"email": "\"a b\"@example.org"},
    ]);
    assert_eq!((&sent["to"], sent["bcc"].is_null()), (&expected, true));
}

#[test]
fn what_counts_as_an_address() {
    for address in ["a@b.co", "o'neil+x=y@example.org", "zoë@bücher.example", "\"a@b\"@example.org"]
    {
        assert!(is_address(address), "{address}");
    }
    let long = format!("{}@example.org", "a".repeat(250));
    for address in [
        "",
        "root",
        "root@container",
        "root@localhost.localdomain",
        "@example.org",
        "a@",
        "a b@example.org",
        "a..b@example.org",
        "a@b@example.org",
        "a@example..org",
        "a@[192.0.2.1]",
        "a@192.0.2.1",
        "<a@example.org>",
        "a@example.org\n",
        "\"a\rb\"@example.org",
        &long,
    ] {
        assert!(!is_address(address), "{address}");
    }
}

fn table(text: &str) -> MailRules {
    toml::from_str(text).unwrap()
}

#[test]
fn aliases_and_the_default_domain() {
    let rules = table(
        "default_domain = 'example.com'\n[aliases]\nRoot = ['ops', 'ann@example.org']\n\
         ops = ['bob', 'ANN@example.org']\n'dan@example.com' = ['dan@example.com', 'eve']",
    );
    assert_eq!(rules.validate(), Ok(()));
    let resolved = |address| resolve_recipient(address, &rules).map(|all| all.join(" "));
    for root in ["root", "ROOT@container", "root@localhost.localdomain"] {
        assert_eq!(resolved(root).unwrap(), "bob@example.com ANN@example.org");
    }
    assert_eq!(resolved("root@example.net").unwrap(), "root@example.net");
    assert_eq!(resolved("dan@localhost").unwrap(), "dan@example.com eve@example.com");
    for unusable in ["ann@gmail", "a b", ""] {
        assert_eq!(resolved(unusable).unwrap_err().code, 553);
    }
}

#[test]
fn an_alias_in_the_header_alone_exposes_no_blind_member() {
    let config = "mail.aliases.team = ['ann@example.org', 'bob@example.org']";
    let to_team = addressed("To: team, cat@example.org").config(config);
    assert_eq!(
        to_team.clone().to(&["team"]).sent().recipients(),
        ["to:ann@example.org to:bob@example.org"]
    );
    let sent = to_team.to(&["cat@example.org", "ann@example.org"]).sent();
    assert_eq!(sent.recipients(), ["to:cat@example.org bcc:ann@example.org"]);
}

#[test]
fn an_alias_loop_ends() {
    let rules = table("default_domain = 'example.com'\naliases = { a = ['b'], b = ['a'] }");
    assert_eq!(resolve_recipient("a", &rules).unwrap_err().status, "5.4.6");
}

#[test]
fn rules_that_cannot_work_are_named() {
    for (text, key) in [
        ("default_from = 'root'", "default_from"),
        ("default_domain = '@example.com'", "default_domain"),
        ("sender_rule = [{ match = '*', from = 'a@b' }]", "sender_rule[0].from"),
        ("aliases.root = []", "aliases.root"),
        ("aliases.root = ['ops']", "aliases.root"),
        ("aliases.'root@*' = ['a@example.org']", "aliases.root@*"),
        ("aliases = { A = ['a@example.org'], a = ['b@example.org'] }", "aliases.a"),
        ("aliases = { a = ['b', 'x@example.org'], b = ['a'] }", "aliases.a"),
    ] {
        assert_eq!(table(text).validate().unwrap_err().0, key, "{text}");
    }
}

const RULES: &str = "[mail]\ndefault_from = 'Relay <relay@example.com>'\n\
    [[mail.sender_rule]]\nmatch = 'root@*'\nfrom = 'cron@example.com'\n\
    [[mail.sender_rule]]\nmatch = '*@*.lan.example'\nfrom = 'devices@example.com'\n";

#[test]
fn a_rule_rewrites_the_sender_and_keeps_a_usable_original() {
    let sent = written_by("From: Cron <ROOT@container>").config(RULES).sent();
    assert_eq!(sent["from"], json!({"email": "cron@example.com", "name": "Cron"}));
    assert!(sent["reply_to"].is_null());

    let sent = written_by("From: NAS <nas@a.lan.example>").config(RULES).sent();
    assert_eq!(sent["from"]["email"], "devices@example.com");
    assert_eq!(sent["reply_to"], json!([{"email": "nas@a.lan.example", "name": "NAS"}]));

    let sent = written_by("From: nas@a.lan.example\r\nReply-To: it@example.com, root")
        .config(RULES)
        .sent();
    assert_eq!(sent["reply_to"], json!([{"email": "it@example.com"}]));
    sent.notes("unusable Reply-To \"root\"");
}

#[test]
fn the_sender_is_the_header_else_the_envelope_else_the_default() {
    for (field, envelope, from) in [
        ("From: a@example.com", "", json!({"email": "a@example.com"})),
        ("From: a@example.com, b@example.com", "c@example.com", json!({"email": "a@example.com"})),
        (
            "From: Doe, Ann <a@example.com>",
            "",
            json!({"email": "a@example.com", "name": "Doe, Ann"}),
        ),
        (
            "From: =?utf-8?q?Zo=C3=AB_<a@example.com>?=",
            "",
            json!({"email": "a@example.com", "name": "Zoë"}),
        ),
        (
            "From: Backup Job",
            "b@example.com",
            json!({"email": "b@example.com", "name": "Backup Job"}),
        ),
        ("From: <>", "root@box", json!({"email": "cron@example.com"})),
        ("From: MAILER-DAEMON", "", json!({"email": "relay@example.com", "name": "Relay"})),
        ("Subject: No From", "", json!({"email": "relay@example.com", "name": "Relay"})),
    ] {
        assert_eq!(
            written_by(field).sender(envelope).config(RULES).sent()["from"],
            from,
            "{field}"
        );
    }
    written_by("Subject: No From").sender("").is_refused("550 5.1.7", "names no sender");
}

#[test]
fn a_user_is_held_to_the_from_that_bird_will_use() {
    let config =
        format!("{RULES}{}allowed_from = ['*@shop.example.com', 'cron@example.com']", user("shop"));
    let as_shop = |field| {
        written_by(field).sender("a@shop.example.com").config(&config).option("user", "shop")
    };
    assert_eq!(as_shop("From: B@Shop.example.com").sent()["from"]["email"], "B@Shop.example.com");
    assert_eq!(as_shop("From: root@box").sent()["from"]["email"], "cron@example.com");
    let sent = as_shop("From: a@shop.example.com\r\nFrom: boss@example.com").sent();
    assert_eq!(sent["from"]["email"], "a@shop.example.com");
    for field in [
        "From: boss@example.com",
        "From: \"a@shop.example.com\" <boss@example.com>",
        "From: a@shop.example.com.example.net",
        "From: boss@example.com\r\nFrom: a@shop.example.com",
    ] {
        as_shop(field).is_refused("550 5.7.1", "may not send from");
    }
}

#[test]
fn a_star_in_a_rules_sender_keeps_the_local_part() {
    let config = "[[mail.sender_rule]]\nmatch = '*@nas'\nfrom = 'NAS <nas-*@example.com>'\n\
        [[mail.sender_rule]]\nmatch = '*'\nfrom = '*@example.com'\n\
        [[mail.sender_rule]]\nmatch = '*'\nfrom = 'other@example.com'";
    for (field, from) in [
        ("From: backup@nas", json!({"email": "nas-backup@example.com", "name": "NAS"})),
        ("From: Ann <Ann.Lee@example.net>", json!({"email": "Ann.Lee@example.com", "name": "Ann"})),
        ("From: root", json!({"email": "root@example.com"})),
        ("Subject: No From", json!({"email": "other@example.com"})),
    ] {
        assert_eq!(written_by(field).sender("").config(config).sent()["from"], from, "{field}");
    }
}
