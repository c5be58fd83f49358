//! Checks a request's API key.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

use super::problem::Problem;
use super::settings::Settings;

pub fn authorise(settings: &Settings, headers: &HeaderMap) -> Result<(), Problem> {
    let key = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .and_then(|(scheme, key)| scheme.eq_ignore_ascii_case("Bearer").then_some(key));
    let known = |key: &str| settings.key.as_ref().map_or_else(|| well_formed(key), |k| k == key);
    if !key.is_some_and(known) {
        return Err(Problem::of_status(401));
    }
    settings.revoked.map_or(Ok(()), |status| Err(Problem::of_status(status)))
}

/// `bk_{region}_...` or `bm_{region}_...`, where a region is two letters and digits.
fn well_formed(key: &str) -> bool {
    let mut parts = key.splitn(3, '_');
    let (Some("bk" | "bm"), Some(region), Some(secret)) =
        (parts.next(), parts.next(), parts.next())
    else {
        return false;
    };
    let digits = region.trim_start_matches(|c: char| c.is_ascii_lowercase());
    region.len() - digits.len() == 2
        && !digits.is_empty()
        && digits.bytes().all(|b| b.is_ascii_digit())
        && !secret.is_empty()
}
