//! Decides which request goes next, and what each answer means for it. Does no I/O and is handed
//! the time.
//!
//! Each upstream has a [`Lane`], so that trouble with one holds up no other. Every pending request
//! is either in one place of its lane's `Waiting`, or in an attempt. An attempt has three steps:
//!
//! 1. [`Lane::pick`] takes a ticket from the quota, and the ids whose turn it is.
//! 2. [`Lane::begin`], once those requests are loaded, marks them as being sent.
//! 3. [`Lane::settle`] takes the result, and ends each request or lets it wait again.

mod admit;
mod attempt;
mod backoff;
mod batch;
mod begin;
mod health;
mod lane;
mod line;
mod pick;
mod postponed;
mod settle;
mod waiting;

pub use attempt::{Attempt, AttemptResult, FirstResult, LookUp, Pick};
pub use health::{Fault, Trouble};
pub use lane::{Lane, LaneSnapshot, PeerBacklog, PeerLoad, Scheduler};
pub use line::PASSES_FOR_A_TURN;
