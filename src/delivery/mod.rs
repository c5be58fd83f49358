//! Follows mail after Bird's 202: polls for failures, and asks about the rest when somebody looks.

mod account;
mod follower;
mod pace;
mod poll;

pub use account::Standing;
pub use follower::Follower;
