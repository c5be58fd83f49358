//! The messages that were accepted. The oldest are forgotten, by count and by bytes.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use serde_json::value::RawValue;
use ulid::Ulid;

use super::address::Address;
use super::delivery::Timeline;
use super::settings::Settings;

/// The content of a valid send request.
#[derive(Debug, Default)]
pub struct Mail {
    pub from: Address,
    pub to: Vec<Address>,
    pub cc: Vec<Address>,
    pub bcc: Vec<Address>,
    pub reply_to: Vec<Address>,
    pub subject: String,
    pub text: Option<String>,
    pub html: Option<String>,
    pub headers: Vec<(String, String)>,
    pub attachments: Vec<Attachment>,
    pub category: &'static str,
    pub ip_pool_id: Option<String>,
    pub track_opens: bool,
    pub track_clicks: bool,
    pub tags: Vec<(String, String)>,
    pub metadata: Option<Value>,
}

#[derive(Debug)]
pub struct Attachment {
    pub filename: String,
    pub content_type: Option<String>,
    pub content_id: Option<String>,
    /// Decoded.
    pub content: Vec<u8>,
}

#[derive(Debug)]
pub struct Received {
    pub id: String,
    /// Counts from 1, and goes on after a reset.
    pub number: u64,
    pub time: Timestamp,
    pub in_batch: bool,
    pub mail: Mail,
    /// The request, or the item of a batch, exactly as it was sent.
    pub request: Box<RawValue>,
    pub(super) timeline: Timeline,
}

impl Mail {
    /// Each recipient with its field and its place in that field.
    pub(super) fn recipients(&self) -> impl Iterator<Item = (&'static str, usize, &Address)> {
        [("to", &self.to), ("cc", &self.cc), ("bcc", &self.bcc)]
            .into_iter()
            .flat_map(|(field, list)| list.iter().enumerate().map(move |(i, a)| (field, i, a)))
    }
}

impl Received {
    pub(super) fn recipient_id(&self, index: usize) -> String {
        format!("er_{:023}{index:03}", self.number)
    }

    /// The content is stored twice, as sent and as read.
    fn bytes(&self) -> u64 {
        (2 * self.request.get().len() + size_of::<Self>()) as u64
    }
}

/// When a request was accepted and the number of its first message, from which its ids follow.
#[derive(Clone, Copy)]
pub struct Numbering {
    millisecond: i64,
    first: u64,
}

impl Numbering {
    pub fn id(self, index: usize) -> String {
        let ulid =
            Ulid::from_parts(self.millisecond as u64, u128::from(self.first) + index as u128);
        format!("em_{ulid}").to_ascii_lowercase()
    }

    pub fn receive(self, index: usize, in_batch: bool, mail: Mail, request: &RawValue) -> Received {
        Received {
            id: self.id(index),
            number: self.first + index as u64,
            time: Timestamp::from_millisecond(self.millisecond).unwrap_or_default(),
            in_batch,
            mail,
            request: request.to_owned(),
            timeline: Timeline::default(),
        }
    }
}

#[derive(Default)]
pub struct Inbox {
    messages: VecDeque<Arc<Received>>,
    bytes: u64,
    numbered: u64,
}

impl Inbox {
    pub fn assign_numbers(&mut self, messages: usize) -> Numbering {
        let first = self.numbered + 1;
        self.numbered += messages as u64;
        Numbering { millisecond: Timestamp::now().as_millisecond(), first }
    }

    pub fn keep(&mut self, message: Arc<Received>, settings: &Settings) {
        self.bytes += message.bytes();
        self.messages.push_back(message);
        while (self.messages.len() > settings.remember || self.bytes > settings.remember_bytes)
            && let Some(oldest) = self.messages.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }

    /// Oldest first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Received>> {
        self.messages.iter()
    }

    pub fn clear(&mut self) {
        *self = Self { numbered: self.numbered, ..Self::default() };
    }
}
