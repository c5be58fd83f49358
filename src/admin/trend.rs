//! The last hour of the backlog and the quota, for the page's plots. Lives in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::control::ControlService;
use super::status::Status;
use super::upstreams::tightest_policies;

pub const SLOT_SECONDS: u64 = 5;
pub const HOUR: u64 = 3600;
const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuotaUse {
    pub used: u64,
    pub limit: u64,
}

/// The highest readings in [`SLOT_SECONDS`], so that a window's last moment is not missed.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    /// Seconds of uptime.
    pub start: u64,
    pub backlog: u64,
    pub paused: bool,
    pub quota: BTreeMap<String, QuotaUse>,
}

#[derive(Clone, Default)]
pub struct Trend {
    pub slots: VecDeque<Slot>,
}

impl Trend {
    pub fn note(&mut self, status: &Status) {
        let slot = self.slot(status.uptime_seconds.unwrap_or(0));
        slot.backlog = slot.backlog.max(status.queue.pending);
        slot.paused |= status.drain.paused;
        for (name, policy) in tightest_policies(&status.quota) {
            let Some(limit) = policy.limit else { continue };
            let used = limit.saturating_sub(policy.remaining.unwrap_or(limit));
            let peak = slot.quota.entry(name.into()).or_default();
            *peak = QuotaUse { used: peak.used.max(used), limit };
        }
    }

    fn slot(&mut self, uptime: u64) -> &mut Slot {
        let start = uptime - uptime % SLOT_SECONDS;
        if self.slots.back().is_none_or(|last| last.start < start) {
            while self.slots.pop_front_if(|first| first.start + HOUR <= start).is_some() {}
            self.slots.push_back(Slot { start, ..Slot::default() });
        }
        self.slots.back_mut().expect("one was just added")
    }
}

/// Takes readings until the relay halts.
pub fn follow(control: Arc<ControlService>) -> Arc<Mutex<Trend>> {
    let trend = Arc::new(Mutex::new(Trend::default()));
    let noted = trend.clone();
    tokio::spawn(async move {
        // It reads the spool, which must hold up no client.
        let read = |control: Arc<ControlService>| spawn_blocking(move || control.status());
        while let Ok(Ok(status)) = read(control.clone()).await {
            noted.lock().note(&status);
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    });
    trend
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_readings_leaves_the_last_hour() {
        let mut trend = Trend::default();
        (0..86_400).for_each(|second| trend.slot(second).backlog = second);
        assert_eq!(trend.slots.len() as u64, HOUR / SLOT_SECONDS);
        assert_eq!((trend.slots[0].start, trend.slots[0].backlog), (82_800, 82_804));
    }
}
