//! Links by Content-Location (RFC 2557), as saved web pages and Word make them. Bird knows only
//! `cid:` links, so they are turned into those.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_lite::{Match, Regex};
use url::Url;

use super::attachment::File;
use super::charset::Unlabelled;
use super::links::{Targets, is_valid};
use super::mime::Part;

/// Every link is resolved against the base, so a long one would multiply the work.
const MAX_URL_BYTES: usize = 2_048;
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
pub struct Page {
    base: Url,
    files: Range<usize>,
}

/// Where a part says that it came from.
pub fn of(part: &Part, unlabelled: Unlabelled) -> Option<String> {
    url_in(part, "Content-Location", unlabelled)
}

/// RFC 2557, 4.4: a long URL is folded anywhere, and an odd one is written as encoded words.
fn url_in(part: &Part, field: &str, unlabelled: Unlabelled) -> Option<String> {
    let raw = part.header.first(field).filter(|raw| raw.len() <= MAX_URL_BYTES)?;
    let lines: Vec<_> = raw.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).collect();
    let url = unlabelled.field(&lines.concat());
    Some(url.trim_matches('"').to_owned()).filter(|url| !url.is_empty())
}

impl Page {
    /// RFC 2557, 5. Content-Base is from its forerunner, RFC 2110.
    pub fn new(related: &Part, html: &Part, files: Range<usize>, unlabelled: Unlabelled) -> Self {
        let mut base = Url::parse("thismessage:/").expect("the URL is constant");
        for part in [related, html] {
            for field in ["Content-Base", "Content-Location"] {
                base = rebased(base, url_in(part, field, unlabelled).as_deref());
            }
        }
        Self { base, files }
    }

    /// Returns `html` with a `cid:` link in place of each that names a file's location.
    pub fn with_cid_links(&self, html: &str, files: &mut [File]) -> String {
        let markup = || MARKUP.find_iter(html);
        let named = markup().find_map(|tag| values(&BASE, tag.as_str()).next());
        let base = rebased(self.base.clone(), named.map(|href| href.as_str()));
        let mut located = HashMap::new();
        for index in self.files.clone().filter(|index| !files[*index].bytes.is_empty()) {
            if let Some(url) = files[index].location.as_ref().and_then(|at| resolved(&base, at)) {
                located.entry(url).or_insert(index);
            }
        }
        let (mut out, mut done, mut ids) = (String::new(), 0, HashMap::new());
        for tag in markup() {
            for link in values(&EMBEDDED, tag.as_str()) {
                let url = resolved(&base, &link.as_str().replace("&amp;", "&"));
                let Some(&index) = url.and_then(|url| located.get(&url)) else { continue };
                out += &html[done..tag.start() + link.start()];
                out += ids.entry(index).or_insert_with(|| cid_link(files, index));
                done = tag.start() + link.end();
            }
        }
        out + &html[done..]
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

/// Makes the file inline.
fn cid_link(files: &mut [File], index: usize) -> String {
    let targets = Targets::of(files);
    let finds_it = |id: &&String| is_valid(id) && targets.file(id.as_bytes()) == Some(index);
    let File { inline_id, id, .. } = &files[index];
    let own = [inline_id, id].into_iter().flatten().find(finds_it).cloned();
    let id = own.unwrap_or_else(|| targets.free_id(index, files.len()));
    let link = format!("cid:{id}");
    files[index].inline_id = Some(id);
    link
}
