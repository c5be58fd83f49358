//! The frame of every page, and the pieces that the pages share.

use linkify::{LinkFinder, LinkKind};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::admin::describe::Concern;
use crate::admin::format::{printable, span};

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'\
                    %3E%3Cpath d='M1 8 15 1 11 15 7 10z' fill='%232563c9'/%3E%3C/svg%3E";

/// `refresh` is in seconds. `aside` stands beside the name.
pub fn document(title: &str, refresh: Option<u64>, aside: Markup, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if let Some(seconds) = refresh {
                    script src="/refresh.js" data-seconds=(seconds) defer {}
                    noscript { meta http-equiv="refresh" content=(seconds); }
                }
                title { (printable(title)) }
                link rel="icon" href=(ICON);
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header { a.name href="/" { "bird-relay" } (aside) }
                main { (body) }
            }
        }
    };
    page.into_string()
}

/// Text from outside, isolated so that it cannot change the direction of what is around it.
pub fn untrusted(text: &str) -> Markup {
    html! { bdi { (printable(text)) } }
}

/// A table cell that is cut to fit, and shows all when pointed at. On a narrow screen it has its `label`.
pub fn cell(label: &str, text: &str) -> Markup {
    html! { td data-label=(label) title=(printable(text)) { (untrusted(text)) } }
}

pub fn banner(Concern { is_blocking, what, advice: text }: &Concern) -> Markup {
    html! { p.banner.grave[*is_blocking] role="status" { strong { (untrusted(what)) } " " (advice(text)) } }
}

/// A part of the page that `refresh.js` keeps current. It is there even when it is empty.
pub fn live(id: &str, content: Markup) -> Markup {
    html! { div id={ "live-" (id) } data-live { (content) } }
}

/// A mail's plain text, in which web addresses are links.
pub fn plain_text(text: &str) -> Markup {
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    let is_web =
        |link: &str| ["https://", "http://"].iter().any(|it| link.to_lowercase().starts_with(it));
    html! {
        pre {
            @for line in text.lines().map(printable) {
                @for piece in finder.spans(&line) {
                    @let text = piece.as_str();
                    @if piece.kind().is_some() && is_web(text) {
                        a href=(text) target="_blank" rel="noopener noreferrer" { (text) }
                    } @else { (text) }
                }
                "\n"
            }
        }
    }
}

/// The relay's own advice, in which commands stand between backticks.
pub fn advice(text: &str) -> Markup {
    html! {
        @for (index, piece) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

pub fn age(since: jiff::Timestamp) -> String {
    let seconds = jiff::Timestamp::now().as_second() - since.as_second();
    span(seconds.max(0).unsigned_abs())
}
