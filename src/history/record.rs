//! What the history knows of one recipient of one message, and how each step changes that.

use serde::{Deserialize, Serialize};

use crate::mail::line::{cut, one_line};
use crate::mail::{DeliveryNews, Recipient, Route, Status};
use crate::queue::{Cause, Ending, Outline, QueueId, Request, Summary};

/// Past this, the steps after the first few make room for the latest.
const MAX_STEPS: usize = 24;
const FIRST_STEPS: usize = 4;
const MAX_REASON_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    Kept,
    /// Its client was turned away, and nothing was kept.
    Refused,
    /// An attempt did not get it through.
    Delayed,
    Retried,
    Released,
    /// Any other step is called by the status that it leads to.
    #[serde(untagged)]
    Became(Status),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Like all times in the history, in milliseconds since 1970.
    pub at: u64,
    #[serde(rename = "step")]
    pub kind: StepKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How often it has happened again since, for the same reason.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeats: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Debug)]
pub struct Record {
    /// Its number in the table, once it is stored. Rows are numbered as mail comes.
    pub(super) row: Option<i64>,
    /// Of mail that was never kept, this only says when it came.
    pub id: QueueId,
    /// The recipient's index in the manifest.
    pub position: u16,
    pub part: u16,
    pub upstream: Route,
    pub upstream_id: Option<String>,
    pub recipient: Recipient,
    /// With no fingerprint.
    pub summary: Summary,
    /// The message's own Date, in seconds since 1970.
    pub date: Option<i64>,
    /// See [`Outline::unlisted`].
    pub unlisted: Option<u16>,
    pub status: Status,
    pub reason: Option<String>,
    /// The status code of RFC 3463, if it failed after the send.
    pub code: Option<String>,
    pub attempts: u32,
    /// When it left the queue.
    pub ended: Option<u64>,
    /// When it went to Bird, for as long as it may yet fail there.
    pub(super) followed_since: Option<u64>,
    /// How Bird's list showed its request when its recipients were last read.
    pub(super) listed_as: Option<String>,
    /// Since when a bounce is owed. Recipients with the same time share one.
    pub(super) bounce_due: Option<u64>,
    pub steps: Vec<Step>,
}

impl Step {
    pub fn new(at: u64, kind: StepKind, reason: Option<&str>) -> Self {
        let reason = reason.map(|text| one_line(cut(text, MAX_REASON_CHARS)));
        Self { at, kind, reason, repeats: 0 }
    }

    /// For a request that has failed or is in quarantine.
    pub(super) fn of_stopped(request: &Request, now: u64) -> Option<Self> {
        if request.is_quarantined() {
            let rule = request.quarantined_by().map(|rule| format!("by the limit of {rule:?}"));
            let by = rule.as_deref().unwrap_or("by the operator");
            return Some(Self::new(now, StepKind::Became(Status::Quarantined), Some(by)));
        }
        let failure = request.failure()?;
        let status = if failure.cause == Cause::Parked { Status::Parked } else { Status::Failed };
        Some(Self::new(failure.at.wall, StepKind::Became(status), request.error.as_deref()))
    }
}

