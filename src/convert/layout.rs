//! Walks the MIME tree and decides what each part is: plain body, HTML body, or file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use super::attachment::File;
use super::body::MAX_ATTACHMENTS;
use super::changes::Changes;
use super::charset::Charset;
use super::decoders::{uuencode, uuencoded_name};
use super::header::{has_prefix, is_listed, lines};
use super::line::quoted;
use super::locations::{self, Page};
use super::part::{Part, bare_id};
use super::rejection::Rejection;
use super::size;
use super::text::Text;
use super::transfer::{self, Decoded};
use super::unlabelled::Unlabelled;
use crate::rules::SignedMail;

#[derive(Default)]
pub struct Layout<'p> {
    pub texts: Vec<Text>,
    pub views: Views,
    pub files: Vec<File<'p>>,
    /// By index, the texts that may link to files by their location.
    pub pages: BTreeMap<usize, Page>,
    /// The bytes of texts that could not be decoded in full.
    pub originals: Vec<File<'p>>,
    /// Damaged parts and header lines, as they came.
    pub unread: Vec<File<'p>>,
}

/// What a reader sees, in order, as indices of texts.
#[derive(Default)]
pub struct Views {
    /// A reader who prefers plain text.
    pub plain: Vec<usize>,
    /// A reader who prefers HTML.
    pub rich: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Nothing comes before it.
    Body,
    /// Nothing comes before it, but a part after it can be the body.
    Leading,
    /// One of the versions in a multipart/alternative.
    Alternative,
    /// After another part.
    Following,
    /// In a multipart/related, after the body that may link to it.
    Resource,
}

struct Walk<'p, 'c> {
    layout: Layout<'p>,
    sources: Vec<&'p Part<'p>>,
    text_bytes: usize,
    root: &'p Part<'p>,
    unlabelled: Unlabelled,
    signed: SignedMail,
    changes: &'c mut Changes,
}

impl<'p> Layout<'p> {
    pub fn of(
        root: &'p Part<'p>,
        unlabelled: Unlabelled,
        signed: SignedMail,
        changes: &mut Changes,
    ) -> Result<Self, Rejection> {
        let mut walk = Walk {
            layout: Self::default(),
            sources: Vec::new(),
            text_bytes: 0,
            root,
            unlabelled,
            signed,
            changes,
        };
        walk.layout.views = walk.part(root, Role::Body)?;
        walk.attach_unshown();
        Ok(walk.layout)
    }
}

