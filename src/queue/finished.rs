//! What is remembered of a request that has left the queue.

use serde::{Deserialize, Serialize};

use super::id::QueueId;
use super::manifest::Manifest;
use super::request::Request;
use crate::clock::Stamp;
use crate::mail::{Origin, Route};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// With the upstream's id for it.
    Sent(String),
    /// Its client was told in the dialogue that nothing is kept. With that reply.
    Withdrawn(String),
    /// By the operator.
    Deleted,
    /// It failed for this reason, and was kept for as long as failed mail is.
    Discarded(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub id: QueueId,
    pub part: u16,
    pub upstream: Route,
    pub ending: Ending,
    pub at: Stamp,
    pub attempts: u32,
    pub from: String,
    /// The first few.
    pub recipients: Vec<String>,
    pub recipient_count: u16,
    pub subject: String,
    pub message_id: Option<String>,
    pub origin: Origin,
    /// The first few that matched.
    pub rules: Vec<String>,
}

impl Finished {
    /// Long fields are cut, to keep the row under the index's 4 KB.
    pub(super) fn new(request: &Request, of: Option<&Manifest>, ending: Ending, at: Stamp) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
        let recipients = of.map(|manifest| manifest.recipients_of(request)).unwrap_or_default();
        let summary = of.map(|manifest| &manifest.summary);
        let from = request.new_from.as_ref().or(summary.map(|summary| &summary.from));
        let origin = summary.map(|summary| summary.origin.clone()).unwrap_or_default();
        let mut room = 256_usize;
        let fits =
            |name: &&String| room.checked_sub(name.len() + 2).map(|left| room = left).is_some();
        Self {
            id: request.message,
            part: request.part,
            upstream: request.upstream.clone(),
            ending,
            at,
            attempts: request.attempts,
            from: from.map(|from| cut(from)).unwrap_or_default(),
            recipients: recipients.iter().take(5).map(|each| cut(&each.mailbox.email)).collect(),
            recipient_count: request.recipient_count() as u16,
            subject: summary.map(|summary| cut(&summary.subject)).unwrap_or_default(),
            message_id: summary.and_then(|summary| summary.message_id.as_deref()).map(cut),
            origin: Origin { user: origin.user.as_deref().map(cut), ..origin },
            rules: summary.iter().flat_map(|it| &it.rules).take_while(fits).cloned().collect(),
        }
    }
}
