//! Decodes DATA: removes dot-stuffing and finds the end (RFC 5321 4.5.2).
//!
//! Only CRLF.CRLF ends a message. Taking any look-alike for the end would let a message's
//! author put commands into the session of the server that forwards it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// `cr`: the last byte was a CR.
    InLine { cr: bool },
    /// `crlf`: the last line ended in CRLF, not in a bare LF.
    LineStart { crlf: bool },
    /// A dot opened this line. It is not copied until the next byte shows what it means.
    Dot { crlf: bool },
    /// A dot and a CR opened this line, and neither is copied yet.
    DotCr { crlf: bool },
}

#[derive(Debug)]
pub struct Decoder {
    state: State,
    bare_lf_ends: bool,
    passed_bare_lf_end: bool,
    /// After a bare LF, Python's smtplib doubles a dot and curl does not. One single dot there
    /// shows which kind the client is.
    stuffs_after_lf: bool,
}

impl Decoder {
    /// With `bare_lf_ends`, either CRLF around the final dot may be a bare LF, as some UPS and
    /// scanner firmware sends it.
    pub fn new(bare_lf_ends: bool) -> Self {
        Self {
            state: State::LineStart { crlf: true },
            bare_lf_ends,
            passed_bare_lf_end: false,
            stuffs_after_lf: true,
        }
    }

    /// Whether it met a lone dot that only `bare_lf_ends` would have taken for the end.
    pub fn passed_bare_lf_end(&self) -> bool {
        self.passed_bare_lf_end
    }

    /// Moves bytes from the front of `input` to `message`. True at the end of the message, with
    /// what follows it left in `input`.
    pub fn decode(&mut self, input: &mut &[u8], message: &mut Vec<u8>) -> bool {
        while let Some((&byte, rest)) = input.split_first() {
            self.state = match (self.state, byte) {
                (State::LineStart { crlf }, b'.') => {
                    *input = rest;
                    State::Dot { crlf }
                }
                (State::LineStart { .. }, _) => copy_text(input, message, false),
                (State::InLine { cr }, _) => copy_text(input, message, cr),
                (State::Dot { crlf }, b'\r') => {
                    *input = rest;
                    State::DotCr { crlf }
                }
                (State::Dot { crlf } | State::DotCr { crlf }, b'\n') => {
                    *input = rest;
                    let cr = matches!(self.state, State::DotCr { .. });
                    if (crlf && cr) || self.bare_lf_ends {
                        return true;
                    }
                    self.passed_bare_lf_end = true;
                    message.extend_from_slice(if cr { b".\r\n" } else { b".\n" });
                    State::LineStart { crlf: cr }
                }
                (State::Dot { crlf }, _) => {
                    self.stuffs_after_lf &= crlf || byte == b'.';
                    if !crlf && !self.stuffs_after_lf {
                        message.push(b'.');
                    }
                    State::InLine { cr: false }
                }
                (State::DotCr { crlf }, _) => {
                    message.extend_from_slice(if crlf { b"\r" } else { b".\r" });
                    State::InLine { cr: true }
                }
            };
        }
        false
    }
}

/// Copies up to the next line that opens with a dot. `cr`: a CR came just before `input`.
fn copy_text(input: &mut &[u8], message: &mut Vec<u8>, cr: bool) -> State {
    let end = memchr::memchr_iter(b'\n', input).find(|at| input.get(at + 1) == Some(&b'.'));
    let (text, rest) = input.split_at(end.map_or(input.len(), |at| at + 1));
    message.extend_from_slice(text);
    *input = rest;
    match text {
        [b'\n'] => State::LineStart { crlf: cr },
        [.., before, b'\n'] => State::LineStart { crlf: *before == b'\r' },
        _ => State::InLine { cr: text.ends_with(b"\r") },
    }
}
