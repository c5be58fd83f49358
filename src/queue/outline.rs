//! A request as events show it, and as the history takes it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::id::QueueId;
use super::manifest::{Manifest, Summary};
use super::request::Request;
use crate::clock::Stamp;
use crate::mail::{Field, Mailbox, Recipient, ReportWish, Route};

/// A request at the moment when something happened to it. Cheap to make under the engine's lock.
#[derive(Clone, Debug)]
pub struct Affected {
    pub request: Request,
    /// Missing if it cannot be read.
    pub manifest: Option<Arc<Manifest>>,
    pub at: Stamp,
}

/// Who wrote what to whom, with no part of the body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub id: QueueId,
    pub part: u16,
    pub upstream: Route,
    pub at: Stamp,
    pub attempts: u32,
    /// When the first attempt that may have sent it began, in milliseconds since 1970.
    pub left: Option<u64>,
    /// Its `from` is the address that this request is sent from.
    pub summary: Summary,
    /// Each with its index in the manifest. An address that is not known is empty.
    pub recipients: Vec<(u16, Recipient)>,
    /// Present if the envelope is not known in full: its sender is missing, and so many recipients.
    pub unlisted: Option<u16>,
}

impl Affected {
    pub fn outline(&self) -> Outline {
        let Self { request, manifest, at } = self;
        let mut summary = manifest.as_ref().map(|it| it.summary.clone()).unwrap_or_default();
        if let Some(from) = request.new_from.clone() {
            let replaced = std::mem::replace(&mut summary.from, from);
            summary.original_from.get_or_insert(replaced);
        }
        let recipient = |index: u16| {
            let known = manifest.as_ref().and_then(|it| it.recipients.get(usize::from(index)));
            (index, known.cloned().unwrap_or_else(|| Outline::bare_recipient(String::new())))
        };
        Outline {
            id: request.message,
            part: request.part,
            upstream: request.upstream.clone(),
            at: *at,
            attempts: request.attempts,
            left: request.ambiguity().map(|ambiguity| ambiguity.since.wall),
            summary,
            recipients: request.indexes().map(recipient).collect(),
            unlisted: manifest.is_none().then_some(0),
        }
    }
}

impl Outline {
    /// One of whom only the address is known.
    pub fn bare_recipient(email: String) -> Recipient {
        let recipient = Recipient::new(Mailbox { email, name: None }, Field::Bcc);
        Recipient { report: ReportWish::NEVER, ..recipient }
    }
}
