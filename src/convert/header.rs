//! A header's fields. mail-parser finds them, and this decides which of them are the header.
//!
//! Scripts often leave out the empty line after the header, or the whole header, and a line of their
//! text can look like a field: `Error: disk full`. To mail-parser, all before an empty line is header.

use std::borrow::Cow;
use std::sync::LazyLock;

use mail_parser::parsers::MessageStream;
use mail_parser::{HeaderName, MessageParser};

use super::line;
use super::rejection::Rejection;

/// Over the headers of a message and all its parts.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// Gives only the place of each field, so that its value is decoded once, by its own charset.
static FIELD_FINDER: LazyLock<MessageParser> = LazyLock::new(|| {
    MessageParser::new().ignore_header(HeaderName::Subject).default_header_ignore()
});

/// Names that mark a line as a field even where no empty line follows to prove it.
const KNOWN_NAMES: &str = "from to cc bcc subject date message-id mime-version reply-to sender \
    received return-path references importance priority precedence auto-submitted user-agent \
    organization dkim-signature sensitivity feedback-id in-reply-to errors-to delivered-to \
    envelope-to apparently-to disposition-notification-to return-receipt-to mail-followup-to";
/// Those of them that a report or a log may also start a line with.
const EVERYDAY_NAMES: &str = "date sender received importance priority organization";
const KNOWN_PREFIXES: [&str; 5] = ["x-", "content-", "list-", "resent-", "thread-"];

/// These decide how the body is read, so even an indented line or a broken header does not hide them.
const MIME_NAMES: &str = "mime-version content-type content-transfer-encoding content-disposition";

pub struct HeaderField<'a> {
    pub name: &'a str,
    /// As sent: folded, and with its line end.
    pub value: &'a [u8],
    /// The name and the colon, with any spaces between them.
    pub label: &'a [u8],
    /// Where its first line starts, and its last ends.
    start: usize,
    end: usize,
}

#[derive(Default)]
pub struct Header<'a> {
    pub fields: Vec<HeaderField<'a>>,
    /// Lines among the fields that are neither a field nor indented, each with the name of the field
    /// before it, which they are taken to continue.
    pub strays: Vec<(&'a str, &'a [u8])>,
    pub ends_in_empty_line: bool,
}

impl<'a> Header<'a> {
    /// Returns the header and the body. It reads just past [`MAX_HEADER_BYTES`] at most.
    ///
    /// If no name is known, all of it is body. Otherwise, where the header did not end properly, the last
    /// fields with doubtful names go to the body.
    pub fn split(data: &'a [u8]) -> (Self, &'a [u8]) {
        let (mut header, rest) = Self::split_as_written(data);
        let (fields, is_bare) = (&header.fields, rest.trim_ascii_start().is_empty());
        if is_bare && is_report(fields) {
            return (Self::default(), data);
        }
        let doubtful = first_doubtful_field(fields);
        // A line of spaces may have been meant as the empty line. smtplib and swaks add one at the end.
        let is_after_spaces = |it: &HeaderField| {
            lines(it.value).skip(1).last().is_some_and(|it| it.trim_ascii().is_empty())
        };
        let is_text = !header.ends_in_empty_line
            || fields[..doubtful].last().is_some_and(is_after_spaces)
            || is_bare && !fields.iter().any(|it| is_listed(it.name, "mime-version content-type"));
        let Some(first) = fields.get(doubtful).filter(|_| is_text) else { return (header, rest) };
        let body = &data[first.start..];
        header.fields.truncate(doubtful);
        (header, body)
    }

    /// The same, but all that comes before an empty line stays in the header, as a signer saw it.
    pub fn split_as_written(data: &'a [u8]) -> (Self, &'a [u8]) {
        // A boundary or a calendar may follow at once, and every line of a calendar has the form of a field.
        let (mut length, mut separator) = (0, None);
        for line in
            lines(data).take_while(|line| !is_like_delimiter(line) && !line.starts_with(b"BEGIN:V"))
        {
            separator = is_empty_line(line).then_some(line.len());
            if separator.is_some() || length > MAX_HEADER_BYTES {
                break;
            }
            length += line.len();
        }
        let mut fields = find_fields(&data[..length]);
        fields.truncate(count_in_header(&fields, separator.is_some()));
        if !fields.iter().any(|field| is_known(field.name)) {
            return (Self::default(), &data[separator.filter(|_| length == 0).unwrap_or(0)..]);
        }
        let mut strays = Vec::new();
        for index in 1..fields.len() {
            let (next, field) = (fields[index].start, &mut fields[index - 1]);
            strays.extend((field.end < next).then(|| (field.name, &data[field.end..next])));
            field.value = &data[field.end - field.value.len()..next];
        }
        let end = fields[fields.len() - 1].end;
        let separator = separator.filter(|_| end == length);
        (
            Self { fields, strays, ends_in_empty_line: separator.is_some() },
            &data[end + separator.unwrap_or(0)..],
        )
    }

