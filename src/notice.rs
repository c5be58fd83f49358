//! Tells the postmaster, and perhaps the senders, of mail that failed after it was kept. Failures
//! that come together make one digest.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::info;

use crate::clock::{Moment, Stamp, timestamp};
use crate::config::{Config, Notices};
use crate::convert::{Address, Category, Content, resolve_recipient};
use crate::mail::{Field, Mailbox, Recipient};
use crate::spool::{Cause, Key, Manifest, NewMessage, Record, Result, Spool};

/// The first failure waits this long for others.
const GATHER: Duration = Duration::from_secs(5);
/// Failures that one digest covers.
const MAX_COVERED: usize = 20_000;
/// Failures that it describes one by one.
const MAX_LISTED: usize = 50;
/// Senders told in one round, so that notices cannot eat the quota.
const MAX_SENDERS: usize = 20;

#[derive(Default)]
pub struct Postmaster {
    due: Option<Moment>,
    last: Option<Moment>,
}

#[derive(Default)]
struct Digest {
    count: usize,
    listed: Vec<String>,
}

impl Digest {
    fn add(&mut self, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.listed.len() < MAX_LISTED {
            self.listed.push(describe());
        }
    }
}

impl Postmaster {
    /// Queues the notices that are due. `settled` leaves out failures that a client may yet be told.
    pub fn tell(
        &mut self,
        spool: &mut Spool,
        config: &Config,
        settled: impl Fn(Key) -> bool,
        now: Stamp,
    ) -> Result<()> {
        let Some(notices) = config.notices.as_ref().filter(|_| spool.has_untold()) else {
            self.due = None;
            return Ok(());
        };
        let gathered = now.running + GATHER.min(notices.interval);
        let rested = self.last.map(|last| last + notices.interval);
        if now.running
            < *self.due.get_or_insert(rested.map_or(gathered, |rested| rested.max(gathered)))
        {
            return Ok(());
        }
        self.due = None;
        let mut all = Digest::default();
        let mut by_sender = BTreeMap::<String, (String, Digest)>::new();
        let mut unreached = false;
        for record in spool.take_untold(MAX_COVERED, settled)? {
            let manifest = spool.manifest(&record).ok();
            if manifest.as_ref().is_some_and(|manifest| manifest.notice) {
                continue;
            }
            let describe = || describe(&record, manifest.as_ref());
            all.add(describe);
            let sender = manifest.as_ref().map(|manifest| &manifest.mail_from);
            let sender = sender.filter(|sender| notices.sender && !sender.is_empty());
            let addresses = sender.and_then(|sender| resolve_recipient(sender, &config.mail).ok());
            for address in addresses.into_iter().flatten() {
                // Letter case makes no second notice, but is kept (RFC 5321, section 2.4).
                let folded = address.to_lowercase();
                if by_sender.len() >= MAX_SENDERS && !by_sender.contains_key(&folded) {
                    unreached = true;
                } else if !address.eq_ignore_ascii_case(&notices.postmaster) {
                    by_sender.entry(folded).or_insert((address, Digest::default())).1.add(describe);
                }
            }
        }
        if all.count == 0 {
            return Ok(());
        }
        self.last = Some(now.running);
        let mut advice = format!(
            "Failed mail is kept for {}. `bird-relay queue list --state failed,parked` lists it, and \
             `bird-relay queue retry ID` sends it again.",
            humantime::format_duration(config.spool.keep_failed)
        );
        if unreached {
            advice += &format!(" Only the first {MAX_SENDERS} senders were told.");
        }
        queue(spool, notices, &notices.postmaster, &all, &advice, now);
        let advice =
            format!("The postmaster, {}, has been told and can send it again.", notices.postmaster);
        for (sender, digest) in by_sender.values() {
            queue(spool, notices, sender, digest, &advice, now);
        }
        Ok(())
    }
}

fn describe(record: &Record, manifest: Option<&Manifest>) -> String {
    let mut lines = vec![
        ("Queue id", record.id.to_string()),
        ("Received", format!("{:.0}", timestamp(record.id.accepted()))),
    ];
    if let Some(manifest) = manifest {
        let to: Vec<_> =
            record.recipients(manifest).iter().map(|r| r.mailbox.email.as_str()).collect();
        lines.extend([
            ("From", manifest.from.clone()),
            ("To", to.join(", ")),
            ("Subject", manifest.subject.clone()),
        ]);
    }
    lines.push(("Reason", record.error.clone().unwrap_or_default()));
    if record.failure.is_some_and(|failure| failure.cause == Cause::Parked) {
        lines.push(("Note", "it may have been delivered; check before sending it again".into()));
    }
    let line = |(name, value): (&str, String)| {
        let value = value[..value.floor_char_boundary(1000)].replace(char::is_control, " ");
        format!("{name:>8}: {value}\n")
    };
    lines.into_iter().map(line).collect()
}

fn queue(
    spool: &mut Spool,
    notices: &Notices,
    to: &str,
    digest: &Digest,
    advice: &str,
    now: Stamp,
) {
    let subject = match digest.count {
        1 => "1 message could not be sent".to_owned(),
        count => format!("{count} messages could not be sent"),
    };
    let mut text = format!("{subject} by bird-relay.\n\n{}\n", digest.listed.join("\n"));
    if digest.count > digest.listed.len() {
        text += &format!("And {} more.\n\n", digest.count - digest.listed.len());
    }
    let content = Content {
        from: Address { email: notices.from.clone(), name: Some("bird-relay".into()) },
        reply_to: Vec::new(),
        subject: subject.clone(),
        category: Category::Transactional,
        track_opens: false,
        track_clicks: false,
        tags: Vec::new(),
        ip_pool_id: None,
        text: Some(text + advice + "\n"),
        html: None,
        attachments: Vec::new(),
    };
    let message = NewMessage {
        user: None,
        mail_from: String::new(),
        from: notices.from.clone(),
        subject,
        message_id: None,
        recipients: vec![Recipient {
            mailbox: Mailbox { email: to.to_owned(), name: None },
            field: Field::To,
        }],
        // RFC 3834, so that no autoresponder answers it.
        headers: vec![("Auto-Submitted".into(), "auto-generated".into())],
        content: serde_json::to_vec(&content).expect("strings serialise to memory"),
        fingerprint: None,
        notice: true,
    };
    for record in spool.keep(message, false, now) {
        info!(id = %record.id, to, failures = digest.count, "notice queued");
        spool.backlog.push(record.flow, record.key());
    }
}
