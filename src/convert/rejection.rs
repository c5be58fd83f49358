//! The SMTP reply for a message that cannot be converted.

/// Why a message cannot be sent as its author meant it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} {status} {reason}")]
pub struct Rejection {
    pub code: u16,
    /// The enhanced status code of RFC 3463.
    pub status: &'static str,
    pub reason: String,
}

const MALFORMED: &str = "5.6.0";

impl Rejection {
    /// Whether the message is at fault, and not only past what Bird can carry.
    pub(super) fn is_of_damage(&self) -> bool {
        self.status == MALFORMED
    }

    pub(super) fn malformed(reason: impl Into<String>) -> Self {
        Self { code: 554, status: MALFORMED, reason: reason.into() }
    }

    /// For sound mail of a kind that Bird cannot carry.
    pub(super) fn unsupported(reason: impl Into<String>) -> Self {
        Self { code: 554, status: "5.6.1", reason: reason.into() }
    }

    pub(super) fn too_large(reason: impl Into<String>) -> Self {
        Self { code: 552, status: "5.3.4", reason: reason.into() }
    }
}
