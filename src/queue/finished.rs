//! What the spool remembers of a request that has left the queue.
//!
//! These rows are committed together with the ending, and stay until the history has them. So a crash
//! between the two loses nothing, although the queue never waits for the history.

use serde::{Deserialize, Serialize};

use super::id::RequestId;
use super::manifest::Summary;
use super::outline::Outline;
use super::rows::encode;
use crate::mail::Recipient;

/// With the recipient that passes this, a row is still under 4 KB, well within the index's limit.
const FULL_ROW: usize = 2600;
const TEXT_BYTES: usize = 256;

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

impl Ending {
    /// Stands for the upstream's id when its answer gave none.
    pub const UNKNOWN_ID: &str = "unknown";
}

/// About some or all of the recipients of one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub outline: Outline,
    pub ending: Ending,
}

impl Finished {
    /// Cuts long texts, and takes as many rows as the recipients need.
    pub fn rows(mut outline: Outline, mut ending: Ending) -> Vec<Self> {
        if let Ending::Sent(text) | Ending::Withdrawn(text) | Ending::Discarded(text) = &mut ending
        {
            text.truncate(text.floor_char_boundary(2 * TEXT_BYTES));
        }
        shorten(&mut outline.summary);
        let recipients = std::mem::take(&mut outline.recipients);
        let empty = Self { outline, ending };
        let room = FULL_ROW.saturating_sub(encode(&empty).len());
        let (mut rows, mut used) = (Vec::<Self>::new(), 0);
        for (index, mut recipient) in recipients {
            if rows.is_empty() || used >= room {
                rows.push(empty.clone());
                used = 0;
            }
            let Recipient { mailbox, original, .. } = &mut recipient;
            mailbox.name = None;
            original.iter_mut().for_each(cut);
            used += encode(&recipient).len();
            rows.last_mut().expect("one was added").outline.recipients.push((index, recipient));
        }
        rows
    }

    /// The key of its row: that of its first recipient.
    pub fn row_id(&self) -> RequestId {
        let Outline { id, part, recipients, .. } = &self.outline;
        id.request(recipients.first().map_or(*part, |(index, _)| *index))
    }
}

fn cut(text: &mut String) {
    text.truncate(text.floor_char_boundary(TEXT_BYTES));
}

fn shorten(summary: &mut Summary) {
    let Summary { origin, mail_from, from, original_from, subject, message_id, .. } = summary;
    let optional = [&mut origin.user, original_from, message_id].into_iter().flatten();
    [mail_from, from, subject].into_iter().chain(optional).for_each(cut);
    summary.limits.clear();
    keep_first(&mut summary.rules);
    keep_first(&mut summary.header_matches);
}

fn keep_first(list: &mut Vec<impl Serialize>) {
    let mut size = 0;
    list.retain(|item| {
        size += encode(item).len();
        size <= TEXT_BYTES / 2
    });
}
