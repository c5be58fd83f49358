//! Keeps the history within its age and its size, a little at a time, and gives disk back.
//! A row that a bounce is owed for outlasts every limit.

use std::time::{Duration, Instant};

use super::database::{Database, Result};
use super::outcomes::FOLLOWED_FOR;
use crate::engine::Engine;
use crate::queue::QueueId;

/// Rows that one step looks at, and pages that it gives back.
const STEP: u32 = 1000;
/// Bytes that few rows exceed.
const LARGE_ROW: u64 = 2048;
/// Between two passes lies this, or twenty times as long as the last one took.
const LEAST_REST: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Trimmer {
    next_pass: Option<Instant>,
    /// The time that the steps of this pass have taken.
    spent: Duration,
    /// The last id that this pass has looked at for its age.
    looked_at: String,
    /// The history's size when the disk began to run short.
    frozen_at: Option<u64>,
}

#[derive(Default)]
pub struct Trimmed {
    pub has_changed: bool,
    pub has_more: bool,
}

impl Trimmer {
    pub fn step(&mut self, database: &Database, engine: &Engine) -> Result<Trimmed> {
        let began = Instant::now();
        if self.next_pass.is_some_and(|next| began < next) {
            return Ok(Trimmed::default());
        }
        let before = database.writes();
        let has_more = database.write(|database| {
            Ok(self.by_age(database, engine)?
                | by_count(database, engine)?
                | self.by_size(database, engine)?
                | database.give_back_pages(STEP)?)
        })?;
        self.spent += began.elapsed();
        if !has_more {
            self.next_pass =
                Some(Instant::now() + LEAST_REST.max(20 * std::mem::take(&mut self.spent)));
        }
        Ok(Trimmed { has_changed: database.writes() > before, has_more })
    }

    /// A message goes when nothing has happened to it for `history.keep`, unless it is still in the queue.
    fn by_age(&mut self, database: &Database, engine: &Engine) -> Result<bool> {
        let keep = engine.config.load().history.keep;
        let cutoff = engine.clock.now().wall.saturating_sub(keep.as_millis() as u64);
        let newest = ulid::Ulid::from_parts(cutoff, 0).to_string();
        let sql = "SELECT DISTINCT id FROM recipients WHERE id > ? AND id < ? ORDER BY id LIMIT ?";
        let ids = database.column::<String>(sql, (&self.looked_at, newest, STEP))?;
        for id in &ids {
            let changed =
                database.number("SELECT max(changed) FROM recipients WHERE id = ?", [id])?;
            if changed < Some(cutoff) && !is_queued(engine, id)? {
                database
                    .execute("DELETE FROM recipients WHERE id = ? AND bounce_due IS NULL", [id])?;
            }
        }
        self.looked_at =
            ids.last().filter(|_| ids.len() == STEP as usize).cloned().unwrap_or_default();
        Ok(!self.looked_at.is_empty())
    }

    /// The oldest go, and mail that is still queued last. When the disk runs short the history stops growing, so that the spool has the rest.
    fn by_size(&mut self, database: &Database, engine: &Engine) -> Result<bool> {
        let config = engine.config.load();
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let used = database.number(sql, [])?.unwrap_or_default();
        let is_short = engine.free_bytes() < config.spool.min_free.as_u64().saturating_mul(2);
        self.frozen_at = is_short.then(|| self.frozen_at.unwrap_or(used.max(1 << 20)));
        let limit = config.history.max_bytes.as_u64().min(self.frozen_at.unwrap_or(u64::MAX));
        if used <= limit {
            return Ok(false);
        }
        // Few at a time, since the least limit holds only a few thousand rows. But the further it is
        // over, the more, or a steady load would add rows faster than they go.
        let rows = ((used - limit) / LARGE_ROW).clamp((STEP / 4).into(), (20 * STEP).into());
        let sql = "DELETE FROM recipients WHERE bounce_due IS NULL AND (id, part) IN (
                       SELECT id, part FROM recipients WHERE bounce_due IS NULL AND (? OR ended IS NOT NULL)
                       ORDER BY row LIMIT ?)";
        let delete = |even_queued: bool| database.execute(sql, (even_queued, rows));
        Ok(delete(false)? > 0 || delete(true)? > 0)
    }
}

fn is_queued(engine: &Engine, id: &str) -> Result<bool> {
    let Ok(id) = id.parse::<QueueId>() else { return Ok(false) };
    Ok(engine.or_halt(engine.reader.requests(id.requests(), 1))?.iter().any(|it| it.message == id))
}

/// Leaves the newest `spool.history` requests that have ended, each counted by its first recipient, and
/// as many refusals. Mail that may yet need a bounce stays.
fn by_count(database: &Database, engine: &Engine) -> Result<bool> {
    let config = engine.config.load();
    let Some(most) = config.spool.history else { return Ok(false) };
    let followed_from = match config.bounces {
        Some(_) => engine.clock.now().wall.saturating_sub(FOLLOWED_FOR),
        None => i64::MAX as u64,
    };
    let sql = "DELETE FROM recipients WHERE row IN (
                   SELECT row FROM recipients
                   WHERE bounce_due IS NULL AND ifnull(followed_since, 0) < ?1 AND (id, part) IN (
                       SELECT id, part FROM recipients
                       WHERE ended IS NOT NULL AND position = part AND (steps ->> '$[0].step' = 'refused') = ?2
                       ORDER BY row DESC LIMIT -1 OFFSET ?3)
                   LIMIT ?4)";
    let delete = |refused: bool| {
        database.execute(sql, (followed_from, refused, most.min(i64::MAX as u64), 10 * STEP))
    };
    Ok(delete(false)? + delete(true)? >= STEP as usize)
}
