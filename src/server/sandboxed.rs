//! What stands in for every upstream under `serve --sandbox`, so that nothing leaves the machine.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::admin::format::printable;
use crate::config::Secret;
use crate::convert::decoded_headers;
use crate::mail::Route;
use crate::process::streams;
use crate::sandbox::{Sandbox, Settings};
use crate::upstream::bird::Account;
use crate::upstream::smtp::{Host, Transaction};
use crate::upstream::{Answer, Outcome};

/// So many messages in so many seconds. By default it is small, so that a 452 is soon seen.
#[derive(Clone, Copy)]
pub struct SandboxQuota {
    pub messages: u64,
    pub seconds: u64,
}

impl Default for SandboxQuota {
    fn default() -> Self {
        Self { messages: 5, seconds: 30 }
    }
}

/// A Bird for all accounts.
pub async fn start(quota: SandboxQuota) -> anyhow::Result<(Sandbox, Account)> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let base_url = format!("http://{}", socket.local_addr()?).parse()?;
    let settings = Settings {
        quota: quota.messages,
        window: quota.seconds,
        print: true,
        ..Settings::default()
    };
    settings.check().map_err(anyhow::Error::msg)?;
    let sandbox = Sandbox::new(settings);
    tokio::spawn(sandbox.clone().serve(socket));
    Ok((sandbox, Account { key: Secret("bk_us1_sandbox".into()), base_url }))
}

pub fn welcome(
    quota: SandboxQuota,
    listener: Option<&SocketAddr>,
    page: Option<SocketAddr>,
) -> String {
    let SandboxQuota { messages, seconds } = quota;
    let mut text = format!(
        "Sandbox: nothing leaves this machine. The quota is {messages} messages in {seconds} seconds; \
         send more to see a 452.\n"
    );
    if let Some(address) = listener {
        text += &format!(
            "\n  swaks --server {address} --from app@example.com --to you@example.org\n\n"
        );
    }
    let inbox = page.map(|address| format!(", and at http://{address}/")).unwrap_or_default();
    format!("{text}Messages appear here as they arrive{inbox}\n")
}

/// An SMTP host that shows each message's envelope and subject, and drops it.
pub struct PrintingHost(pub Route);

impl Host for PrintingHost {
    async fn deliver(&self, transaction: Transaction) -> Result<Vec<Outcome>, Answer> {
        let mut headers = decoded_headers(&transaction.message).into_iter();
        let subject = headers.find(|(name, _)| name.eq_ignore_ascii_case("Subject"));
        let lines = [
            format!("--- for {}, {} bytes", self.0.title(), transaction.size()),
            format!("MAIL FROM: <{}>", transaction.mail_from),
            format!("RCPT TO: {}", transaction.rcpt_to.join(", ")),
            format!("Subject: {}", subject.unwrap_or_default().1),
        ];
        streams::STDOUT.print(lines.map(|line| printable(&line) + "\n").concat() + "\n");
        Ok(vec![Outcome::Sent("shown by the sandbox".into()); transaction.rcpt_to.len()])
    }
}
