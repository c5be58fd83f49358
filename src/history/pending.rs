//! The events that wait to be written.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::queue::Event;

/// So many are worth writing at once.
pub const BATCH: usize = 1000;
/// Beyond this they are dropped, and the spool is read instead.
const MOST: usize = 20 * BATCH;

#[derive(Default)]
pub struct Pending {
    events: Mutex<Events>,
    pub batch_is_full: Notify,
    taken: Condvar,
}

#[derive(Default)]
struct Events {
    list: Vec<Event>,
    has_overflowed: bool,
}

impl Events {
    fn add(&mut self, events: impl IntoIterator<Item = Event>) {
        self.list.extend(events);
        if self.list.len() > MOST {
            *self = Self { list: Vec::new(), has_overflowed: true };
        }
    }
}

impl Pending {
    pub fn add(&self, event: Event) {
        let mut events = self.events.lock();
        events.add([event]);
        if events.list.len() == BATCH {
            self.batch_is_full.notify_one();
        }
    }

    pub fn is_empty(&self) -> bool {
        let events = self.events.lock();
        events.list.is_empty() && !events.has_overflowed
    }

    /// Also gives whether some were dropped.
    pub fn take(&self) -> (Vec<Event>, bool) {
        let Events { list, has_overflowed } = std::mem::take(&mut *self.events.lock());
        self.taken.notify_all();
        (list, has_overflowed)
    }

    /// `earlier` events could not be written.
    pub fn put_back(&self, earlier: Vec<Event>) {
        let mut events = self.events.lock();
        let later = std::mem::replace(&mut events.list, earlier);
        events.add(later);
    }

    pub fn wait_until_few(&self, patience: Duration) {
        let are_many = |events: &mut Events| events.list.len() > 2 * BATCH;
        self.taken.wait_while_for(&mut self.events.lock(), are_many, patience);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_waits_between_its_pages_never_makes_it_overflow() {
        let (pending, all) = (Pending::default(), 3 * MOST);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..all / BATCH {
                    pending.wait_until_few(Duration::from_secs(5));
                    (0..BATCH).for_each(|_| pending.add(Event::Answered("accepted")));
                }
            });
            let mut taken = 0;
            while taken < all {
                std::thread::sleep(Duration::from_millis(20));
                let (events, has_overflowed) = pending.take();
                assert!(!has_overflowed && events.len() <= 3 * BATCH);
                taken += events.len();
            }
        });
    }
}
