//! A message's content as the JSON that Bird takes.

use serde::Serialize;

use crate::mail::Mailbox;
use crate::rules::Category;

/// Bytes in one request, single or batch.
pub const MAX_REQUEST_BYTES: usize = 20_000_000;

/// A [`Mailbox`] as Bird reads it: `name` is left out, never null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Address {
    pub email: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl From<Mailbox> for Address {
    fn from(Mailbox { email, name }: Mailbox) -> Self {
        Self { email, name }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Tag {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Attachment {
    pub filename: String,
    /// Base64.
    pub content: String,
    pub content_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_id: Option<String>,
}

/// The fields that all requests of one message share, but for `headers`.
///
/// Category and tracking are always written, because Bird's defaults are marketing and on. There
/// is no `parameters` field: its presence would make a template of `{{ x }}` in the text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Content {
    pub from: Address,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reply_to: Vec<Address>,
    pub subject: String,
    pub category: Category,
    pub track_opens: bool,
    pub track_clicks: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<Tag>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_pool_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub html: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}
