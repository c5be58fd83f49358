//! The step before mail-parser: it checks the limits, and makes the copy that mail-parser reads.
//!
//! mail-parser has no limits, takes `--boundary` anywhere in a line for the end of a part, and reads on
//! through a boundary if a header or an inner multipart does not end. So in the copy the bodies have no
//! dashes, every multipart is closed, and a header that it would misread has a stand-in. Only offsets are
//! taken from its result, and [`Screened::range`] carries those back to the message.

use std::ops::Range;
use std::sync::LazyLock;

use mail_parser::parsers::MessageStream;
use mail_parser::{GetHeader, HeaderName, MessageParser};

use super::changes::Changes;
use super::header::{MAX_HEADER_BYTES, lines, without_line_end};
use super::part::Part;
use super::rejection::Rejection;

/// Levels of parts within parts, those of forwarded messages included.
const MAX_DEPTH: usize = 50;
const MAX_PARTS: usize = 1_000;
/// mail-parser's time for a Content-Type grows with the square of its length.
const MAX_CONTENT_TYPE_BYTES: usize = 998;

/// It is not told of transfer encodings, and so decodes no file.
pub static PARSER: LazyLock<MessageParser> = LazyLock::new(|| {
    MessageParser::new().header_content_type(HeaderName::ContentType).default_header_ignore()
});

/// What a message has used of its limits.
#[derive(Default)]
pub struct Usage {
    parts: usize,
    header_bytes: usize,
}

#[derive(Default)]
pub struct Screened {
    /// Empty if the message has no parts.
    pub copy: Vec<u8>,
    /// For each piece of the copy, where it starts, and what it stands for in the message.
    pieces: Vec<(usize, Range<usize>)>,
}

/// A multipart that the walk is inside.
struct Level {
    boundary: Vec<u8>,
    /// Its boundary in the copy. `None` until it has a part, and always in a forwarded message.
    copied_as: Option<Vec<u8>>,
    depth: usize,
    is_digest: bool,
    is_closed: bool,
}

impl Usage {
    pub fn add(&mut self, header_bytes: usize, depth: usize) -> Result<(), Rejection> {
        (self.parts, self.header_bytes) = (self.parts + 1, self.header_bytes + header_bytes);
        Err(Rejection::too_large(match self {
            _ if depth > MAX_DEPTH => {
                format!("MIME parts are nested past the limit of {MAX_DEPTH} levels")
            }
            Self { parts, .. } if *parts > MAX_PARTS => {
                format!("the message exceeds the limit of {MAX_PARTS} MIME parts")
            }
            Self { header_bytes, .. } if *header_bytes > MAX_HEADER_BYTES => {
                format!("the headers exceed the limit of {MAX_HEADER_BYTES} bytes")
            }
            _ => return Ok(()),
        }))
    }
}

impl Screened {
    /// Goes from one delimiter to the next. `depth` is that of `data` itself.
    pub fn new(
        data: &[u8],
        depth: usize,
        usage: &mut Usage,
        changes: &mut Changes,
    ) -> Result<Self, Rejection> {
        let (mut this, mut levels) = (Self::default(), Vec::<Level>::new());
        // The part that is still to be copied, with its start. A forwarded message is copied as one part.
        let (mut pending, mut start, mut opens_part) = (None, 0, true);
        loop {
            let mut at = start;
            if opens_part {
                let (depth, in_digest) =
                    levels.last().map_or((depth, false), |it| (it.depth + 1, it.is_digest));
                let part = enter(&data[start..], depth, in_digest, &mut levels, usage)?;
                at = data.len() - part.1.len();
                pending.get_or_insert((part.0, start));
            }
            let found = next_delimiter(data, at, &levels);
            let end = found
                .as_ref()
                .map_or(data.len(), |(_, line)| without_line_end(&data[..line.start]).len());
            let (level, line) = found.map_or((None, end..end), |(level, line)| (Some(level), line));
            let is_last = data[line.end..].trim_ascii_start().is_empty();
            opens_part = level.is_some_and(|it| {
                !is_last && !data[line.start + 2 + levels[it].boundary.len()..].starts_with(b"--")
            });

            let is_new = level.is_some_and(|it| levels[it].copied_as.is_none());
            if let Some((part, start)) =
                pending.take_if(|(part, _)| !is_new || opens_part && part.is_multipart())
            {
                let head = start..data.len() - part.body.len();
                match level.filter(|_| is_new) {
                    Some(it) => {
                        levels[it].copied_as =
                            Some(this.put_multipart(data, head, &part, &levels[it]))
                    }
                    None if this.copy.is_empty() => return Ok(this),
                    None => this.put_leaf(data, head, &part, end),
                }
                leave_out(if is_new { &data[at..end.max(at)] } else { &[] }, changes);
            } else if pending.is_none() {
                leave_out(&data[at..end.max(at)], changes);
            }
            for Level { copied_as, is_closed, .. } in
                levels.drain(level.map_or(0, |it| it + 1)..).rev()
            {
                let Some(boundary) = copied_as else { continue };
                this.put(&[b"\r\n--", &boundary[..], b"--"].concat(), end..end);
                if !is_closed {
                    changes
                        .note("a closing MIME boundary is missing: the last part may be cut off");
                }
            }
            let Some(level) = levels.last_mut() else { return Ok(this) };
            // A closing delimiter is copied later, since some scripts write one after every part.
            (level.is_closed, start) = (!opens_part, line.end);
            if let Some(boundary) = level.copied_as.as_ref().filter(|_| opens_part) {
                this.put(&[b"\r\n--", &boundary[..], b"\r\n"].concat(), end..end);
            }
        }
    }

