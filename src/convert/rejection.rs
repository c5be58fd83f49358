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

impl Rejection {
    pub(super) fn malformed(reason: impl Into<String>) -> Self {
        Self { code: 554, status: "5.6.0", reason: reason.into() }
    }

    /// For sound mail of a kind that Bird cannot carry.
    pub(super) fn unsupported(reason: impl Into<String>) -> Self {
        Self { code: 554, status: "5.6.1", reason: reason.into() }
    }

    pub(super) fn too_large(reason: impl Into<String>) -> Self {
        Self { code: 552, status: "5.3.4", reason: reason.into() }
    }
}
