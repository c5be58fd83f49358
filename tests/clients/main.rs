//! Real mail clients through the relay, and Bird's own SDK as the judge of what it sends.

#[path = "../support/mod.rs"]
mod support;

mod libraries;
mod programs;
mod sdk;

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use support::{Authority, Finished, Message, Relay, Sandbox, command, repository, run, user};

const USER: &str = "app";
const PASSWORD: &str = "correct horse";

/// In the order of the relay's listeners. With TLS, a client also has to log in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Security {
    Plain,
    Starttls,
    Implicit,
}

const EVERY_SECURITY: [Security; 3] = [Security::Plain, Security::Starttls, Security::Implicit];

struct Scene {
    api: Sandbox,
    relay: Relay,
    authority: Authority,
}

impl Scene {
    fn start(sandbox_flags: &str) -> Self {
        let (api, authority) = (Sandbox::start(sandbox_flags), Authority::generate());
        let secure = format!("auth = 'required'\n{}", authority.localhost().toml());
        let config = format!(
            "[api]\nverdict_wait = '60s'\n\
             [[listener]]\n\
             [[listener]]\ntls = 'starttls-required'\n{secure}\
             [[listener]]\ntls = 'implicit'\n{secure}{}",
            user(USER, PASSWORD)
        );
        Self { relay: Relay::start(&api, &config), api, authority }
    }

    fn port(&self, security: Security) -> String {
        self.relay.listeners[security as usize].port().to_string()
    }

    /// A file with every byte in it, and lines that SMTP has to escape.
    fn attachment(&self) -> PathBuf {
        let path = self.relay.dir().join("data.bin");
        std::fs::write(&path, attachment_bytes()).unwrap();
        path
    }

    /// Runs a client that is to succeed, and gives the one message that it caused.
    #[track_caller]
    fn deliver(&self, client: impl FnOnce() -> Finished) -> Message {
        let before = self.api.counters().messages;
        client().success();
        let messages = self.api.wait_for(before + 1);
        assert_eq!(messages.len(), before + 1);
        messages[before].clone()
    }
}

fn attachment_bytes() -> Vec<u8> {
    (0..=255).cycle().take(5000).chain(*b"\r\n.\r\n\n").collect()
}

/// None of these clients retries, so the relay has to send the mail that it answered with 452.
fn assert_held_mail_arrives(client: impl FnOnce(&Scene) -> Finished) {
    let mut scene = Scene::start("--quota 0 --window 1");
    let finished = client(&scene).failure();
    let output = finished.stdout + &finished.stderr;
    assert!(output.contains("email_send quota exhausted, retry after"), "{output}");
    scene.api.set(json!({"quota": 100}));
    scene.api.wait_for(1);
    assert_eq!(scene.relay.settle(&scene.api).len(), 1);
}
