//! `bird-relay convert`: shows the requests that a message would become, sending nothing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::global::Global;
use crate::admin::format::printable;
use crate::config::{Config, Listener};
use crate::convert::{
    self, Address, Content, Converted, MAX_MESSAGE_BYTES, Rejection, Rules, Version,
};
use crate::mail::{Envelope, Field, Priority, Recipient};
use crate::rules::Explanation;
use crate::upstream::bird::wire::{self, Metadata};

/// Stands where the id of a spooled message would.
const NO_QUEUE_ID: &str = "00000000000000000000000000";
const SHOWN_LINES: usize = 20;
const SHOWN_COLUMNS: usize = 200;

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
    let config = Config::load(global.config.as_deref())?;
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
    let envelope = Envelope {
        mail_from: args.from.as_ref().map_or(implied.mail_from, bare),
        rcpt_to: match &args.to[..] {
            [] => implied.rcpt_to,
            given => given.iter().map(bare).collect(),
        },
    };
    let mut converted = convert::convert(&envelope, data, rules)?;
    if args.to.is_empty() {
        converted
            .changes
            .insert(0, "with no --to, the envelope is taken from To, Cc and Bcc".into());
    }
    Ok(converted)
}

/// Writes one request at a time: a large message may make a thousand.
fn write_json(out: &mut impl Write, converted: &Converted) -> io::Result<()> {
    out.write_all(b"{\"requests\":[")?;
    // The spool numbers a request by the count of recipients in the requests before it.
    let (mut part, mut priorities, mut content) = (0, Vec::new(), converted.content.clone());
    for version in &converted.versions {
        version.apply_to(&mut content);
        let content = serde_json::to_vec(&content)?;
        let headers: Vec<_> = version.headers.iter().collect();
        for group in wire::group(version.recipients.clone()) {
            let metadata = Metadata { queue_id: NO_QUEUE_ID.into(), part };
            let group: Vec<_> = group.iter().collect();
            out.write_all(if part == 0 { b"" } else { b"," })?;
            out.write_all(&wire::request(&group, &headers, &metadata, &content))?;
            part += group.len() as u16;
            priorities.push(version.priority);
        }
    }
    writeln!(
        out,
        "],\"changes\":{},\"priorities\":{},\"rules\":{}}}",
        serde_json::to_string(&converted.changes)?,
        serde_json::to_string(&priorities)?,
        serde_json::to_string(&converted.rulings.explain())?,
    )
}

fn readable(converted: &Converted) -> String {
    let Converted { versions, rulings, changes, .. } = converted;
    let (mut report, mut content) = (Summary::default(), converted.content.clone());
    let groups = Vec::from_iter(versions.iter().map(|it| wire::group(it.recipients.clone())));
    let (total, mut numbers) = (groups.iter().flatten().count(), 1..);
    for (version, groups) in versions.iter().zip(&groups) {
        for (group, number) in groups.iter().zip(&mut numbers) {
            report.heading(&format!("Request {number} of {total}"));
            show_recipients(&mut report, &Vec::from_iter(group));
        }
        version.apply_to(&mut content);
        show_message(&mut report, version, &content);
    }
    for (heading, body) in [("Text", &content.text), ("HTML", &content.html)] {
        body.iter().for_each(|body| report.body(heading, body));
    }
    for Explanation { name, recipients, actions } in rulings.explain() {
        report.heading(&format!("Matched: {}", printable(&name)));
        if recipients.len() < rulings.recipients().count() {
            report.line(&format!("only for {}", recipients.join(", ")));
        }
        actions.iter().for_each(|action| report.line(&format!("- {action}")));
    }
    report.heading(if changes.is_empty() { "Nothing is changed or dropped." } else { "Changes" });
    changes.iter().for_each(|change| report.line(&format!("- {change}")));
    report.0
}

fn show_recipients(report: &mut Summary, group: &[&Recipient]) {
    if let Some((name, value)) = wire::original_to(group) {
        report.row("to", &group[0].mailbox.email);
        return report.row("header", &format!("{name}: {value}"));
    }
    for (recipient, field) in group.iter().zip(wire::fields(group)) {
        let label = match field {
            Field::To => "to",
            Field::Cc => "cc",
            Field::Bcc => "bcc",
        };
        report.row(label, &mailbox(&recipient.mailbox.clone().into()));
    }
}

fn show_message(
    report: &mut Summary,
    Version { headers, priority, .. }: &Version,
    content: &Content,
) {
    report.heading("Message");
    report.row("from", &mailbox(&content.from));
    content.reply_to.iter().for_each(|address| report.row("reply_to", &mailbox(address)));
    report.row("subject", &content.subject);
    report.row("category", &format!("{:?}", content.category).to_lowercase());
    if *priority != Priority::Normal {
        report.row("priority", priority.name());
    }
    let switch = |on| if on { "on" } else { "off" };
    let (opens, clicks) = (switch(content.track_opens), switch(content.track_clicks));
    report.row("tracking", &format!("opens {opens}, clicks {clicks}"));
    content.ip_pool_id.iter().for_each(|pool| report.row("ip_pool_id", pool));
    content.tags.iter().for_each(|tag| report.row("tag", &format!("{}={}", tag.name, tag.value)));
    headers.iter().for_each(|(name, value)| report.row("header", &format!("{name}: {value}")));
    for file in &content.attachments {
        let bytes = file.content.trim_end_matches('=').len() * 3 / 4;
        let inline = file.content_id.as_ref().map(|id| format!(", inline as cid:{id}"));
        let facts = format!("{}, {bytes} bytes{}", file.content_type, inline.unwrap_or_default());
        report.row("attachment", &format!("{} ({facts})", file.filename));
    }
}

#[derive(Default)]
struct Summary(String);

impl Summary {
    fn heading(&mut self, heading: &str) {
        let gap = if self.0.is_empty() { "" } else { "\n" };
        self.0 += &format!("{gap}{heading}\n");
    }

    fn line(&mut self, text: &str) {
        self.0 += &format!("  {}\n", printable(text));
    }

    fn row(&mut self, label: &str, value: &str) {
        self.line(&format!("{label:<11} {value}"));
    }

    fn body(&mut self, heading: &str, body: &str) {
        self.heading(heading);
        let mut is_cut = body.lines().nth(SHOWN_LINES).is_some();
        for line in body.lines().take(SHOWN_LINES) {
            let start: String = line.chars().take(SHOWN_COLUMNS).collect();
            is_cut |= start.len() < line.len();
            self.line(&format!("| {start}"));
        }
        if is_cut {
            self.line(&format!(
                "(shortened; --json shows all {} characters)",
                body.chars().count()
            ));
        }
    }
}

fn mailbox(Address { email, name }: &Address) -> String {
    name.as_ref().map_or(email.clone(), |name| format!("{name} <{email}>"))
}
