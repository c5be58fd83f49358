//! The names of things in the queue.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ulid::Ulid;

use crate::mail::{Origin, Priority};

const SERIAL_BITS: u32 = 48;
/// What memory knows of the whole queue, it knows by blocks of this many messages.
pub(super) const BLOCK: u64 = 256;

/// Names a message: a ULID whose last 48 bits are the message's serial number in this spool, so
/// that it needs no index.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl QueueId {
    pub(super) fn new(wall: u64, random: u32, serial: u64) -> Self {
        let tail = u128::from(random) << SERIAL_BITS | u128::from(serial);
        Self(Ulid::from_parts(wall, tail).to_bytes())
    }

    pub fn serial(self) -> u64 {
        u128::from_be_bytes(self.0) as u64 & ((1 << SERIAL_BITS) - 1)
    }

    /// When the message came, in milliseconds since 1970.
    pub fn accepted(self) -> u64 {
        Ulid::from_bytes(self.0).timestamp_ms()
    }

    pub fn request(self, part: u16) -> RequestId {
        RequestId::new(self.serial(), part)
    }

    /// Where the ids of all its requests lie.
    pub fn requests(self) -> Range<RequestId> {
        RequestId::of_message(self.serial())
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ulid::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for QueueId {
    type Err = ulid::DecodeError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ulid::from_string(text).map(|id| Self(id.to_bytes()))
    }
}

/// Names one request of a message. Sorts by arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

impl RequestId {
    pub const ALL: Range<Self> = Self(0)..Self(u64::MAX);

    pub fn new(serial: u64, part: u16) -> Self {
        Self(serial << 16 | u64::from(part))
    }

    pub(super) fn of_message(serial: u64) -> Range<Self> {
        Self::new(serial, 0)..Self::new(serial, u16::MAX).next()
    }

    pub(super) fn of_block(block: u64) -> Range<Self> {
        Self::new(block * BLOCK, 0)..Self::new((block + 1) * BLOCK, 0)
    }

    pub(super) fn block(self) -> u64 {
        self.serial() / BLOCK
    }

    /// The serial number of the message that this request belongs to.
    pub fn serial(self) -> u64 {
        self.0 >> 16
    }

    pub fn part(self) -> u16 {
        self.0 as u16
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Random, never derived from content: two identical alerts are two mails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdempotencyKey(#[serde(with = "serde_bytes")] pub [u8; 16]);

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Unique bytes from one seed, so that a simulation can be run again.
pub struct Entropy(blake3::OutputReader);

impl Entropy {
    pub fn new(seed: [u8; 32]) -> Self {
        Self(blake3::Hasher::new_keyed(&seed).finalize_xof())
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.fill(&mut bytes);
        bytes
    }
}

/// The first `N` bytes of a hash of `parts`, for which no two lists give the same input.
pub(super) fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let digest: [u8; 32] = hasher.finalize().into();
    std::array::from_fn(|index| digest[index])
}

/// Stands for the account that an attempt went to. Only there does its idempotency key mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountId(u32);

impl AccountId {
    /// The hash is too short to give away a secret among `parts`.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(u32::from_le_bytes(digest(parts)))
    }
}

/// A verified user, or all anonymous clients together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Principal(pub u64);

impl Principal {
    pub fn of(user: Option<&str>) -> Self {
        Self(user.map_or(0, |name| u64::from_le_bytes(digest(&[name.as_bytes()]))))
    }
}

/// The mail of one priority, sender and From address, by which the scheduler gives turns. These take
/// 2, 30 and 32 bits. Two senders with the same hash would only share their turns.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Flow(pub u64);

impl Flow {
    pub fn of(priority: Priority, origin: &Origin, from: &str) -> Self {
        let client = origin.client.filter(|_| origin.user.is_none()).map(|it| it.to_string());
        let sender = [&origin.user, &client].map(|name| name.as_deref().unwrap_or("").as_bytes());
        let hash = |parts: &[&[u8]]| u64::from(u32::from_le_bytes(digest(parts)));
        let from = hash(&[from.to_lowercase().as_bytes()]);
        Self((priority as u64) << 62 | hash(&sender) >> 2 << 32 | from)
    }

    pub fn priority(self) -> Priority {
        Priority::ALL[(self.0 >> 62).min(2) as usize]
    }

    /// Stands for its user, or for its client if that did not log in.
    pub fn sender(self) -> u32 {
        (self.0 << 2 >> 34) as u32
    }
}
