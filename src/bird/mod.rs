//! Bird's email API: what is sent, how it travels, and what each answer means.

mod account;
mod answer;
mod client;
pub mod wire;

pub use account::Account;
pub use answer::{Answer, KEY_LOCK, Refusal, Response, Target};
pub use client::{Client, Domain, ReadError};

use crate::quota::Endpoint;

/// What to look for in Bird's list of messages.
#[derive(Clone, Debug)]
pub struct Search {
    pub metadata: wire::Metadata,
    pub to: String,
    /// Milliseconds since 1970.
    pub created_after: u64,
}

/// What the drain needs of Bird.
pub trait Api: Send + Sync + 'static {
    fn send(
        &self,
        endpoint: Endpoint,
        idempotency_key: String,
        body: Vec<u8>,
    ) -> impl Future<Output = Response> + Send;

    /// Bird's id for a message. Reads lag, so a miss proves nothing.
    fn find(
        &self,
        search: Search,
    ) -> impl Future<Output = Result<Option<String>, ReadError>> + Send;
}