    /// Among lines that end in LF, a bare CR may be meant to end one, or come from a web form. Either
    /// guess could show a Bcc, or leave a file undecoded.
    pub fn check_line_ends(&self) -> Result<(), Rejection> {
        match self.fields.iter().flat_map(|field| lines(field.value)).any(has_bare_cr_line_end) {
            true => Err(Rejection::malformed("some header lines end in a bare CR; use CRLF")),
            false => Ok(()),
        }
    }

    /// A Bcc line that is indented, or was left in the body by a header that did not end properly, would
    /// be shown to everyone.
    pub fn check_hides_bcc(&self, body: &[u8]) -> Result<(), Rejection> {
        // A signature lists names with colons between them, and the others are checked for blind addresses.
        let is_exempt = |name: &str| {
            ["x-", "arc-", "dkim-", "domainkey-", "received"].iter().any(|it| has_prefix(name, it))
        };
        let shown = self
            .fields
            .iter()
            .filter(|field| !is_exempt(field.name) && !is_listed(field.name, "bcc resent-bcc"));
        let folded =
            shown.map(|field| &field.value[lines(field.value).next().map_or(0, <[u8]>::len)..]);
        let start = if self.ends_in_empty_line { &[] } else { body.trim_ascii_start() };
        let paragraph = &start[..lines(start)
            .take_while(|line| !line.trim_ascii().is_empty())
            .map(<[u8]>::len)
            .sum()];
        let is_bcc = |line: &[u8]| {
            field_line(line.trim_ascii()).is_some_and(|(name, _)| is_listed(name, "bcc resent-bcc"))
        };
        if folded.chain([paragraph]).any(|text| {
            lines(text).skip_while(|line| !is_bcc(line)).any(|line| line.contains(&b'@'))
        }) {
            return Err(Rejection::malformed(
                "a Bcc line would be shown to the recipients: the header must start on the first \
                 line, and each field on a line of its own, not indented",
            ));
        }
        Ok(())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.fields.iter().filter(move |f| f.name.eq_ignore_ascii_case(name)).map(|f| f.value)
    }

    pub fn first(&self, name: &str) -> Option<&'a [u8]> {
        self.all(name).next()
    }

    /// The first field called `name`, on one line and with no encoded word decoded: for ids, dates
    /// and the like. `None` if it is absent or empty.
    pub fn token(&self, name: &str) -> Option<String> {
        let value = line::one_line(&String::from_utf8_lossy(&unfold(self.first(name)?)));
        (!value.is_empty()).then_some(value)
    }
}

impl HeaderField<'_> {
    /// The value with each further line indented, so that no other reader ends the header there.
    pub fn folded_value(&self) -> Vec<u8> {
        let indent = |(index, line): (usize, &[u8])| {
            if index == 0 || line[0].is_ascii_whitespace() {
                line.to_vec()
            } else {
                [b" ", line].concat()
            }
        };
        lines(self.value).enumerate().flat_map(indent).collect()
    }
}

/// Whatever has the form of a field in `block`, which has no empty line.
fn find_fields(block: &[u8]) -> Vec<HeaderField<'_>> {
    let mut found = Vec::new();
    MessageStream::new(block).parse_headers(&FIELD_FINDER, &mut found);
    let is_indented = |at: u32| at > 0 && block[at as usize - 1] != b'\n';
    let mut unindented = Vec::from_iter(MIME_NAMES.split(' '));
    unindented.retain(|name| {
        found.iter().any(|it| is_listed(it.name(), name) && !is_indented(it.offset_field))
    });
    // After any other field, it could be in a signature's list of names, or be words about such a field.
    let is_mime = |line: &[u8], last: Option<&str>| {
        let Some((name, value)) = field_line(line.trim_ascii()) else { return false };
        let is_plain = value.starts_with(b" ") && !has_prefix(last.unwrap_or_default(), "dkim-");
        match last {
            Some(last) if !has_prefix(last, "content-") => {
                is_plain
                    && is_listed(name, MIME_NAMES)
                    && !unindented.iter().any(|it| is_listed(name, it))
            }
            _ => has_prefix(name, "content-") || is_listed(name, MIME_NAMES),
        }
    };
    let mut starts = found.iter().map(|it| it.offset_field as usize).peekable();
    let (mut fields, mut end) = (Vec::<HeaderField>::new(), 0);
    for line in lines(block) {
        let (start, text) = (end, line.trim_ascii_start());
        end += line.len();
        let is_indented = text.len() < line.len();
        let is_field = starts.next_if(|at| *at < end) == Some(start)
            || is_indented && is_mime(line, fields.last().map(|it| it.name));
        let continues = |last: &&mut HeaderField| {
            last.end == start && (is_indented && !is_field || is_promised(line, last))
        };
        if let Some(last) = fields.last_mut().filter(continues) {
            (last.value, last.end) = (&block[start - last.value.len()..end], end);
        } else if let Some((name, value)) = field_line(text).filter(|_| is_field) {
            fields.push(HeaderField {
                name,
                value,
                label: &text[..text.len() - value.len()],
                start,
                end,
            });
        }
    }
    fields
}

