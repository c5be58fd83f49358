//! Gives segments back to the disk: moves their live entries to the end of the log, carries on the
//! changes that a recovery would need, and removes them once the index no longer needs them.

use bytes::Bytes;

use super::core::{Engine, Result};
use crate::queue::{Manifest, Need};
use crate::spool::{Cleaning, Survey};

/// Segments with live entries that one round rewrites, which bounds the disk time taken from new mail.
const REWRITES: usize = 4;
/// Bytes of manifests whose messages one command moves, which bounds the requests that it changes.
const STEP: u32 = 32 << 10;

impl Engine {
    pub(super) async fn clean_log(&self) -> Result {
        let due = self.command(&[], |it| it.queue.log.due_for_cleaning(it.queue.now.running))?;
        let (store, mut rewrites, mut retired) = (self.reader.0.store(), 0, Vec::new());
        for Cleaning { segment, len, has_users, is_oldest } in due {
            rewrites += usize::from(has_users);
            // A rewrite needs room before it gives any back.
            if has_users && (rewrites > REWRITES || self.free_bytes() < 2 * len) {
                continue;
            }
            self.sync().await?;
            let is_needed = len > 0 && (has_users || !is_oldest);
            let bytes = if is_needed { store.read(segment, 0, len) } else { Ok(Vec::new()) };
            let Ok(bytes) = bytes.map(Bytes::from) else { continue };
            let survey = Survey::of(segment, &bytes);
            if has_users {
                self.move_entries(&survey, &bytes)?;
            }
            let (changes, now) = (survey.changes.into_values().collect(), self.clock.now().running);
            let is_damaged = self.command(&[], |it| it.queue.log.retire(segment, changes, now))?;
            if is_damaged == Some(true) {
                self.or_halt(store.set_aside(segment))?;
            }
            retired.extend(is_damaged.map(|_| segment));
        }
        if !retired.is_empty() {
            self.catch_up(true).await?;
            self.or_halt(store.remove(&retired))?;
        }
        Ok(())
    }

    fn move_entries(&self, survey: &Survey, bytes: &Bytes) -> Result {
        let (mut step, mut size) = (Vec::new(), 0);
        for (index, (at, place)) in survey.entries.iter().enumerate() {
            step.extend(Manifest::decode(&bytes[at.clone()]).map(|it| (it.id.serial(), *place)));
            size += place.manifest_len;
            if size >= STEP || index + 1 == survey.entries.len() {
                let needs = Vec::from_iter(step.iter().map(|(serial, _)| Need::Message(*serial)));
                self.command(&needs, |state| {
                    step.drain(..).for_each(|(serial, at)| state.queue.relocate(serial, at, bytes))
                })?;
                size = 0;
            }
        }
        Ok(())
    }
}