impl StepKind {
    pub fn name(self) -> String {
        match self {
            Self::Became(status) => status.name(),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    fn status(self) -> Status {
        match self {
            Self::Kept | Self::Delayed | Self::Retried | Self::Released => Status::Waiting,
            Self::Refused => Status::Withdrawn,
            Self::Became(status) => status,
        }
    }
}

impl Record {
    /// For a recipient whose mail has just been kept.
    pub(super) fn new(outline: &Outline, position: u16, recipient: &Recipient) -> Self {
        let (mut summary, mut recipient) = (outline.summary.clone(), recipient.clone());
        recipient.mailbox.name = None;
        Self {
            row: None,
            id: outline.id,
            position,
            part: outline.part,
            upstream: outline.upstream.clone(),
            upstream_id: None,
            recipient,
            date: summary.fingerprint.take().and_then(|fingerprint| fingerprint.date),
            summary,
            unlisted: outline.unlisted,
            status: Status::Waiting,
            reason: None,
            code: None,
            attempts: 0,
            ended: None,
            followed_since: None,
            listed_as: None,
            bounce_due: None,
            steps: vec![Step::new(outline.id.accepted(), StepKind::Kept, None)],
        }
    }

    pub fn was_kept(&self) -> bool {
        self.steps.first().is_none_or(|first| first.kind != StepKind::Refused)
    }

    /// The address by which its sender knows the recipient, if that is another.
    pub fn original(&self) -> Option<&str> {
        let Recipient { original, report, .. } = &self.recipient;
        let replaced = self.recipient.is_stand_in().then(|| self.recipient.intended());
        replaced.or(original.as_deref()).or(report.known_as.as_deref())
    }

    /// Bird's id for it, if Bird may know more of it than the history does.
    pub fn open_at_bird(&self) -> Option<&str> {
        let is_open = self.status.is_open() && !self.upstream.is_smtp();
        self.upstream_id.as_deref().filter(|id| is_open && !["", Ending::UNKNOWN_ID].contains(id))
    }

    /// When the latest step was.
    pub fn changed(&self) -> u64 {
        self.steps.iter().map(|step| step.at).max().unwrap_or_default()
    }

    /// A step in the queue. It may come twice or late, since the spool and the events both tell of it.
    pub(super) fn take_step(&mut self, outline: &Outline, step: Step) {
        if self.steps.iter().any(|known| (known.at, known.kind) == (step.at, step.kind)) {
            return;
        }
        if self.ended.is_none() {
            (self.status, self.reason) = (step.kind.status(), step.reason.clone());
            (self.part, self.attempts) = (outline.part, outline.attempts);
            if outline.unlisted.is_none() && outline.summary.from != self.summary.from {
                self.summary.from = outline.summary.from.clone();
                self.summary.original_from = outline.summary.original_from.clone();
            }
        }
        let ending = self.steps.iter().position(|known| known.kind.status().has_ended());
        self.add(step, ending.unwrap_or(self.steps.len()));
    }

    pub(super) fn end(&mut self, outline: &Outline, ending: &Ending) {
        if self.ended.is_some() {
            return;
        }
        let (status, reason) = match ending {
            Ending::Sent(_) => (Status::Sent, None),
            Ending::Withdrawn(reply) => (Status::Withdrawn, Some(reply.as_str())),
            Ending::Deleted => (Status::Deleted, None),
            Ending::Discarded(reason) => (Status::Discarded, Some(reason.as_str())),
        };
        self.take_step(outline, Step::new(outline.at.wall, StepKind::Became(status), reason));
        self.ended = Some(outline.at.wall);
        if let Ending::Sent(upstream_id) = ending {
            self.upstream_id = Some(upstream_id.clone());
            self.followed_since = outline.left.filter(|_| !outline.upstream.is_smtp());
        }
    }

    pub(super) fn refuse(&mut self, outline: &Outline, reply: &str) {
        self.steps.clear();
        self.take_step(outline, Step::new(outline.at.wall, StepKind::Refused, Some(reply)));
        self.ended = Some(outline.at.wall);
    }

    /// Gives whether that was news.
    pub fn learn(&mut self, news: &DeliveryNews, now: u64) -> bool {
        if !news.is_about(&self.recipient) || !self.status.gives_way_to(news.status) {
            return false;
        }
        // Bird's clock is not ours, and its time may be from before its answer to the send.
        let at = news.at.unwrap_or(now).min(now).max(self.changed());
        let step = Step::new(at, StepKind::Became(news.status), news.reason.as_deref());
        (self.status, self.reason, self.code) =
            (news.status, step.reason.clone(), news.code.clone());
        self.followed_since.take_if(|_| news.status.is_undelivered());
        self.add(step, self.steps.len());
        true
    }

    fn add(&mut self, step: Step, place: usize) {
        match self.steps[..place].last_mut() {
            Some(last) if (last.kind, &last.reason) == (step.kind, &step.reason) => {
                last.repeats += 1
            }
            _ => self.steps.insert(place, step),
        }
        if self.steps.len() > MAX_STEPS {
            self.steps.remove(FIRST_STEPS);
        }
    }
}
