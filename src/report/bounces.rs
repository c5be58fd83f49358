//! With `[bounces]`, tells the envelope's sender of each failure after the 250, once.
//!
//! A failure in the queue is marked in the commit that keeps its bounce. One at Bird is known to the
//! history alone, which cannot share a commit with the spool. Its bounce therefore has a fingerprint,
//! by which the spool knows it again if a crash comes before the history has noted it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::bounce_message::{Bounced, Delivery, Undelivered};
use super::senders::open_addresses;
use crate::config::Config;
use crate::engine::{Engine, Halted};
use crate::history::{History, Record};
use crate::mail::{Role, address};
use crate::queue::{
    Bounce, Event, Fingerprint, Known, Manifest, NewMessage, Principal, QueueId, Request, RequestId,
};
use crate::spool::Unreadable;

/// Failures that are read, and marked, at a time.
const STEP: usize = 250;
/// Recipients in one bounce, which keeps it far below Bird's limit on a text.
const MAX_FAILURES: usize = 200;

/// A bounce, and the id of the message that it is about.
type Written = (QueueId, NewMessage);

/// Reports the failures of the relay's own queue.
pub struct Bounces {
    engine: Arc<Engine>,
    awaiting: Arc<Mutex<BTreeSet<RequestId>>>,
}

impl Bounces {
    pub fn new(engine: Arc<Engine>) -> Self {
        let awaiting = Arc::<Mutex<BTreeSet<RequestId>>>::default();
        let noted = awaiting.clone();
        engine.subscribe(move |event| match event {
            Event::Failed(it) if it.request.awaits_bounce() => {
                _ = noted.lock().insert(it.request.id())
            }
            Event::Retried(it) | Event::Ended(it, _) => _ = noted.lock().remove(&it.request.id()),
            _ => {}
        });
        Self { engine, awaiting }
    }

    /// Looks each `interval`, until the engine halts. Blocks on the disk.
    pub async fn run(self, interval: Duration) -> Result<(), Halted> {
        let mut from = RequestId::default();
        while let earlier @ [.., last] = &self.engine.failed(Some(from), 8 * STEP)?[..] {
            from = last.id().next();
            self.awaiting
                .lock()
                .extend(earlier.iter().filter(|it| it.awaits_bounce()).map(Request::id));
        }
        loop {
            while can_keep_bounces(&self.engine) && self.report_some().await? {
                self.engine.catch_up(false).await?;
            }
            tokio::time::sleep(interval).await;
        }
    }

    /// Gives whether there may be more.
    async fn report_some(&self) -> Result<bool, Halted> {
        let engine = &self.engine;
        let mut ids = Vec::from_iter(self.awaiting.lock().iter().copied().take(STEP));
        if ids.is_empty() {
            return Ok(false);
        }
        // A client that is still waiting for its reply may yet be told itself.
        let unanswered = engine.unanswered()?;
        ids.retain(|id| !unanswered.contains(&id.serial()));
        ids.iter().for_each(|id| _ = self.awaiting.lock().remove(id));
        engine.sync().await?;
        let requests = ids.iter().filter_map(|id| engine.reader.request(*id).transpose());
        let mut requests: Vec<Request> = engine.or_halt(requests.collect())?;
        requests.retain(Request::awaits_bounce);
        let (config, mut settled, mut written) =
            (engine.config.load_full(), Vec::new(), Vec::new());
        for requests in requests.chunk_by(|one, other| one.message == other.message) {
            let first = &requests[0];
            let has_moved = || {
                engine
                    .reader
                    .request(first.id())
                    .is_ok_and(|it| it.is_some_and(|it| it.place != first.place))
            };
            match engine.reader.manifest(first) {
                Ok(manifest) => written.extend(of_requests(requests, &manifest, &config, engine)),
                Err(fault) if matches!(fault, Unreadable::ForNow(_)) || has_moved() => {
                    self.awaiting.lock().extend(requests.iter().map(Request::id));
                    continue;
                }
                // Its sender is not known any more.
                Err(_) => {}
            }
            settled.extend(requests.iter().map(Request::id));
        }
        keep(engine, &settled, written)?;
        Ok(!settled.is_empty())
    }
}

/// Reports some of the failures that Bird has made known. Gives whether there may be more. It blocks.
pub fn bounce_after_send(engine: &Engine, history: &History) -> bool {
    let keep_all = |owed: &[Vec<Record>]| {
        let config = engine.config.load_full();
        keep(engine, &[], owed.iter().flat_map(|it| of_records(it, &config, engine)).collect())?;
        pollster::block_on(engine.sync())
    };
    can_keep_bounces(engine) && history.settle_bounces(keep_all).unwrap_or(false)
}

/// Bounces pass the spool's limits, but wait while its disk is at the floor.
fn can_keep_bounces(engine: &Engine) -> bool {
    let config = engine.config.load();
    config.bounces.is_some() && engine.free_bytes() > config.spool.min_free.as_u64()
}

