//! Who got what: a row in SQLite for each recipient, with every step of the mail's way.
//!
//! The engine's events are written in batches, after their commits. The queue never waits for that.
//! Whatever the history has missed, through a crash or because its file could not be written, it
//! reads from the spool, which remembers each ending until the history has it.

mod catch_up;
mod database;
mod file;
mod outcomes;
mod pending;
mod present;
mod record;
mod recorder;
mod search;
mod trim;

pub use database::Error;
pub use file::Loss;
pub use outcomes::{FOLLOWED_FOR, SentRequest};
pub use record::{Record, Step, StepKind};
pub use recorder::{Health, History};
pub use search::{Found, Period, Search};
