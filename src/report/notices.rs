//! Tells the postmaster, and perhaps the senders, of mail that failed after it was kept. Failures
//! that come together make one digest. The postmaster is also told when a rule's limit trips.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::info;

use super::senders::open_addresses;
use super::tripped_limits::TrippedLimits;
use crate::clock::{Moment, timestamp};
use crate::config::{self, Config};
use crate::convert::{Address, Category, Content};
use crate::engine::{Engine, Halted};
use crate::mail::{Field, Mailbox, Recipient};
use crate::queue::{Cause, Event, Manifest, NewMessage, QueueId, Request, RequestId, Summary};
use crate::upstream::bird;

/// The first failure waits this long for others.
const GATHER: Duration = Duration::from_secs(5);
/// Failures that one digest covers.
const MAX_COVERED: usize = 20_000;
/// Failures that it describes one by one.
const MAX_LISTED: usize = 50;
/// Senders told in one round, so that notices cannot eat the quota.
const MAX_SENDERS: usize = 20;
/// Failures that are read, or marked as reported, at a time.
const STEP: usize = 2000;

pub struct Notices {
    engine: Arc<Engine>,
    /// Failures that no notice has covered.
    awaiting: Arc<Mutex<BTreeSet<RequestId>>>,
    tripped: Arc<Mutex<TrippedLimits>>,
}

/// When one kind of notice goes.
#[derive(Default)]
struct Timing {
    due: Option<Moment>,
    last: Option<Moment>,
}

impl Timing {
    /// True once, when news has gathered and the last notice is long enough ago.
    fn is_due(&mut self, has_news: bool, settings: &config::Notices, now: Moment) -> bool {
        let gathered = now + GATHER.min(settings.interval);
        let rested = self.last.map_or(gathered, |last| last + settings.interval);
        self.due = has_news.then(|| self.due.unwrap_or(gathered.max(rested)));
        self.due.take_if(|due| now >= *due).is_some()
    }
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

    fn notice(&self, from: &str, to: &str, advice: &str) -> NewMessage {
        let subject = match self.count {
            1 => "1 message could not be sent".to_owned(),
            count => format!("{count} messages could not be sent"),
        };
        let mut text = format!("{subject} by bird-relay.\n\n{}\n", self.listed.join("\n"));
        if self.count > self.listed.len() {
            text += &format!("And {} more.\n\n", self.count - self.listed.len());
        }
        notice(from, to, subject, text + advice + "\n")
    }
}

/// The digests of one round.
#[derive(Default)]
struct Round {
    postmaster: Digest,
    /// By the address in lower case. Case makes no second notice, but is kept (RFC 5321, section 2.4).
    senders: BTreeMap<String, (String, Digest)>,
    left_out_senders: bool,
}

impl Notices {
    pub fn new(engine: Arc<Engine>) -> Self {
        let awaiting = Arc::<Mutex<BTreeSet<RequestId>>>::default();
        let tripped = Arc::<Mutex<TrippedLimits>>::default();
        let (noted, limits) = (awaiting.clone(), tripped.clone());
        engine.subscribe(move |event| match event {
            Event::Failed(it) => _ = noted.lock().insert(it.request.id()),
            Event::Retried(it) | Event::Ended(it, _) => _ = noted.lock().remove(&it.request.id()),
            Event::Braked(brake) => limits.lock().add(brake),
            _ => {}
        });
        Self { engine, awaiting, tripped }
    }

    /// Looks each `interval` whether a notice is due, until the engine halts. Blocks on the disk.
    pub async fn run(self, interval: Duration) -> Result<(), Halted> {
        let mut from = RequestId::default();
        while let earlier @ [.., last] = &self.engine.failed(Some(from), STEP)?[..] {
            from = last.id().next();
            self.awaiting
                .lock()
                .extend(earlier.iter().filter(|it| awaits_notice(it)).map(Request::id));
        }
        let (mut failures, mut limits) = (Timing::default(), Timing::default());
        loop {
            let (config, now) = (self.engine.config.load_full(), self.engine.clock.now().running);
            if let Some(settings) = &config.notices {
                let has_news = !self.awaiting.lock().is_empty();
                if failures.is_due(has_news, settings, now) && self.tell(settings, &config).await? {
                    failures.last = Some(now);
                }
                let has_news = !self.tripped.lock().is_empty();
                if limits.is_due(has_news, settings, now) {
                    self.tell_of_limits(settings)?;
                    limits.last = Some(now);
                }
            } else {
                (failures.due, limits.due, *self.tripped.lock()) = Default::default();
            }
            tokio::time::sleep(interval).await;
        }
    }

    fn tell_of_limits(&self, settings: &config::Notices) -> Result<(), Halted> {
        let (subject, text) = std::mem::take(&mut *self.tripped.lock()).subject_and_text();
        let to = &settings.postmaster;
        let ids = self.keep(&[], vec![notice(&settings.from, to, subject, text)])?;
        info!(id = %ids[0], to, "notice of a tripped limit queued");
        Ok(())
    }

