//! Finds the running relay and speaks SMTP to it.

use std::error::Error as _;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::extension::ClientId;

use super::failure::{ExitStatus, Failure, complain};
use super::flags::Flags;
use crate::cli::{lenient, permission};
use crate::config::{Auth, Config, Listener, Tls};

const ADDRESS_VARIABLE: &str = "BIRD_RELAY_SMTP";
/// RFC 5321 4.5.3.2.6.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The relay's `HOST:PORT`.
pub fn address(config: Option<&Path>) -> Result<String, Failure> {
    match std::env::var(ADDRESS_VARIABLE) {
        Ok(address) if !address.is_empty() => Ok(address),
        _ => configured(Config::load(config), config).map(|address| address.to_string()),
    }
}

fn configured(loaded: anyhow::Result<Config>, file: Option<&Path>) -> Result<SocketAddr, Failure> {
    let config = match loaded {
        Ok(config) => config,
        Err(error) if permission::is_denied(&error) => Config::default(),
        Err(error) => return address_despite_bad_config(&error, file),
    };
    config.listener.iter().find_map(local_address).ok_or_else(|| {
        ExitStatus::Config.because(format!(
            "no listener takes local mail without TLS, a login or a PROXY header; add one on \
             127.0.0.1, or set {ADDRESS_VARIABLE}"
        ))
    })
}

/// Looks for a listener in a file that has mistakes. The relay keeps running after a bad edit,
/// and nothing would retry the mail if this gave up.
fn address_despite_bad_config(
    mistake: &anyhow::Error,
    file: Option<&Path>,
) -> Result<SocketAddr, Failure> {
    complain(format_args!("{mistake:#}"));
    let address =
        lenient::open_listeners(file).iter().find_map(local_address).ok_or_else(|| {
            let advice = format!("correct the file, or set {ADDRESS_VARIABLE}");
            ExitStatus::Config
                .because(format!("no listener for local mail can be made out; {advice}"))
        })?;
    complain(format_args!("trying the listener on {address} all the same"));
    Ok(address)
}

/// Where `listener` takes mail from this machine with nothing more asked.
fn local_address(listener: &Listener) -> Option<SocketAddr> {
    let mut address = listener.address;
    if address.ip().is_unspecified() {
        // `[::]` takes IPv4 too, which may be the only loopback address that is trusted.
        let v6 = Ipv6Addr::LOCALHOST.into();
        let trusts_v6 = listener.trusted_networks.iter().any(|network| network.contains(&v6));
        address.set_ip(if address.is_ipv6() && trusts_v6 {
            v6
        } else {
            Ipv4Addr::LOCALHOST.into()
        });
    }
    let is_in = |networks: &[ipnet::IpNet]| networks.iter().any(|net| net.contains(&address.ip()));
    (address.port() != 0
        && matches!(listener.tls_mode(), Tls::None | Tls::Starttls)
        && listener.auth != Auth::Required
        && is_in(&listener.trusted_networks)
        && !is_in(&listener.proxy_from))
    .then_some(address)
}

fn unreachable(address: &str, error: impl std::fmt::Display) -> Failure {
    ExitStatus::TempFail.because(format!("the relay at {address} cannot be reached: {error}"))
}

/// `-bs`, as Symfony and Laravel use it: joins standard input and output to the relay.
pub fn pipe_through(address: &str) -> Result<(), Failure> {
    let mut replies = TcpStream::connect(address).map_err(|error| unreachable(address, error))?;
    let mut commands = replies.try_clone().map_err(|error| ExitStatus::IoError.because(error))?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut commands);
        let _ = commands.shutdown(Shutdown::Write);
    });
    io::copy(&mut replies, &mut io::stdout()).map(drop).map_err(|e| ExitStatus::IoError.because(e))
}

/// Succeeds if the relay has the message for every recipient that it did not refuse for good.
pub fn submit(
    address: &str,
    sender: &str,
    mut recipients: Vec<String>,
    data: &[u8],
    flags: &Flags,
) -> Result<(), Failure> {
    let mut seen = std::collections::HashSet::new();
    recipients.retain(|recipient| seen.insert(recipient.to_lowercase()));
    let hello = ClientId::Domain("localhost".into());
    let mut smtp = SmtpConnection::connect(address, Some(TIMEOUT), &hello, None, None)
        .map_err(|error| unreachable(address, error))?;
    let mut kept = false;
    let mut waiting = &recipients[..];
    while !waiting.is_empty() {
        let mail = format!("MAIL FROM:<{sender}> SIZE={} BODY=8BITMIME SMTPUTF8\r\n", data.len());
        smtp.command(mail).map_err(failure)?;
        if !name_recipients(&mut smtp, &mut waiting, &flags.rcpt_parameters())? {
            break;
        }
        smtp.command("DATA\r\n").map_err(failure)?;
        let reply = match smtp.message(data) {
            Ok(reply) => format!("{} {}", reply.code(), reply.first_line().unwrap_or_default()),
            Err(error) if is_held(&error) => describe(&error),
            Err(error) => return Err(failure(error)),
        };
        if flags.verbose {
            complain(reply);
        }
        kept = true;
    }
    let _ = smtp.quit();
    if kept { Ok(()) } else { Err(ExitStatus::NoUser.because("no recipient was accepted")) }
}

/// Names as many of `waiting` as one message may have. False if all were refused.
fn name_recipients(
    smtp: &mut SmtpConnection,
    waiting: &mut &[String],
    parameters: &str,
) -> Result<bool, Failure> {
    let mut accepted = false;
    while let Some((recipient, rest)) = waiting.split_first() {
        match smtp.command(format!("RCPT TO:<{recipient}>{parameters}\r\n")) {
            Ok(_) => accepted = true,
            Err(error) if accepted && code(&error) == Some(452) => break,
            Err(error) if error.is_permanent() || error.is_client() => {
                complain(format!("not sent to {recipient}: {}", describe(&error)));
            }
            Err(error) => return Err(failure(error)),
        }
        *waiting = rest;
    }
    Ok(accepted)
}

fn code(error: &Error) -> Option<u16> {
    error.status().map(u16::from)
}

/// The reply, if the error is one.
fn describe(error: &Error) -> String {
    match (code(error), error.source()) {
        (Some(code), Some(text)) => format!("{code} {text}"),
        _ => error.to_string(),
    }
}

/// Under `hold`, a 452 may say that the relay will send the message all the same.
fn is_held(error: &Error) -> bool {
    code(error) == Some(452) && describe(error).contains("; kept as ")
}

fn failure(error: Error) -> Failure {
    let status = match code(&error) {
        Some(530) => ExitStatus::NoPermission,
        Some(501 | 552 | 553 | 555) => ExitStatus::DataError,
        Some(500..) => ExitStatus::Unavailable,
        _ => ExitStatus::TempFail,
    };
    status.because(describe(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_cannot_read_the_config_gets_the_default_listener() {
        let unreadable =
            |kind| Err(anyhow::Error::from(io::Error::from(kind)).context("cannot read"));
        let address = configured(unreadable(io::ErrorKind::PermissionDenied), None).unwrap();
        assert_eq!(address.to_string(), "127.0.0.1:2525");
        assert!(configured(unreadable(io::ErrorKind::NotFound), Some(Path::new(""))).is_err());
    }
}
