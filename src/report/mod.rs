//! Tells people what happens to mail. Each part listens to the engine's events.

pub mod log;
mod notices;
mod tripped_limits;

pub use notices::Notices;
