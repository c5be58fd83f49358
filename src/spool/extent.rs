//! How far the queue reaches, for those who page through it.

use super::{Key, Record, Result, Spool};

impl Spool {
    /// Every request so far lies before this, and every later one from here on.
    pub fn end(&self) -> Key {
        Key(self.meta.next_serial << 16)
    }

    /// Requests that the drain is attempting. The tally counts them as ambiguous.
    pub fn lent_count(&self) -> u64 {
        self.lent.len() as u64
    }

    /// Up to `limit` failed or parked requests, in order of arrival.
    pub fn stuck_from(&self, from: Key, limit: usize) -> Result<Vec<Record>> {
        self.records_at(self.stuck.range(from..).take(limit))
    }

    /// Up to `limit` failed or parked requests, the last to arrive first.
    pub fn newest_stuck(&self, limit: usize) -> Result<Vec<Record>> {
        self.records_at(self.stuck.iter().rev().take(limit))
    }

    fn records_at<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Result<Vec<Record>> {
        keys.filter_map(|key| self.record(*key).transpose()).collect()
    }

    /// Requests in the history.
    pub fn finished_count(&self) -> u64 {
        self.tally.finished
    }
}
