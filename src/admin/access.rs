//! Who may see the page and the metrics.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::{AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::config::Http;

pub enum Denial {
    UnknownHost,
    WrongToken,
    /// A reload has taken the token away, while the address stays bound until a restart.
    Exposed,
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        match self {
            Self::UnknownHost => {
                let text = "This relay does not go by that name. Add it to http.hosts.\n";
                (StatusCode::MISDIRECTED_REQUEST, text).into_response()
            }
            Self::WrongToken => {
                let text =
                    "Give http.token as the password, with any name, or as a bearer token.\n";
                let challenge =
                    [(WWW_AUTHENTICATE, "Basic realm=\"bird-relay\", charset=\"UTF-8\"")];
                (StatusCode::UNAUTHORIZED, challenge, text).into_response()
            }
            Self::Exposed => {
                let text = "This address is not on loopback, so it needs http.token.\n";
                (StatusCode::FORBIDDEN, text).into_response()
            }
        }
    }
}

/// Refuses a Host that is not known, against DNS rebinding.
///
/// Any web site can point its own name at this machine, and then read the page through a browser
/// here. It cannot do that with an IP address. The port is free, for tunnels and proxies.
pub fn check_host(headers: &HeaderMap, settings: &Http) -> Result<(), Denial> {
    let name = |text: &[u8]| {
        let authority = Authority::try_from(text).ok()?;
        Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
    };
    let known = |host: &String| {
        host.parse::<IpAddr>().is_ok()
            || host == "localhost"
            || settings.hosts.iter().any(|known| name(known.as_bytes()).as_ref() == Some(host))
    };
    let host = headers.get(HOST).and_then(|host| name(host.as_bytes()));
    host.filter(known).map(drop).ok_or(Denial::UnknownHost)
}

pub fn check_token(headers: &HeaderMap, settings: &Http, bound: SocketAddr) -> Result<(), Denial> {
    match &settings.token {
        // Hashes compare in constant time.
        Some(token) if offered(headers) == Some(blake3::hash(token.0.as_bytes())) => Ok(()),
        Some(_) => Err(Denial::WrongToken),
        None if bound.ip().to_canonical().is_loopback() => Ok(()),
        None => Err(Denial::Exposed),
    }
}

/// The hash of the bearer token (RFC 6750 2.1) or the password (RFC 7617 2) that the client gave.
fn offered(headers: &HeaderMap) -> Option<blake3::Hash> {
    let field = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, value) = field.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(blake3::hash(value.trim().as_bytes())),
        "basic" => {
            let login = BASE64_STANDARD.decode(value.trim()).ok()?;
            Some(blake3::hash(login.splitn(2, |byte| *byte == b':').nth(1)?))
        }
        _ => None,
    }
}
