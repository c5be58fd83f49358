//! SMTP replies.

/// A one-line reply with its enhanced status code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub code: u16,
    pub status: &'static str,
    pub text: String,
}

impl Reply {
    /// `text` may come from anyone: it is made safe and cut to length when the reply is written.
    pub fn new(code: u16, status: &'static str, text: impl Into<String>) -> Self {
        Self { code, status, text: text.into() }
    }
}
