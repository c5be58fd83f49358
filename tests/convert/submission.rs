//! Runs `bird-relay convert` on a message, and builds the messages that tests need.

use std::process::{Command, Output};

use base64::Engine;
use bird_relay::convert::{Converted, MailRules, Rejection, Rules, convert};
use bird_relay::mail::Envelope;
use serde_json::Value;

use crate::contract::{self, list};

pub const HEADER: &str = "From: app@example.com\r\nTo: alice@example.org\r\nSubject: Test\r\n";

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    let digits = base64::engine::general_purpose::STANDARD.encode(bytes);
    let lines = (0..digits.len()).step_by(76).map(|at| &digits[at..digits.len().min(at + 76)]);
    lines.collect::<Vec<_>>().join("\r\n")
}

/// A part, or the end of a message's header and its body. `kind` may bring further fields.
pub fn part(kind: &str, body: &str) -> String {
    format!("Content-Type: {kind}\r\n\r\n{body}")
}

pub fn file(kind: &str, bytes: impl AsRef<[u8]>) -> String {
    part(&format!("{kind}\r\nContent-Transfer-Encoding: base64"), &base64(bytes))
}

pub fn multipart(subtype: &str, parts: &[String]) -> String {
    let boundary = &blake3::hash(parts.concat().as_bytes()).to_hex()[..16];
    let body: String = parts.iter().map(|part| format!("--{boundary}\r\n{part}\r\n")).collect();
    let kind = format!("multipart/{subtype}; boundary=\"{boundary}\"");
    part(&kind, &format!("{body}--{boundary}--\r\n"))
}

pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bird-relay"));
    command.env_clear().arg("convert");
    command
}

#[derive(Clone)]
pub struct Submission {
    data: Vec<u8>,
    config: String,
    args: Vec<String>,
}

/// A message with the usual header.
pub fn mail(rest: impl AsRef<[u8]>) -> Submission {
    raw([HEADER.as_bytes(), rest.as_ref()].concat())
}

pub fn raw(data: impl AsRef<[u8]>) -> Submission {
    Submission { data: data.as_ref().to_vec(), config: String::new(), args: Vec::new() }
}

impl Submission {
    pub fn config(self, config: &str) -> Self {
        Self { config: config.into(), ..self }
    }

    pub fn option(mut self, name: &str, value: &str) -> Self {
        self.args.push(format!("--{name}={value}"));
        self
    }

    pub fn sender(self, address: &str) -> Self {
        self.option("from", address)
    }

    pub fn to(self, addresses: &[impl AsRef<str>]) -> Self {
        addresses.iter().fold(self, |submission, to| submission.option("to", to.as_ref()))
    }

    pub fn run(&self, flags: &[&str]) -> Output {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("relay.toml"), &self.config).unwrap();
        std::fs::write(directory.path().join("message.eml"), &self.data).unwrap();
        let mut command = command();
        command.current_dir(&directory).args(["message.eml", "--config", "relay.toml"]);
        command.args(&self.args).args(flags).output().unwrap()
    }

    fn report(&self, exit_code: i32) -> Value {
        let Output { status, stdout, stderr } = self.run(&["--json"]);
        let start = String::from_utf8_lossy(&stdout[..stdout.len().min(2000)]);
        assert_eq!(status.code(), Some(exit_code), "{start}{}", String::from_utf8_lossy(&stderr));
        serde_json::from_slice(&stdout).unwrap_or_else(|_| panic!("{}", stderr.escape_ascii()))
    }

    pub fn sent(&self) -> Sent {
        let mut report = self.report(0);
        let requests: Vec<Value> = serde_json::from_value(report["requests"].take()).unwrap();
        contract::check(&requests);
        Sent { requests, changes: serde_json::from_value(report["changes"].take()).unwrap() }
    }

    #[track_caller]
    pub fn is_refused(&self, reply: &str, cause: &str) {
        let refused = &self.report(1)["refused"];
        let (status, reason) = (refused["status"].as_str().unwrap(), &refused["reason"]);
        assert_eq!(format!("{} {status}", refused["code"]), reply, "{reason}");
        assert!(reason.as_str().unwrap().contains(cause), "{reason}");
    }
}

pub struct Sent {
    pub requests: Vec<Value>,
    pub changes: Vec<String>,
}

/// The fields of the first request.
impl std::ops::Index<&str> for Sent {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.requests[0][field]
    }
}

impl Sent {
    pub fn file_names(&self) -> Vec<&str> {
        list(&self["attachments"]).iter().map(|file| file["filename"].as_str().unwrap()).collect()
    }

    pub fn file(&self, index: usize) -> Vec<u8> {
        contract::bytes(&self["attachments"][index])
    }

    /// Each request's recipients, as `to:ADDRESS cc:ADDRESS`.
    pub fn recipients(&self) -> Vec<String> {
        let spelled = |request: &Value| {
            let listed = ["to", "cc", "bcc"].into_iter().flat_map(|field| {
                let emails = list(&request[field]).iter().map(|r| r["email"].as_str().unwrap());
                emails.map(move |email| format!("{field}:{email}"))
            });
            listed.collect::<Vec<_>>().join(" ")
        };
        self.requests.iter().map(spelled).collect()
    }

    #[track_caller]
    pub fn notes(&self, change: &str) {
        assert!(self.changes.iter().any(|noted| noted.contains(change)), "{:?}", self.changes);
    }
}

pub fn rules(mail: &MailRules) -> Rules<'_> {
    Rules { mail, charset: None, set: Default::default(), routes: vec![Default::default()] }
}

/// Converts in this process, for what the command does not show or would show too slowly.
pub fn converted(data: impl AsRef<[u8]>) -> Result<Converted, Rejection> {
    let envelope = Envelope::new("app@example.com".into(), vec!["alice@example.org".into()]);
    convert(&envelope, data.as_ref(), &rules(&MailRules::default()))
}
