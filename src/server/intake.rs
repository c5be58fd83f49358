//! The end of DATA: converts the message, hands it to the engine, logs the verdict and words the reply.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinError;
use tracing::{error, info};

use super::front::{self, LARGE_MESSAGE, Submission};
use crate::admission::{Admission, Verdict};
use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::convert::{Charset, Identity, Rejection, convert, heading};
use crate::engine::{Engine, Halted};
use crate::mail::{Envelope, Origin, Route};
use crate::queue::{Event, NewMessage, NotKept, Summary};
use crate::rules::{Limiter, OnExhausted, Rulings, Runaways};
use crate::smtp::Reply;
use crate::upstream;

/// Bytes of message and envelope that may be converted on an async thread. At this size even the
/// most intricate message takes only milliseconds, so no client can hold up the others.
const INLINE_CONVERSION: usize = 16 << 10;
/// Limits how many messages are converted at once, since the spool's reads need the same pool of
/// threads. Those above [`LARGE_MESSAGE`] are exempt: the listeners load only a few at a time.
static CONVERSIONS: Semaphore = Semaphore::const_new(16);

pub struct Intake {
    pub engine: Arc<Engine>,
    pub cluster: Option<Arc<Cluster>>,
    pub limiter: Arc<Limiter>,
    pub runaways: Arc<Mutex<Runaways>>,
}

fn halted(_: Halted) -> Reply {
    Reply::new(451, "4.3.0", "the spool has failed, try again later")
}

/// A message for the spool, the rules that matched it, and what conversion changed in it. Or why it
/// is refused, and what is known of it.
type Prepared = Result<(NewMessage, Rulings, Vec<String>), Box<(Rejection, Summary)>>;

/// Converts on another thread, unless that would cost more than the conversion.
async fn prepare_without_blocking(submission: Submission) -> Result<Prepared, JoinError> {
    let size = submission.data.len();
    let recipients: usize = submission.envelope.rcpt_to.iter().map(String::len).sum();
    if size + recipients <= INLINE_CONVERSION {
        return Ok(prepare(submission));
    }
    let _permit = if size <= LARGE_MESSAGE { CONVERSIONS.acquire().await.ok() } else { None };
    tokio::task::spawn_blocking(move || prepare(submission)).await
}

/// Consumes the raw message, so that its memory is free before the commit.
fn prepare(submission: Submission) -> Prepared {
    let Submission { envelope, data, config, listener, user, peer, file } = submission;
    let mut rules = config.rules_for_client(listener.as_deref(), user.as_deref(), Some(peer));
    let of_folder = file.as_ref().and_then(|file| Charset::named(file.charset.as_ref()?));
    rules.charset = of_folder.or(rules.charset);
    let origin = Origin {
        user: user.as_ref().map(|user| user.name.clone()),
        client: Some(peer),
        listener: listener.map(|listener| listener.address),
    };
    let mut converted = convert(&envelope, &data, &rules).map_err(|rejection| {
        let ((from, subject, message_id), mail_from) = (heading(&data), envelope.mail_from.clone());
        (
            rejection,
            Summary {
                origin: origin.clone(),
                mail_from,
                from,
                subject,
                message_id,
                ..Summary::default()
            },
        )
    })?;
    drop(data);
    if let Some(file) = file {
        converted.identity = match converted.identity {
            Identity::Key(key) => Identity::KeyInFile(key),
            _ => Identity::File(file.name),
        };
    }
    let (rulings, changes) = (converted.rulings.clone(), std::mem::take(&mut converted.changes));
    Ok((upstream::prepare(converted, envelope.mail_from, origin), rulings, changes))
}

impl Intake {
    fn count(&self, verdict: &'static str) {
        self.engine.publish(Event::Answered(verdict));
    }

    fn not_kept(&self, summary: Summary, rcpt_to: Vec<String>, reply: &Reply) {
        let (reply, at) = (reply.to_string(), self.engine.clock.now());
        self.engine.publish(Event::NotKept(NotKept { summary, rcpt_to, reply, at }.into()));
    }
}

