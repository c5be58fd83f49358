//! Logs go to standard error, as text or JSON.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{self, LogFormat, LogLevel};
use crate::process::streams;

const HIDDEN: &str = "[hidden]";

/// A field whose value is addresses, in text or in JSON, or else an address in any other text, such as a
/// remote server's reason. A Message-ID looks like one too, and is matched so that it can stay. Within a
/// value every quote has a backslash, so no text can pass for a field.
static ADDRESSES: LazyLock<Regex> = LazyLock::new(|| {
    let (value, colours) = (r#""(?:[^"\\]|\\.)*""#, r"(?:\x1b\[[0-9;]*m)*");
    let name = |names| format!(r#"(?:[ ,{{]{colours}"?(?:{names})(?:":|{colours}={colours}))"#);
    let (id, field) = (name("message_id"), name("to|from|mail_from"));
    let address = r#"(?:\\"[^"\\]*\\"|[^\s"<>(),;:=\\\x1b]+(?:=[^\s"<>(),;:=\\\x1b]+)*)@[^\s"<>(),;:\\\x1b]+"#;
    Regex::new(&format!("({id}{value})|({field}){value}|{address}")).expect("a fixed pattern")
});

fn without_addresses(line: &str) -> Cow<'_, str> {
    ADDRESSES.replace_all(line, |found: &Captures| match (found.get(1), found.get(2)) {
        (Some(message_id), _) => message_id.as_str().to_owned(),
        (_, Some(name)) => format!("{}\"{HIDDEN}\"", name.as_str()),
        _ => HIDDEN.into(),
    })
}

/// The formatter writes each event in one call.
#[derive(Clone, Copy)]
struct Log {
    shows_addresses: bool,
}

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.shows_addresses {
            true => streams::STDERR.print(line),
            false => {
                streams::STDERR.print(without_addresses(&String::from_utf8_lossy(line)).as_bytes())
            }
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(config::Log { format, level, addresses }: config::Log) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Only our own events: a library's might quote a request.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || Log { shows_addresses: addresses })
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(filter),
    );
    // A panic's message may quote the text that was being worked on.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(location = panic.location().map(tracing::field::display), "panic");
    }));
}
