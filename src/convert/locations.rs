//! Links by Content-Location (RFC 2557), as saved web pages and Word make them. Bird knows only
//! `cid:` links, so they are turned into those.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_lite::{Match, Regex};
use url::Url;

use super::attachment::File;
use super::links::{Targets, is_valid};
use super::part::{MAX_URL_BYTES, Part};
use super::unlabelled::Unlabelled;

const VALUE: &str = r#"\s*(?:"([^"]*)"|'([^']*)'|&quot;([^\s"]*?)&quot;|([^\s"')]+))"#;

static MARKUP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<style\b.*?(?:</style|\z)|<[a-z][^<>]*"));
/// Not `href`: a reader who follows a link wants the web's copy.
static EMBEDDED: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?:\s(?:src|background|poster)\s*=|\burl\(){VALUE}")));
static BASE: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^<base\s(?:.*?\s)?href\s*={VALUE}")));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?is){text}")).expect("the patterns are constant")
}

/// An HTML text in a multipart/related, and the files that it may link to.
#[derive(PartialEq)]
pub struct Page {
    base: Url,
    files: Range<usize>,
}

/// What the links in a multipart/related are relative to, unless a page has a base of its own.
pub fn base_of(related: &Part, unlabelled: Unlabelled) -> Url {
    base_in(related, Url::parse("thismessage:/").expect("the URL is constant"), unlabelled)
}

/// RFC 2557, 5. Content-Base is from its forerunner, RFC 2110.
fn base_in(part: &Part, outer: Url, unlabelled: Unlabelled) -> Url {
    let fields = ["Content-Base", "Content-Location"].into_iter();
    fields.fold(outer, |base, field| rebased(base, part.url(field, unlabelled).as_deref()))
}

impl Page {
    pub fn new(outer: &Url, html: &Part, files: Range<usize>, unlabelled: Unlabelled) -> Self {
        Self { base: base_in(html, outer.clone(), unlabelled), files }
    }
}

/// Rewrites the links of all pages. What it knows of the files is worked out once, since a message
/// may have hundreds of both.
pub struct Linker<'f, 'p> {
    files: &'f mut [File<'p>],
    targets: Targets,
    /// The index and the location of each file that has a location and is not empty.
    located: Vec<(usize, String)>,
    /// The last page, with its `<base>` applied. The next is likely to have the same.
    page: Option<Page>,
    /// The files of `page`, by their resolved locations.
    by_url: HashMap<Vec<u8>, usize>,
}

impl<'f, 'p> Linker<'f, 'p> {
    pub fn new(files: &'f mut [File<'p>]) -> Self {
        let filled = files.iter().enumerate().filter(|(_, file)| !file.bytes.is_empty());
        let located = filled.filter_map(|(index, file)| Some((index, file.location.clone()?)));
        let (targets, located) = (Targets::of(files), located.collect());
        Self { files, targets, located, page: None, by_url: HashMap::new() }
    }

    /// Returns `html` with a `cid:` link in place of each that names a file's location.
    pub fn with_cid_links(&mut self, page: &Page, html: &str) -> String {
        let markup = || MARKUP.find_iter(html);
        let named = markup().find_map(|tag| values(&BASE, tag.as_str()).next());
        let base = rebased(page.base.clone(), named.map(|href| href.as_str()));
        self.select_page(Page { base: base.clone(), files: page.files.clone() });
        let (mut out, mut done) = (String::new(), 0);
        for tag in markup() {
            for link in values(&EMBEDDED, tag.as_str()) {
                let url = resolved(&base, &link.as_str().replace("&amp;", "&"));
                let Some(&index) = url.and_then(|url| self.by_url.get(&url)) else { continue };
                out += &html[done..tag.start() + link.start()];
                out += "cid:";
                out += self.make_inline(index);
                done = tag.start() + link.end();
            }
        }
        out + &html[done..]
    }

    fn select_page(&mut self, page: Page) {
        if self.page.as_ref() == Some(&page) {
            return;
        }
        self.by_url.clear();
        for (index, location) in self.located.iter().filter(|(i, _)| page.files.contains(i)) {
            if let Some(url) = resolved(&page.base, location) {
                self.by_url.entry(url).or_insert(*index);
            }
        }
        self.page = Some(page);
    }

    /// Returns the id by which the file is linked.
    fn make_inline(&mut self, index: usize) -> &str {
        let (targets, count) = (&self.targets, self.files.len());
        let File { inline_id, id, .. } = &mut self.files[index];
        inline_id.get_or_insert_with(|| {
            let finds_it = |id: &String| is_valid(id) && targets.file(id.as_bytes()) == Some(index);
            id.clone().filter(finds_it).unwrap_or_else(|| targets.free_id(index, count))
        })
    }
}

fn values<'t>(regex: &'static Regex, tag: &'t str) -> impl Iterator<Item = Match<'t>> {
    regex.captures_iter(tag).filter_map(|groups| groups.iter().skip(1).flatten().next())
}

fn rebased(base: Url, url: Option<&str>) -> Url {
    let new = url.and_then(|url| base.join(url).ok());
    new.filter(|new| !new.cannot_be_a_base() && new.as_str().len() <= MAX_URL_BYTES).unwrap_or(base)
}

/// In a form in which two spellings of one URL are equal.
fn resolved(base: &Url, url: &str) -> Option<Vec<u8>> {
    let url = base.join(Some(url).filter(|url| !url.is_empty())?).ok()?;
    Some(percent_decode_str(url.as_str()).collect())
}
