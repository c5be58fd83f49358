//! The mail that the relay has taken: messages, their requests and receipts, and what happens to them.
//!
//! A *message* is one DATA. It is sent as one or more *requests*, each for some of its recipients
//! and for one upstream. [`Request`] has the life of a request.
//!
//! [`Queue`] takes decisions' changes, under the engine's lock, and does no I/O. It holds in memory
//! only totals, short hashes by which to find things, and the messages and receipts that are being
//! worked on. [`Reader`] reads those from the spool, outside the lock. Nothing here knows what an
//! upstream is, beyond its route.

mod changes;
mod clues;
mod event;
mod finished;
mod id;
mod loaded;
mod manifest;
mod outline;
mod reader;
mod receipt;
mod receipting;
mod recover;
mod request;
mod rows;
mod tally;

pub use changes::Queue;
pub use clues::Clue;
pub use event::{Deferral, Delivery, Edit, Event, Label, NotKept, UpstreamNews};
pub use finished::{Ending, Finished};
pub use id::{AccountId, Entropy, Flow, IdempotencyKey, Principal, QueueId, RequestId};
pub use loaded::Need;
pub use manifest::{Group, Manifest, NewMessage, NewPayload, Summary};
pub use outline::{Affected, Outline};
pub use reader::Reader;
pub use receipt::{DATE_TOLERANCE, Fate, Fingerprint, Known, LIFE_KEYED, Receipt, ReceiptKey};
pub use recover::{Recovered, recover};
pub use request::{Ambiguity, AttemptEnd, Bounce, Cause, Failure, Guard, Request, State};
pub use rows::{Meta, Row};
pub use tally::{Listed, Load, Tally, UpstreamTally};