/// Whether `line` is the parameter after a field's last semicolon, or the address after its last comma.
fn is_promised(line: &[u8], field: &HeaderField) -> bool {
    let name =
        line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"*-".contains(byte)).count();
    match field.value.trim_ascii_end().last() {
        Some(b';') if has_prefix(field.name, "content-") => line.get(name) == Some(&b'='),
        Some(b',') => {
            is_listed(field.name, "to cc bcc resent-bcc reply-to")
                && line.contains(&b'@')
                && field_line(line).is_none()
        }
        _ => false,
    }
}

/// A line that is no field ends the header, unless a field after it shows that it should have been folded.
fn count_in_header(fields: &[HeaderField], has_empty_line: bool) -> usize {
    let is_after_gap =
        |index: &usize| fields[*index].start > fields[..*index].last().map_or(0, |it| it.end);
    let next_gap = |from: usize| (from..fields.len()).find(is_after_gap).unwrap_or(fields.len());
    let (before, after) = fields.split_at(next_gap(0));
    let (Some(last), Some(next)) = (before.last(), after.first()) else { return before.len() };
    // These could also be lines of a log, so they count only if they are still missing, and near.
    let mut missing = vec!["subject", "message-id", "from", "to", "cc", "reply-to"];
    missing.retain(|name| {
        has_empty_line
            && next.start - last.end < 200
            && !before.iter().any(|it| is_listed(it.name, name))
    });
    let is_proof = |it: &HeaderField| {
        is_listed(it.name, "bcc resent-bcc")
            || has_empty_line && is_listed(it.name, MIME_NAMES)
            || missing.iter().any(|name| {
                is_listed(it.name, name) && (*name == "subject" || it.value.contains(&b'@'))
            })
    };
    after.iter().rposition(is_proof).map_or(before.len(), |last| next_gap(before.len() + last + 1))
}

/// Lines with their ends.
pub fn lines(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr::memchr(b'\n', data).map_or(data.len(), |at| at + 1);
        data.split_off(..end).filter(|line| !line.is_empty())
    })
}

pub fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// RFC 5322, 2.2.3.
pub fn unfold(value: &[u8]) -> Cow<'_, [u8]> {
    let value = value.trim_ascii();
    if memchr::memchr(b'\n', value).is_none() {
        return value.into();
    }
    let mut unfolded = Vec::with_capacity(value.len());
    for line in lines(value) {
        // A line that should have been indented.
        unfolded.extend((!unfolded.is_empty() && !line[0].is_ascii_whitespace()).then_some(b' '));
        unfolded.extend_from_slice(without_line_end(line));
    }
    unfolded.into()
}

pub fn has_prefix(name: &str, prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// Whether `name` is among the space-separated `names`.
pub fn is_listed(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// The name and the value, if the line has the form of a field.
pub fn field_line(line: &[u8]) -> Option<(&str, &[u8])> {
    let (name, value) = line.split_at(memchr::memchr(b':', line)?);
    let (name, value) = (name.trim_ascii_end(), &value[1..]);
    // Times and URLs have a colon too. But a name such as `3CX-Id` need not start with a letter.
    let is_word = || {
        name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
            && name.iter().filter(|byte| byte.is_ascii_alphabetic()).count() > 2
    };
    let is_name =
        (name.first()?.is_ascii_alphabetic() || is_word()) && name.iter().all(u8::is_ascii_graphic);
    let name = str::from_utf8(name).ok().filter(|_| is_name)?;
    (!value.starts_with(b"//") || is_known(name)).then_some((name, value))
}

fn is_like_delimiter(line: &[u8]) -> bool {
    line.starts_with(b"--") && !line.starts_with(b"-- ")
}

/// Whether a lone CR comes before an empty line or a field, and so is meant to end a line.
pub fn has_bare_cr_line_end(line: &[u8]) -> bool {
    let mut after_cr = line.trim_ascii_end().split(|byte| *byte == b'\r').skip(1);
    after_cr.any(|next| next.is_empty() || field_line(next).is_some_and(|(name, _)| is_known(name)))
}

/// Windows programs that write CRLF in text mode end lines with CR CR LF.
fn is_empty_line(line: &[u8]) -> bool {
    matches!(line, b"\n" | b"\r\n" | b"\r\r\n")
}

pub fn is_known(name: &str) -> bool {
    KNOWN_PREFIXES.iter().any(|prefix| has_prefix(name, prefix)) || is_listed(name, KNOWN_NAMES)
}

/// Whether lines that nothing follows are the text itself, as `Backup: FAILED` and `To: /mnt` are.
fn is_report(fields: &[HeaderField]) -> bool {
    const ONLY_IN_HEADERS: &str = "subject bcc message-id mime-version content-type";
    fields.first().is_some_and(|first| !is_known(first.name))
        && !fields.iter().any(|field| is_listed(field.name, ONLY_IN_HEADERS))
}

/// The index from which the fields could as well be lines of text, such as `Error: disk full`.
fn first_doubtful_field(fields: &[HeaderField]) -> usize {
    let is_sure =
        |field: &HeaderField| is_known(field.name) && !is_listed(field.name, EVERYDAY_NAMES);
    let sure = fields.iter().rposition(is_sure).map_or(0, |last| last + 1);
    sure + fields[sure..].iter().take_while(|field| is_known(field.name)).count()
}
