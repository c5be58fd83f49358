//! Cuts the client's bytes into command lines, holding no more than one line's worth.

use std::borrow::Cow;

/// The longest command, with its line end. RFC 5321 asks for 512; AUTH needs more.
pub const MAX_LINE: usize = 4096;

pub(super) enum Line<'a> {
    Complete(Cow<'a, [u8]>),
    /// Given once, as soon as the limit is passed. The rest of that line is dropped.
    TooLong,
}

#[derive(Default)]
pub(super) struct Lines {
    partial: Vec<u8>,
    dropping: bool,
}

impl Lines {
    /// Takes bytes from the front of `input`. `None` means that it took them all.
    ///
    /// A bare LF ends a command too, for netcat and shell scripts.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Line<'a>> {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input);
            let (piece, rest) = input.split_at(end.map_or(input.len(), |at| at + 1));
            *input = rest;
            if self.dropping {
                self.dropping = end.is_none();
            } else if self.partial.len() + piece.len() > MAX_LINE {
                *self = Self { partial: Vec::new(), dropping: end.is_none() };
                return Some(Line::TooLong);
            } else if end.is_some() && self.partial.is_empty() {
                return Some(Line::Complete(piece.into()));
            } else {
                self.partial.extend_from_slice(piece);
                if end.is_some() {
                    return Some(Line::Complete(std::mem::take(&mut self.partial).into()));
                }
            }
        }
        None
    }
}
