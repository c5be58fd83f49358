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