impl<'p> Walk<'p, '_> {
    fn part(&mut self, part: &'p Part<'p>, role: Role) -> Result<Views, Rejection> {
        self.keep_stray_lines(part);
        match part.media_type() {
            "multipart/signed" => self.signed(part, role),
            "multipart/encrypted" => Err(encrypted()),
            "application/pkcs7-mime" | "application/x-pkcs7-mime" if self.is_smime(part) => {
                Err(match part.content_type.is("smime-type", "signed-data") {
                    true => Rejection::unsupported(
                        "opaque-signed S/MIME mail cannot be sent: Bird rebuilds each message, \
                         and this signature cannot be separated from the content",
                    ),
                    false => encrypted(),
                })
            }
            "message/partial" => Err(Rejection::unsupported(
                "a message split into several (message/partial) cannot be sent: \
                 turn off splitting on the device",
            )),
            "multipart/alternative" => self.alternative(part),
            _ if part.is_multipart() => self.sequence(part, role),
            "text/plain" | "text/html" if self.is_shown(part, role) => self.text(part),
            kind @ ("text/x-amp-html" | "text/watch-html") if role == Role::Alternative => {
                self.changes
                    .note(format!("the {kind} version is left out: Bird has no place for it"));
                Ok(Views::default())
            }
            _ => {
                let file = self.decode(part).map(|bytes| self.file(part, bytes));
                self.layout.files.extend(file);
                Ok(Views::default())
            }
        }
    }

    /// The one rule for damage: the best reading is sent, and what could not be read is attached as it came.
    /// Text or binary data that cannot be decoded is its own best reading. Other files have none.
    fn decode(&mut self, part: &'p Part<'p>) -> Option<Cow<'p, [u8]>> {
        let (reading, fault) = match transfer::decode(part) {
            Decoded::Sound(bytes) => return Some(bytes),
            Decoded::Unreadable(fault)
                if part.media_type().starts_with("text/") || !part.body.is_ascii() =>
            {
                self.changes.note(format!("{} {fault}: it is taken as it is", part.description()));
                return Some(part.body.into());
            }
            Decoded::Unreadable(fault) => (None, fault),
            Decoded::Doubtful(bytes, fault) => (Some(bytes.into()), fault),
        };
        let name = format!(
            "{}.undecoded.txt",
            part.file_name(self.unlabelled).as_deref().unwrap_or("part")
        );
        self.changes.note(format!(
            "{} {fault}: it is attached as it came, as {}",
            part.description(),
            quoted(&name)
        ));
        self.layout.unread.push(File::named(&name, "text/plain", part.body.into()));
        reading
    }

    /// The message's subject may go on in the next line. So may addresses or a trace, which could be blind.
    fn keep_stray_lines(&mut self, part: &'p Part<'p>) {
        let mut unread = Vec::<u8>::new();
        for (field, text) in &part.header.strays {
            self.changes.note(format!(
                "a header line that is no field is taken to continue {}",
                quoted(field)
            ));
            let last_word = field.rsplit('-').next().unwrap_or_default();
            let is_private = is_listed(last_word, "to cc received") || has_prefix(field, "x-");
            let is_blind = is_listed(last_word, "bcc") || is_private && text.contains(&b'@');
            if !(is_blind || is_listed(field, "subject") && std::ptr::eq(part, self.root)) {
                unread.extend(*text);
            }
        }
        if !unread.is_empty() {
            self.layout.unread.push(File::named("header-lines.txt", "text/plain", unread.into()));
        }
    }

    /// Readers find uuencoded files only in mail that is not MIME, and Bird makes it MIME.
    fn take_uuencoded_files(&mut self, text: &[u8]) -> Vec<u8> {
        let (mut kept, mut rest) = (Vec::new(), text);
        while let Some(line) = lines(rest).next() {
            rest = &rest[line.len()..];
            let raw_name =
                uuencoded_name(line).filter(|_| self.layout.files.len() < MAX_ATTACHMENTS - 2);
            let Some((raw_name, (bytes, length))) =
                raw_name.and_then(|name| Some((name, uuencode(rest)?)))
            else {
                kept.extend(line);
                continue;
            };
            let name = self.unlabelled.field(raw_name);
            self.changes.note(format!("the uuencoded file {} is attached", quoted(&name)));
            let file = File::named(
                &name,
                mime_guess::from_path(&name).first_raw().unwrap_or("application/octet-stream"),
                bytes.into(),
            );
            self.layout.files.push(File {
                canonical_name: Some(Unlabelled::lossless().field(raw_name)),
                ..file
            });
            rest = &rest[length..];
        }
        kept
    }

    /// Whether the part is an S/MIME message, rather than a signed document or a certificate that
    /// is attached to ordinary mail.
    fn is_smime(&self, part: &Part) -> bool {
        let name = part.file_name(self.unlabelled).map(|name| name.to_ascii_lowercase());
        !part.content_type.is("smime-type", "certs-only")
            && matches!(name.as_deref(), None | Some("smime.p7m" | "smime.p7z"))
    }

    /// Whether a text part belongs to the body, rather than being an attached file.
    fn is_shown(&self, part: &Part, role: Role) -> bool {
        let disposition = part.disposition.value.as_str();
        let is_linkable =
            || part.content_id().is_some() || part.header.token("Content-Location").is_some();
        if disposition == "attachment" || role == Role::Resource && is_linkable() {
            return false;
        }
        let Some(name) = part.file_name(self.unlabelled) else { return true };
        // Some programs name the body. But scripts also call any file text/plain.
        let fits =
            mime_guess::from_path(name).first_raw().is_none_or(|kind| kind == part.media_type());
        let is_named_body = fits && part.header.first("Content-Disposition").is_none();
        // mutt and Apple Mail mark attached text files as inline; mutt may also name the body.
        match role {
            Role::Body | Role::Alternative => disposition == "inline" || is_named_body,
            Role::Leading => disposition == "inline",
            Role::Following | Role::Resource => false,
        }
    }

    fn signed(&mut self, part: &'p Part<'p>, role: Role) -> Result<Views, Rejection> {
        if self.signed == SignedMail::Refuse {
            return Err(Rejection::unsupported(
                "signed mail cannot be sent: Bird rebuilds each message, which breaks the \
                 signature; set mail.signed = \"strip\" to send it unsigned",
            ));
        }
        self.changes.note("the signature is removed");
        let mut views = Views::default();
        for child in part.children.iter().filter(|c| !c.media_type().ends_with("-signature")) {
            views.append(self.part(child, role)?);
        }
        Ok(views)
    }

    fn sequence(&mut self, part: &'p Part<'p>, role: Role) -> Result<Views, Rejection> {
        let is_related = part.media_type() == "multipart/related";
        let mut children: Vec<_> = part.children.iter().collect();
        // RFC 2387, 3.2.
        if let Some(start) = part.content_type.text("start", self.unlabelled) {
            let start = bare_id(&start);
            children.sort_by_cached_key(|child| child.content_id().as_deref() != Some(start));
        }
        let can_be_body = |it: &&Part| {
            it.is_multipart()
                || it.media_type() == children[0].media_type()
                || is_listed(it.media_type(), "text/plain text/html")
                    && self.is_shown(it, Role::Following)
        };
        let has_later_body = !is_related && children.iter().skip(1).any(can_be_body);
        let first_file = self.layout.files.len();
        let mut views = Views::default();
        for (index, child) in children.into_iter().enumerate() {
            let role = match role {
                _ if is_related && !views.rich.is_empty() => Role::Resource,
                Role::Body | Role::Alternative if index == 0 && !has_later_body => Role::Body,
                Role::Body | Role::Alternative | Role::Leading if index == 0 => Role::Leading,
                _ => Role::Following,
            };
            views.append(self.part(child, role)?);
        }
        let Layout { texts, files, pages, .. } = &mut self.layout;
        if is_related && files[first_file..].iter().any(|file| file.location.is_some()) {
            let base = locations::base_of(part, self.unlabelled);
            for &index in views.rich.iter().filter(|index| texts[**index].is_html) {
                pages.entry(index).or_insert_with(|| {
                    Page::new(&base, self.sources[index], first_file..files.len(), self.unlabelled)
                });
            }
        }
        Ok(views)
    }

    /// The last version of each kind is the best (RFC 2046, 5.1.4).
    fn alternative(&mut self, part: &'p Part<'p>) -> Result<Views, Rejection> {
        let mut versions = Vec::new();
        for child in &part.children {
            versions.push(self.part(child, Role::Alternative)?);
        }
        let texts = &self.layout.texts;
        let best = |view: fn(&Views) -> &Vec<usize>, html: bool| {
            let rank = |view: &&Vec<usize>| {
                let filled = || view.iter().map(|i| &texts[*i]).filter(|text| !text.is_blank());
                let is_of_kind = match html {
                    true => filled().any(|text| text.is_html),
                    false => filled().all(|text| !text.is_html),
                };
                (filled().next().is_some(), is_of_kind)
            };
            versions.iter().map(view).max_by_key(rank).cloned().unwrap_or_default()
        };
        Ok(Views {
            plain: best(|views| &views.plain, false),
            rich: best(|views| &views.rich, true),
        })
    }

    fn text(&mut self, part: &'p Part<'p>) -> Result<Views, Rejection> {
        let mut bytes = self.decode(part).unwrap_or_default();
        if let Some(name) = part.file_name(self.unlabelled) {
            self.changes.note(format!("the part named {} is the body", quoted(&name)));
        }
        let is_mime = self.root.header.first("MIME-Version").is_some() || self.root.is_multipart();
        if !is_mime
            && part.media_type() == "text/plain"
            && memchr::memmem::find(&bytes, b"begin ").is_some()
        {
            bytes = self.take_uuencoded_files(&bytes).into();
        }
        let text = Text::read(part, &bytes, self.unlabelled)?;
        self.text_bytes += text.shown.len();
        size::check_attached(self.text_bytes)?;
        let label = part.content_type.token("charset");
        let unknown = label.as_deref().filter(|label| Charset::named(label).is_none());
        // Such as ISO-2022-KR and HZ, which hide their letters in ASCII.
        let is_escaped = unknown.is_some()
            && (bytes.iter().any(|byte| b"\x0e\x1b".contains(byte)) || text.shown.contains("~{"));
        if let Some(label) = unknown {
            let label = quoted(label);
            self.changes
                .note(format!("a text in the unknown charset {label} is read as unlabelled"));
        }
        if text.is_damaged || is_escaped {
            self.changes.note(format!(
                "a text has bytes that are not in its charset ({}): they are replaced, and the \
                 original is attached; a listener's `charset` says how to read unlabelled text",
                label.map_or("none is named".into(), |label| quoted(&label))
            ));
            let name = if text.is_html { "original.html" } else { "original.txt" };
            let file = File { name: Some(name.into()), id: None, ..self.file(part, bytes) };
            self.layout.originals.push(file);
        }
        let index = self.layout.texts.len();
        self.layout.texts.push(text);
        self.sources.push(part);
        Ok(Views { plain: vec![index], rich: vec![index] })
    }

    fn file(&self, part: &'p Part<'p>, bytes: Cow<'p, [u8]>) -> File<'p> {
        File::of(part, bytes, self.unlabelled)
    }

    /// Attaches the texts that neither view shows, so that they are not lost. Python's examples
    /// lead scripts to put unrelated texts into one multipart/alternative.
    fn attach_unshown(&mut self) {
        let Layout { texts, views, .. } = &self.layout;
        let mut is_shown = vec![false; texts.len()];
        views.plain.iter().chain(&views.rich).for_each(|index| is_shown[*index] = true);
        if !is_shown.contains(&false) {
            return;
        }
        let hash = |index: usize| blake3::hash(texts[index].canonical());
        let mut seen: HashSet<_> =
            (0..texts.len()).filter(|index| is_shown[*index]).map(hash).collect();
        let is_lost = |index: &usize| {
            !is_shown[*index] && !texts[*index].is_blank() && seen.insert(hash(*index))
        };
        let unshown =
            Vec::from_iter((0..texts.len()).filter(is_lost).map(|index| self.sources[index]));
        for part in unshown {
            self.changes.note("a further version of the body is attached");
            let file = self.decode(part).map(|bytes| self.file(part, bytes));
            self.layout.files.extend(file);
        }
    }
}

impl Views {
    fn append(&mut self, next: Self) {
        self.plain.extend(next.plain);
        self.rich.extend(next.rich);
    }
}

fn encrypted() -> Rejection {
    Rejection::unsupported(
        "encrypted mail cannot be sent: Bird rebuilds each message, and no reader could decrypt it",
    )
}
