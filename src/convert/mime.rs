//! Divides a message into its tree of parts, within limits, copying and decoding no body.
//!
//! mail-parser's own tree has no limits, transcodes text attachments, and loses text that follows
//! a header without an empty line.

use super::changes::Changes;
use super::header::{self, Header, MAX_HEADER_BYTES, lines, without_line_end};
use super::parameters::Parameterised;
use super::part::Part;
use super::rejection::Rejection;
use super::transfer;
use super::unlabelled::Unlabelled;

/// Levels of parts within parts, those of forwarded messages included.
const MAX_DEPTH: usize = 50;
const MAX_PARTS: usize = 1_000;

/// For a message that has passed [`top`].
pub fn parse<'a>(data: &'a [u8], changes: &mut Changes) -> Result<Part<'a>, Rejection> {
    let mut parser = Parser { header_room: MAX_HEADER_BYTES, parts: 0, changes };
    parser.part(without_file_marks(data)?, Position::default())
}

/// The message's own header and its body. Fails if no upstream could be given it.
pub fn top(data: &[u8]) -> Result<(Header<'_>, &[u8]), Rejection> {
    super::size::check_submitted(data.len())?;
    let (header, body) = Header::split(without_file_marks(data)?, &mut { MAX_HEADER_BYTES })?;
    header.check_hides_bcc(body)?;
    super::address::check_address_count(&header)?;
    Ok((header, body))
}

/// The message without what a file may have in front of it: a byte order mark, or mbox's line.
pub fn without_file_marks(data: &[u8]) -> Result<&[u8], Rejection> {
    if data.starts_with(b"\xff\xfe") || data.starts_with(b"\xfe\xff") {
        return Err(Rejection::malformed("the whole message is UTF-16; save it as UTF-8"));
    }
    Ok(without_mbox_line(data.strip_prefix(b"\xef\xbb\xbf").unwrap_or(data)))
}

/// git send-email's files and saved mail begin with mbox's separator, which ends in a time.
fn without_mbox_line(data: &[u8]) -> &[u8] {
    if !data.starts_with(b"From ") {
        return data;
    }
    let mut lines = lines(data);
    match (lines.next(), lines.next().and_then(header::field_line)) {
        (Some(first), Some(_)) if header::field_line(first).is_none() && has_time(first) => {
            &data[first.len()..]
        }
        _ => data,
    }
}

fn has_time(line: &[u8]) -> bool {
    line.windows(3).any(|three| matches!(three, [b'0'..=b'9', b':', b'0'..=b'9']))
}

#[derive(Clone, Copy, Default)]
struct Position {
    depth: usize,
    in_digest: bool,
    is_unclosed: bool,
    /// Inside a forwarded message, which is sent as it is and only measured here.
    is_forwarded: bool,
}

struct Parser<'c> {
    header_room: usize,
    parts: usize,
    changes: &'c mut Changes,
}

impl Parser<'_> {
    fn part<'a>(&mut self, data: &'a [u8], position: Position) -> Result<Part<'a>, Rejection> {
        self.parts += 1;
        if position.depth > MAX_DEPTH {
            let reason = format!("MIME parts are nested past the limit of {MAX_DEPTH} levels");
            return Err(Rejection::too_large(reason));
        }
        if self.parts > MAX_PARTS {
            let reason = format!("the message exceeds the limit of {MAX_PARTS} MIME parts");
            return Err(Rejection::too_large(reason));
        }
        let (header, body) = match Header::split(data, &mut self.header_room) {
            Err(fault) if position.is_forwarded && fault.code != 552 => (Header::default(), data),
            split => split?,
        };
        let mut part = Part {
            content_type: Parameterised::parse(header.first("Content-Type")),
            disposition: Parameterised::parse(header.first("Content-Disposition")),
            transfer_encoding: transfer::encoding_of(&header),
            header,
            body,
            children: Vec::new(),
            is_unclosed: position.is_unclosed,
        };
        if !part.media_type().contains('/') {
            part.content_type.value = default_type(&part, position).into();
        }
        let inner = Position { depth: position.depth + 1, in_digest: false, ..position };
        if part.is_multipart() {
            self.divide(&mut part, inner)?;
        } else if part.is_message() {
            self.part(body, Position { is_forwarded: true, ..inner })?;
        }
        Ok(part)
    }

    /// RFC 2046, 5.1.1.
    fn divide(&mut self, part: &mut Part, position: Position) -> Result<(), Rejection> {
        let position = Position {
            in_digest: part.media_type() == "multipart/digest",
            is_unclosed: false,
            ..position
        };
        let body = part.body;
        let boundary = part.content_type.bytes("boundary");
        let dashed = [b"--", boundary.as_deref().unwrap_or_default().trim_ascii_end()].concat();
        let (mut start, mut is_open) = (0, false);
        for at in boundary.iter().flat_map(|_| memchr::memmem::find_iter(body, &dashed)) {
            if at < start || (at > 0 && body[at - 1] != b'\n') {
                continue;
            }
            let tail = lines(&body[at + dashed.len()..]).next().unwrap_or_default();
            if !matches!(tail.trim_ascii_end(), b"" | b"--") {
                continue;
            }
            let section = without_line_end(&body[start..at]);
            if is_open {
                part.children.push(self.part(section, position)?);
            } else {
                self.leave_out(section, position);
            }
            start = at + dashed.len() + tail.len();
            is_open = !tail.starts_with(b"--");
        }
        let rest = &body[start..];
        if start == 0 && !position.is_forwarded {
            return self.undivided(part, boundary.is_some());
        }
        if !is_open {
            self.leave_out(rest, position);
        } else if !rest.trim_ascii().is_empty() {
            self.note(position, "a closing MIME boundary is missing: the last part may be cut off");
            part.children.push(self.part(rest, Position { is_unclosed: true, ..position })?);
        }
        Ok(())
    }

    /// Scripts declare a multipart and then send plain text.
    fn undivided(&mut self, part: &mut Part, has_boundary: bool) -> Result<(), Rejection> {
        let is_mime = |line: &[u8]| {
            line.starts_with(b"--")
                || header::field_line(line).is_some_and(|(n, _)| header::has_prefix(n, "content-"))
        };
        if part.transfer_encoding == "base64" || lines(part.body).any(is_mime) {
            let fault =
                if has_boundary { "never uses the boundary it names" } else { "names no boundary" };
            return Err(Rejection::malformed(format!("{} {fault}", part.description())));
        }
        self.changes.note("a multipart with no parts is read as plain text");
        part.content_type.value = "text/plain".into();
        Ok(())
    }

    /// No reader shows a preamble or an epilogue. Most say only that the message is MIME.
    fn leave_out(&mut self, text: &[u8], position: Position) {
        let text = text.trim_ascii();
        let is_notice = text.len() < 300 && memchr::memmem::find(text, b"MIME").is_some();
        if !text.is_empty() && !is_notice {
            self.note(position, "text outside the MIME boundaries is left out");
        }
    }

    fn note(&mut self, position: Position, change: &str) {
        if !position.is_forwarded {
            self.changes.note(change);
        }
    }
}

/// RFC 2045, 5.2, but a named file with no type, as scripts send it, is not taken for text.
fn default_type(part: &Part, position: Position) -> &'static str {
    match part.file_name(Unlabelled::default()) {
        _ if position.in_digest => "message/rfc822",
        Some(name) => mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream"),
        None => "text/plain",
    }
}
