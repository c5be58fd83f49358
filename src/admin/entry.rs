//! One request as the operator sees it, whether it is in the queue or has left it.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::timestamp;
use crate::history::Record;
use crate::mail::{Priority, Route, Status};
use crate::queue::{Cause, Listed, Manifest, QueueId, Request};
use crate::spool::Unreadable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// In line
    #[default]
    Waiting,
    /// In line, and its client was told 452
    Held,
    /// On its way to its upstream
    Sending,
    /// An attempt got no clear answer, so it goes again; to Bird under the same key
    Ambiguous,
    /// Refused, expired or damaged; waits for you
    Failed,
    /// May have been sent; waits for you
    Parked,
    /// Stopped by a rule's limit or by you; waits for you
    Quarantined,
    /// Its upstream has it
    Sent,
    /// By the operator
    Deleted,
    /// Its client was told that it is not kept
    Withdrawn,
    /// Failed longer ago than spool.keep_failed
    Discarded,
}

impl From<State> for Status {
    fn from(state: State) -> Self {
        match state {
            State::Waiting => Self::Waiting,
            State::Held => Self::Held,
            State::Sending => Self::Sending,
            State::Ambiguous => Self::Ambiguous,
            State::Failed => Self::Failed,
            State::Parked => Self::Parked,
            State::Quarantined => Self::Quarantined,
            State::Sent => Self::Sent,
            State::Deleted => Self::Deleted,
            State::Withdrawn => Self::Withdrawn,
            State::Discarded => Self::Discarded,
        }
    }
}

impl State {
    pub fn of(request: &Request) -> Self {
        match Listed::of(request) {
            Listed::Waiting => Self::Waiting,
            Listed::Held => Self::Held,
            Listed::Sending => Self::Sending,
            Listed::Ambiguous => Self::Ambiguous,
            Listed::Failed => Self::Failed,
            Listed::Parked => Self::Parked,
            Listed::Quarantined => Self::Quarantined,
        }
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Sent | Self::Deleted | Self::Withdrawn | Self::Discarded)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    /// Tells apart the requests of one message.
    pub part: u16,
    pub state: State,
    pub accepted: Timestamp,
    pub from: String,
    pub recipients: Vec<String>,
    pub recipient_count: u32,
    pub subject: String,
    pub message_id: Option<String>,
    /// Empty for the null sender.
    pub mail_from: Option<String>,
    pub user: Option<String>,
    /// Of the whole message in the spool, in bytes.
    pub size: Option<u64>,
    pub attempts: u32,
    pub last_attempt: Option<Timestamp>,
    pub maybe_sent: bool,
    pub cause: Option<String>,
    /// Of a failure, as RFC 3463 has them.
    #[serde(default)]
    pub status_code: Option<String>,
    pub error: Option<String>,
    /// When it failed, or left the queue.
    pub ended: Option<Timestamp>,
    pub bird_id: Option<String>,
    /// Like the rest, absent from the answer of an older relay that is still running.
    #[serde(default)]
    pub client: Option<IpAddr>,
    #[serde(default)]
    pub priority: Option<Priority>,
    /// The names of those that matched its message.
    #[serde(default)]
    pub rules: Vec<String>,
    /// The rule whose limit it was over.
    #[serde(default)]
    pub quarantined_by: Option<String>,
    /// The addresses in whose place its recipients get it.
    #[serde(default)]
    pub redirected: Vec<String>,
    #[serde(default = "default_upstream")]
    pub upstream: String,
    /// `bird` or `smtp`.
    #[serde(default = "default_upstream")]
    pub upstream_kind: String,
    /// Bird's id, or an SMTP host's reply, once it is sent.
    #[serde(default)]
    pub upstream_id: Option<String>,
    /// Those of `rules` that have a limit, while it is in the queue.
    #[serde(skip)]
    pub limits: Vec<String>,
}

fn default_upstream() -> String {
    Route::DEFAULT_NAME.into()
}

pub(super) fn maybe_sent(request: &Request) -> bool {
    request.ambiguity().is_some() || Listed::of(request) == Listed::Parked
}

