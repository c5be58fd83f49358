//! Images that the HTML links to by Content-Location (RFC 2557).

use serde_json::{Value, json};

use crate::contract::list;
use crate::submission::{Sent, file, mail, multipart, part};

fn image(location: &str) -> String {
    file(&format!("image/png\r\nContent-Location: {location}"), location)
}

fn related(fields: &str, html: &str, files: &[String]) -> String {
    multipart("related", &[&[part(&format!("text/html{fields}"), html)], files].concat())
}

fn ids(sent: &Sent) -> Value {
    list(&sent["attachments"]).iter().map(|file| file["content_id"].clone()).collect()
}

#[test]
fn a_link_finds_its_image_however_the_two_are_spelled() {
    const PAGE: &str = "\r\nContent-Location: https://example.com/news/index.html";
    for (fields, link, location) in [
        ("", "logo.png", "logo.png"),
        ("", "./logo.png", "\"logo.png\""),
        ("", "https://example.com/a?b=1&amp;c=2", "https://EXAMPLE.com/a?b=1\r\n &c=2"),
        ("", "my%20l%C3%B6go.png", "=?utf-8?Q?my_l=C3=B6go.png?="),
        (PAGE, "../logo.png", "https://example.com/logo.png"),
        (PAGE, "//example.com/logo.png", "https://example.com/logo.png"),
        (PAGE, "logo.png", "logo.png"),
        ("\r\nContent-Base: https://example.com/a/", "b.png", "https://example.com/a/b.png"),
        ("\r\nContent-Location: file:///C:/1/a.htm", "a_files/1.png", "file:///C:/1/a_files/1.png"),
    ] {
        let html = format!("<img src=\"{link}\">");
        let sent = mail(related(fields, &html, &[image(location)])).sent();
        assert_eq!(sent["html"], "<img src=\"cid:inline-1\">", "{link}");
        assert_eq!(ids(&sent), json!(["inline-1"]));
    }
}

#[test]
fn only_what_embeds_an_image_is_rewritten() {
    let page = "<base target=_top href='https://example.com/i/'>\
        <style><!-- p { background: url( @ ) } --></style><td BACKGROUND = '@'>\
        <p style=\"background:url(&quot;@&quot;)\"><a href=\"a.png\"><img alt=a.png\nsrc=@></a>\
        Write src=\"a.png\" or url(a.png). <img src=\"b.png\"><img src=\"\">";
    let files = [image("https://example.com/i/a.png"), image("https://example.com/b.png")];
    let sent = mail(related("", &page.replace('@', "a.png"), &files)).sent();
    assert_eq!(sent["html"], page.replace('@', "cid:inline-1"));
    assert_eq!(ids(&sent), json!(["inline-1", null]));
}

#[test]
fn an_image_may_be_linked_in_both_ways() {
    let files = [image("a.png\r\nContent-ID: <a@host>"), image("b.png\r\nContent-ID: <inline-1>")];
    let html = "<img src=a.png><img src=cid:a@host><img src=b.png><img src=cid:inline-1>";
    let sent = mail(related("", html, &files)).sent();
    let twice = |id| format!("<img src=cid:{id}>").repeat(2);
    assert_eq!(sent["html"], twice("inline-3") + &twice("inline-1"));
    assert_eq!(ids(&sent), json!(["inline-3", "inline-1"]));
}

#[test]
fn each_page_has_its_own_images() {
    let page = |bytes| {
        related("", "<img src=a.png>", &[file("image/png\r\nContent-Location: a.png", bytes)])
    };
    let sent = mail(multipart("mixed", &[page("first"), page("second")])).sent();
    assert_eq!(sent["html"], "<img src=cid:inline-1>\n<img src=cid:inline-2>");
    assert_eq!((ids(&sent), sent.file(1)), (json!(["inline-1", "inline-2"]), b"second".into()));
}

#[test]
fn a_frame_is_not_joined_to_the_body() {
    let frame = part("text/html\r\nContent-Location: frame.html", "<p>Inside</p>");
    let sent = mail(related("", "<iframe src=frame.html></iframe>", &[frame])).sent();
    assert_eq!(sent["html"], "<iframe src=cid:inline-1></iframe>");
    assert_eq!(sent.file(0), b"<p>Inside</p>");
}

#[test]
fn a_page_that_is_sent_as_a_file_keeps_its_links() {
    let html = format!("<img src=\"https://example.com/a.png\">{}", "x".repeat(524_288));
    let sent = mail(related("", &html, &[image("https://example.com/a.png")])).sent();
    assert_eq!((ids(&sent), sent.file(1)), (json!([null, null]), html.into()));
}

/// Work for each pair of link and part, or of page and outer field, would take minutes here.
#[test]
fn hundreds_of_pages_share_their_images() {
    let links = |link: fn(usize) -> String| -> String {
        (0..20).map(|n| format!("<img src={}>", link(n))).collect()
    };
    let pages = vec![part("text/html", &links(|n| n.to_string())); 480];
    let images = (0..20).map(|n| image(&n.to_string()));
    let id = "x".repeat(200);
    let empty = (0..480).map(|n| part(&format!("image/png\r\nContent-ID: <{id}{n}>"), ""));
    let parts: Vec<_> = pages.into_iter().chain(images).chain(empty).collect();
    let sent = mail("X-A: b\r\n".repeat(50_000) + &multipart("related", &parts)).sent();
    assert_eq!(sent["html"], vec![links(|n| format!("cid:inline-{}", n + 1)); 480].join("\n"));
}
