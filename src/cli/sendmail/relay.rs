//! Speaks SMTP to the running relay.

use std::error::Error as _;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::SmtpConnection;
use lettre::transport::smtp::extension::ClientId;

use super::failure::{ExitStatus, Failure, complain};
use super::flags::Flags;

/// RFC 5321 4.5.3.2.6.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);

fn unreachable(address: &str, error: impl std::fmt::Display) -> Failure {
    ExitStatus::TempFail.because(format!("the relay at {address} cannot be reached: {error}"))
}

pub fn connect(address: &str) -> Result<SmtpConnection, Failure> {
    let hello = ClientId::Domain("localhost".into());
    SmtpConnection::connect(address, Some(TIMEOUT), &hello, None, None)
        .map_err(|error| unreachable(address, error))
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
    mut smtp: SmtpConnection,
    sender: &str,
    recipients: &[String],
    data: &[u8],
    flags: &Flags,
) -> Result<(), Failure> {
    let mut kept = false;
    let mut waiting = recipients;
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
    let cause = describe(&error);
    let is_going = ["shutting down", "the spool has failed"].iter().any(|it| cause.contains(it));
    Failure { is_relay_gone: code(&error).is_none() || is_going, status, cause }
}
