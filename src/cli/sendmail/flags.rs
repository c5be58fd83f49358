//! The flags of sendmail(1), as cron, PHP, mail(1) and mail readers pass them.

use std::path::PathBuf;

use clap::{Arg, ArgAction};

use crate::smtp::declines_failure_reports;

const IGNORED_WITH_VALUE: [&str; 10] = ["A", "B", "C", "e", "h", "L", "O", "R", "V", "X"];

/// Submit a message from standard input to the running relay.
///
/// The relay is the first listener in the configuration that takes local mail without a login,
/// or the HOST:PORT in BIRD_RELAY_SMTP. While it is down, the message waits in the first pickup
/// folder. The flags -A, -B, -C, -e, -G, -h, -L, -m, -n, -O, -R,
/// -U, -V and -X are accepted and ignored.
#[derive(clap::Parser)]
#[command(name = "sendmail", no_binary_name = true, args_override_self = true)]
#[command(disable_help_flag = true, args = IGNORED_WITH_VALUE.map(ignored))]
pub struct Flags {
    /// Also send to the addresses in To, Cc and Bcc
    #[arg(short = 't')]
    pub recipients_from_headers: bool,
    /// A line with a lone dot does not end the message
    #[arg(short = 'i')]
    ignore_dots: bool,
    /// -oi is -i; other options are ignored
    #[arg(short = 'o', value_name = "OPTION")]
    options: Vec<String>,
    /// The envelope's sender [default: USER@HOST]
    #[arg(short = 'f', short_alias = 'r', value_name = "ADDRESS", allow_hyphen_values = true)]
    pub sender: Option<String>,
    /// The sender's name, for a message with no From header
    #[arg(short = 'F', value_name = "NAME", allow_hyphen_values = true)]
    pub full_name: Option<String>,
    /// -bm reads a message; -bs speaks SMTP on standard input and output; -bp lists the queue
    #[arg(short = 'b', value_name = "MODE", default_value = "m")]
    pub mode: String,
    /// `never` asks for no bounce, as does any other list that lacks `failure`
    #[arg(short = 'N', value_name = "WHEN")]
    notify: Option<String>,
    /// Print the relay's reply
    #[arg(short = 'v')]
    pub verbose: bool,
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    #[arg(short = 'G', short_aliases = ['m', 'n', 'U'], hide = true)]
    _ignored: bool,
    /// Who gets the message
    #[arg(value_name = "RECIPIENT")]
    pub recipients: Vec<String>,
}

/// Each is an argument of its own, so that a complaint names the flag that was typed.
fn ignored(letter: &'static str) -> Arg {
    Arg::new(letter).short(letter.chars().next()).value_name("VALUE").hide(true)
}

impl Flags {
    /// What follows the address in each RCPT.
    pub fn rcpt_parameters(&self) -> String {
        let words = self.notify.iter().flat_map(|list| list.split(',')).map(str::trim);
        let words =
            Vec::from_iter(words.filter(|word| word.chars().all(|c| c.is_ascii_alphabetic())));
        if words.is_empty() {
            String::new()
        } else {
            format!(" NOTIFY={}", words.join(",").to_uppercase())
        }
    }

    pub fn wants_no_bounce(&self) -> bool {
        let parameters = self.rcpt_parameters();
        parameters.split_once('=').is_some_and(|(_, it)| declines_failure_reports(it.as_bytes()))
    }

    pub fn dot_ends_input(&self) -> bool {
        !self.ignore_dots && !self.options.iter().any(|option| option == "i")
    }
}
