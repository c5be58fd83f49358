//! Parses one command line.

use super::reply::Reply;
use super::{code, path};
use crate::mail::{ReportWish, address};

/// Has no `Debug`, since `Auth` holds a password.
#[derive(PartialEq, Eq)]
pub enum Command<'a> {
    /// The client's name is not kept: devices give none, or nonsense, and nothing rests on it.
    Helo,
    Ehlo,
    /// `from` is empty for the null sender, and `size` is 0 if none was declared.
    Mail {
        from: &'a str,
        size: u64,
    },
    Rcpt {
        to: &'a str,
        report: ReportWish,
    },
    Data,
    Rset,
    Noop,
    Vrfy,
    Help,
    Quit,
    StartTls,
    Auth {
        mechanism: &'a [u8],
        initial_response: Option<&'a [u8]>,
    },
    /// A line of an HTTP request. A web page can make a browser post commands to a local port.
    Http,
    /// A PROXY protocol header where none was expected.
    Proxy,
}

impl<'a> Command<'a> {
    /// Parses `line`, with or without its line end, or gives the reply that refuses it.
    pub fn parse(line: &'a [u8]) -> Result<Self, Reply> {
        let (verb, argument) = first_word(line);
        Ok(match upper_case(verb, &mut [0; 8]) {
            b"HELO" => Self::Helo,
            b"EHLO" => Self::Ehlo,
            b"MAIL" => mail(argument)?,
            b"RCPT" => rcpt(argument)?,
            b"DATA" if argument.is_empty() => Self::Data,
            b"STARTTLS" if argument.is_empty() => Self::StartTls,
            b"DATA" | b"STARTTLS" => {
                return Err(code::BAD_ARGUMENT.reply("this command takes no argument"));
            }
            b"RSET" => Self::Rset,
            b"NOOP" => Self::Noop,
            b"VRFY" => Self::Vrfy,
            b"HELP" => Self::Help,
            b"QUIT" => Self::Quit,
            b"AUTH" if argument.is_empty() => {
                return Err(code::BAD_ARGUMENT.reply("expected AUTH PLAIN or AUTH LOGIN"));
            }
            b"AUTH" => {
                let (mechanism, rest) = first_word(argument);
                Self::Auth { mechanism, initial_response: (!rest.is_empty()).then_some(rest) }
            }
            b"GET" | b"HEAD" | b"POST" | b"PUT" | b"OPTIONS" | b"CONNECT" | b"HOST:" => Self::Http,
            // Version 2 begins with two empty lines, and then one with a NUL.
            b"PROXY" | b"\0" => Self::Proxy,
            b"EXPN" | b"ETRN" | b"TURN" | b"BDAT" => {
                return Err(code::NOT_IMPLEMENTED.reply("command not implemented"));
            }
            _ => return Err(code::UNKNOWN_COMMAND.reply("command not recognised")),
        })
    }
}

fn mail(argument: &[u8]) -> Result<Command<'_>, Reply> {
    let argument = after_keyword(argument, b"FROM")
        .ok_or_else(|| code::BAD_ARGUMENT.reply("expected MAIL FROM:<address>"))?;
    let (from, rest) = path::split(argument).map_err(|cause| code::BAD_SENDER.reply(cause))?;
    let mut size = 0;
    for (name, value) in parameters(rest) {
        match upper_case(name, &mut [0; 8]) {
            b"SIZE" => {
                size = number(value)
                    .ok_or_else(|| code::BAD_ARGUMENT.reply("SIZE takes a number of bytes"))?;
            }
            b"BODY" if matches!(upper_case(value, &mut [0; 8]), b"7BIT" | b"8BITMIME") => {}
            b"BODY" => return Err(code::BAD_ARGUMENT.reply("BODY takes 7BIT or 8BITMIME")),
            // JavaMail and PHPMailer can send DSN parameters although DSN is not offered.
            b"SMTPUTF8" | b"AUTH" | b"RET" | b"ENVID" => {}
            _ => return Err(unknown_parameter(name)),
        }
    }
    Ok(Command::Mail { from, size })
}

fn rcpt(argument: &[u8]) -> Result<Command<'_>, Reply> {
    let argument = after_keyword(argument, b"TO")
        .ok_or_else(|| code::BAD_ARGUMENT.reply("expected RCPT TO:<address>"))?;
    let (to, rest) = path::split(argument).map_err(|cause| code::BAD_RECIPIENT.reply(cause))?;
    if to.is_empty() {
        return Err(code::BAD_RECIPIENT.reply("the address is empty"));
    }
    let mut report = ReportWish::default();
    for (name, value) in parameters(rest) {
        match upper_case(name, &mut [0; 8]) {
            b"NOTIFY" => report.never = declines_failure_reports(value),
            b"ORCPT" => report.known_as = original_recipient(value, to),
            _ => return Err(unknown_parameter(name)),
        }
    }
    Ok(Command::Rcpt { to, report })
}

/// RFC 3461, section 4.1. A value that cannot be read asks for nothing special.
pub fn declines_failure_reports(notify: &[u8]) -> bool {
    let has = |word: &str| {
        notify.split(|byte| *byte == b',').any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    !has("FAILURE") && ["NEVER", "SUCCESS", "DELAY"].into_iter().any(has)
}

/// RFC 3461, section 4.2. `None` unless it is an address, and another than `to`.
fn original_recipient(orcpt: &[u8], to: &str) -> Option<String> {
    // A plus that was not encoded would be decoded all the same, and give somebody else's address.
    let is_hex = |digits: &[u8]| digits.iter().all(|it| matches!(it, b'0'..=b'9' | b'A'..=b'F'));
    let is_xtext =
        orcpt.split(|byte| *byte == b'+').skip(1).all(|it| it.get(..2).is_some_and(is_hex));
    if !is_xtext
        || orcpt
            .split(|byte| *byte == b';')
            .nth(1)
            .is_some_and(|it| it.eq_ignore_ascii_case(to.as_bytes()))
    {
        return None;
    }
    let line = [b"RCPT TO:<a@example.com> ORCPT=", orcpt, b"\r\n"].concat();
    let smtp_proto::Request::Rcpt { to } = smtp_proto::Request::parse(&mut line.iter()).ok()?
    else {
        return None;
    };
    address::usable(&to.orcpt?)
}

fn unknown_parameter(name: &[u8]) -> Reply {
    code::UNKNOWN_PARAMETER.reply(format!("unknown parameter {}", String::from_utf8_lossy(name)))
}

fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii();
    let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}

/// Empty for a word that is longer than any keyword.
fn upper_case<'b>(word: &[u8], buffer: &'b mut [u8; 8]) -> &'b [u8] {
    let Some(copy) = buffer.get_mut(..word.len()) else { return &[] };
    copy.copy_from_slice(word);
    copy.make_ascii_uppercase();
    copy
}

fn after_keyword<'a>(argument: &'a [u8], keyword: &[u8]) -> Option<&'a [u8]> {
    let (word, rest) = argument.split_at_checked(keyword.len())?;
    rest.trim_ascii_start().strip_prefix(b":").filter(|_| word.eq_ignore_ascii_case(keyword))
}

fn parameters(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(|word| {
        memchr::memchr(b'=', word).map_or((word, &[][..]), |at| (&word[..at], &word[at + 1..]))
    })
}

/// RFC 1870 allows 20 digits, which may not fit; such a size is too large all the same.
fn number(digits: &[u8]) -> Option<u64> {
    let text = std::str::from_utf8(digits).ok()?;
    (!text.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| text.parse().unwrap_or(u64::MAX))
}
