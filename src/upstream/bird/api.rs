//! The two calls that sending needs of Bird's API. A simulation answers them itself.

use super::answer::Response;
use super::wire;
use crate::quota::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("Bird does not accept the key: {0}")]
    BadKey(String),
    #[error("the key may not read this")]
    Forbidden,
    /// Asking again would not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

/// What to look for in Bird's list of messages.
#[derive(Clone, Debug)]
pub struct Search {
    pub metadata: wire::Metadata,
    pub to: String,
    /// Milliseconds since 1970.
    pub created_after: u64,
}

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
