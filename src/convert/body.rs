//! Makes Bird's one text, one HTML and list of attachments from a message's layout.

use mail_parser::decoders::html::html_to_text;

use super::attachment::{self, File};
use super::changes::Changes;
use super::content::Attachment;
use super::header::is_listed;
use super::layout::Layout;
use super::line::quoted;
use super::locations::Linker;
use super::rejection::Rejection;
use super::text::{self, Text};
use super::{links, size};

const MAX_BODY_CHARS: usize = 524_288;
pub const MAX_ATTACHMENTS: usize = 20;
const PREVIEW_BYTES: usize = 32 * 1024;

pub struct Body {
    pub text: Option<String>,
    pub html: Option<String>,
    pub attachments: Vec<Attachment>,
}

pub fn compose(layout: Layout, changes: &mut Changes) -> Result<Body, Rejection> {
    let Layout { mut texts, mut views, mut files, pages, mut originals, unread } = layout;
    originals.extend(unread);
    views.plain.retain(|index| !texts[*index].is_blank());
    views.rich.retain(|index| !texts[*index].is_blank());
    let has_html = views.rich.iter().any(|index| texts[*index].is_html);
    let has_text = views.plain.iter().any(|index| !texts[*index].is_html);
    let mut html = has_html.then(|| join_html(&texts, &views.rich)).transpose()?;
    // An HTML that is sent as a file keeps its links, and too many files are refused below.
    let filled = files.iter().filter(|file| !file.bytes.is_empty()).count();
    if !pages.is_empty() && filled <= MAX_ATTACHMENTS && html.as_ref().is_some_and(|h| fits(h, 0)) {
        let mut linker = Linker::new(&mut files);
        for index in &views.rich {
            if let Some(page) = pages.get(index) {
                texts[*index].shown = linker.with_cid_links(page, &texts[*index].shown);
            }
        }
        html = Some(join_html(&texts, &views.rich)?);
    }
    let mut html = html.map(|html| relabelled(html, changes));
    let mut text = has_text.then(|| join_text(&mut texts, &views.plain));
    drop(texts);

    attachment::merge_invitations(&mut files, changes);
    let remarks = remove_empty(&mut files, changes);
    if !remarks.is_empty() {
        if let Some(html) = &mut html {
            *html += &as_html(&remarks);
        }
        if text.is_some() || html.is_none() {
            append(text.get_or_insert_default(), &remarks);
        }
    }
    let own_files = files.len();
    attach_overflow(&mut text, &mut html, &mut files, changes);
    if text.is_none() && html.is_none() {
        changes.note("there is no body, and Bird needs one: it is \"(no body)\"");
        text = Some("(no body)".into());
    }

    check_count(own_files, files.len() - own_files, originals.len())?;
    files.extend(originals);
    size::check_attached(files.iter().map(|file| file.bytes.len()).sum())?;
    let attachments = files.into_iter().zip(1..).map(|(file, n)| file.into_attachment(n, changes));
    Ok(Body { text, html, attachments: attachments.collect() })
}

/// Counts the message's own files, and those that the relay has made of its bodies.
fn check_count(own: usize, long_bodies: usize, originals: usize) -> Result<(), Rejection> {
    let count = own + long_bodies + originals;
    if count <= MAX_ATTACHMENTS {
        return Ok(());
    }
    let mut reason =
        format!("{count} attachments and inline images exceed Bird's limit of {MAX_ATTACHMENTS}");
    if own < count {
        reason += &format!(": the message has {own}");
    }
    if long_bodies > 0 {
        reason += &format!(", and a body past Bird's {MAX_BODY_CHARS} characters goes as a file");
    }
    if originals > 0 {
        reason += ", and what could not be read in full also goes as a file";
    }
    Err(Rejection::too_large(reason))
}

