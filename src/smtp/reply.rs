//! SMTP replies, and the one place where their text is made safe for the wire.

use std::borrow::Cow;

/// RFC 5321 4.5.3.1.5, without the CRLF.
const MAX_REPLY_LINE: usize = 510;

/// A one-line reply with its enhanced status code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub code: u16,
    pub status: Cow<'static, str>,
    pub text: String,
}

impl Reply {
    /// `text` may come from anyone: it is made safe and cut to length when the reply is written.
    pub fn new(code: u16, status: impl Into<Cow<'static, str>>, text: impl Into<String>) -> Self {
        Self { code, status: status.into(), text: text.into() }
    }

    pub fn is_permanent(&self) -> bool {
        self.code >= 500
    }

    /// Appends the reply as one line of printable ASCII.
    pub fn write(&self, out: &mut Vec<u8>) {
        write_line(self.code, b' ', &self.status, &self.text, out);
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut line = Vec::new();
        self.write(&mut line);
        f.write_str(String::from_utf8_lossy(&line).trim_end())
    }
}

pub(super) fn write_line(code: u16, separator: u8, status: &str, text: &str, out: &mut Vec<u8>) {
    let end = out.len() + MAX_REPLY_LINE;
    out.extend([100, 10, 1].map(|unit| b'0' + (code / unit % 10) as u8));
    out.push(separator);
    if !status.is_empty() {
        out.extend_from_slice(status.as_bytes());
        out.push(b' ');
    }
    out.extend(text.chars().take(MAX_REPLY_LINE).map(|c| match c {
        ' '..='~' => c as u8,
        _ if c.is_whitespace() => b' ',
        _ => b'?',
    }));
    if out.len() > end {
        out.truncate(end - 3);
        out.extend_from_slice(b"...");
    }
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wire(text: &str) -> String {
        let mut out = Vec::new();
        Reply::new(554, "5.6.0", text).write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_cannot_forge_a_reply_or_steer_a_terminal() {
        assert_eq!(wire("no\r\n250 ok\x1b[2J\0é"), "554 5.6.0 no  250 ok?[2J??\r\n");
    }

    #[test]
    fn long_text_is_cut_to_512_bytes() {
        assert!(wire(&"x".repeat(500)).ends_with("xxx\r\n"));
        let cut = wire(&"x".repeat(501));
        assert_eq!((cut.len(), &cut[506..]), (512, "x...\r\n"));
    }
}
