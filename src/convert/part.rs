//! One node of a message's MIME tree.

use super::header::Header;
use super::line::quoted;
use super::parameters::Parameterised;
use super::rfc2047;
use super::transfer::Encoding;
use super::unlabelled::Unlabelled;

/// Every link is resolved against the base, so a long one would multiply the work.
pub const MAX_URL_BYTES: usize = 2_048;

pub struct Part<'a> {
    pub header: Header<'a>,
    pub content_type: Parameterised,
    pub disposition: Parameterised,
    pub encoding: Encoding,
    /// Still in its transfer encoding.
    pub body: &'a [u8],
    /// Empty unless this is a multipart.
    pub children: Vec<Part<'a>>,
    /// No boundary follows the part, so it may have been cut off.
    pub is_unclosed: bool,
    /// Its children lie in a decoded copy, and not in the message.
    pub is_rewritten: bool,
}

impl<'a> Part<'a> {
    /// Reads its header. It has no children yet.
    pub fn read(data: &'a [u8], in_digest: bool) -> Self {
        let (header, body) = Header::split(data);
        let mut part = Self {
            content_type: Parameterised::parse(header.first("Content-Type")),
            disposition: Parameterised::parse(header.first("Content-Disposition")),
            encoding: Encoding::of(&header),
            header,
            body,
            children: Vec::new(),
            is_unclosed: false,
            is_rewritten: false,
        };
        // RFC 2045, 5.2, but a named file with no type, as scripts send it, is not taken for text.
        if !part.media_type().contains('/') {
            part.content_type.value = match part.file_name(Unlabelled::default()) {
                _ if in_digest => "message/rfc822",
                Some(name) => {
                    mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream")
                }
                None => "text/plain",
            }
            .into();
        }
        part
    }

    /// Of a multipart that can be divided as it is. Many are labelled quoted-printable, and few are so.
    pub fn boundary(&self) -> Option<Vec<u8>> {
        // Any equals sign that is no escape, as in `charset=utf-8`, shows that it is not.
        let is_encoded = || {
            let mut signs =
                self.body[..self.body.len().min(1 << 16)].split(|byte| *byte == b'=').skip(1);
            let is_escape = |after: &[u8]| {
                matches!(after, [b'0'..=b'9' | b'A'..=b'F', b'0'..=b'9' | b'A'..=b'F', ..])
            };
            self.encoding == Encoding::QuotedPrintable
                && signs.clone().any(is_escape)
                && signs.all(|it| is_escape(it) || matches!(it, [b'\r' | b'\n', ..]))
        };
        let boundary =
            self.content_type.bytes("boundary").filter(|_| self.is_multipart() && !is_encoded())?;
        Some(boundary.trim_ascii_end().into())
    }

    pub fn media_type(&self) -> &str {
        &self.content_type.value
    }

    pub fn is_multipart(&self) -> bool {
        self.media_type().starts_with("multipart/")
    }

    pub fn is_message(&self) -> bool {
        matches!(self.media_type(), "message/rfc822" | "message/global")
    }

    pub fn first_leaf(&self) -> &Self {
        self.children.first().map_or(self, Self::first_leaf)
    }

    pub fn file_name(&self, unlabelled: Unlabelled) -> Option<String> {
        let name = self.disposition.text("filename", unlabelled);
        name.or_else(|| self.content_type.text("name", unlabelled))
    }

    pub fn content_id(&self) -> Option<String> {
        // Python encodes an id that is too long for a line, as its own are on cloud hosts.
        let id =
            rfc2047::decode(self.header.token("Content-ID")?.as_bytes(), Unlabelled::default());
        Some(bare_id(&id).to_owned()).filter(|id| !id.is_empty())
    }

    /// The URL in `field`, such as Content-Location. By RFC 2557, 4.4, a long one is folded
    /// anywhere, and one that is not ASCII is written as encoded words.
    pub fn url(&self, field: &str, unlabelled: Unlabelled) -> Option<String> {
        let raw = self.header.first(field).filter(|raw| raw.len() <= MAX_URL_BYTES)?;
        let lines: Vec<_> = raw.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
        let url = unlabelled.field(&lines.concat());
        Some(url.trim_matches('"').to_owned()).filter(|url| !url.is_empty())
    }

    /// How a change or a rejection names the part.
    pub fn description(&self) -> String {
        match self.file_name(Unlabelled::default()) {
            Some(name) => format!("the attachment {}", quoted(&name)),
            None => format!("a part of type {}", quoted(self.media_type())),
        }
    }
}

/// A Content-ID without its angle brackets, which JavaMail's users often leave out.
pub fn bare_id(id: &str) -> &str {
    let id = id.rsplit_once('<').map_or(id, |(_, inside)| inside);
    id.split_once('>').map_or(id, |(inside, _)| inside).trim()
}
