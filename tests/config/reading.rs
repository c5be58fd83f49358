//! Files as editors save them, and the paths in them.

use std::path::Path;

use bird_relay::config::Config;

use crate::support::repository;
use crate::{HASH, load, values};

fn example() -> String {
    std::fs::read_to_string(repository("config/bird-relay.toml")).unwrap()
}

#[test]
fn the_example_and_an_empty_file_give_the_defaults_however_they_are_saved() {
    let defaults = format!("{:#?}", Config::default());
    let windows = format!("\u{feff}{}", example().replace('\n', "\r\n"));
    let utf_16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [&b""[..], example().as_bytes(), windows.as_bytes(), &utf_16] {
        assert_eq!(values(saved), defaults);
    }
}

#[test]
fn all_that_the_example_has_commented_out_is_valid() {
    let enabled: String = (example().replace("$argon2id$...", HASH).split_inclusive('\n'))
        .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line))
        .collect();
    let config = load(enabled).unwrap();
    assert_eq!((config.listener.len(), config.user.len()), (3, 1));
}

#[test]
fn paths_start_at_the_files_folder_except_the_default_spool() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("relay.toml");
    let load = |toml| {
        std::fs::write(&path, toml).unwrap();
        Config::load(Some(&path)).unwrap()
    };
    let config = load(
        "api.key_file = 'key'\nspool.path = 'spool'\n\
         [[listener]]\ncertificate = 'tls/chain.pem'\nprivate_key = '/etc/key.pem'",
    );
    assert_eq!(config.api.key_file, Some(folder.path().join("key")));
    assert_eq!(config.spool.path, folder.path().join("spool"));
    assert_eq!(config.listener[0].certificate, Some(folder.path().join("tls/chain.pem")));
    assert_eq!(config.listener[0].private_key.as_deref(), Some(Path::new("/etc/key.pem")));
    assert_eq!(load("[spool]\nhistory = 1").spool.path, Path::new("spool"));
}

#[test]
fn a_named_file_must_exist() {
    let folder = tempfile::tempdir().unwrap();
    let error = Config::load(Some(&folder.path().join("absent.toml"))).unwrap_err();
    assert!(format!("{error:#}").contains("absent.toml: No such file"), "{error:#}");
    assert!(error.downcast_ref::<std::io::Error>().is_some());
}

#[test]
fn values_that_only_resemble_a_mistake_are_taken() {
    let tokens = ["$ecret", "pa$$WORD", "x$ABC9", "/9j+Qk==", "a{b}$", "100%SURE%"];
    let tokens = tokens.map(|token| format!("http.token = '{token}'"));
    let patterns = [
        "",
        "root",
        "ann.lee",
        "Backup Job",
        "root@(none)",
        "*@[10.0.0.1]",
        "ann.*@*",
        "*.lan",
        "PC$",
    ];
    let rules =
        patterns.map(|it| format!("[[mail.sender_rule]]\nmatch = '{it}'\nfrom = 'a@example.com'"));
    let others = [
        "mail.aliases.ann = ['/G=Ann/S=Lee/@example.com', '\"Lee, Ann\"@example.com']".to_owned(),
        "cluster = { redis_url = 'redis://:a$b@host', prefix = '{bird}' }".to_owned(),
        format!("[[user]]\nname = 'PC$'\npassword_hash = '{HASH}'\nallowed_from = ['*', '*.com']"),
    ];
    for toml in tokens.iter().chain(&rules).chain(&others) {
        assert_eq!(load(toml).err(), None, "{toml}");
    }
}

#[test]
fn an_ipv4_network_may_be_spelled_as_ipv6() {
    let trusting = |network| values(format!("[[listener]]\ntrusted_networks = ['{network}']"));
    assert_eq!(trusting("::ffff:10.1.0.0/112"), trusting("10.1.0.0/16"));
}