/// Rewrites the HTML's links, and turns each body that is past Bird's limit into a file.
fn attach_overflow(
    text: &mut Option<String>,
    html: &mut Option<String>,
    files: &mut Vec<File>,
    changes: &mut Changes,
) {
    let mut pointer = String::new();
    if let Some(whole) = html.take() {
        let rewritten = fits(&whole, 0).then(|| links::rewrite(&whole, files, changes));
        *html = rewritten.filter(|html| fits(html, 0));
        if html.is_none() {
            files.iter_mut().for_each(|file| file.inline_id = None);
            text.get_or_insert_with(|| preview(&html_to_text(&whole)).into());
            pointer = pointer_to("message.html", changes);
            files.push(File::from_text("message.html", "text/html", whole));
        }
    }
    let Some(text) = text else { return };
    if !fits(text, pointer.len()) {
        let start = preview(text).to_owned();
        files.push(File::from_text("message.txt", "text/plain", std::mem::replace(text, start)));
        pointer = pointer_to("message.txt", changes);
    }
    *text += &pointer;
}

/// Whether `body`, with `spare` more characters, is within Bird's limit.
fn fits(body: &str, spare: usize) -> bool {
    body.len() + spare <= MAX_BODY_CHARS || body.chars().count() + spare <= MAX_BODY_CHARS
}

fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    *text += more;
}

fn join_text(texts: &mut [Text], view: &[usize]) -> String {
    let mut joined = String::new();
    for index in view {
        match &mut texts[*index] {
            text if text.is_html => append(&mut joined, &html_to_text(&text.shown)),
            text if joined.is_empty() => joined = std::mem::take(&mut text.shown),
            text => append(&mut joined, &text.shown),
        }
    }
    joined
}

fn join_html(texts: &[Text], view: &[usize]) -> Result<String, Rejection> {
    let mut joined = String::new();
    for Text { is_html, shown, .. } in view.iter().map(|index| &texts[*index]) {
        if *is_html {
            append(&mut joined, shown);
        } else {
            // Escaping adds at least three bytes for each of these.
            let added = 3 * shown.bytes().filter(|byte| b"&<>\"".contains(byte)).count();
            size::check_attached(joined.len() + shown.len() + added)?;
            append(&mut joined, &as_html(shown));
        }
    }
    Ok(joined)
}

/// Corrects the HTML's `<meta>` charset to UTF-8. Some readers believe it over the MIME header's,
/// and a saved file has no other.
fn relabelled(html: String, changes: &mut Changes) -> String {
    let label = (!html.is_ascii()).then(|| text::meta_charset(&html)).flatten();
    let Some(label) = label.filter(|label| !is_listed(&html[label.clone()], "utf-8 utf8")) else {
        return html;
    };
    changes
        .note(format!("the HTML's <meta> charset {} is now utf-8", quoted(&html[label.clone()])));
    [&html[..label.start], "utf-8", &html[label.end..]].concat()
}

fn as_html(text: &str) -> String {
    maud::html! { div style="white-space:pre-wrap" { (text) } }.into_string()
}

/// Bird refuses an empty file. Returns lines that tell the reader which were there.
fn remove_empty(files: &mut Vec<File>, changes: &mut Changes) -> String {
    let mut remarks = String::new();
    for file in files.extract_if(.., |file| file.bytes.is_empty()) {
        match file.name.as_deref().map(quoted) {
            Some(name) => {
                changes.note(format!("the empty attachment {name} is left out; the body says so"));
                remarks += &format!("[The attachment {name} was empty.]\n");
            }
            None => changes.note("an empty part is left out"),
        }
    }
    remarks
}

/// The start of a text, up to a line end if one is near.
fn preview(text: &str) -> &str {
    let start = &text[..text.floor_char_boundary(PREVIEW_BYTES)];
    let line_end = start.rfind('\n').filter(|at| *at > PREVIEW_BYTES / 2 && start != text);
    line_end.map_or(start, |at| &start[..at]).trim_end()
}

fn pointer_to(name: &str, changes: &mut Changes) -> String {
    changes.note(format!(
        "a body past Bird's {MAX_BODY_CHARS} characters is attached as \"{name}\", with a preview"
    ));
    format!("\n\n[This message is too long to show. All of it is in {name}.]\n")
}
