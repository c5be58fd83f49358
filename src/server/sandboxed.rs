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

const QUOTA: u64 = 5;
const WINDOW: u64 = 30;

/// A Bird for all accounts.
pub async fn start() -> anyhow::Result<(Sandbox, Account)> {
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let base_url = format!("http://{}", socket.local_addr()?).parse()?;
    let settings = Settings { quota: QUOTA, window: WINDOW, print: true, ..Settings::default() };
    let sandbox = Sandbox::new(settings);
    tokio::spawn(sandbox.clone().serve(socket));
    Ok((sandbox, Account { key: Secret("bk_us1_sandbox".into()), base_url }))
}

pub fn welcome(listener: Option<&SocketAddr>, page: Option<SocketAddr>) -> String {
    let mut text = format!(
        "Sandbox: nothing leaves this machine. The quota is {QUOTA} messages in {WINDOW} seconds; \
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
