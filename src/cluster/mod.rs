//! Lets several relays share their quotas and one set of receipts, through Redis or Valkey.
//!
//! Redis is never the only place that knows of a message. When it fails, the relay goes on with its
//! own ledger and receipts, and joins again by itself.

mod accounts;
mod check;
mod exchange;
mod ledger;
mod link;
mod member;
mod receipts;
mod replies;
mod roster;
mod scripts;
mod view;
mod withheld;

pub use check::check;
pub use member::Cluster;
pub use roster::OtherRegion;
pub use view::ClusterView;
