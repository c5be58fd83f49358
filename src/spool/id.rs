//! The names of things in the spool.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ulid::Ulid;

const SERIAL_BITS: u32 = 48;

/// Names a message: a ULID whose last 48 bits are the message's serial number in this spool, so
/// that it needs no index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId([u8; 16]);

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

    pub fn key(self, part: u16) -> Key {
        Key(self.serial() << 16 | u64::from(part))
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
pub struct Key(pub u64);

impl Key {
    pub const END: Self = Self(u64::MAX);

    /// Its message's.
    pub fn serial(self) -> u64 {
        self.0 >> 16
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Random, never derived from content: two identical alerts are two mails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdempotencyKey(pub(super) [u8; 16]);

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Unique bytes from one seed, so that a simulation can be run again.
pub(super) struct Entropy(blake3::OutputReader);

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

/// Hashes `parts` so that no two lists give the same input.
pub(super) fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize().into()
}

fn short_digest(parts: &[&[u8]]) -> [u8; 8] {
    std::array::from_fn({
        let digest = digest(parts);
        move |index| digest[index]
    })
}

/// A verified user, or all anonymous clients together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Principal(pub(super) [u8; 8]);

impl Principal {
    pub fn of(user: Option<&str>) -> Self {
        Self(user.map_or([0; 8], |name| short_digest(&[name.as_bytes()])))
    }
}

/// A principal and a From address. The drain gives each flow its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Flow(#[serde(with = "postcard::fixint::le")] pub(super) u64);

impl Flow {
    pub fn of(principal: Principal, from: &str) -> Self {
        Self(u64::from_le_bytes(short_digest(&[&principal.0, from.to_lowercase().as_bytes()])))
    }
}
