//! What six real clients sent, in tests/mail, and the exact request that each message becomes.

use std::path::PathBuf;

use base64::Engine;
use serde_json::{Value, json};

use crate::submission::{Submission, raw};

const HELLO: &str = "Hello\n.leading dot\nbye\n";
const SWAKS: &str = "This is a test mailing";
const SWAKS_SUBJECT: &str = "test Fri, 25 Dec 2026 18:42:00 +0000";
const PDF_NAME: &str = "Prüfbericht März 請求書 für die Geschäftsführung 2026.pdf";
const PDF: &str = "JVBERi0xLjQKJeLjz9MKAAEKJSVFT0YK";
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLv\
    AAAAAElFTkSuQmCC";
const INVITATION: &str = "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//example//test//EN\r\n\
    METHOD:REQUEST\r\nBEGIN:VEVENT\r\nUID:42@example.com\r\nDTSTAMP:20261201T090000Z\r\n\
    DTSTART:20270105T090000Z\r\nDTEND:20270105T100000Z\r\nSUMMARY:Review\r\n\
    ORGANIZER:mailto:app@example.com\r\nATTENDEE;RSVP=TRUE:mailto:alice@example.org\r\n\
    END:VEVENT\r\nEND:VCALENDAR\r\n";

fn directory() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/mail")
}

pub fn data(name: &str) -> Vec<u8> {
    std::fs::read(directory().join(format!("{name}.eml"))).unwrap()
}

fn capture(name: &str) -> Submission {
    let envelope = std::fs::read(directory().join(format!("{name}.json"))).unwrap();
    let envelope: Value = serde_json::from_slice(&envelope).unwrap();
    let to: Vec<String> = serde_json::from_value(envelope["rcpt_to"].clone()).unwrap();
    raw(data(name)).sender(envelope["mail_from"].as_str().unwrap()).to(&to)
}

/// The headers to pass on, none of which is folded in a capture.
fn passed_headers(name: &str) -> Value {
    let data = String::from_utf8_lossy(&data(name)).into_owned();
    let fields = data.lines().take_while(|line| !line.is_empty()).filter_map(|line| {
        let (name, value) = line.split_once(": ")?;
        let mut passed = ["Message-ID", "Date", "X-Mailer"].into_iter();
        Some((passed.find(|passed| passed.eq_ignore_ascii_case(name))?.into(), value.into()))
    });
    let headers: serde_json::Map<_, _> = fields.collect();
    if headers.is_empty() { Value::Null } else { headers.into() }
}

/// `differences` replace the fields of the usual request, and null removes one.
fn check(name: &str, differences: &[Value]) {
    let mut expected = json!({
        "metadata": {"queue_id": "00000000000000000000000000", "part": 0},
        "from": {"email": "app@example.com"},
        "to": [{"email": "alice@example.org"}],
        "subject": format!("Test {}", name.split_once('-').unwrap().1),
        "text": HELLO,
        "headers": passed_headers(name),
        "category": "transactional",
        "track_opens": false,
        "track_clicks": false,
    });
    let fields = expected.as_object_mut().unwrap();
    fields.extend(differences.iter().flat_map(|other| other.as_object().unwrap().clone()));
    fields.retain(|_, value| !value.is_null());
    assert_eq!(capture(name).sent().requests, [expected]);
}

fn text(text: &str) -> Value {
    json!({ "text": text })
}

/// For clients that end the body with an empty line of their own.
fn hello_and_a_line() -> Value {
    text(&format!("{HELLO}\n"))
}

fn subject(subject: &str) -> Value {
    json!({ "subject": subject })
}

fn empty() -> Value {
    json!({"subject": "(no subject)", "text": "(no body)"})
}

fn copies() -> Value {
    json!({"cc": [{"email": "carol@example.org"}], "bcc": [{"email": "hidden@example.net"}]})
}

fn only_to(email: &str) -> Value {
    json!({"to": [{ "email": email }]})
}

