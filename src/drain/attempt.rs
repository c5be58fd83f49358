//! One request to Bird: reads its bytes from the spool, looks for it first if it may be there
//! already, and sends it.

use std::time::Duration;

use tracing::warn;

use crate::bird::{Api, ReadError, Response, Search};
use crate::clock::{Moment, Stamp};
use crate::quota::{Endpoint, Pace, Ticket};
use crate::spool::{Key, Manifest, Reader, Record, Unreadable};

/// Bird keeps a key for about 3 hours. Near that, the key alone no longer prevents a duplicate.
pub(super) const KEY_TRUSTED_FOR: Duration = Duration::from_secs(150 * 60);
/// After this many look-ups that failed, which takes about an hour, mail goes without one.
const LOOK_UP_TRIES: u8 = 10;
/// How far our clock may be ahead of Bird's, in milliseconds.
const CLOCK_SKEW: u64 = 3_600_000;
/// Reading more than this would hold up the async threads.
const INLINE_READ: u64 = 1 << 20;

pub struct Attempt {
    pub(super) ticket: Ticket,
    pub(super) pace: Pace,
    pub(super) started: Moment,
    /// One, or a batch's members. All are lent.
    pub(super) records: Vec<Record>,
    /// The doubt from before this attempt.
    pub(super) earlier_doubt: Option<Stamp>,
    /// When the attempt before this one began, by the wall clock.
    pub(super) previous: Option<u64>,
    /// Bird may have forgotten the key.
    pub(super) look_up: bool,
    /// An earlier attempt that Bird has not finished would no longer keep this one from running.
    pub(super) lock_lapsed: bool,
    pub(super) probe: bool,
    /// The other half of a batch that Bird refused without saying why.
    pub(super) other_half: Vec<Key>,
}

pub enum Outcome {
    Answered(Response, Vec<Manifest>),
    /// A look-up showed that Bird has the first record, under this id.
    Found(String),
    LookUpFailed(String),
    /// The record at this index.
    Unreadable(usize, Unreadable),
}

impl Attempt {
    pub(super) fn bytes(&self) -> u64 {
        self.records.iter().map(|record| record.place.size()).sum()
    }

    pub(super) fn is_new_batch(&self) -> bool {
        self.ticket.endpoint == Endpoint::Batch && self.earlier_doubt.is_none()
    }

    /// Only once the commit that marked the attempt is durable.
    pub async fn run(&self, reader: Reader, api: &impl Api) -> Outcome {
        let endpoint = self.ticket.endpoint;
        let read = if self.bytes() <= INLINE_READ {
            read(&reader, &self.records, endpoint)
        } else {
            let records = self.records.clone();
            let reading = tokio::task::spawn_blocking(move || read(&reader, &records, endpoint));
            reading.await.unwrap_or_else(|error| Err((0, Unreadable::ForNow(error.into()))))
        };
        let (manifests, body) = match read {
            Ok(read) => read,
            Err((index, fault)) => return Outcome::Unreadable(index, fault),
        };
        let first = &self.records[0];
        if self.look_up {
            // A batch is all or nothing, so if its first member is missing, it did not go.
            let why = match api.find(search(first, &manifests[0])).await {
                Ok(Some(bird_id)) => return Outcome::Found(bird_id),
                Ok(None) => "it is not in Bird's list".to_owned(),
                Err(error @ (ReadError::Unavailable(_) | ReadError::BadKey(_)))
                    if first.failed_look_ups < LOOK_UP_TRIES =>
                {
                    return Outcome::LookUpFailed(format!("look-up failed: {error}"));
                }
                Err(error) => format!("look-up failed: {error}"),
            };
            for Record { id, part, .. } in &self.records {
                warn!(%id, part, why, "sending again after long ambiguity; it may be a duplicate");
            }
        } else if self.lock_lapsed && endpoint == Endpoint::Send {
            // Bird may have taken the mail and never stored its reply. On a miss or an error the
            // key is still the best guard. A batch relies on its key alone, since one member in the
            // list cannot vouch for the others.
            if let Ok(Some(bird_id)) = api.find(search(first, &manifests[0])).await {
                return Outcome::Found(bird_id);
            }
        }
        let response = api.send(endpoint, first.idempotency_key.to_string(), body).await;
        Outcome::Answered(response, manifests)
    }
}

fn search(record: &Record, manifest: &Manifest) -> Search {
    let recipients = record.recipients(manifest);
    let fields = crate::bird::wire::fields(&recipients);
    let to = recipients.iter().zip(&fields).min_by_key(|(_, field)| **field);
    Search {
        metadata: record.metadata(),
        to: to.map(|(recipient, _)| recipient.mailbox.email.clone()).unwrap_or_default(),
        created_after: record.id.accepted().saturating_sub(CLOCK_SKEW),
    }
}

fn read(
    reader: &Reader,
    records: &[Record],
    endpoint: Endpoint,
) -> Result<(Vec<Manifest>, Vec<u8>), (usize, Unreadable)> {
    let mut manifests = Vec::new();
    let mut body = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let (manifest, request) = reader.request(record).map_err(|fault| (index, fault))?;
        manifests.push(manifest);
        if endpoint == Endpoint::Send {
            return Ok((manifests, request));
        }
        body.extend_from_slice(if index == 0 { b"{\"messages\":[" } else { b"," });
        body.extend_from_slice(&request);
    }
    body.extend_from_slice(b"]}");
    Ok((manifests, body))
}
