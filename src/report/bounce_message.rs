//! Writes a bounce: the report of RFC 3464 that tells a sender who will not get a message. No I/O.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use mail_builder::MessageBuilder;
use mail_builder::headers::content_type::ContentType;
use mail_builder::headers::date::Date;
use mail_builder::headers::raw::Raw;
use mail_builder::headers::{Header, address::Address as Mailboxes, text::Text};
use mail_builder::mime::MimePart;

use crate::clock::timestamp;
use crate::convert::{Address, Attachment, Category, Content, MAX_VALUE_CHARS, Original};
use crate::mail::line::{cut, one_line};
use crate::mail::{Field, Mailbox, Priority, Recipient, Route};
use crate::queue::{NewMessage, NewPayload, QueueId, Summary};
use crate::upstream::{bird, smtp};

const NAME: &str = "Mail Delivery System";
/// RFC 3834, so that no autoresponder answers it.
const AUTO_SUBMITTED: (&str, &str) = ("Auto-Submitted", "auto-replied");
/// Keeps each line within the 998 characters of RFC 5322.
const MAX_REASON_CHARS: usize = 800;

/// One recipient who will not get the message.
pub struct Undelivered {
    pub recipient: Recipient,
    /// The status code of RFC 3463.
    pub code: String,
    /// May be a remote server's text.
    pub reason: String,
}

/// What a bounce is about.
pub struct Bounced<'a> {
    pub id: QueueId,
    pub summary: &'a Summary,
    /// The message's own Date, in seconds since 1970.
    pub date: Option<i64>,
    pub failures: &'a [Undelivered],
}

/// How a bounce travels.
pub struct Delivery<'a> {
    pub from: &'a str,
    /// The envelope's sender, after aliases.
    pub to: &'a [String],
    pub route: Route,
    /// The relay's host name.
    pub host: &'a str,
    /// In milliseconds since 1970.
    pub now: u64,
}

impl Undelivered {
    /// The address as its sender wrote it, if that is a whole one.
    fn original(&self) -> &str {
        let Recipient { mailbox, original, report, .. } = &self.recipient;
        let given =
            report.known_as.iter().chain(original).find(|it| crate::mail::address::is_address(it));
        given.unwrap_or(&mailbox.email)
    }
}

