//! Idempotency keys. Only digests are kept, so that a million of them fit in under 100 MB.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::endpoint::Endpoint;
use super::inbox::Numbering;
use super::problem::Problem;

const LIFETIME_MS: i64 = 3 * 3600 * 1000;
/// A refusal counts as one more key for each so many bytes of it.
const BYTES_PER_KEY: usize = 100;

/// The digests of an idempotency key and of the request that it came with.
#[derive(Clone, Copy)]
pub struct KeyedRequest {
    key: [u8; 16],
    request: [u8; 8],
}

impl KeyedRequest {
    pub fn new(key: &[u8], endpoint: Endpoint, body: &[u8]) -> Self {
        let mut keyed = Self { key: [0; 16], request: [0; 8] };
        blake3::Hasher::new().update(key).finalize_xof().fill(&mut keyed.key);
        blake3::Hasher::new().update(body).finalize_xof().fill(&mut keyed.request);
        keyed.request[0] ^= endpoint as u8;
        keyed
    }
}

/// Enough to write the same reply again, given the same request.
pub type Outcome = Result<Numbering, Box<Problem>>;

#[derive(Default)]
pub struct Keys {
    /// Locks, each with its request and the time at which it lapses.
    running: HashMap<[u8; 16], ([u8; 8], Instant)>,
    finished: BTreeMap<[u8; 16], ([u8; 8], Outcome)>,
    oldest_first: VecDeque<([u8; 16], i64)>,
    weight: usize,
}

impl Keys {
    /// Gives the earlier outcome, or else locks the key until [`Self::finish`], but for no longer
    /// than `lock`. Once that has lapsed, the same request runs a second time.
    pub fn begin(
        &mut self,
        keyed: KeyedRequest,
        lock: Duration,
    ) -> Result<Option<Outcome>, Problem> {
        self.trim(usize::MAX);
        let now = Instant::now();
        let running = self.running.get(&keyed.key).filter(|(_, lapses)| now < *lapses);
        match (self.finished.get(&keyed.key), running) {
            (Some((request, outcome)), _) if *request == keyed.request => Ok(Some(outcome.clone())),
            (_, Some((request, _))) if *request == keyed.request => Err(Problem::of_status(409)),
            (None, None) => {
                self.running.insert(keyed.key, (keyed.request, now + lock));
                Ok(None)
            }
            _ => Err(Problem::key_reused()),
        }
    }

    /// Of two runs under one key, the first to finish is remembered.
    pub fn finish(&mut self, keyed: KeyedRequest, outcome: Outcome, most: usize) {
        if self.running.remove(&keyed.key).is_some() {
            self.weight += weight(&outcome);
            self.finished.insert(keyed.key, (keyed.request, outcome));
            self.oldest_first.push_back((keyed.key, jiff::Timestamp::now().as_millisecond()));
            self.trim(most);
        }
    }

    fn trim(&mut self, most: usize) {
        let expired = jiff::Timestamp::now().as_millisecond() - LIFETIME_MS;
        while let Some((key, _)) =
            self.oldest_first.pop_front_if(|(_, time)| *time < expired || self.weight > most)
        {
            self.weight -= self.finished.remove(&key).map_or(0, |(_, outcome)| weight(&outcome));
        }
    }
}

fn weight(outcome: &Outcome) -> usize {
    1 + outcome.as_ref().err().map_or(0, |problem| problem.bytes() / BYTES_PER_KEY)
}
