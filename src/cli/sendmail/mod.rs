//! `bird-relay sendmail`: hands a message from standard input to the running relay, over SMTP.
//! While the relay is down, it leaves the message in a pickup folder.

mod destination;
mod failure;
mod flags;
mod input;
mod relay;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use self::destination::Destination;
pub use self::failure::EXIT_STATUSES;
use self::failure::{ExitStatus, Failure, complain};
pub use self::flags::Flags;
use crate::cli::global::Global;
use crate::convert::{LocalMessage, addresses_in};
use crate::mail::{Envelope, ReportWish};
use crate::pickup::{self, MailFile};

const KEY_HEADER: &str = "X-Bird-Idempotency-Key";

/// The words are parsed apart, since a mistake in them has an exit status of its own.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// -t, -i, -f ADDRESS, -F NAME and the other flags of sendmail(1), then the recipients
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGUMENT")]
    words: Vec<OsString>,
}

pub fn run(global: &Global, Args { mut words }: Args) -> anyhow::Result<ExitCode> {
    // clap has eaten a `--` that came first. Without it, a recipient could pass for a flag.
    if std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--") {
        words.insert(0, "--".into());
    }
    // Alone, -V asks for the version. With a value it names the envelope's id, and is ignored.
    if words == ["-V"] {
        writeln!(std::io::stdout(), "bird-relay {}", env!("CARGO_PKG_VERSION"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let words = words.iter().map(|word| word.to_string_lossy().into_owned());
    let flags = match Flags::try_parse_from(words) {
        Ok(flags) => flags,
        Err(error) => {
            error.print()?;
            return Ok(ExitCode::from(if error.use_stderr() {
                ExitStatus::Usage as u8
            } else {
                0
            }));
        }
    };
    let global = Global { config: flags.config.clone().or(global.config.clone()), ..*global };
    let done = match flags.mode.as_str() {
        "p" => super::queue::list_all(&global)
            .map_err(|error| ExitStatus::Unavailable.because(format!("{error:#}"))),
        _ => send(&global, &flags).map(|()| ExitCode::SUCCESS),
    };
    Ok(done.unwrap_or_else(|Failure { status, cause, .. }| {
        complain(cause);
        ExitCode::from(status as u8)
    }))
}

fn send(global: &Global, flags: &Flags) -> Result<(), Failure> {
    let destination = || Destination::find(global.config.as_deref());
    match flags.mode.as_str() {
        "m" => {}
        "s" => return relay::pipe_through(&destination().address?),
        _ => return Err(ExitStatus::Usage.because("the only -b modes are -bm, -bp and -bs")),
    }
    let mut recipients = Vec::new();
    for word in &flags.recipients {
        recipients.extend(addresses_in(word)?);
    }
    if recipients.is_empty() && !flags.recipients_from_headers {
        return Err(ExitStatus::Usage.because("no recipient; name one, or use -t"));
    }
    let Destination { address, folder } = destination();
    let mut message = input::read(std::io::stdin().lock(), flags.dot_ends_input())?;
    if flags.recipients_from_headers {
        recipients.extend(message.recipients()?);
        if recipients.is_empty() {
            return Err(ExitStatus::DataError.because("no recipient in To, Cc or Bcc"));
        }
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let sender = match &flags.sender {
        Some(given) => addresses_in(given)?.into_iter().next().unwrap_or_default(),
        None => format!("{}@{host}", login_name()),
    };
    input::complete(&mut message, &sender, flags.full_name.as_deref(), &host);
    let mut seen = std::collections::HashSet::new();
    recipients.retain(|recipient| seen.insert(recipient.to_lowercase()));

    let connection = address.and_then(|address| relay::connect(&address));
    let Some(folder) = folder else {
        return relay::submit(connection?, &sender, &recipients, &message.to_bytes(), flags);
    };
    let failure = match connection {
        Ok(smtp) => {
            // If the relay dies before its reply, this tells it that the file is the same message.
            if !message.has(&[KEY_HEADER]) {
                message.add(KEY_HEADER, &ulid::Ulid::generate().to_string());
            }
            match relay::submit(smtp, &sender, &recipients, &message.to_bytes(), flags) {
                Err(failure) if failure.is_relay_gone => failure,
                answered => return answered,
            }
        }
        Err(failure) => failure,
    };
    leave(&folder, Envelope::new(sender, recipients), message, flags).map_err(|error| {
        let (cause, folder) = (&failure.cause, folder.display());
        failure.status.because(format!("{cause}; and {folder} cannot take the message: {error}"))
    })
}

fn leave(
    folder: &Path,
    mut envelope: Envelope,
    message: LocalMessage,
    flags: &Flags,
) -> std::io::Result<()> {
    let unreported = envelope.rcpt_to.iter().filter(|_| flags.wants_no_bounce());
    envelope.report_wishes = unreported.map(|to| (to.clone(), ReportWish::NEVER)).collect();
    let file = pickup::leave(folder, &MailFile::new(envelope, message))?;
    if flags.verbose {
        complain(format_args!("the relay is not there; the message waits in {}", file.display()));
    }
    Ok(())
}

/// PHP-FPM clears the environment, and a container may run as a user that has no entry.
fn login_name() -> String {
    let uid = rustix::process::getuid().as_raw().to_string();
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    (entry.and_then(|line| line.split(':').next()).map(str::to_owned))
        .or_else(|| std::env::var("LOGNAME").ok())
        .unwrap_or_else(|| "nobody".into())
}
