//! The schema of a send request and its limits. Each finding names its field by path.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::address::Address;
use super::endpoint::Endpoint;
use super::inbox::{Attachment, Mail};
use super::problem::{Detail, Problem};
use super::settings::Settings;

const MAX_MESSAGE_BYTES: usize = 20_000_000;
const MAX_BODY_CHARACTERS: usize = 524_288;
const MAX_DETAILS: usize = 100;

const RESERVED_HEADERS: [&str; 12] = [
    "from",
    "to",
    "cc",
    "bcc",
    "reply-to",
    "subject",
    "content-type",
    "content-transfer-encoding",
    "dkim-signature",
    "received",
    "return-path",
    "mime-version",
];

/// Bird refuses executables and scripts but publishes no list, so these two are a guess at it.
const BLOCKED_EXTENSIONS: [&str; 12] =
    ["bat", "cmd", "com", "dll", "exe", "jar", "js", "msi", "ps1", "scr", "sh", "vbs"];
const BLOCKED_TYPES: [&str; 8] = [
    "application/java-archive",
    "application/javascript",
    "application/vnd.microsoft.portable-executable",
    "application/x-executable",
    "application/x-msdos-program",
    "application/x-msdownload",
    "application/x-sh",
    "text/javascript",
];

/// A message, as read and as sent.
pub type Item<'a> = (Mail, &'a RawValue);

pub fn read<'a>(
    endpoint: Endpoint,
    body: &'a [u8],
    settings: &Settings,
) -> Result<Vec<Item<'a>>, Problem> {
    let malformed = |error: serde_json::Error| {
        let place = format!("line {}, column {}", error.line(), error.column());
        Problem::of_status(400).with_message(format!("The body is not a JSON object ({place})."))
    };
    let mut findings = Findings::default();
    let requests = match endpoint {
        Endpoint::Batch => findings.batch(serde_json::from_slice(body).map_err(malformed)?),
        _ => vec![serde_json::from_slice(body).map_err(malformed)?],
    };
    let mut items = Vec::with_capacity(requests.len());
    for (index, request) in requests.into_iter().enumerate() {
        findings.enter(endpoint, index, settings);
        let mail = findings.mail(serde_json::from_str(request.get()).map_err(malformed)?);
        if encoded_size(&mail) > MAX_MESSAGE_BYTES {
            return Err(Problem::of_status(413));
        }
        items.push((mail, request));
    }
    if findings.details.is_empty() {
        Ok(items)
    } else {
        Err(Problem::of_status(422).with_details(findings.details))
    }
}

/// The size as MIME, with attachments in base64 lines of 76 characters (RFC 2045 6.8).
fn encoded_size(mail: &Mail) -> usize {
    let bodies = mail.text.iter().chain(&mail.html).map(String::len);
    let files = mail.attachments.iter().map(|file| file.content.len());
    bodies.chain(files.map(|bytes| bytes.div_ceil(3) * 4 + bytes.div_ceil(57) * 2)).sum()
}

/// What is wrong with a request. Its readers note a fault and go on, to find the others too.
#[derive(Default)]
pub struct Findings {
    prefix: String,
    pub details: Vec<Detail>,
}

type Object = Map<String, Value>;
type Limits = RangeInclusive<usize>;

impl Findings {
    /// Makes the findings that follow name the message at `index` of a batch.
    pub fn enter(&mut self, endpoint: Endpoint, index: usize, settings: &Settings) {
        if endpoint == Endpoint::Batch && settings.batch_index {
            self.prefix = format!("messages[{index}].");
        }
    }

    pub fn path(&self, path: impl Display) -> String {
        self.prefix.chars().chain(path.to_string().chars().take(300)).collect()
    }

    pub fn add(&mut self, path: impl Display, message: impl Display) {
        if self.details.len() < MAX_DETAILS {
            self.details.push(Detail { param: self.path(path), message: message.to_string() });
        }
    }

    fn require(&mut self, condition: bool, path: impl Display, message: &str) {
        if !condition {
            self.add(path, message);
        }
    }