fn german(line_ends: usize) -> Value {
    json!({
        "from": {"email": "app@example.com", "name": "Müller, Jörg"},
        "to": [{"email": "alice@example.org", "name": "Zoë"}],
        "subject": "Grüße aus Köln – 請求書 und ein recht langer Betreff zum Umbrechen",
        "text": format!("Grüße, 10 €{}", "\n".repeat(line_ends)),
    })
}

fn attached(name: &str, kind: &str, base64: &str) -> Value {
    json!({"attachments": [{"filename": name, "content_type": kind, "content": base64}]})
}

fn attached_text(name: &str, kind: &str, text: &str) -> Value {
    attached(name, kind, &base64::engine::general_purpose::STANDARD.encode(text))
}

fn pdf() -> Value {
    attached(PDF_NAME, "application/pdf", PDF)
}

fn invitation(charset: &str, end: &str) -> Value {
    let kind = format!("text/calendar; {charset}method=REQUEST");
    attached_text("invite.ics", &kind, &format!("{INVITATION}{end}"))
}

fn inline(name: &str, id: &str, end: &str) -> Value {
    let mut fields = attached(name, "image/png", PNG);
    fields["attachments"][0]["content_id"] = id.into();
    fields["html"] = format!("<p>Hi <img src=\"cid:{id}\"></p>{end}").into();
    fields
}

macro_rules! captures {
    ($($name:ident: $differences:expr;)*) => {
        $(#[test]
        fn $name() {
            check(&stringify!($name).replace('_', "-"), &$differences);
        })*
        const CONVERTED: &[&str] = &[$(stringify!($name)),*];
    };
}

captures! {
    curl_attach: [text("Hello"), pdf()];
    curl_attachbinary: [text("Hello"), attached("logo.png", "image/png", PNG)];
    curl_bcc: [hello_and_a_line(), copies()];
    curl_calendar: [text("Hello"), invitation("", "")];
    curl_empty: [empty()];
    curl_inline: [json!({"text": null}), inline("logo.png", "logo.png", "\n")];
    curl_lonedot: [text("before\n.\nafter\n\n")];
    curl_nonascii: [german(2)];
    curl_plain: [hello_and_a_line()];
    msmtp_bcc: [copies()];
    msmtp_bcconly: [only_to("hidden@example.net")];
    msmtp_empty: [empty()];
    msmtp_noheaders: [empty(), text("Disk is 95% full\nplease check\n")];
    msmtp_nonascii: [german(1)];
    msmtp_plain: [];
    nodemailer_attach: [pdf()];
    nodemailer_bcc: [copies()];
    nodemailer_bcconly: [only_to("hidden@example.net")];
    nodemailer_calendar: [invitation("charset=utf-8; ", "")];
    nodemailer_empty: [empty()];
    nodemailer_forward: [attached_text(
        "message-1.eml",
        "message/rfc822",
        "From: bob@example.net\r\nSubject: Inner\r\n\r\nInner body\r\n",
    )];
    nodemailer_inline: [inline("image-1.png", "inline-1", "")];
    nodemailer_nonascii: [german(1)];
    nodemailer_plain: [];
    nodemailer_utf8addr: [only_to("zoë@example.org")];
    phpmailer_attach: [pdf()];
    phpmailer_bcc: [hello_and_a_line(), copies()];
    phpmailer_bcconly: [hello_and_a_line(), only_to("hidden@example.net")];
    phpmailer_calendar: [
        json!({"text": "Invite\n", "html": "<p>Invite</p>\n"}),
        invitation("charset=utf-8; ", "\r\n"),
    ];
    // UTF-8 under PHPMailer's default label of Latin-1. The label decides, as in a mail reader.
    phpmailer_defaultcharset: [json!({
        "from": {"email": "app@example.com", "name": "MÃ¼ller, JÃ¶rg"},
        "to": [{"email": "alice@example.org", "name": "ZoÃ«"}],
        "subject": "GrÃ¼ÃŸe aus KÃ¶ln â€“ è«‹æ±‚æ›¸ und ein recht langer Betreff zum Umbrechen",
        "text": "GrÃ¼ÃŸe, 10 â‚¬\n\n",
    })];
    phpmailer_empty: [empty()];
    phpmailer_inline: [text("Hi\n"), inline("logo.png", "inline-1", "\n")];
    phpmailer_nonascii: [german(2)];
    phpmailer_plain: [hello_and_a_line()];
    python_attach: [pdf()];
    python_attachonly: [text("(no body)"), attached("scan.png", "image/png", PNG)];
    // smtplib stuffed a dot after a bare LF, where SMTP sees no line to unstuff.
    python_barelf: [text("Hello\n..leading dot\nbye\n\n")];
    python_bcc: [copies()];
    python_bcconly: [only_to("hidden@example.net")];
    python_calendar: [invitation("charset=utf-8; ", "")];
    python_duprcpt: [];
    python_empty: [empty()];
    python_inline: [inline("attachment-1.png", "inline-1", "\n")];
    python_latin1: [text("Grüße aus Köln\n")];
    python_noheaders: [empty(), text("Disk /var is 95% full\nplease check\n")];
    python_nonascii: [german(1)];
    python_plain: [];
    swaks_attach: [
        subject(SWAKS_SUBJECT),
        text(SWAKS),
        attached(&format!("@{PDF_NAME}"), "application/pdf", PDF),
    ];
    swaks_bcc: [subject(SWAKS_SUBJECT), text(&format!("{SWAKS}\n\n\n")), copies()];
    swaks_calendar: [subject(SWAKS_SUBJECT), text("(no body)"), invitation("", "")];
    swaks_empty: [empty()];
    // swaks gave the image no Content-ID, so the link was broken as sent.
    swaks_inline: [
        json!({"text": null, "html": "<p>Hi <img src=\"cid:logo.png\"></p>\n"}),
        subject(SWAKS_SUBJECT),
        attached("@logo.png", "image/png", PNG),
    ];
    swaks_nonascii: [german(3), only_to("alice@example.org")];
    swaks_plain: [subject("test Fri, 25 Dec 2026 18:41:59 +0000"), text(&format!("{HELLO}\n\n"))];
}

