//! Finds where a header ends and splits it into fields, losing no text that only looks like one.

use std::borrow::Cow;

use super::line;
use super::rejection::Rejection;

/// Over the headers of a message and all its parts.
pub const MAX_HEADER_BYTES: usize = 1 << 20;

/// Names that mark a line as a field even where no empty line follows to prove it.
const KNOWN_NAMES: &str = "from to cc bcc subject date message-id mime-version reply-to sender \
    received return-path references importance priority precedence auto-submitted user-agent \
    organization dkim-signature sensitivity feedback-id in-reply-to errors-to delivered-to \
    envelope-to apparently-to disposition-notification-to return-receipt-to mail-followup-to";
/// Those of them that a report or a log may also start a line with.
const EVERYDAY_NAMES: &str = "date sender received importance priority organization";
const KNOWN_PREFIXES: [&str; 5] = ["x-", "content-", "list-", "resent-", "thread-"];

pub struct HeaderField<'a> {
    pub name: &'a str,
    /// As sent: folded, and with its line end.
    pub value: &'a [u8],
    /// The name and the colon, with any spaces between them.
    pub label: &'a [u8],
    start: usize,
}

#[derive(Default)]
pub struct Header<'a> {
    pub fields: Vec<HeaderField<'a>>,
}

impl<'a> Header<'a> {
    /// Returns the header and the body. `room` is what is left of [`MAX_HEADER_BYTES`].
    ///
    /// Scripts often leave out the empty line after the header, or the whole header, and a line of
    /// their text can look like a field: `Error: disk full`. So this first reads every line that
    /// has the form of a field. If no name among them is known, all of it is body. Otherwise,
    /// where the header did not end properly, the last fields with doubtful names go to the body.
    pub fn split(data: &'a [u8], room: &mut usize) -> Result<(Self, &'a [u8]), Rejection> {
        Self::split_by(data, room, false)
    }

    /// The same, but all that comes before an empty line stays in the header, as a signer saw it.
    pub fn split_as_written(data: &'a [u8]) -> Result<(Self, &'a [u8]), Rejection> {
        Self::split_by(data, &mut { MAX_HEADER_BYTES }, true)
    }

    fn split_by(
        data: &'a [u8],
        room: &mut usize,
        trusts_empty_line: bool,
    ) -> Result<(Self, &'a [u8]), Rejection> {
        let mut fields: Vec<HeaderField> = Vec::new();
        let (mut end, mut value_start) = (0, 0);
        let mut separator = None;
        // The first field after a line of spaces, which may have been meant as the empty line.
        let (mut after_spaces, mut is_after_spaces) = (None, false);
        for line in lines(data) {
            if is_empty_line(line) {
                separator = Some(line.len());
                break;
            }
            // Every line of a calendar or a vCard has the form of a field.
            if line.starts_with(b"BEGIN:V") {
                break;
            }
            if let (Some(field), [b' ' | b'\t', ..]) = (fields.last_mut(), line) {
                field.value = &data[value_start..end + line.len()];
            } else if let Some((name, value)) = field_line(line) {
                value_start = end + line.len() - value.len();
                after_spaces = after_spaces.or(is_after_spaces.then_some(fields.len()));
                fields.push(HeaderField {
                    name,
                    value,
                    label: &data[end..value_start],
                    start: end,
                });
            } else {
                break;
            }
            is_after_spaces = line.trim_ascii().is_empty();
            end += line.len();
            if end > *room {
                break;
            }
        }
        // Scripts send "Error: disk full" with no header at all.
        if !fields.iter().any(|field| is_known(field.name)) {
            let skipped = if fields.is_empty() { separator.unwrap_or(0) } else { 0 };
            return Ok((Self::default(), &data[skipped..]));
        }
        *room = room.checked_sub(end).ok_or_else(|| {
            Rejection::too_large(format!(
                "the headers exceed the limit of {MAX_HEADER_BYTES} bytes"
            ))
        })?;
        if fields.iter().any(|field| has_bare_cr_line_end(field.value)) {
            return Err(Rejection::malformed("header lines end in a bare CR; use CRLF"));
        }
        let rest = &data[end + separator.unwrap_or(0)..];
        if rest.trim_ascii_start().is_empty() && is_report(&fields) {
            return Ok((Self::default(), data));
        }
        let first_doubtful = first_doubtful_field(&fields);
        let is_mime = || fields.iter().any(|f| is_listed(f.name, "mime-version content-type"));
        let count = match separator {
            // msmtp puts its own fields straight before such text.
            None => {
                check_not_broken(rest, fields[fields.len() - 1].name).map(|()| first_doubtful)?
            }
            Some(_) if trusts_empty_line => fields.len(),
            Some(_) if after_spaces == Some(first_doubtful) => first_doubtful,
            // smtplib and swaks add an empty line after it.
            Some(_) if rest.trim_ascii_start().is_empty() && !is_mime() => first_doubtful,
            Some(_) => fields.len(),
        };
        let body = fields.get(count).map_or(rest, |field| &data[field.start..]);
        fields.truncate(count);
        Ok((Self { fields }, body))
    }

