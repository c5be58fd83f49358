//! What the embedded sandbox was sent. A message's HTML is served apart from the page, with no
//! script, no origin and no network.

use std::sync::{Arc, LazyLock};

use axum::extract::{self, Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::{Captures, Regex};

use super::markup::{age, cell, document, plain_text, untrusted};
use super::query::{PAGE_ROWS, Query};
use crate::admin::format::{counted, printable};
use crate::admin::http_state::HttpState;
use crate::admin::when::Dates;
use crate::history::Search;
use crate::sandbox::{Address, Mail, Received, Sandbox};

/// A link that is clicked opens in a tab of its own, so a sign-up mail can be followed through.
const FRAME_ALLOWS: &str = "allow-popups allow-popups-to-escape-sandbox";
/// A message can name one large image many times.
const INLINED_BYTES: usize = 32 << 20;

type Missing = (StatusCode, &'static str);
const MISSING: Missing = (StatusCode::NOT_FOUND, "The sandbox's inbox does not have this.\n");

fn find(http: &HttpState, id: &str) -> Result<Arc<Received>, Missing> {
    http.sandbox.iter().flat_map(Sandbox::inbox).find(|message| message.id == id).ok_or(MISSING)
}

fn mailboxes<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> String {
    let mailbox = |Address { email, name }: &Address| {
        name.as_ref().map_or(email.clone(), |name| format!("{name} <{email}>"))
    };
    Vec::from_iter(addresses.into_iter().map(mailbox)).join(", ")
}

/// For the status page.
pub fn newest(sandbox: &Sandbox) -> Markup {
    list(sandbox, &Query::default(), Dates::default())
}

pub async fn search(
    State(http): State<Arc<HttpState>>,
    extract::Query(query): extract::Query<Query>,
) -> Result<(StatusCode, Html<String>), Missing> {
    let sandbox = http.sandbox.as_ref().ok_or(MISSING)?;
    let (status, answer) = match query.dates() {
        Ok(dates) => (StatusCode::OK, list(sandbox, &query, dates)),
        Err(fault) => (StatusCode::BAD_REQUEST, html! { p.banner role="alert" { (fault) } }),
    };
    let body = html! { (query.form("/inbox", html! {}, "Search the inbox")) (answer) };
    Ok((status, Html(document("bird-relay: inbox", None, html! {}, body))))
}

/// As the history is searched.
fn matching(sandbox: &Sandbox, query: &str, dates: Dates) -> Vec<Arc<Received>> {
    let (search, period) = (Search::typed(query), dates.period());
    let test = search.test();
    let matches = |message: &Arc<Received>| {
        let Received { id, mail, time, .. } = &**message;
        let message_id = mail
            .headers
            .iter()
            .find(|(name, _)| name == "Message-ID")
            .map_or("", |(_, value)| value);
        let is_found = match &search {
            Search::QueueId(wanted) => {
                mail.metadata.as_ref().is_some_and(|it| it["queue_id"] == wanted.to_string())
            }
            Search::Name(name) if name == id => true,
            _ => [&mail.to, &mail.cc, &mail.bcc].into_iter().flatten().any(|to| {
                test([&to.email, "", "", &mail.from.email, "", &mail.subject, message_id, id])
            }),
        };
        is_found && period.contains(&time.as_millisecond().unsigned_abs())
    };
    sandbox.inbox().into_iter().filter(matches).collect()
}

fn list(sandbox: &Sandbox, query: &Query, dates: Dates) -> Markup {
    let found = matching(sandbox, &query.q, dates);
    let rest = &found[found
        .partition_point(|it| query.before.is_some_and(|before| it.number as i64 >= before))..];
    let (shown, older) = rest.split_at(rest.len().min(PAGE_ROWS));
    html! {
        section.card id="inbox" {
            h2 { "Inbox" small { (counted(found.len() as u64, "message")) " · " a href="/inbox" { "search" } } }
            @if !shown.is_empty() {
                table {
                    thead { tr { th.wide { "Subject" } th { "From" } th { "To" } th.narrow { "Age" } } }
                    @for message in shown {
                        @let mail = &message.mail;
                        tbody id=(message.id) { tr {
                            td data-label="Subject" { a href={ "/inbox/" (message.id) } { (untrusted(&mail.subject)) } }
                            (cell("From", &mailboxes([&mail.from])))
                            (cell("To", &mailboxes(&mail.to)))
                            td data-label="Age" { (age(message.time)) }
                        } }
                    }
                }
            } @else if query.is_empty() { p.quiet { "Mail that you send to the relay appears here." } } @else { p.quiet { "Nothing matches." } }
            (query.paging("/inbox", older.first().map(|next| next.number as i64 + 1)))
        }
    }
}

pub async fn show(
    State(http): State<Arc<HttpState>>,
    Path(id): Path<String>,
) -> Result<Html<String>, Missing> {
    let message = find(&http, &id)?;
    let (mail, here) = (&message.mail, format!("/inbox/{}", message.id));
    let tags = mail.tags.iter().map(|(name, value)| format!("{name}={value}"));
    let facts = [
        ("From", mailboxes([&mail.from])),
        ("To", mailboxes(&mail.to)),
        ("Cc", mailboxes(&mail.cc)),
        ("Bcc", mailboxes(&mail.bcc)),
        ("Reply-To", mailboxes(&mail.reply_to)),
        ("Received", format!("{:.0}, {} ago", message.time, age(message.time))),
        ("Category", mail.category.into()),
        ("Tags", Vec::from_iter(tags).join(", ")),
    ];
    let body = html! {
        section.card {
            h1 dir="auto" { (printable(&mail.subject)) }
            dl.facts {
                @for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
                    dt { (name) } dd { (untrusted(value)) }
                }
                @for (name, value) in &mail.headers { dt { (untrusted(name)) } dd { (untrusted(value)) } }
                @for (index, file) in mail.attachments.iter().enumerate() {
                    dt { @if file.content_id.is_some() { "Inline" } @else { "Attachment" } }
                    dd {
                        a href={ (here) "/files/" (index) } { (untrusted(&file.filename)) }
                        " " (ByteSize(file.content.len() as u64).to_string())
                    }
                }
            }
        }
        @if mail.html.is_some() {
            section.card {
                h2 { "HTML" small { "without scripts and remote images" } }
                iframe sandbox=(FRAME_ALLOWS) src={ (here) "/html" } title="The message's HTML" {}
            }
        }
        @if let Some(text) = &mail.text {
            section.card { h2 { "Text" } (plain_text(text)) }
        }
    };
    let aside = html! {
        span.about { a href="/inbox" { "inbox" } " · " a href={ (here) "/request" } { "the request, as JSON" } }
    };
    Ok(Html(document(&mail.subject, None, aside, body)))
}

pub async fn html_part(
    State(http): State<Arc<HttpState>>,
    Path(id): Path<String>,
) -> Result<Response, Missing> {
    let message = find(&http, &id)?;
    let html = with_images(message.mail.html.as_ref().ok_or(MISSING)?, &message.mail);
    // The header holds even when this is opened outside its frame.
    let policy = format!(
        "sandbox {FRAME_ALLOWS}; default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
         font-src data:; frame-ancestors 'self'; form-action 'none'"
    );
    let page = Html(format!("<!doctype html><base target=\"_blank\">{html}"));
    Ok(([(CONTENT_SECURITY_POLICY, policy)], page).into_response())
}

/// Turns the `cid:` URLs of RFC 2392 into `data:` URLs.
fn with_images(html: &str, mail: &Mail) -> String {
    static CID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)cid:([\w.-]+)").expect("a fixed pattern"));
    let mut room = INLINED_BYTES;
    let mut data = |id: &str| {
        let file = mail.attachments.iter().find(|file| file.content_id.as_deref() == Some(id))?;
        room = room.checked_sub(file.content.len())?;
        // Browsers tell the other kinds of image apart by their content.
        let is_svg = file.content_type.as_ref().is_some_and(|kind| kind.starts_with("image/svg"));
        let kind = if is_svg { "svg+xml" } else { "png" };
        Some(format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(&file.content)))
    };
    CID.replace_all(html, |url: &Captures| data(&url[1]).unwrap_or_else(|| url[0].into())).into()
}

pub async fn request(
    State(http): State<Arc<HttpState>>,
    Path(id): Path<String>,
) -> Result<Response, Missing> {
    let json = find(&http, &id)?.request.get().to_owned();
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

/// Always a download, whatever type the sender gave it.
pub async fn attachment(
    State(http): State<Arc<HttpState>>,
    Path((id, index)): Path<(String, usize)>,
) -> Result<Response, Missing> {
    let message = find(&http, &id)?;
    let file = message.mail.attachments.get(index).ok_or(MISSING)?;
    let name = utf8_percent_encode(&file.filename, NON_ALPHANUMERIC);
    let disposition = [(CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}"))];
    Ok((disposition, file.content.clone()).into_response())
}
