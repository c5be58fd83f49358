//! Reply codes by name, each with its enhanced status code (RFC 5321 4.2, RFC 3463, RFC 4954).

use super::reply::Reply;

/// A reply code and its enhanced status code, which is empty where RFC 2034 allows none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(u16, &'static str);

impl Code {
    pub fn reply(self, text: impl Into<String>) -> Reply {
        Reply::new(self.0, self.1, text)
    }

    pub(super) fn is(self, reply: &Reply) -> bool {
        self.0 == reply.code && self.1 == reply.status
    }

    pub(super) fn write(self, text: &str, out: &mut Vec<u8>) {
        super::reply::write_line(self.0, b' ', self.1, text, out);
    }

    /// Writes a line of a reply that goes on.
    pub(super) fn write_continued(self, text: &str, out: &mut Vec<u8>) {
        super::reply::write_line(self.0, b'-', self.1, text, out);
    }
}

pub const HELP: Code = Code(214, "2.0.0");
pub const GREETING: Code = Code(220, "");
pub const READY_FOR_TLS: Code = Code(220, "2.0.0");
pub const BYE: Code = Code(221, "2.0.0");
pub const LOGGED_IN: Code = Code(235, "2.7.0");
pub const HELLO: Code = Code(250, "");
pub const OK: Code = Code(250, "2.0.0");
pub const SENDER_OK: Code = Code(250, "2.1.0");
pub const RECIPIENT_OK: Code = Code(250, "2.1.5");
pub const CANNOT_VERIFY: Code = Code(252, "2.0.0");

pub const CHALLENGE: Code = Code(334, "");
pub const SEND_DATA: Code = Code(354, "");

pub const UNAVAILABLE: Code = Code(421, "4.3.2");
pub const TIMED_OUT: Code = Code(421, "4.4.2");
pub const CLIENT_OVER_LIMIT: Code = Code(421, "4.7.0");
pub const LOCAL_ERROR: Code = Code(451, "4.3.0");
pub const NO_SENDER_YET: Code = Code(451, "4.5.1");
pub const NO_STORAGE: Code = Code(452, "4.3.1");
pub const TOO_MANY_RECIPIENTS: Code = Code(452, "4.5.3");
pub const LOGIN_DEFERRED: Code = Code(454, "4.7.0");

pub const UNKNOWN_COMMAND: Code = Code(500, "5.5.2");
pub const LINE_TOO_LONG: Code = Code(500, "5.5.6");
pub const BAD_RECIPIENT: Code = Code(501, "5.1.3");
pub const BAD_SENDER: Code = Code(501, "5.1.7");
pub const BAD_ENCODING: Code = Code(501, "5.5.2");
pub const BAD_ARGUMENT: Code = Code(501, "5.5.4");
pub const LOGIN_CANCELLED: Code = Code(501, "5.7.0");
pub const NOT_IMPLEMENTED: Code = Code(502, "5.5.1");
pub const BAD_SEQUENCE: Code = Code(503, "5.5.1");
pub const UNKNOWN_MECHANISM: Code = Code(504, "5.5.4");
pub const ACCESS_DENIED: Code = Code(530, "5.7.0");
pub const BAD_CREDENTIALS: Code = Code(535, "5.7.8");
pub const LOGIN_NEEDS_TLS: Code = Code(538, "5.7.11");
pub const TOO_LARGE: Code = Code(552, "5.3.4");
pub const NO_RECIPIENTS: Code = Code(554, "5.5.1");
pub const WRONG_PROTOCOL: Code = Code(554, "5.5.0");
pub const UNKNOWN_PARAMETER: Code = Code(555, "5.5.4");
