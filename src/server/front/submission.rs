//! What the listeners hand over at the end of DATA, and to whom.

use std::net::IpAddr;
use std::sync::Arc;

use crate::config::{Config, Listener, User};
use crate::mail::{Envelope, Origin};
use crate::smtp::Reply;

/// A message whose DATA has ended, or whose file is finished.
pub struct Submission {
    pub envelope: Envelope,
    /// Unstuffed, without the final dot.
    pub data: Vec<u8>,
    pub peer: IpAddr,
    pub config: Arc<Config>,
    pub listener: Option<Arc<Listener>>,
    /// Only if the password was verified.
    pub user: Option<Arc<User>>,
    pub file: Option<PickedUp>,
}

/// The file in a pickup folder that a message was read from.
pub struct PickedUp {
    /// The name that the relay gave it, which no other file has had.
    pub name: String,
    pub charset: Option<String>,
}

/// Where the listeners hand their mail.
pub trait Intake: Send + Sync + 'static {
    /// Whether the spool could take `size` more bytes from `user`. Cheap.
    fn room(&self, user: Option<&str>, size: u64) -> Result<(), Reply>;

    /// The listener itself has turned this mail away. Cheap.
    fn note_refusal(&self, origin: Origin, envelope: Envelope, reply: &Reply);

    /// Decides, makes the decision durable, logs it and gives the reply. Must not be cancelled.
    fn submit(&self, submission: Submission) -> impl Future<Output = Reply> + Send;
}
