//! Doubles the dots that could end DATA at the next host.
//!
//! The library's own function also doubles every dot after a bare CR, which a host that keeps to
//! RFC 5321 does not undo, and so breaks signatures.

/// `message` in pieces, between each two of which a dot is to be added.
///
/// That is before a dot at the start of a line, which the host takes out again. It is also before a
/// lone dot between bare CRs or zeros, since some hosts take those for an empty line's ends.
pub(super) fn between_added_dots(message: &[u8]) -> impl Iterator<Item = &[u8]> {
    fn is_line_end<'a>(mut bytes: impl Iterator<Item = &'a u8>) -> bool {
        matches!(bytes.find(|byte| **byte != 0), None | Some(b'\r' | b'\n'))
    }
    let needs_another = |at: &usize| {
        let (before, after) = (&message[..*at], &message[at + 1..]);
        matches!(before.last(), None | Some(b'\n'))
            || is_line_end(before.iter().rev()) && is_line_end(after.iter())
    };
    let mut start = 0;
    let ends = memchr::memchr_iter(b'.', message).filter(needs_another).chain([message.len()]);
    ends.map(move |end| &message[std::mem::replace(&mut start, end)..end])
}
