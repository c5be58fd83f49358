//! The `[[rule]]` table: who may send what, to whom and how fast. Does no I/O.
//!
//! A [`RuleSet`] is narrowed as more is known of a message: its origin, its header, one recipient,
//! its sender. What is left is asked for its actions. Of a single value the last one wins, and
//! every restriction must hold. [`Rulings`] records which rules were left for each recipient.

mod explain;
mod limiter;
mod network;
mod options;
pub mod pattern;
mod rule;
mod rulings;
mod runaways;
mod set;

pub use explain::Explanation;
pub use limiter::{Brake, BrakeCheck, Limiter, MAX_COUNTED};
pub use network::Network;
pub use options::{Category, MAX_TAGS, OnExhausted, SendOptions, SignedMail};
pub use rule::{HeaderMatch, Limit, List, Over, Per, Rule, When};
pub use rulings::{Ruling, Rulings};
pub use runaways::{Runaway, Runaways};
pub use set::{Fate, RuleSet};