    fn batch<'a>(&mut self, mut fields: BTreeMap<String, &'a RawValue>) -> Vec<&'a RawValue> {
        let list = fields.remove("messages").and_then(|l| serde_json::from_str(l.get()).ok());
        let list = list.filter(|list: &Vec<_>| (1..=100).contains(&list.len()));
        self.require(list.is_some(), "messages", "must be a list of 1 to 100 items");
        fields.keys().for_each(|name| self.add(name, "is not a known field"));
        list.unwrap_or_default()
    }

    fn mail(&mut self, mut fields: Object) -> Mail {
        for name in ["from", "to", "subject"] {
            self.require(fields.contains_key(name), name, "is required");
        }
        let has_body = |name| fields.get(name).is_some_and(|body| body != "");
        self.require(has_body("text") || has_body("html"), "text", "or html is required");
        let mut mail = Mail {
            category: "marketing",
            track_opens: true,
            track_clicks: true,
            ..Mail::default()
        };
        // Read first, because it decides which headers are allowed.
        match fields.remove("category") {
            Some(value) if value == "transactional" => mail.category = "transactional",
            Some(value) if value != "marketing" => {
                self.add("category", "must be transactional or marketing");
            }
            _ => {}
        }
        for (name, value) in fields {
            let path = name.as_str();
            match path {
                "from" => mail.from = self.address(path, value).unwrap_or_default(),
                "to" => mail.to = self.list(path, value, 1..=50, Self::address),
                "cc" => mail.cc = self.list(path, value, 0..=50, Self::address),
                "bcc" => mail.bcc = self.list(path, value, 0..=50, Self::address),
                "reply_to" => mail.reply_to = self.list(path, value, 1..=25, Self::address),
                "subject" => mail.subject = self.line(path, value, 1..=998).unwrap_or_default(),
                "text" => mail.text = self.text(path, value, 0..=MAX_BODY_CHARACTERS),
                "html" => mail.html = self.text(path, value, 0..=MAX_BODY_CHARACTERS),
                "headers" => mail.headers = self.headers(value, mail.category),
                "attachments" => mail.attachments = self.list(path, value, 0..=20, Self::file),
                "track_opens" => mail.track_opens = self.flag(path, &value),
                "track_clicks" => mail.track_clicks = self.flag(path, &value),
                "tags" => mail.tags = self.tags(value),
                "metadata" => {
                    let fits = value.is_object() && value.to_string().len() <= 2048;
                    self.require(fits, path, "must be an object of at most 2 KB");
                    mail.metadata = Some(value);
                }
                "ip_pool_id" => {
                    let id = value.as_str().and_then(|id| id.strip_prefix("ipp_")).unwrap_or("");
                    let ulid = ulid::Ulid::from_string(id).is_ok() && id == id.to_lowercase();
                    self.require(ulid || id == "shared", path, "is not the id of an IP pool");
                    mail.ip_pool_id = value.as_str().map(str::to_owned);
                }
                "parameters" | "template" | "scheduled_at" => {
                    self.add(path, "is not supported by the sandbox");
                }
                _ => self.add(path, "is not a known field"),
            }
        }
        mail
    }

    fn text(&mut self, path: impl Display, value: Value, limits: Limits) -> Option<String> {
        match value {
            Value::String(text) if limits.contains(&text.chars().count()) => Some(text),
            _ => {
                let (least, most) = limits.into_inner();
                self.add(path, format_args!("must be a string of {least} to {most} characters"));
                None
            }
        }
    }

    fn line(&mut self, path: impl Display, value: Value, limits: Limits) -> Option<String> {
        let text = self.text(&path, value, limits)?;
        self.require(!text.contains(['\r', '\n']), path, "must not contain CR or LF");
        Some(text)
    }

    /// Letters, digits and `signs`.
    fn token(&mut self, path: &str, value: Value, most: usize, signs: &str) -> Option<String> {
        let text = self.text(path, value, 1..=most)?;
        if !text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c)) {
            self.add(path, format_args!("may contain only letters, digits and {signs}"));
        }
        Some(text)
    }

    fn flag(&mut self, path: &str, value: &Value) -> bool {
        self.require(value.is_boolean(), path, "must be true or false");
        value == true
    }

    fn list<T>(
        &mut self,
        path: &str,
        value: Value,
        limits: Limits,
        item: fn(&mut Self, &str, Value) -> Option<T>,
    ) -> Vec<T> {
        match value {
            Value::Array(values) if limits.contains(&values.len()) => (values.into_iter())
                .enumerate()
                .filter_map(|(index, value)| item(self, &format!("{path}[{index}]"), value))
                .collect(),
            _ => {
                let (least, most) = limits.into_inner();
                self.add(path, format_args!("must be a list of {least} to {most} items"));
                Vec::new()
            }
        }
    }

    /// The values of an object that may have no other fields than `names`.
    fn fields<const N: usize>(
        &mut self,
        path: &str,
        value: Value,
        names: [&str; N],
    ) -> Option<[Option<Value>; N]> {
        let Value::Object(mut fields) = value else {
            self.add(path, "must be an object");
            return None;
        };
        let values = names.map(|name| fields.remove(name));
        fields.keys().for_each(|name| self.add(format!("{path}.{name}"), "is not a known field"));
        Some(values)
    }

    fn address(&mut self, path: &str, value: Value) -> Option<Address> {
        if value.is_string() {
            let address = Address::from_text(&self.line(path, value, 5..=998)?);
            self.require(address.is_valid(), path, "is not an email address");
            return Some(address);
        }
        let [email, name] = self.fields(path, value, ["email", "name"])?;
        let address = Address {
            name: name.and_then(|name| self.line(format_args!("{path}.name"), name, 1..=256)),
            email: email.as_ref().and_then(Value::as_str).unwrap_or_default().into(),
        };
        self.require(address.is_valid(), format_args!("{path}.email"), "is not an email address");
        Some(address)
    }

    fn headers(&mut self, value: Value, category: &str) -> Vec<(String, String)> {
        let fields = match value {
            Value::Object(fields) if fields.len() <= 25 => fields,
            _ => {
                self.add("headers", "must be an object of at most 25 headers");
                return Vec::new();
            }
        };
        let header = |(name, value): (String, Value)| {
            let path = format!("headers.{name}");
            let lower = name.to_ascii_lowercase();
            // RFC 5322 3.6.8.
            let legal = !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic() && b != b':');
            self.require(legal, &path, "is not a header name");
            self.require(!RESERVED_HEADERS.contains(&lower.as_str()), &path, "is reserved");
            if matches!(lower.as_str(), "list-unsubscribe" | "list-unsubscribe-post") {
                self.require(category != "marketing", &path, "is reserved on marketing mail");
            }
            Some((name, self.line(&path, value, 0..=998)?))
        };
        fields.into_iter().filter_map(header).collect()
    }

    fn tags(&mut self, value: Value) -> Vec<(String, String)> {
        let tags = self.list("tags", value, 0..=20, |findings, path, value| {
            let [name, value] = findings.fields(path, value, ["name", "value"])?;
            let mut token = |field, value: Option<Value>, most| {
                findings.token(&format!("{path}.{field}"), value.unwrap_or_default(), most, "_-")
            };
            token("name", name, 32).zip(token("value", value, 64))
        });
        for (index, (name, _)) in tags.iter().enumerate() {
            let unique = tags[..index].iter().all(|(earlier, _)| earlier != name);
            self.require(unique, format_args!("tags[{index}].name"), "is repeated");
        }
        tags
    }

    fn file(&mut self, path: &str, value: Value) -> Option<Attachment> {
        let names = ["filename", "content", "content_type", "content_id"];
        let [filename, content, content_type, content_id] = self.fields(path, value, names)?;
        let [name_path, content_path, type_path, id_path] = names.map(|n| format!("{path}.{n}"));

        let content = content.as_ref().and_then(|c| BASE64_STANDARD.decode(c.as_str()?).ok());
        let content = content.unwrap_or_default();
        self.require(!content.is_empty(), content_path, "must be base64, and not empty");
        let content_id = content_id.and_then(|id| self.token(&id_path, id, 128, "._-"));
        let content_type = content_type.and_then(|value| self.line(&type_path, value, 1..=998));
        let essence = content_type.as_ref().and_then(|value| value.split(';').next());
        let essence = essence.unwrap_or_default().trim().to_ascii_lowercase();
        self.require(!BLOCKED_TYPES.contains(&essence.as_str()), type_path, "is a blocked type");
        let filename = self.text(&name_path, filename.unwrap_or_default(), 1..=255)?;
        self.require(!filename.contains(char::is_control), &name_path, "has a control character");
        let extension = filename.rsplit_once('.').map_or("", |(_, last)| last).to_ascii_lowercase();
        let blocked = BLOCKED_EXTENSIONS.contains(&extension.as_str());
        self.require(!blocked, name_path, "is a blocked type");
        Some(Attachment { filename, content_type, content_id, content })
    }
}
