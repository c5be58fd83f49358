//! A running `bird-relay sandbox`, and its control routes (see docs/sandbox.md).

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{BINARY, KEY, Process, command, eventually, http};

pub struct Sandbox {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    pub process: Process,
    client: Client,
}

/// A message that the sandbox accepted.
#[derive(Clone, Debug, Deserialize)]
pub struct Message {
    pub id: String,
    pub number: u64,
    pub time: jiff::Timestamp,
    pub batch: bool,
    pub request: Value,
}

/// A line of the sandbox's log of requests.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    pub time: jiff::Timestamp,
    /// `send`, `batch` or `read`.
    pub endpoint: String,
    /// 0 if it got no reply.
    pub status: u16,
    pub key: Option<String>,
    pub replay: bool,
    pub window: u64,
    pub accepted: usize,
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Counters {
    pub messages: usize,
    pub recipients: usize,
    pub sends: usize,
    pub batches: usize,
    pub reads: usize,
    pub replays: usize,
    pub faults: usize,
    pub statuses: BTreeMap<u16, usize>,
}

impl Counters {
    /// How many sends and batches got this status.
    pub fn status(&self, status: u16) -> usize {
        self.statuses.get(&status).copied().unwrap_or(0)
    }
}

impl Sandbox {
    /// Starts with these flags, such as `"--quota 3 --window 5"`. A quota left out is ample.
    pub fn start(flags: &str) -> Self {
        Self::start_with(flags, &[])
    }

    pub fn start_with(flags: &str, env: &[(&str, String)]) -> Self {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let mut command = command(BINARY);
        command.args(["sandbox", "--quiet"]).args(&flags).envs(env.to_vec());
        for (flag, value) in [
            ("--listen", "127.0.0.1:0"),
            ("--quota", "10000000"),
            ("--batch-quota", "10000000"),
            ("--read-quota", "10000000"),
            ("--remember", "1000000"),
            ("--remember-bytes", "1GiB"),
        ] {
            if !flags.contains(&flag) {
                command.args([flag, value]);
            }
        }
        let mut process = Process::start(&mut command);
        let url = process.wait_until("the sandbox listens", |process| {
            let stdout = process.stdout();
            Some(stdout.split_once('\n')?.0.strip_prefix("sandbox listening on ")?.to_owned())
        });
        Self { url, process, client: http() }
    }

    /// A request to the API, with a valid key.
    pub fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(KEY)
    }

    #[track_caller]
    fn control<T: DeserializeOwned>(&self, method: Method, route: &str, body: Option<Value>) -> T {
        let request = self.client.request(method, format!("{}/sandbox/{route}", self.url));
        let reply = request.body(body.map(|b| b.to_string()).unwrap_or_default()).send().unwrap();
        let (status, text) = (reply.status(), reply.text().unwrap());
        assert!(status.is_success(), "/sandbox/{route}: {status} {text}");
        serde_json::from_str(if text.is_empty() { "null" } else { &text }).unwrap()
    }

    /// Oldest first.
    pub fn messages(&self) -> Vec<Message> {
        self.messages_after(0)
    }

    pub fn messages_after(&self, number: u64) -> Vec<Message> {
        self.control(Method::GET, &format!("messages?after={number}"), None)
    }

    /// The subject of each message, sorted.
    pub fn subjects(&self) -> Vec<String> {
        let mut subjects: Vec<_> = self.messages().iter().map(|m| m.subject().to_owned()).collect();
        subjects.sort();
        subjects
    }

    /// All messages, once there are at least `count`.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Message> {
        eventually(&format!("{count} messages at the API"), || self.counters().messages >= count);
        self.messages()
    }

    /// The first message with this subject, once it is there.
    #[track_caller]
    pub fn wait_for_subject(&self, subject: &str) -> Message {
        let find = || self.messages().into_iter().find(|message| message.subject() == subject);
        eventually(&format!("{subject:?} at the API"), find)
    }

    /// Every request, reads too.
    pub fn requests(&self) -> Vec<Request> {
        self.control(Method::GET, "requests", None)
    }

    /// The requests that were sends or batches.
    pub fn attempts(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.endpoint != "read").collect()
    }

    pub fn counters(&self) -> Counters {
        self.control(Method::GET, "counters", None)
    }

    /// Changes settings, such as `json!({"revoked": 401})`.
    #[track_caller]
    pub fn set(&self, changes: Value) {
        self.control::<Value>(Method::POST, "settings", Some(changes));
    }

    /// Adds a fault, such as `json!({"kind": "drop", "accept": true, "count": 2})`.
    #[track_caller]
    pub fn fault(&self, fault: Value) {
        self.control(Method::POST, "faults", Some(fault))
    }

    pub fn clear_faults(&self) {
        self.control(Method::DELETE, "faults", None)
    }

    /// Spends `email_send` as a rival. The report has `spent`, `remaining`, `reset` and `window`.
    pub fn spend(&self, units: u64) -> Value {
        self.control(Method::POST, "spend", Some(json!({ "units": units })))
    }

    /// Lets an `outcome` such as `"bounce"` happen now to the mail that `to` has been sent.
    #[track_caller]
    pub fn force(&self, to: &str, outcome: &str) {
        self.force_with(to, outcome, json!({}));
    }

    /// The same, with `fields` such as `bounce_code` in place of the usual ones.
    #[track_caller]
    pub fn force_with(&self, to: &str, outcome: &str, fields: Value) {
        let body = json!({"to": to, "outcome": outcome, "fields": fields});
        let answer: Value = self.control(Method::POST, "outcomes", Some(body));
        assert_ne!(answer["changed"], 0, "no mail to {to} can become {outcome}");
    }

    pub fn forget_keys(&self) {
        self.control(Method::DELETE, "keys", None)
    }

    pub fn reset(&self) {
        self.control(Method::POST, "reset", None)
    }
}

impl Message {
    pub fn subject(&self) -> &str {
        self.request["subject"].as_str().unwrap()
    }

    pub fn text(&self) -> &str {
        self.request["text"].as_str().unwrap_or_default()
    }

    pub fn html(&self) -> &str {
        self.request["html"].as_str().unwrap_or_default()
    }

    pub fn sender(&self) -> &str {
        email(&self.request["from"])
    }

    /// The addresses in `to`, `cc`, `bcc` or `reply_to`.
    pub fn addresses(&self, field: &str) -> Vec<&str> {
        self.request[field].as_array().into_iter().flatten().map(email).collect()
    }

    pub fn recipients(&self) -> Vec<&str> {
        ["to", "cc", "bcc"].iter().flat_map(|field| self.addresses(field)).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.request["headers"].as_object()?.iter();
        headers.find(|(other, _)| other.eq_ignore_ascii_case(name))?.1.as_str()
    }

    /// The decoded content of the attachment with this name.
    pub fn attachment(&self, filename: &str) -> Option<Vec<u8>> {
        let files = self.request["attachments"].as_array()?;
        let file = files.iter().find(|file| file["filename"] == filename)?;
        BASE64_STANDARD.decode(file["content"].as_str()?).ok()
    }

    pub fn queue_id(&self) -> &str {
        self.request["metadata"]["queue_id"].as_str().unwrap()
    }
}

fn email(address: &Value) -> &str {
    address.get("email").unwrap_or(address).as_str().unwrap()
}
