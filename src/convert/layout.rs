//! Walks the MIME tree and decides what each part is: plain body, HTML body, or file.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use super::attachment::File;
use super::changes::Changes;
use super::line::quoted;
use super::locations::{self, Page};
use super::part::{Part, bare_id};
use super::rejection::Rejection;
use super::text::Text;
use super::unlabelled::Unlabelled;
use super::{charset, size, transfer};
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
            unlabelled,
            signed,
            changes,
        };
        walk.layout.views = walk.part(root, Role::Body)?;
        walk.attach_unshown()?;
        Ok(walk.layout)
    }
}

impl<'p> Walk<'p, '_> {
    fn part(&mut self, part: &'p Part<'p>, role: Role) -> Result<Views, Rejection> {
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
                let file = self.file(part, transfer::decode(part)?);
                self.layout.files.push(file);
                Ok(Views::default())
            }
        }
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
        // mutt and Apple Mail mark attached text files as inline; mutt may also name the body.
        part.file_name(self.unlabelled).is_none()
            || disposition == "inline" && matches!(role, Role::Body | Role::Alternative)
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
        let first_file = self.layout.files.len();
        let mut views = Views::default();
        for (index, child) in children.into_iter().enumerate() {
            let role = match role {
                _ if is_related && !views.rich.is_empty() => Role::Resource,
                Role::Body | Role::Alternative if index == 0 => Role::Body,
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
        let bytes = transfer::decode(part)?;
        let text = Text::read(part, &bytes, self.unlabelled)?;
        self.text_bytes += text.shown.len();
        size::check_attached(self.text_bytes)?;
        let label = part.content_type.token("charset");
        if let Some(label) = label.as_deref().filter(|label| charset::is_unsupported(label)) {
            let label = quoted(label);
            self.changes
                .note(format!("a text in the unknown charset {label} is read as unlabelled"));
        }
        if text.is_damaged {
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
    fn attach_unshown(&mut self) -> Result<(), Rejection> {
        let Layout { texts, views, .. } = &self.layout;
        let mut is_shown = vec![false; texts.len()];
        views.plain.iter().chain(&views.rich).for_each(|index| is_shown[*index] = true);
        if !is_shown.contains(&false) {
            return Ok(());
        }
        let hash = |index: usize| blake3::hash(texts[index].canonical());
        let mut seen: HashSet<_> =
            (0..texts.len()).filter(|index| is_shown[*index]).map(hash).collect();
        let mut files = Vec::new();
        for (index, part) in self.sources.iter().enumerate() {
            if !is_shown[index] && !texts[index].is_blank() && seen.insert(hash(index)) {
                self.changes.note("a further version of the body is attached");
                files.push(self.file(part, transfer::decode(part)?));
            }
        }
        self.layout.files.extend(files);
        Ok(())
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
