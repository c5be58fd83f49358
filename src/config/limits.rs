//! The `[limits]` table: what one SMTP client, and all together, may take.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use crate::convert::{MAX_ENVELOPE_RECIPIENTS, MAX_MESSAGE_BYTES};

const UNTRUSTED_CONNECTIONS_PER_ADDRESS: usize = 250;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_message_size: ByteSize,
    pub max_recipients: usize,
    pub max_connections: usize,
    /// Unset: 250, and no limit for trusted networks.
    pub max_connections_per_address: Option<usize>,
    /// Refused commands in a session, since its last message.
    pub max_errors: u32,
    /// For one name from one address, within five to ten minutes.
    pub max_failed_logins: u32,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    /// To start a message, and again to finish it.
    #[serde(with = "humantime_serde")]
    pub total_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_size: ByteSize::b(MAX_MESSAGE_BYTES),
            max_recipients: MAX_ENVELOPE_RECIPIENTS,
            max_connections: 10_000,
            max_connections_per_address: None,
            max_errors: 20,
            max_failed_logins: 10,
            // RFC 5321 4.5.3.2.7.
            idle_timeout: Duration::from_secs(5 * 60),
            total_timeout: Duration::from_secs(30 * 60),
        }
    }
}

impl Limits {
    pub fn connections_per_address(&self, trusted: bool) -> Option<usize> {
        self.max_connections_per_address.or((!trusted).then_some(UNTRUSTED_CONNECTIONS_PER_ADDRESS))
    }
}
