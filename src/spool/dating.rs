//! Tells a retry from a later message with the same Message-ID and content. Some devices use one
//! Message-ID for every alert, so that only the Date differs.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

/// A retry's Date is at most this far from the kept copy's.
pub const DATE_TOLERANCE: Duration = Duration::from_secs(15 * 60);

/// What a message says about when it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dating {
    /// Its Date is missing or unreadable, does not count, or was not stored.
    #[default]
    Unknown,
    /// It has neither Date nor Received, so a later message would look just the same.
    Unstamped,
    /// Its Date, in seconds since 1970.
    At(i64),
}

impl Dating {
    pub fn seconds(self) -> Option<i64> {
        match self {
            Self::At(seconds) => Some(seconds),
            Self::Unknown | Self::Unstamped => None,
        }
    }

    /// Whether the two can be one message.
    pub(super) fn fits(self, other: Self) -> bool {
        let both = self.seconds().zip(other.seconds());
        both.is_none_or(|(one, other)| one.abs_diff(other) <= DATE_TOLERANCE.as_secs())
    }

    /// Numbers time in spans of [`DATE_TOLERANCE`]. A Date that fits this one lies in the same
    /// span or in a neighbour.
    pub(super) fn span(self) -> Option<i64> {
        self.seconds().map(|seconds| seconds.div_euclid(DATE_TOLERANCE.as_secs() as i64))
    }
}

/// For a field at the end of a stored value, which the first values of format 1 end without.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    rest: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(rest).unwrap_or_default())
}
