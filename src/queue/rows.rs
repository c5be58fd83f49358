//! How the queue's values are stored: their keys in the index, and their encoding.
//!
//! A value is a version byte and MessagePack, with a struct as an array of its fields and a variant
//! by its name. So a struct can gain a last field with `#[serde(default)]`, and an enum a variant,
//! with no new spool format. Any other change to a stored type needs a new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::id::RequestId;
use super::receipt::ReceiptKey;
use crate::clock::Moment;
use crate::mail::Route;
use crate::spool::{Error, Result};

const VERSION: u8 = 1;

/// Names a row of the index. The first byte of its key says which kind it is.
#[derive(Clone, Copy)]
pub enum Row {
    Meta,
    Request(RequestId),
    Finished(RequestId),
    /// With the serial number of the copy that it vouches for. That comes first in the key, so that
    /// receipts are written and removed in runs: keys at random would touch a page of sled's each.
    Receipt(ReceiptKey, u64),
}

impl Row {
    pub fn key(self) -> Vec<u8> {
        match self {
            Self::Meta => b"meta".to_vec(),
            Self::Request(id) => [&b"q"[..], &id.0.to_be_bytes()].concat(),
            Self::Finished(id) => [&b"f"[..], &id.0.to_be_bytes()].concat(),
            Self::Receipt(key, serial) => [&b"r"[..], &serial.to_be_bytes(), &key.0].concat(),
        }
    }

    /// The key and the stored form of `value`.
    pub fn with(self, value: &impl Serialize) -> (Vec<u8>, Option<Vec<u8>>) {
        (self.key(), Some(encode(value)))
    }
}

/// The queue's own state, written with every commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub next_serial: u64,
    pub running: Moment,
    /// By the operator: all sending, or that to these upstreams.
    pub paused: bool,
    pub paused_upstreams: BTreeSet<Route>,
    /// For each upstream, the last known limits of its quota. Only a hint, in any form.
    pub limits: BTreeMap<Route, serde_bytes::ByteBuf>,
    /// A history has been written beside this spool, so one that is missing has been deleted.
    pub has_history: bool,
}

impl Meta {
    pub fn is_paused(&self, upstream: &Route) -> bool {
        self.paused || self.paused_upstreams.contains(upstream)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(160);
    bytes.push(VERSION);
    rmp_serde::encode::write(&mut bytes, value).expect("memory takes any value");
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&VERSION, value)) => {
            rmp_serde::from_slice(value).map_err(|error| Error::IndexLost(error.to_string()))
        }
        _ => Err(Error::IndexLost("a row is of an unknown version".into())),
    }
}
