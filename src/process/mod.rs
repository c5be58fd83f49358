//! What the whole process shares: its file descriptors, its standard streams and its counters.

mod counters;
pub mod descriptors;
pub mod streams;

pub use counters::Counters;
