//! Bird's rules for a request, written out apart from the relay's own constants.

use std::collections::HashSet;

use base64::Engine;
use serde_json::Value;

const FIELDS: &str = "metadata from to cc bcc reply_to subject text html headers attachments \
    category track_opens track_clicks tags ip_pool_id";
const RESERVED_HEADERS: &str = "from to cc bcc reply-to subject content-type \
    content-transfer-encoding dkim-signature received return-path mime-version";

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn bytes(attachment: &Value) -> Vec<u8> {
    let content = attachment["content"].as_str().unwrap();
    base64::engine::general_purpose::STANDARD.decode(content).unwrap()
}

fn line(value: &Value, longest: usize) -> &str {
    let text = value.as_str().unwrap();
    assert!((1..=longest).contains(&text.chars().count()), "length of {text:?}");
    assert!(!text.contains(char::is_control), "control character in {text:?}");
    text
}

fn mailbox(value: &Value) -> &str {
    value.get("name").map(|name| line(name, 256));
    let email = line(&value["email"], 254);
    let (local, domain) = email.rsplit_once('@').unwrap();
    assert!(!local.is_empty() && domain.contains('.') && domain.is_ascii(), "{email}");
    email
}

/// Checks the requests of one message, and that they name nobody twice.
pub fn check(requests: &[Value]) {
    assert!(!requests.is_empty());
    let mut everyone = HashSet::new();
    for request in requests {
        for field in request.as_object().unwrap().keys() {
            assert!(FIELDS.split_whitespace().any(|known| known == field), "{field}");
        }
        assert!(!list(&request["to"]).is_empty());
        let recipients = ["to", "cc", "bcc"].map(|field| list(&request[field])).concat();
        assert!(recipients.len() <= 50);
        for recipient in &recipients {
            assert!(everyone.insert(mailbox(recipient).to_lowercase()), "{recipient} twice");
        }
        mailbox(&request["from"]);
        assert!(list(&request["reply_to"]).iter().map(mailbox).count() <= 25);
        line(&request["subject"], 998);
        assert!(request["category"].is_string());
        assert!(request["track_opens"].is_boolean() && request["track_clicks"].is_boolean());
        assert!(list(&request["tags"]).len() <= 20);
        check_headers(request);
        check_content(request);
    }
}

fn check_headers(request: &Value) {
    let mut names = HashSet::new();
    for (name, value) in request["headers"].as_object().into_iter().flatten() {
        let name = name.to_lowercase();
        assert!(RESERVED_HEADERS.split_whitespace().all(|reserved| reserved != name), "{name}");
        line(value, 998);
        assert!(names.insert(name) && names.len() <= 25);
    }
}

fn check_content(request: &Value) {
    let bodies: Vec<_> = ["text", "html"].iter().filter_map(|f| request[f].as_str()).collect();
    assert!(!bodies.is_empty());
    assert!(bodies.iter().all(|body| (1..=524_288).contains(&body.chars().count())));
    let attachments = list(&request["attachments"]);
    assert!(attachments.len() <= 20);
    let mut ids = HashSet::new();
    for attachment in attachments {
        line(&attachment["filename"], 255);
        assert!(line(&attachment["content_type"], 998).contains('/'));
        assert!(!bytes(attachment).is_empty());
        if let Some(id) = attachment.get("content_id").map(|id| line(id, 128)) {
            assert!(id.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)), "{id}");
            assert!(ids.insert(id), "{id} twice");
            assert!(request["html"].as_str().unwrap().contains(&format!(":{id}")), "{id} unlinked");
        }
    }
}
