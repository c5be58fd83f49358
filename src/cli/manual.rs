//! `bird-relay man` and `completions`, both made from the command line's own help.

use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, italic, roman};

use super::links::LINKS;
use super::output::{EXIT_STATUSES, Exit, Out};
use super::sendmail;
use crate::config::SYSTEM_FILE;

const ENVIRONMENT: [(&str, &str); 5] = [
    ("BIRD_API_KEY", "The API key. It wins over api.key_file."),
    ("BIRD_BASE_URL", "Bird's address, unless api.base_url is set. By default the key names it."),
    ("BIRD_RELAY_CONFIG", "The configuration file, unless --config names one."),
    ("BIRD_RELAY_SMTP", "The HOST:PORT that sendmail submits to, in place of a listener's."),
    ("HTTPS_PROXY", "A proxy for requests to Bird."),
];
const SIGNALS: [(&str, &str); 2] = [
    ("SIGHUP", "Reloads the configuration, certificates and key. A bad file changes nothing."),
    ("SIGTERM, SIGINT", "Finishes what is under way, and stops."),
];

pub fn completions(mut command: Command, shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "bird-relay", &mut script);
    // clap_complete 4.6 spells the hyphen in our name in two ways, so bash completes no subcommand.
    print(String::from_utf8(script)?.replace("bird__subcmd__relay", "bird__relay").as_bytes())
}

/// One page for all commands.
pub fn man(command: Command) -> anyhow::Result<ExitCode> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let source = concat!("bird-relay ", env!("CARGO_PKG_VERSION"));
    let man = Man::new(command.clone()).source(source).manual("User Commands");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;

    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS"]);
    command.get_subcommands().for_each(|command| describe(&mut roff, command));
    let statuses = |list: &'static str| list.lines().filter_map(|line| line.split_once("  "));
    terms(&mut roff, "EXIT STATUS", statuses(EXIT_STATUSES));
    terms(&mut roff, "EXIT STATUS OF SENDMAIL", statuses(sendmail::EXIT_STATUSES));
    terms(&mut roff, "LINKS", LINKS);
    terms(&mut roff, "ENVIRONMENT", ENVIRONMENT);
    terms(&mut roff, "SIGNALS", SIGNALS);
    terms(&mut roff, "FILES", [(SYSTEM_FILE, "The configuration, unless another is named.")]);
    roff.to_writer(&mut page)?;
    print(&page)
}

fn print(text: &[u8]) -> anyhow::Result<ExitCode> {
    let mut out = Out::new();
    out.raw(text)?;
    out.end(Exit::Done)
}

fn terms<'a>(roff: &mut Roff, heading: &str, terms: impl IntoIterator<Item = (&'a str, &'a str)>) {
    roff.control("SH", [heading]);
    for (term, meaning) in terms {
        roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
}

fn describe(roff: &mut Roff, command: &Command) {
    if command.has_subcommands() {
        return command.get_subcommands().for_each(|command| describe(roff, command));
    }
    roff.control("SS", [command.get_bin_name().unwrap_or_default()]);
    let mut flags = sendmail::Flags::command();
    flags.build();
    let command = if command.get_name() == flags.get_name() { &flags } else { command };
    let about = command.get_long_about().or(command.get_about());
    roff.text([roman(about.map(ToString::to_string).unwrap_or_default())]);
    let own = |arg: &&clap::Arg| !["help", "config", "json"].contains(&arg.get_id().as_str());
    for arg in command.get_arguments().filter(own).filter(|arg| !arg.is_hide_set()) {
        let long = arg.get_long().map(|long| format!("--{long} "));
        let flag = long.or(arg.get_short().map(|short| format!("-{short} ")));
        let mut term = Vec::from_iter(flag.map(bold));
        let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        if arg.get_action().takes_values() {
            term.extend(
                arg.get_value_names().into_iter().flatten().map(|name| italic(name.as_str())),
            );
            let values: Vec<_> =
                arg.get_possible_values().iter().map(|v| v.get_name().to_owned()).collect();
            if !values.is_empty() {
                help += &format!(" [{}]", values.join(", "));
            }
            if let Some(default) = arg.get_default_values().first() {
                help += &format!(" [default: {}]", default.display());
            }
        }
        roff.control("TP", []).text(term).text([roman(help)]);
    }
}
