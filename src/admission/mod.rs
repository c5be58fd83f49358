//! Decides what a finished submission is told: receipts, the spool's limits, the quota, and the
//! limits of the rules. Does no I/O. The engine sends no reply before the spool has synced the decision.

mod brakes;
mod decide;
mod receipts;
mod review;
mod room;
mod verdict;

pub use decide::{Admission, decide};
pub use receipts::Claim;
pub use review::review;
pub use room::{below_floor, over_limit};
pub use verdict::Verdict;