#[test]
fn msmtp_cron() {
    let cron = capture("msmtp-cron");
    cron.is_refused("553 5.1.3", "mail.aliases");
    let aliases = "[mail]\naliases.root = ['ops@example.org']\n";
    cron.clone().config(aliases).is_refused("550 5.1.7", "mail.default_from");
    let sent = cron.config(&format!("{aliases}default_from = 'cron@example.com'")).sent();
    assert_eq!(sent.recipients(), ["to:ops@example.org"]);
    assert_eq!(sent["from"], json!({"email": "cron@example.com", "name": "Cron Daemon"}));
    assert_eq!(sent["reply_to"], Value::Null);
    assert_eq!(sent["subject"], "Cron <root@app1> run-backup");
    assert_eq!(sent["text"], "Sicherung läuft\n");
    assert_eq!(sent["headers"]["X-Cron-Env"], "<LOGNAME=root>, <LANG=C>");
}

#[test]
fn phpmailer_smime() {
    capture("phpmailer-smime").is_refused("554 5.6.1", "signed mail");
    let sent = capture("phpmailer-smime").config("mail.signed = 'strip'").sent();
    assert_eq!(sent["text"], HELLO);
    assert_eq!(sent["attachments"], Value::Null);
    sent.notes("the signature is removed");
}

pub fn names() -> Vec<String> {
    let paths = std::fs::read_dir(directory()).unwrap().map(|entry| entry.unwrap().path());
    let name = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(".eml")?.to_owned());
    let mut names: Vec<_> = paths.filter_map(name).collect();
    names.sort();
    names
}

#[test]
fn every_capture_has_a_test() {
    let tested = CONVERTED.iter().chain(&["msmtp_cron", "phpmailer_smime"]);
    let mut tested: Vec<_> = tested.map(|name| name.replace('_', "-")).collect();
    tested.sort();
    assert_eq!(tested, names());
}
