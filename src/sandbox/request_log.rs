//! The log of API requests, and counters that stay exact however much of it is forgotten.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Serialize;

use super::endpoint::Endpoint;

#[derive(Clone, Serialize)]
pub struct Entry {
    pub time: Timestamp,
    pub endpoint: Endpoint,
    /// 0 if the request got no reply.
    pub status: u16,
    pub key: Option<String>,
    pub replay: bool,
    pub window: u64,
    /// How many messages this request added.
    pub accepted: usize,
    pub fault: Option<&'static str>,
}

#[derive(Clone, Default, Serialize)]
pub struct Counters {
    pub messages: u64,
    pub recipients: u64,
    sends: u64,
    batches: u64,
    reads: u64,
    replays: u64,
    faults: u64,
    /// Of sends and batches.
    statuses: BTreeMap<u16, u64>,
}

#[derive(Default)]
pub struct RequestLog {
    pub entries: VecDeque<Entry>,
    pub counters: Counters,
}

impl RequestLog {
    pub fn record(&mut self, entry: Entry, most: usize) {
        let counters = &mut self.counters;
        match entry.endpoint {
            Endpoint::Send => counters.sends += 1,
            Endpoint::Batch => counters.batches += 1,
            Endpoint::Read => counters.reads += 1,
        }
        if entry.endpoint != Endpoint::Read {
            *counters.statuses.entry(entry.status).or_default() += 1;
        }
        if entry.replay {
            counters.replays += 1;
        }
        if entry.fault.is_some() {
            counters.faults += 1;
        }
        self.entries.push_back(entry);
        self.entries.drain(..self.entries.len().saturating_sub(most));
    }
}
