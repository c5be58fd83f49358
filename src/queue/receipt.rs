//! Receipts. One says "kept for this recipient, though the client was told 452", so that the
//! client's retry is absorbed instead of sent again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::{Principal, QueueId, digest};
use crate::clock::Stamp;
use crate::mail::{Recipient, Refusal};

const LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
/// With nothing to date it by, equal content may well be a new message.
const LIFE_UNIDENTIFIED: Duration = Duration::from_secs(15 * 60);
/// A retry's Date is at most this far from the kept copy's. Some devices use one Message-ID for
/// every alert, so that only the Date tells a later message from a retry.
pub const DATE_TOLERANCE: Duration = Duration::from_secs(15 * 60);
/// How long a client's idempotency key absorbs repeats.
pub const LIFE_KEYED: Duration = Duration::from_secs(3 * 3600);

/// How a message can be known again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Known {
    /// By its client's idempotency key. Such a receipt absorbs every repeat, not just the first.
    ByKey,
    ByHeader,
    /// Nothing in it tells one sending from the next.
    ByContentAlone,
    /// By the name that the relay gave its file in a pickup folder. Absorbs every repeat too.
    ByFile,
    /// By a key, in such a file.
    ByKeyInFile,
}

impl Known {
    /// Whether equal fingerprints prove that two messages are one.
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::ByKey | Self::ByFile | Self::ByKeyInFile)
    }
}

/// Stands for a principal, a message's identity and its decoded content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    #[serde(with = "serde_bytes")]
    pub digest: [u8; 32],
    pub known: Known,
    /// When it was written, in seconds since 1970.
    pub date: Option<i64>,
}

impl Fingerprint {
    pub fn new(principal: Principal, known: Known, identity: &str, content: &[u8; 32]) -> Self {
        let parts = [&principal.0.to_le_bytes()[..], &[known as u8], identity.as_bytes(), content];
        Self { digest: digest(&parts), known, date: None }
    }

    /// By the address that the client meant, so that a retry is known however the rules have changed.
    pub fn key(&self, recipient: &Recipient) -> ReceiptKey {
        let mark = if recipient.is_copy() { "copy\n" } else { "" };
        let address = mark.to_owned() + &recipient.intended().to_lowercase();
        ReceiptKey(digest(&[&self.digest, address.as_bytes()]))
    }
}

/// A hash, from which no address can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReceiptKey(pub [u8; 20]);

impl ReceiptKey {
    /// Enough of it to tell the receipts of one message apart.
    pub(super) fn start(self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

/// What has become of the kept copy. A receipt whose copy is deleted, expired or lost is void.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Pending,
    Sent(Stamp),
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub id: QueueId,
    /// The recipient's index in the manifest.
    pub index: u16,
    pub known: Known,
    pub date: Option<i64>,
    pub issued: Stamp,
    /// The first 250, for a receipt that outlasts it.
    pub acknowledged: Option<Stamp>,
    pub fate: Fate,
    /// Whose share of the spool it counts towards. Format 1 did not say.
    pub principal: Option<Principal>,
}

impl Receipt {
    /// How many seconds lie between its copy's Date and `date`. 0 if either is missing.
    pub fn distance_from(&self, date: Option<i64>) -> u64 {
        self.date.zip(date).map_or(0, |(one, other)| one.abs_diff(other))
    }

    /// Zero once it has lapsed.
    ///
    /// The short lives count time with no relay running, because absorbing a new message would
    /// lose it. The long one does not, so that a jump of the clock doubles nothing.
    pub fn life_left(&self, now: Stamp) -> Duration {
        let since_send = match self.fate {
            Fate::Pending => return LIFE,
            Fate::Sent(at) => now.at_most_since(at),
            Fate::Refused(_) => now.at_most_since(self.issued),
        };
        match (self.known, self.acknowledged) {
            // A file that a crash has left behind is found again, however long the relay was down.
            (Known::ByKeyInFile, Some(at)) => {
                let sent = if let Fate::Sent(sent) = self.fate { sent } else { at };
                LIFE_KEYED.saturating_sub(now.running.since(at.running.max(sent.running)))
            }
            (known, Some(at)) if known != Known::ByFile => {
                LIFE_KEYED.saturating_sub(since_send.min(now.at_most_since(at)))
            }
            (Known::ByContentAlone, _) if matches!(self.fate, Fate::Sent(_)) => {
                LIFE_UNIDENTIFIED.saturating_sub(since_send)
            }
            _ => LIFE.saturating_sub(now.running.since(self.issued.running)),
        }
    }

    /// Whether it is worth checking that it still stands. A pending one outlives its copy only if
    /// the copy's manifest was damaged.
    pub fn may_have_lapsed(&self, now: Stamp) -> bool {
        self.life_left(now).is_zero() || now.running.since(self.issued.running) >= LIFE
    }
}
