//! The flags of sendmail(1), as cron, PHP, mail(1) and mail readers pass them.

use std::path::PathBuf;

use clap::ArgAction;

/// Submit a message from standard input to the running relay.
///
/// The relay is the first listener in the configuration that takes local mail without a login,
/// or the HOST:PORT in BIRD_RELAY_SMTP. The flags -A, -B, -C, -e, -G, -h, -L, -m, -N, -n, -O, -R,
/// -U, -V and -X are accepted and ignored.
#[derive(clap::Parser)]
#[command(name = "sendmail", no_binary_name = true, args_override_self = true)]
#[command(disable_help_flag = true)]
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
    /// -bm reads a message; -bs speaks SMTP on standard input and output
    #[arg(short = 'b', value_name = "MODE", default_value = "m")]
    pub mode: String,
    /// Print the relay's reply
    #[arg(short = 'v')]
    pub verbose: bool,
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    #[arg(short = 'B', short_aliases = ['A', 'C', 'e', 'h', 'L', 'N', 'O', 'R', 'V', 'X'], hide = true)]
    _ignored_with_value: Vec<String>,
    #[arg(short = 'G', short_aliases = ['m', 'n', 'U'], hide = true)]
    _ignored: bool,
    #[arg(value_name = "RECIPIENT")]
    pub recipients: Vec<String>,
}

impl Flags {
    pub fn dot_ends_input(&self) -> bool {
        !self.ignore_dots && !self.options.iter().any(|option| option == "i")
    }
}
