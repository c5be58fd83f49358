//! `bird-relay convert`: shows the requests that a message would become, and their upstreams, sending nothing.

mod json;
mod readable;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use self::json::write_json;
use self::readable::readable;
use super::global::Global;
use crate::admin::format::printable;
use crate::config::{Config, Listener};
use crate::convert::{self, Converted, MAX_MESSAGE_BYTES, Rejection, Rules};
use crate::mail::Envelope;

#[derive(clap::Args)]
pub struct Args {
    /// The message, or - for standard input
    file: PathBuf,
    /// The envelope's sender; '' is the null sender [default: the From header]
    #[arg(long, value_name = "ADDRESS")]
    from: Option<String>,
    /// An envelope recipient; repeat for more [default: the To, Cc and Bcc headers]
    #[arg(long, value_name = "ADDRESS")]
    to: Vec<String>,
    /// Apply the settings of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Apply the settings of the listener with this address or port [default: the first]
    #[arg(long, value_name = "ADDRESS")]
    listener: Option<String>,
    /// Apply the rules for a client at this IP address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    client: IpAddr,
}

pub fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(global.config.as_deref())?.with_aliases()?;
    let user = args.user.as_ref().map(|name| {
        let user = config.user.iter().find(|user| user.name == *name);
        user.with_context(|| format!("the configuration has no user {name:?}"))
    });
    let listener = listener(&config, args.listener.as_deref())?;
    let rules = config.rules_for_client(listener, user.transpose()?, Some(args.client));
    let data = read(&args.file).with_context(|| format!("cannot read {:?}", args.file))?;
    let outcome = converted(&args, &data, &rules);
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = match &outcome {
        Ok(converted) if global.json => write_json(&mut out, converted),
        Ok(converted) => out.write_all(readable(converted).as_bytes()),
        Err(Rejection { code, status, reason }) if global.json => {
            let refused = serde_json::json!({"code": code, "status": status, "reason": reason});
            writeln!(out, "{}", serde_json::json!({ "refused": refused }))
        }
        Err(rejection) => writeln!(out, "Refused: {}", printable(&rejection.to_string())),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
    }
}

fn listener<'c>(config: &'c Config, wanted: Option<&str>) -> anyhow::Result<Option<&'c Listener>> {
    let Some(wanted) = wanted else { return Ok(config.listener.first()) };
    let found = config.listener.iter().find(|listener| {
        wanted.parse::<SocketAddr>() == Ok(listener.address)
            || wanted.parse() == Ok(listener.address.port())
    });
    if found.is_none() {
        let known: Vec<_> = config.listener.iter().map(|l| l.address.to_string()).collect();
        bail!("the configuration has no listener {wanted:?}; it has {}", known.join(", "));
    }
    Ok(found)
}

/// Reads no more than it takes to see that a message is too large.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut data = Vec::new();
    source.take(MAX_MESSAGE_BYTES + 1).read_to_end(&mut data)?;
    Ok(data)
}

fn converted(args: &Args, data: &[u8], rules: &Rules) -> Result<Converted, Rejection> {
    let bare = |address: &String| address.trim_start_matches('<').trim_end_matches('>').to_owned();
    let implied = convert::implied_envelope(data)?;
    if args.to.is_empty() && implied.rcpt_to.is_empty() {
        let reason = "the message has no To, Cc or Bcc: name a recipient with --to".into();
        return Err(Rejection { code: 554, status: "5.5.1", reason });
    }
    let envelope = Envelope::new(
        args.from.as_ref().map_or(implied.mail_from, bare),
        match &args.to[..] {
            [] => implied.rcpt_to,
            given => given.iter().map(bare).collect(),
        },
    );
    let mut converted = convert::convert(&envelope, data, rules)?;
    if args.to.is_empty() {
        converted
            .changes
            .insert(0, "with no --to, the envelope is taken from To, Cc and Bcc".into());
    }
    Ok(converted)
}
