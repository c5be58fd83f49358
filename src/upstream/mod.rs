//! Where mail leaves the relay. [`Upstream`] is all that the core knows of a destination.
//!
//! A new kind of upstream is a module beside [`bird`], with two things: a function that prepares a
//! [`crate::queue::NewPayload`] from a submission, and a type that implements [`Upstream`]. The
//! server calls the first in `intake`, and hands the second to `Engine::connect`.

pub mod bird;
mod contract;

pub use contract::{
    Answer, Call, CallResult, Decision, Item, LookUpError, Outcome, Profile, Renewed, Upstream,
};
