//! How `sendmail` fails: an exit status that its callers know, and a line on standard error.

use std::fmt::Display;
use std::io::Write;

use crate::convert::Rejection;

pub const EXIT_STATUSES: &str = "\
0  The relay or its pickup folder has the message, even if it was held for quota
64  Wrong flags, or no recipient
65  The message is too large, has a broken header, or names no recipient for -t
67  Every recipient was refused
69  The relay or Bird refused the message, or -bp cannot list the queue
74  Standard input could not be read
75  The relay deferred the message, or is down and has no pickup folder. Nothing retries it
77  The listener wants a login or TLS
78  No listener in the configuration suits, or a mistake hides it";

/// From sysexits.h.
#[derive(Clone, Copy, Debug)]
pub enum ExitStatus {
    Usage = 64,
    DataError = 65,
    NoUser = 67,
    Unavailable = 69,
    IoError = 74,
    TempFail = 75,
    NoPermission = 77,
    Config = 78,
}

#[derive(Debug)]
pub struct Failure {
    pub status: ExitStatus,
    pub cause: String,
    /// The relay stopped in the middle of the dialogue, and may or may not have the message.
    pub is_relay_gone: bool,
}

impl ExitStatus {
    pub fn because(self, cause: impl Display) -> Failure {
        Failure { status: self, cause: cause.to_string(), is_relay_gone: false }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        ExitStatus::DataError.because(rejection.reason)
    }
}

/// Writes to standard error. A failed write is ignored, so that the mail still goes.
pub fn complain(text: impl Display) {
    for line in text.to_string().lines() {
        let _ = writeln!(std::io::stderr(), "sendmail: {}", line.replace(char::is_control, "?"));
    }
}
