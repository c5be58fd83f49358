//! A converted message for a person to read.

use crate::admin::format::printable;
use crate::convert::{Address, Content, Converted, Original, Version};
use crate::mail::{Field, Priority, Recipient};
use crate::rules::Explanation;
use crate::upstream::bird::wire;
use crate::upstream::smtp::Transaction;
use crate::upstream::stand_ins::original_to;

const SHOWN_LINES: usize = 20;
const SHOWN_COLUMNS: usize = 200;

pub fn readable(converted: &Converted) -> String {
    let Converted { versions, originals, rulings, changes, .. } = converted;
    let (mut report, mut content) = (Summary::default(), converted.content.clone());
    let groups = Vec::from_iter(versions.iter().map(|it| wire::group(it.recipients.clone())));
    let by_smtp = Vec::from_iter(Transaction::all_of(originals));
    let (total, mut numbers) = (groups.iter().flatten().count() + by_smtp.len(), 1..);
    for (version, groups) in versions.iter().zip(&groups) {
        for (group, number) in groups.iter().zip(&mut numbers) {
            report.heading(&format!("Request {number} of {total}"));
            if !version.route.is_default() {
                report.row("upstream", version.route.name());
            }
            show_recipients(&mut report, &Vec::from_iter(group));
        }
        version.apply_to(&mut content);
        show_message(&mut report, version, &content);
    }
    for (heading, body) in [("Text", &content.text), ("HTML", &content.html)] {
        body.iter().for_each(|body| report.body(heading, body));
    }
    for ((original, transaction), number) in by_smtp.iter().zip(numbers) {
        report.heading(&format!("Request {number} of {total}"));
        show_transaction(&mut report, original, transaction);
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
    if let Some((name, value)) = original_to(group) {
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

fn show_transaction(report: &mut Summary, original: &Original, transaction: &Transaction) {
    report.row("upstream", &format!("{} (SMTP)", original.route));
    report.row("MAIL FROM", &format!("<{}>", transaction.mail_from));
    transaction.rcpt_to.iter().for_each(|to| report.row("RCPT TO", &format!("<{to}>")));
    if !transaction.added.is_empty() {
        report.row("header", &transaction.added.replace("\r\n", ""));
    }
    if original.priority != Priority::Normal {
        report.row("priority", original.priority.name());
    }
    report.row(
        "message",
        &format!("{} bytes as they came, after a Received line", original.bytes.len()),
    );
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