    fn put(&mut self, bytes: &[u8], stands_for: Range<usize>) {
        self.pieces.push((self.copy.len(), stands_for));
        self.copy.extend(bytes);
    }

    /// Gives the boundary that mail-parser is to look for.
    fn put_multipart(
        &mut self,
        data: &[u8],
        head: Range<usize>,
        part: &Part,
        level: &Level,
    ) -> Vec<u8> {
        if is_read_rightly(&data[head.clone()], part, Some(&level.boundary)) {
            self.put(&data[head.clone()], head);
            return level.boundary.clone();
        }
        self.put(b"Content-Type: multipart/mixed; boundary=b\r\n\r\n", head.start..head.start);
        b"b".into()
    }

    fn put_leaf(&mut self, data: &[u8], head: Range<usize>, part: &Part, end: usize) {
        let mut body = head.end..end.max(head.start);
        if !body.is_empty() && is_read_rightly(&data[head.clone()], part, None) {
            self.put(&data[head.clone()], head);
        } else {
            self.put(b"Content-Type: application/octet-stream\r\n\r\n", head.start..head.start);
            body.start = head.start;
        }
        self.put(&[], body.clone());
        self.copy.extend(
            data[body]
                .iter()
                .map(|byte| if *byte == b'-' || !byte.is_ascii() { b'.' } else { *byte }),
        );
    }

    /// Where a stretch of the copy lies in the message.
    pub fn range(&self, start: usize, end: usize) -> Range<usize> {
        let place = |offset: usize, pieces_before: usize| {
            let (at, range) = &self.pieces[pieces_before.max(1) - 1];
            (range.start + offset - at).min(range.end)
        };
        let start = place(start, self.pieces.partition_point(|(at, _)| *at <= start));
        start..place(end, self.pieces.partition_point(|(at, _)| *at < end)).max(start)
    }
}

/// Counts the part at the start of `data`, and the messages that it forwards. Gives the part, and what
/// follows the innermost header.
fn enter<'a>(
    data: &'a [u8],
    depth: usize,
    in_digest: bool,
    levels: &mut Vec<Level>,
    usage: &mut Usage,
) -> Result<(Part<'a>, &'a [u8]), Rejection> {
    let part = Part::read(data, in_digest);
    usage.add(data.len() - part.body.len(), depth)?;
    let mut rest = part.body;
    if let Some(boundary) = part.boundary() {
        let is_digest = part.media_type() == "multipart/digest";
        levels.push(Level { boundary, copied_as: None, depth, is_digest, is_closed: false });
    } else if part.is_message() {
        rest = enter(rest, depth + 1, false, levels, usage)?.1;
    }
    Ok((part, rest))
}

/// The next whole line that is a delimiter (RFC 2046, 5.1.1), with its level: the innermost that is open.
fn next_delimiter(data: &[u8], from: usize, levels: &[Level]) -> Option<(usize, Range<usize>)> {
    let later = memchr::memmem::find_iter(&data[from..], b"\n--").map(|at| from + at + 1);
    [from].into_iter().chain(later).take_while(|_| !levels.is_empty()).find_map(|at| {
        let line = lines(&data[at..]).next()?;
        let name = line.strip_prefix(b"--")?.trim_ascii_end();
        let fits =
            |level: &Level| matches!(name.strip_prefix(&level.boundary[..]), Some(b"" | b"--"));
        let open = levels.iter().rposition(|level| fits(level) && !level.is_closed);
        Some((open.or_else(|| levels.iter().rposition(fits))?, at..at + line.len()))
    })
}

/// Whether mail-parser would end this header where we do, and go into just the multipart that we do.
fn is_read_rightly(head: &[u8], part: &Part, boundary: Option<&[u8]>) -> bool {
    let (mut stream, mut fields) = (MessageStream::new(head), Vec::new());
    let is_plain = part.header.strays.is_empty()
        && part.header.all("Content-Type").all(|it| it.len() <= MAX_CONTENT_TYPE_BYTES);
    if !is_plain || !stream.parse_headers(&PARSER, &mut fields) || stream.offset() < head.len() {
        return false;
    }
    match fields.header_value(&HeaderName::ContentType).and_then(|it| it.as_content_type()) {
        Some(it) if it.ctype() == "multipart" => {
            it.subtype() != Some("digest")
                && boundary.is_some()
                && it.attribute("boundary").map(str::as_bytes) == boundary
        }
        other => boundary.is_none() && other.is_none_or(|it| it.ctype() != "message"),
    }
}

/// No reader shows a preamble or an epilogue. Most say only that the message is MIME.
fn leave_out(text: &[u8], changes: &mut Changes) {
    let text = text.trim_ascii();
    let is_notice = text.len() < 300 && memchr::memmem::find(text, b"MIME").is_some();
    if !text.is_empty() && !is_notice {
        changes.note("text outside the MIME boundaries is left out");
    }
}