impl Bounced<'_> {
    pub fn message(&self, delivery: &Delivery) -> NewMessage {
        let subject = format!("Undeliverable: {}", one_line(cut(&self.summary.subject, 200)));
        let mailbox = |to: &String| Mailbox { email: to.clone(), name: None };
        let recipients =
            delivery.to.iter().map(|to| Recipient::new(mailbox(to), Field::To)).collect();
        let payload = match delivery.route.is_smtp() {
            true => self.for_smtp(delivery, &subject, recipients),
            false => self.for_bird(delivery, &subject, recipients),
        };
        let summary =
            Summary { from: delivery.from.into(), subject, is_notice: true, ..Summary::default() };
        NewMessage { summary, payloads: vec![payload] }
    }

    /// A `multipart/report` from the null sender.
    fn for_smtp(
        &self,
        delivery: &Delivery,
        subject: &str,
        recipients: Vec<Recipient>,
    ) -> NewPayload {
        let as_it_is = |kind, text: String| MimePart::new(kind, text).transfer_encoding("7bit");
        let parts = vec![
            MimePart::new("text/plain", self.text(delivery)),
            as_it_is("message/delivery-status", self.status(delivery)),
            as_it_is("text/rfc822-headers", self.headers()),
        ];
        let report =
            ContentType::new("multipart/report").attribute("report-type", "delivery-status");
        let mut message = MessageBuilder::new()
            .from((NAME, delivery.from))
            .to(Vec::from_iter(delivery.to.iter().map(String::as_str)))
            .subject(subject)
            .date(Date::new((delivery.now / 1000) as i64))
            .message_id(format!(
                "{}@{}",
                ulid::Ulid::from_parts(delivery.now, fastrand::u128(..)),
                delivery.host
            ));
        for (name, value) in self.own_headers() {
            message = message.header(name, Raw::new(value));
        }
        smtp::new_payload(Original {
            route: delivery.route.clone(),
            priority: Priority::Bulk,
            recipients,
            mail_from: String::new(),
            from: delivery.from.into(),
            bytes: message
                .body(MimePart::new(report, parts))
                .write_to_vec()
                .expect("memory takes any message"),
        })
    }

    /// Bird builds the MIME itself, so the two parts that programs read become attachments.
    fn for_bird(
        &self,
        delivery: &Delivery,
        subject: &str,
        recipients: Vec<Recipient>,
    ) -> NewPayload {
        let file = |name: &str, kind: &str, text: String| Attachment {
            filename: name.into(),
            content: BASE64_STANDARD.encode(text),
            content_type: kind.into(),
            content_id: None,
        };
        let content = Content {
            from: Address { email: delivery.from.into(), name: Some(NAME.into()) },
            subject: subject.into(),
            category: Category::Transactional,
            text: Some(self.text(delivery)),
            attachments: vec![
                file("delivery-status.txt", "message/delivery-status", self.status(delivery)),
                file("headers.txt", "text/rfc822-headers", self.headers()),
            ],
            ..Content::default()
        };
        let payload = bird::new_payload(recipients, &self.own_headers(), |out| {
            bird::write_content(out, &content)
        });
        NewPayload { upstream: delivery.route.clone(), priority: Priority::Bulk, ..payload }
    }

    /// `X-Failed-Recipients` is Exim's. List managers read it where they find no status part.
    fn own_headers(&self) -> Vec<(String, String)> {
        let failed = Vec::from_iter(self.failures.iter().map(Undelivered::original)).join(", ");
        let headers = [Some(AUTO_SUBMITTED), Some(("X-Failed-Recipients", failed.as_str()))];
        let answered = self.message_id().map(|id| [("In-Reply-To", id), ("References", id)]);
        let all = headers.into_iter().flatten().chain(answered.into_iter().flatten());
        let fitting =
            all.filter(|(_, value)| value.is_ascii() && value.len() <= MAX_VALUE_CHARS - 32);
        fitting.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// If it can stand in a header as it is.
    fn message_id(&self) -> Option<&str> {
        let is_plain = |id: &&str| id.len() < 900 && id.bytes().all(|byte| byte.is_ascii_graphic());
        self.summary.message_id.as_deref().filter(is_plain)
    }

    /// For people. Programs that search it for the failed addresses must find no other, so those come
    /// first and alone, and no later line has an at sign.
    fn text(&self, delivery: &Delivery) -> String {
        let harmless = |text: &str| one_line(cut(text, MAX_REASON_CHARS)).replace('@', "(at)");
        let mut text = "Your message could not be delivered to:\n".to_owned();
        self.failures.iter().for_each(|failure| text += &format!("  {}\n", failure.original()));
        text += "\n";
        for failure in self.failures {
            let whose = if self.failures.len() > 1 {
                format!(" for {}", harmless(failure.original()))
            } else {
                String::new()
            };
            text +=
                &format!("The reason{whose} ({}): {}\n", failure.code, harmless(&failure.reason));
        }
        let (subject, accepted) = (harmless(&self.summary.subject), timestamp(self.id.accepted()));
        text + &format!(
            "\nIts subject was \"{subject}\". The relay {} took it at {accepted:.0}, under the queue id {}.\n",
            delivery.host, self.id
        )
    }

    /// The fields of RFC 3464, section 2.
    fn status(&self, delivery: &Delivery) -> String {
        let arrival = Date::new((self.id.accepted() / 1000) as i64).to_rfc822();
        let mut status = format!(
            "Reporting-MTA: dns; {}\r\nX-Bird-Relay-Queue-ID: {}\r\nArrival-Date: {arrival}\r\n",
            ascii(delivery.host),
            self.id
        );
        for failure @ Undelivered { recipient, code, reason } in self.failures {
            let is_reply = reason
                .split([' ', '-'])
                .next()
                .is_some_and(|it| it.len() == 3 && it.parse::<u16>().is_ok());
            status += &format!(
                "\r\nOriginal-Recipient: {}\r\nFinal-Recipient: {}\r\nAction: failed\r\nStatus: {code}\r\n\
                 Diagnostic-Code: {}; {}\r\n",
                typed_address(failure.original()),
                typed_address(&recipient.mailbox.email),
                if is_reply { "smtp" } else { "X-Bird-Relay" },
                ascii(cut(reason, MAX_REASON_CHARS)),
            );
        }
        status
    }

    /// The message's main headers, from what the relay remembers. To and Cc name only those who have
    /// failed, since the others may not be the reader's to know.
    fn headers(&self) -> String {
        let mut out = Vec::new();
        let mut add = |name: &str, value: &dyn Fn(&mut Vec<u8>, usize)| {
            let _ = write!(out, "{name}: ");
            value(&mut out, name.len() + 2);
        };
        let Summary { from, original_from, subject, .. } = self.summary;
        let from = ascii(original_from.as_ref().unwrap_or(from));
        add("From", &|out, at| Mailboxes::from(from.as_str()).write_header(out, at));
        for (name, field) in [("To", Field::To), ("Cc", Field::Cc)] {
            let listed = self.failures.iter().filter(|it| it.recipient.field == field);
            let listed = Vec::from_iter(listed.map(|it| ascii(it.original())));
            if !listed.is_empty() {
                add(name, &|out, at| Mailboxes::from(listed.clone()).write_header(out, at));
            }
        }
        add("Subject", &|out, at| Text::new(one_line(subject)).write_header(out, at));
        let date = self.date.unwrap_or((self.id.accepted() / 1000) as i64);
        add("Date", &|out, at| Date::new(date).write_header(out, at));
        if let Some(id) = self.message_id() {
            add("Message-ID", &|out, at| Raw::new(id).write_header(out, at));
        }
        String::from_utf8_lossy(&out).into_owned()
    }
}

/// One line of printable ASCII, which is all that a status field may hold.
fn ascii(text: &str) -> String {
    one_line(text).replace(|c: char| !c.is_ascii(), "?")
}

/// An address that is not ASCII takes the form of RFC 6533, section 3.
fn typed_address(address: &str) -> String {
    if address.is_ascii() {
        return format!("rfc822; {address}");
    }
    let escaped = address.chars().map(|c| match c.is_ascii_graphic() && !"\\+=".contains(c) {
        true => c.to_string(),
        false => format!("\\x{{{:X}}}", u32::from(c)),
    });
    format!("utf-8; {}", String::from_iter(escaped))
}