impl front::Intake for Intake {
    fn room(&self, user: Option<&str>, size: u64) -> Result<(), Reply> {
        let Some(reason) = self.engine.lacks_room(user, size).map_err(halted)? else {
            return Ok(());
        };
        info!(user, reason, "spool_full");
        let verdict = Verdict::Full(reason);
        self.count(verdict.name());
        Err(verdict.reply())
    }

    fn note_refusal(
        &self,
        origin: Origin,
        Envelope { mail_from, rcpt_to, .. }: Envelope,
        reply: &Reply,
    ) {
        self.not_kept(Summary { origin, mail_from, ..Summary::default() }, rcpt_to, reply);
    }

    async fn submit(&self, submission: Submission) -> Reply {
        let (client, account) = (submission.peer, submission.user.clone());
        let user = account.as_ref().map(|user| user.name.as_str());
        let (mail_from, size) = (submission.envelope.mail_from.clone(), submission.data.len());
        let rcpt_to = submission.envelope.rcpt_to.clone();
        let to = rcpt_to.join(" ");
        let file = submission.file.as_ref().map(|file| file.name.clone());
        let (message, rulings, changes) = match prepare_without_blocking(submission).await {
            Ok(Ok(prepared)) => prepared,
            Ok(Err(refused)) => {
                let (Rejection { code, status, reason }, summary) = *refused;
                info!(%client, user, file, mail_from, size, code, reason, to, message_id = summary.message_id, "rejected");
                self.count("rejected");
                let reply = Reply::new(code, status, reason);
                self.not_kept(summary, rcpt_to, &reply);
                return reply;
            }
            Err(_) => {
                error!(%client, user, mail_from, size, "conversion panicked");
                return Reply::new(451, "4.3.0", "internal error; not kept");
            }
        };
        let summary = message.summary.clone();
        let Summary { origin, from, original_from, message_id, rules, .. } = &summary;
        let routes = BTreeSet::from_iter(message.payloads.iter().map(|it| it.upstream.name()));
        let upstreams =
            Some(Vec::from_iter(routes).join(", ")).filter(|it| it != Route::DEFAULT_NAME);
        // A file has no writer who could be told to come again, or to go elsewhere.
        let is_unattended = file.is_some();
        let mode = if is_unattended { OnExhausted::Queue } else { rulings.on_exhausted() };
        let now = self.engine.clock.now().running.since(Moment(0));
        let submitted_from = original_from.as_ref().unwrap_or(from);
        let brake = Some(self.limiter.brake(&rulings, origin, submitted_from, now));
        let kept = Arc::<AtomicBool>::default();
        let given =
            Admission { mode, is_unattended, brake, kept: kept.clone(), ..Admission::default() };
        let verdict = match &self.cluster {
            Some(cluster) => cluster.submit(message, given).await,
            None => self.engine.submit(message, given).await,
        };
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(fault) => return halted(fault),
        };
        self.count(verdict.name());
        if verdict.id().is_some() && !matches!(verdict, Verdict::Absorbed { .. }) {
            let mut runaways = self.runaways.lock();
            rulings.recipients().for_each(|to| runaways.count(origin, submitted_from, to, now));
        }
        let (reply, recipients) = (verdict.reply(), rulings.recipients().count());
        let rules = (!rules.is_empty()).then(|| rules.join(", "));
        let id = verdict.id().map(tracing::field::display);
        let changes = (!changes.is_empty()).then(|| changes.join("; "));
        let told =
            (!matches!(verdict, Verdict::Accepted { remark: None, .. })).then_some(&reply.text);
        info!(id, %client, user, file, mail_from, recipients, size, message_id, rules, upstreams, changes, told, to, "{}", verdict.name());
        // Mail that was kept and withdrawn again has its own rows.
        if verdict.id().is_none() && !kept.load(Relaxed) {
            self.not_kept(summary, rcpt_to, &reply);
        }
        reply
    }
}