impl Entry {
    fn of(id: QueueId, part: u16, route: &Route) -> Self {
        Self {
            id: id.to_string(),
            part,
            accepted: timestamp(id.accepted()),
            upstream: route.name().into(),
            upstream_kind: route.kind().into(),
            ..Self::default()
        }
    }

    pub fn route(&self) -> Route {
        Route::of_kind(&self.upstream_kind, &self.upstream)
    }

    pub(super) fn queued(request: &Request, manifest: Result<&Manifest, &Unreadable>) -> Self {
        let cause = request.failure().map(|failure| match &failure.cause {
            Cause::Refused(refusal) if refusal.recipient_only => "recipient_refused",
            Cause::Refused(_) => "refused",
            Cause::Expired => "expired",
            Cause::Damaged => "damaged",
            Cause::Parked => "parked",
        });
        let entry = Self {
            state: State::of(request),
            recipient_count: request.recipient_count() as u32,
            size: Some(request.place.len),
            attempts: request.attempts,
            last_attempt: request.last_attempt.map(timestamp),
            maybe_sent: maybe_sent(request),
            cause: cause.map(Into::into),
            status_code: request.failure().and_then(|it| it.cause.status_code()).map(Into::into),
            error: request.error.clone().or(manifest.err().map(Unreadable::to_string)),
            ended: request.failure().map(|failure| timestamp(failure.at.wall)),
            priority: Some(request.flow.priority()),
            quarantined_by: request.quarantined_by().map(Into::into),
            ..Self::of(request.message, request.part, &request.upstream)
        };
        let Ok(manifest) = manifest else { return entry };
        let (summary, recipients) = (manifest.summary.clone(), manifest.recipients_of(request));
        let stand_ins = recipients.iter().filter(|each| each.is_stand_in());
        Self {
            from: request.new_from.clone().unwrap_or(summary.from),
            recipients: recipients.iter().map(|each| each.mailbox.email.clone()).collect(),
            redirected: stand_ins.map(|each| each.intended().to_owned()).collect(),
            subject: summary.subject,
            message_id: summary.message_id,
            mail_from: Some(summary.mail_from),
            user: summary.origin.user,
            client: summary.origin.client,
            rules: summary.rules,
            limits: summary.limits,
            ..entry
        }
    }

    /// From the rows of one request, with its message's id. `None` unless it was kept and has ended.
    pub(super) fn finished(records: &[Record]) -> Option<(QueueId, Self)> {
        let first = records.first().filter(|first| first.was_kept())?.clone();
        let (state, error) = match first.status {
            Status::Deleted => (State::Deleted, None),
            Status::Withdrawn => (State::Withdrawn, first.reason),
            Status::Discarded => (State::Discarded, first.reason),
            _ => (State::Sent, None),
        };
        let recipients = || records.iter().map(|record| &record.recipient);
        let named = recipients().map(|it| it.mailbox.email.clone()).filter(|it| !it.is_empty());
        let summary = first.summary;
        let entry = Self {
            state,
            ended: Some(timestamp(first.ended?)),
            from: summary.from,
            recipients: named.collect(),
            redirected: recipients()
                .filter(|it| it.is_stand_in())
                .map(|it| it.intended().into())
                .collect(),
            recipient_count: records.len() as u32 + u32::from(first.unlisted.unwrap_or_default()),
            subject: summary.subject,
            message_id: summary.message_id,
            mail_from: first.unlisted.is_none().then_some(summary.mail_from),
            attempts: first.attempts,
            error,
            bird_id: first.upstream_id.clone().filter(|_| !first.upstream.is_smtp()),
            upstream_id: first.upstream_id,
            user: summary.origin.user,
            client: summary.origin.client,
            rules: summary.rules,
            ..Self::of(first.id, first.part, &first.upstream)
        };
        Some((first.id, entry))
    }

    /// The first recipient, and how many more there are, as in ` +2`.
    pub fn addressee(&self) -> (&str, String) {
        let more = self.recipient_count.saturating_sub(1);
        let first = self.recipients.first().map_or("", String::as_str);
        (first, if more > 0 { format!(" +{more}") } else { String::new() })
    }
}
