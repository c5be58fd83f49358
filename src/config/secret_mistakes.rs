//! Finds the mistakes in the token, the Redis URL and the password hashes.

use std::path::PathBuf;

use argon2::{Algorithm, Params, PasswordHash, Version};
use redis::IntoConnectionInfo;

use super::findings::{Findings, NOT_A_WORD, is_word};
use super::listener::User;
use super::mistake::Mistake;
use super::root::Config;

/// In KiB. Each login that is being checked takes this much.
const MAX_HASH_MEMORY: u32 = 256 * 1024;

/// In other programs, a value that starts like this says where to read the secret. Here it would
/// be the secret itself.
const SECRET_SOURCES: [&str; 5] = ["env:", "file:", "/etc/", "/run/", "/var/"];

/// Each secret is given once: in its own key, or in the file that the same key with `_file` names.
pub(super) fn in_sources(Config { http, cluster, user, .. }: &Config, found: &mut Findings) {
    let mut check = |key: String, is_given: bool, file: &Option<PathBuf>, is_needed: bool| {
        let name = key.rsplit('.').next().unwrap_or_default();
        found.path(format_args!("{key}_file"), file.as_deref());
        match (is_given, file.is_some()) {
            (true, true) => found.add(&key, format_args!("set {name} or {name}_file, not both")),
            (false, false) if is_needed => {
                let table = key.rsplit_once('.').map_or("", |(table, _)| table);
                found.add(table, format_args!("missing key `{name}`, or `{name}_file`"));
            }
            _ => {}
        }
    };
    check("http.token".into(), http.token.is_some(), &http.token_file, false);
    if let Some(it) = cluster {
        check("cluster.redis_url".into(), !it.redis_url.0.is_empty(), &it.redis_url_file, true);
    }
    for (index, User { password_hash, password_hash_file, .. }) in user.iter().enumerate() {
        let key = format!("user[{index}].password_hash");
        check(key, !password_hash.0.is_empty(), password_hash_file, true);
    }
}

/// The mistakes in the secrets that are known so far.
pub(super) fn in_values(Config { http, cluster, user, .. }: &Config) -> Vec<Mistake> {
    let mut found = Findings::default();
    match &http.token {
        Some(token) if SECRET_SOURCES.iter().any(|start| token.0.starts_with(start)) => {
            let cure = "write the token itself, or name its file in token_file";
            found.add("http.token", format_args!("this text would be the password; {cure}"));
        }
        Some(token) => found.require(is_word(&token.0), "http.token", NOT_A_WORD),
        None => {}
    }
    if let Some(url) = cluster.as_ref().map(|it| &it.redis_url.0).filter(|url| !url.is_empty()) {
        found.require(
            url.as_str().into_connection_info().is_ok(),
            "cluster.redis_url",
            r#"expected a URL such as "redis://:PASSWORD@host:6379/0", or "rediss://..." for TLS"#,
        );
    }
    for (index, user) in user.iter().enumerate().filter(|(_, it)| !it.password_hash.0.is_empty()) {
        let key = format!("user[{index}].password_hash");
        match hash_parameters(&user.password_hash.0).map(|params| params.m_cost()) {
            Some(cost) => {
                found.require(cost <= MAX_HASH_MEMORY, key, "takes over 256 MiB to check")
            }
            None => found.add(key, "not an argon2 hash; make one with `bird-relay hash-password`"),
        }
    }
    found.0
}

fn hash_parameters(text: &str) -> Option<Params> {
    let hash = PasswordHash::new(text).ok().filter(|hash| hash.hash.is_some())?;
    Algorithm::try_from(hash.algorithm.as_str()).ok()?;
    hash.version.map(Version::try_from).transpose().ok()?;
    Params::try_from(&hash).ok()
}
