//! Undoes what saving a message as a file, or an old system, does to the whole of it.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::changes::Changes;
use super::header::{field_line, has_bare_cr_line_end, is_known, lines};
use super::rejection::Rejection;
use super::size;

/// The message in UTF-8 with no byte order mark, without mbox's line, and with lines that end in LF.
pub fn restored<'a>(data: &'a [u8], changes: &mut Changes) -> Result<Cow<'a, [u8]>, Rejection> {
    size::check_submitted(data.len())?;
    let mut data = match Encoding::for_bom(data) {
        Some((encoding, 2)) => {
            changes.note_for_all("the whole message was UTF-16, and is read as such");
            // SMTP has ended it with a line end of single bytes.
            let text = encoding.decode(data.strip_suffix(b"\r\n").unwrap_or(data)).0;
            size::check_submitted(text.len())?;
            Cow::from(without_envelope_lines(text.as_bytes()).to_vec())
        }
        mark => without_envelope_lines(&data[mark.map_or(0, |(_, length)| length)..]).into(),
    };
    let text = &data[..data
        .iter()
        .rposition(|byte| !b"\r\n".contains(byte))
        .map_or(0, |last| data.len().min(last + 2))];
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    if !text.contains(&b'\n')
        && has_bare_cr_line_end(text)
        && field_line(text).is_some_and(|(name, _)| is_known(name))
    {
        changes.note_for_all("lines that end in a bare CR end in CRLF");
        data = text
            .iter()
            .flat_map(|byte| if *byte == b'\r' { b"\r\n" } else { std::slice::from_ref(byte) })
            .copied()
            .collect();
    }
    Ok(data)
}

/// Saved mail, and what procmail or `git send-email` pass on, begins with `From ` and the envelope's sender.
fn without_envelope_lines(data: &[u8]) -> &[u8] {
    let is_envelope = |line: &&[u8]| {
        (line.starts_with(b"From ") || line.starts_with(b">From ")) && field_line(line).is_none()
    };
    let (start, rest) = data.split_at(lines(data).take_while(is_envelope).map(<[u8]>::len).sum());
    // "From the UPS" is a sentence.
    let has_time = start.windows(3).any(|three| matches!(three, [b'0'..=b'9', b':', b'0'..=b'9']));
    let is_short = start.split(|byte| *byte == b' ').count() <= 2 * lines(start).count();
    let is_header = |(name, _)| has_time || is_known(name) && (is_short || start.contains(&b'@'));
    if lines(rest).next().and_then(field_line).is_some_and(is_header) { rest } else { data }
}
