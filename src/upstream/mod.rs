//! Where mail leaves the relay. [`Upstream`] is all that the core knows of a destination.
//!
//! A kind of upstream is a module, as [`bird`] and [`smtp`] are. It makes a payload of a converted
//! message, and has a type that implements [`Upstream`]. `kinds` chooses between their payloads,
//! and `server::upstreams` between their types.

pub mod bird;
mod contract;
mod kinds;
mod present_rules;
pub mod smtp;
pub mod stand_ins;

pub use contract::{
    Answer, Call, CallResult, Decision, Item, LookUpError, Outcome, Profile, Renewed, Upstream,
};
pub use kinds::{export, prepare, under_present_rules};
pub use present_rules::present_rules;
