//! `cid:` links (RFC 2392): finds the files they point at, and gives those ids that Bird takes.

use std::collections::HashMap;
use std::ops::Range;

use mail_parser::decoders::html::html_to_text;
use percent_encoding::percent_decode;

use super::attachment::File;
use super::changes::Changes;
use super::line::quoted;

const MAX_ID_CHARS: usize = 128;

pub struct Link {
    /// Of the text after `cid:`.
    pub range: Range<usize>,
    /// The index of the file.
    pub file: Option<usize>,
}

/// The files by every spelling under which a link may name them.
pub struct Targets(HashMap<Vec<u8>, usize>);

impl Targets {
    pub fn of(files: &[File]) -> Self {
        let mut targets = HashMap::new();
        let spellings: [fn(&File) -> Option<String>; 4] = [
            |file| file.inline_id.clone(),
            |file| file.id.clone(),
            |file| file.id.as_ref().map(|id| id.to_ascii_lowercase()),
            // Outlook finds a file by its name, and PowerShell scripts rely on that.
            |file| file.canonical_name.as_ref().map(|name| name.to_ascii_lowercase()),
        ];
        for spelling in spellings {
            for (index, file) in files.iter().enumerate() {
                if let Some(key) = spelling(file) {
                    targets.entry(key.into_bytes()).or_insert(index);
                }
            }
        }
        Self(targets)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn file(&self, link: &[u8]) -> Option<usize> {
        // Templates write `@` and `+` as character references.
        let unescaped = html_to_text(&String::from_utf8_lossy(link));
        let decoded: Vec<u8> = percent_decode(unescaped.as_bytes()).collect();
        let spellings = [link, &decoded, &decoded.to_ascii_lowercase()];
        spellings.into_iter().find_map(|spelling| self.0.get(spelling).copied())
    }

    /// A new id for the file at `index` of `count`.
    pub fn free_id(&self, index: usize, count: usize) -> String {
        // Each file has a series of numbers of its own, so two new ids never meet.
        let mut ids = (index + 1..).step_by(count).map(|number| format!("inline-{number}"));
        ids.find(|id| self.file(id.as_bytes()).is_none()).unwrap_or_default()
    }

    /// The links in `text`, in order.
    pub fn links<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Link> + 'a {
        let mut done = 0;
        memchr::memchr_iter(b':', text).filter_map(move |colon| {
            let scheme = colon.checked_sub(3).filter(|scheme| *scheme >= done)?;
            let before = scheme.checked_sub(1).map_or(b' ', |at| text[at]);
            if !text[scheme..colon].eq_ignore_ascii_case(b"cid") || before.is_ascii_alphanumeric() {
                return None;
            }
            let link = link_at(&text[colon + 1..], before);
            done = colon + 1 + link.len();
            Some(Link { range: colon + 1..done, file: self.file(link) })
        })
    }
}

/// The link at the start of `rest`. `before` is the character in front of `cid:`.
fn link_at(rest: &[u8], before: u8) -> &[u8] {
    let stops: &[u8] = match before {
        b'"' => b"\"<>\n",
        b'\'' => b"'<>\n",
        _ => b"\"'<>\n \t)],",
    };
    let ends = |at: &usize| {
        let tail = &rest[*at..];
        stops.contains(&tail[0]) || tail.starts_with(b"&quot;") || tail.starts_with(b"&#39;")
    };
    rest[..(0..rest.len()).find(ends).unwrap_or(rest.len())].trim_ascii_end()
}

pub fn is_valid(id: &str) -> bool {
    (1..=MAX_ID_CHARS).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Returns the HTML with its links rewritten, and makes the linked files inline.
pub fn rewrite(html: &str, files: &mut [File], changes: &mut Changes) -> String {
    let (targets, count) = (Targets::of(files), files.len());
    let mut out = String::with_capacity(html.len());
    let mut done = 0;
    for Link { range, file } in targets.links(html.as_bytes()) {
        let Some(index) = file else {
            if html[..range.start - "cid:".len()].ends_with(['"', '\'', '=', '(']) {
                changes.note("the HTML has a cid: link to a part that is not in the message");
            }
            continue;
        };
        let File { id, inline_id, .. } = &mut files[index];
        let inline_id = inline_id.get_or_insert_with(|| {
            let old = id.as_deref().unwrap_or(&html[range.clone()]);
            // Two parts may have one id, and only the first of them is found by it.
            if is_valid(old) && targets.file(old.as_bytes()) == Some(index) {
                return old.to_owned();
            }
            let new = targets.free_id(index, count);
            changes.note(format!("the Content-ID {} is renamed \"{new}\"", quoted(old)));
            new
        });
        out += &html[done..range.start];
        out += inline_id;
        done = range.end;
    }
    out + &html[done..]
}