    fn keep(
        &self,
        covered: &[RequestId],
        notices: Vec<NewMessage>,
    ) -> Result<Vec<QueueId>, Halted> {
        Ok(self
            .engine
            .report(covered, Request::mark_as_reported, notices)?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Gives whether a notice was queued. The notices share a commit with the first [`STEP`] marks,
    /// so a crash never loses a notice, and repeats one only for failures beyond those.
    async fn tell(&self, settings: &config::Notices, config: &Config) -> Result<bool, Halted> {
        let mut ids = Vec::from_iter(self.awaiting.lock().iter().copied().take(MAX_COVERED));
        // A client that is still waiting for its reply may yet be told itself.
        let unanswered = self.engine.unanswered()?;
        ids.retain(|id| !unanswered.contains(&id.serial()));
        ids.iter().for_each(|id| _ = self.awaiting.lock().remove(id));
        self.engine.sync().await?;
        let (mut round, mut covered, reader) = (Round::default(), Vec::new(), &self.engine.reader);
        let mut manifest: Option<Manifest> = None;
        for id in ids {
            let Some(request) = self.engine.or_halt(reader.request(id))?.filter(awaits_notice)
            else {
                continue;
            };
            if manifest.as_ref().is_none_or(|manifest| manifest.id != request.message) {
                manifest = reader.manifest(&request).ok();
            }
            round.add(&request, manifest.as_ref(), settings, config);
            covered.push(id);
        }
        let mut digests = Vec::new();
        if round.postmaster.count > 0 {
            let mut advice = format!(
                "Failed mail is kept for {}. `bird-relay queue list --state failed,parked` lists it, and \
                 `bird-relay queue retry ID` sends it again.",
                humantime::format_duration(config.spool.keep_failed)
            );
            if round.left_out_senders {
                advice += &format!(" Only the first {MAX_SENDERS} senders were told.");
            }
            digests.push((&settings.postmaster, &round.postmaster, advice));
            // List managers take an address between commas for one that has failed.
            let advice = format!(
                "The postmaster has been told and can send it again. Ask {}",
                settings.postmaster
            );
            for (sender, digest) in round.senders.values() {
                digests.push((sender, digest, advice.clone()));
            }
        }
        let notices = digests.iter().map(|(to, it, advice)| it.notice(&settings.from, to, advice));
        let mut steps = covered.chunks(STEP);
        let ids = self.keep(steps.next().unwrap_or_default(), notices.collect())?;
        for (id, (to, digest, _)) in ids.iter().zip(&digests) {
            info!(%id, to, failures = digest.count, "notice queued");
        }
        steps.try_for_each(|step| self.keep(step, Vec::new()).map(drop))?;
        Ok(!ids.is_empty())
    }
}

fn awaits_notice(request: &Request) -> bool {
    request.failure().is_some_and(|failure| failure.awaiting_notice)
}

impl Round {
    fn add(
        &mut self,
        request: &Request,
        manifest: Option<&Manifest>,
        settings: &config::Notices,
        config: &Config,
    ) {
        let summary = manifest.map(|manifest| &manifest.summary);
        if summary.is_some_and(|summary| summary.is_notice) {
            return;
        }
        let describe = || describe(request, manifest);
        self.postmaster.add(describe);
        // The sender is not told twice.
        let has_code = request.failure().is_some_and(|it| it.cause.status_code().is_some());
        let summary =
            summary.filter(|_| settings.sender && !(has_code && config.bounces.is_some()));
        for address in summary.map(|it| open_addresses(it, config)).unwrap_or_default() {
            let folded = address.to_lowercase();
            if self.senders.len() >= MAX_SENDERS && !self.senders.contains_key(&folded) {
                self.left_out_senders = true;
            } else if !address.eq_ignore_ascii_case(&settings.postmaster) {
                self.senders.entry(folded).or_insert((address, Digest::default())).1.add(describe);
            }
        }
    }
}

fn describe(request: &Request, manifest: Option<&Manifest>) -> String {
    let mut lines = vec![
        ("Queue id", request.message.to_string()),
        ("Received", format!("{:.0}", timestamp(request.message.accepted()))),
    ];
    if let Some(manifest) = manifest {
        let to: Vec<_> =
            manifest.recipients_of(request).iter().map(|it| it.mailbox.email.as_str()).collect();
        let Summary { from, subject, .. } = manifest.summary.clone();
        lines.extend([("From", from), ("To", to.join(", ")), ("Subject", subject)]);
    }
    lines.push(("Reason", request.error.clone().unwrap_or_default()));
    if request.failure().is_some_and(|failure| failure.cause == Cause::Parked) {
        lines.push(("Note", "it may have been delivered; check before sending it again".into()));
    }
    let line = |(name, value): (&str, String)| {
        let value = value[..value.floor_char_boundary(1000)].replace(char::is_control, " ");
        format!("{name:>8}: {value}\n")
    };
    lines.into_iter().map(line).collect()
}

fn notice(from: &str, to: &str, subject: String, text: String) -> NewMessage {
    let content = Content {
        from: Address { email: from.into(), name: Some("bird-relay".into()) },
        reply_to: Vec::new(),
        subject: subject.clone(),
        category: Category::Transactional,
        track_opens: false,
        track_clicks: false,
        tags: Vec::new(),
        ip_pool_id: None,
        text: Some(text),
        html: None,
        attachments: Vec::new(),
    };
    let to = Recipient::new(Mailbox { email: to.into(), name: None }, Field::To);
    // RFC 3834, so that no autoresponder answers it.
    let headers = vec![("Auto-Submitted".into(), "auto-generated".into())];
    let payload = bird::new_payload(vec![to], &headers, |out| bird::write_content(out, &content));
    let summary = Summary { from: from.into(), subject, is_notice: true, ..Summary::default() };
    NewMessage { summary, payloads: vec![payload] }
}