    /// A script's header that is indented, or comes after an empty line, is text by the rules. Its
    /// Bcc line would then be shown to everyone, in the body or as the end of another field.
    pub fn check_hides_bcc(&self, body: &[u8]) -> Result<(), Rejection> {
        // Not every field: a DKIM signature lists names with colons between them.
        const SHOWN: &str = "from reply-to to cc subject date message-id";
        let shown = self.fields.iter().filter(|field| is_listed(field.name, SHOWN));
        let folded = shown.flat_map(|field| lines(field.value).skip(1));
        let start = if self.fields.is_empty() { body.trim_ascii_start() } else { &[] };
        let paragraph = lines(start).take_while(|line| !line.trim_ascii().is_empty());
        let mut fields = folded.chain(paragraph).filter_map(|line| field_line(line.trim_ascii()));
        if fields.any(|(name, value)| name.eq_ignore_ascii_case("bcc") && value.contains(&b'@')) {
            return Err(Rejection::malformed(
                "a Bcc line would be shown to the recipients: the header must start on the first \
                 line, and its fields must not be indented",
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
    lines(value).map(without_line_end).collect::<Vec<_>>().concat().into()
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

/// Windows programs that write CRLF in text mode end lines with CR CR LF.
fn is_empty_line(line: &[u8]) -> bool {
    matches!(line, b"\n" | b"\r\n" | b"\r\r\n")
}

fn is_known(name: &str) -> bool {
    KNOWN_PREFIXES.iter().any(|prefix| has_prefix(name, prefix)) || is_listed(name, KNOWN_NAMES)
}

/// Whether lines that nothing follows are the text itself, as `Backup: FAILED` and `To: /mnt` are.
fn is_report(fields: &[HeaderField]) -> bool {
    const ONLY_IN_HEADERS: &str = "subject bcc message-id mime-version content-type";
    !is_known(fields[0].name) && !fields.iter().any(|field| is_listed(field.name, ONLY_IN_HEADERS))
}

/// The index from which the fields could as well be lines of text, such as `Error: disk full`.
fn first_doubtful_field(fields: &[HeaderField]) -> usize {
    let is_sure =
        |field: &HeaderField| is_known(field.name) && !is_listed(field.name, EVERYDAY_NAMES);
    let sure = fields.iter().rposition(is_sure).map_or(0, |last| last + 1);
    sure + fields[sure..].iter().take_while(|field| is_known(field.name)).count()
}

/// Whether a lone CR comes before an empty line or a field, and so is meant to end a line.
fn has_bare_cr_line_end(value: &[u8]) -> bool {
    lines(value).any(|line| {
        let mut after_cr = line.trim_ascii_end().split(|byte| *byte == b'\r').skip(1);
        after_cr.any(|next| next.is_empty() || field_line(next).is_some_and(|(n, _)| is_known(n)))
    })
}

/// Text may follow a header at once. But if fields that must not be shown come after it, then it
/// is a line that should have been folded, and showing the rest would expose Bcc or raw MIME.
fn check_not_broken(rest: &[u8], previous: &str) -> Result<(), Rejection> {
    let nearby = lines(&rest[..rest.len().min(MAX_HEADER_BYTES)]);
    let mut fields = nearby.take_while(|line| !is_empty_line(line)).filter_map(field_line);
    if fields
        .any(|(name, _)| is_listed(name, "bcc resent-bcc content-type content-transfer-encoding"))
    {
        return Err(Rejection::malformed(format!(
            "the header line after {} is neither a field nor indented to continue one",
            line::quoted(previous)
        )));
    }
    Ok(())
}