fn keep(engine: &Engine, failures: &[RequestId], written: Vec<Written>) -> Result<(), Halted> {
    let (about, bounces): (Vec<_>, Vec<_>) = written.into_iter().unzip();
    let first_recipient =
        |it: &NewMessage| it.recipients().next().map(|to| to.mailbox.email.clone());
    let senders = Vec::from_iter(bounces.iter().map(first_recipient));
    let ids = engine.report(failures, |request| request.bounce = Bounce::Made, bounces)?;
    for ((id, about), to) in ids.into_iter().zip(about).zip(senders) {
        id.inspect(|id| info!(%id, %about, to, "bounce queued"));
    }
    Ok(())
}

fn of_requests(
    requests: &[Request],
    manifest: &Manifest,
    config: &Config,
    engine: &Engine,
) -> Vec<Written> {
    let addressed = |request: &Request| {
        manifest.recipients_of(request).iter().filter(|it| !it.is_copy()).count()
    };
    let all_addressed = manifest.recipients.iter().filter(|it| !it.is_copy()).count();
    let is_whole = requests.iter().map(addressed).sum::<usize>() == all_addressed;
    let mut failures = Vec::new();
    for request in requests {
        // A client that was told 452 still has the message. Its retry gets the 554, or starts anew
        // after an expiry. Only if others of its recipients have got it is that retry told 250.
        let is_told_itself =
            request.held && !request.absorbed && (is_whole || request.refusal().is_none());
        let code = request
            .failure()
            .and_then(|failure| failure.cause.status_code())
            .filter(|_| !is_told_itself);
        let Some(code) = code else { continue };
        failures.extend(manifest.recipients_of(request).into_iter().map(|recipient| Undelivered {
            recipient: recipient.clone(),
            code: code.into(),
            reason: without_added_addresses(request.error.as_deref().unwrap_or_default(), manifest),
        }));
    }
    let date = manifest.summary.fingerprint.and_then(|fingerprint| fingerprint.date);
    write(
        Bounced { id: manifest.id, summary: &manifest.summary, date, failures: &[] },
        failures,
        config,
        engine,
    )
}

/// A reply to the whole message may name a copy that a rule has added, of which the sender must not learn.
fn without_added_addresses(reason: &str, manifest: &Manifest) -> String {
    let mut reason = reason.to_owned();
    for added in manifest.recipients.iter().filter(|it| it.role != Role::Addressed) {
        let email = added.mailbox.email.to_ascii_lowercase();
        while let Some(at) = reason.to_ascii_lowercase().find(&email) {
            reason.replace_range(at..at + email.len(), "[hidden]");
        }
    }
    reason
}

/// For recipients of one message.
fn of_records(records: &[Record], config: &Config, engine: &Engine) -> Vec<Written> {
    let failure = |it: &Record| Undelivered {
        recipient: it.recipient.clone(),
        code: it.code.clone().unwrap_or_else(|| "5.0.0".into()),
        reason: it.reason.clone().unwrap_or_default(),
    };
    let Record { id, summary, date, .. } = &records[0];
    let about = Bounced { id: *id, summary, date: *date, failures: &[] };
    let mut written = write(about, records.iter().map(failure).collect(), config, engine);
    let positions = Vec::from_iter(records.iter().map(|it| it.position));
    for (number, (_, bounce)) in written.iter_mut().enumerate() {
        let identity = format!("bounce {number} of {id} for {positions:?}");
        bounce.summary.fingerprint =
            Some(Fingerprint::new(Principal::default(), Known::ByKey, &identity, &[0; 32]));
    }
    written
}

/// The bounces for these `failures` of a message: none, if its sender is not to be told.
fn write(
    about: Bounced,
    mut failures: Vec<Undelivered>,
    config: &Config,
    engine: &Engine,
) -> Vec<Written> {
    let Some((settings, route)) = config.bounces.as_ref().zip(config.bounce_route()) else {
        return Vec::new();
    };
    failures.retain(|failure| !failure.recipient.report.never);
    // A bounce that went through Bird has no null sender, and may have come back in.
    let is_bounce = about.summary.is_notice
        || address::key(&about.summary.mail_from) == address::key(&settings.from);
    let to = if is_bounce { Vec::new() } else { open_addresses(about.summary, config) };
    if to.is_empty() {
        let mail_from = &about.summary.mail_from;
        if !is_bounce && !mail_from.is_empty() && !failures.is_empty() {
            warn!(id = %about.id, mail_from, "no bounce is sent: the sender has no address that can be mailed");
        }
        return Vec::new();
    }
    let named = config.listener.iter().find_map(|listener| listener.hostname.clone());
    let host =
        named.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    let delivery = Delivery {
        from: &settings.from,
        to: &to,
        route,
        host: &host,
        now: engine.clock.now().wall,
    };
    failures
        .chunks(MAX_FAILURES)
        .map(|failures| (about.id, Bounced { failures, ..about }.message(&delivery)))
        .collect()
}
