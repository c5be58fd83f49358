//! Tells people what happens to mail. Each part listens to the engine's events.

mod bounce_message;
mod bounces;
pub mod log;
mod notices;
mod senders;
mod tripped_limits;

pub use bounces::{Bounces, bounce_after_send};
pub use notices::Notices;
