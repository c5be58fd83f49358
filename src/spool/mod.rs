//! Storage that survives a power cut: one log, and sled as its index. Bytes in, bytes out.
//!
//! The log is a run of numbered files, the *segments*. A *commit* appends some *entries* (a
//! message's manifest and payloads) and one frame of *changes* to an ordered map, with one write and
//! one sync. sled follows at *checkpoints*, and a start replays the commits since the last one.
//!
//! | Type | Job | I/O |
//! |---|---|---|
//! | [`Log`] | Stages the next commit, and knows how much of each segment is alive | none |
//! | [`Spool`] | Writes commits and checkpoints, and reads what is committed | through a [`Store`] |
//! | [`Disk`] | The [`Store`] of files and sled. A simulation has its own | all |
//!
//! After a failed write nothing here can be trusted: exit, and open the spool again.

mod commit;
mod directory;
mod disk;
mod durable;
mod error;
pub mod frame;
mod index;
mod log;
mod packs;
mod segments;
mod store;
mod survey;
mod tree;

pub use commit::{Commit, Logged, Place};
pub use directory::{Directory, FORMAT, INDEX, SEGMENTS, make_directory, remove_directory, sync};
pub use disk::Disk;
pub use durable::{Checkpoint, Spool, Unreadable};
pub use error::{Error, Purpose, Result};
pub use log::{Cleaning, Log};
pub use segments::Segments;
pub use store::{Changes, Pairs, Store, overlay};
pub use survey::Survey;
pub use tree::Tree;
