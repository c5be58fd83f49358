//! Runs admission and the scheduler over one queue: the lock, the writer, and dispatch.
//!
//! The state is private. Others use named commands, and each has the same steps (`core.rs`):
//!
//! 1. What it needs is read from the spool, outside the lock.
//! 2. It decides under the lock, with no I/O. The lanes then pick whatever may go.
//! 3. Its events are delivered and its attempts started, outside the lock.
//!
//! Nothing that the outside can see, a reply or an attempt, happens before the commit that holds the
//! decision is durable. A simulation runs this same code on another store and upstream.

mod attempt;
mod chores;
mod cleaning;
mod commands;
mod core;
mod peers;
mod state;
mod submit;
mod views;
mod writer;

pub use self::commands::{Action, Chosen, Effect};
pub use self::core::{Engine, Halted};
pub use self::peers::SharedQuota;
pub use self::views::{Progress, Snapshot};
