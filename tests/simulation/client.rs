//! Mail, and clients that retry, give up or miss their reply.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bird_relay::admission::{Admission, Verdict};
use bird_relay::clock::Moment;
use bird_relay::config::{Config, OnExhausted};
use bird_relay::convert::convert;
use bird_relay::mail::{Envelope, Origin, Priority};
use bird_relay::queue::NewMessage;
use bird_relay::rules::Rulings;
use bird_relay::upstream;
use tokio::time::sleep;

use crate::bird::{REFUSED_DOMAIN, REFUSED_HEADER, REFUSED_RECIPIENT};
use crate::site::Site;
use crate::{HOUR, MINUTE, any_span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    MessageId,
    Key,
    None,
}

#[derive(Clone, Debug)]
pub struct Mail {
    /// Tells it from all other mail, but for its twins.
    pub subject: String,
    pub from: String,
    pub visible: Vec<String>,
    pub blind: Vec<String>,
    pub identity: Identity,
    pub refused_header: bool,
    pub priority: Priority,
    pub user: Option<String>,
    pub client: Option<IpAddr>,
}

impl Mail {
    pub fn plain(number: usize, sender: &str) -> Self {
        Self {
            subject: format!("mail {number}"),
            from: format!("{sender}@verified.org"),
            visible: vec![format!("to-{number}@mail.org")],
            blind: Vec::new(),
            identity: Identity::MessageId,
            refused_header: false,
            priority: Priority::Normal,
            user: None,
            client: None,
        }
    }

    pub fn any(number: usize, rng: &mut fastrand::Rng) -> Self {
        let mut mail = Self::plain(number, &format!("sender-{}", rng.u8(..4)));
        let (visible, blind) = match rng.u8(..100) {
            0 => (rng.usize(..60), rng.usize(1..8)),
            1..25 => (rng.usize(..3), rng.usize(1..4)),
            _ => (rng.usize(1..3), 0),
        };
        // Most mail goes one way, and some splits.
        let all = ["mail.org", "mail.org", "eu.org", "office.org"];
        let domains = all.get(rng.usize(..5)).map_or(&all[..], std::slice::from_ref);
        let mut address = |kind: &str, index: usize| {
            let refused = if rng.u8(..25) == 0 { REFUSED_RECIPIENT } else { "" };
            format!("{refused}{kind}-{index}@{}", rng.choice(domains).unwrap())
        };
        mail.visible = (0..visible).map(|index| address("visible", index)).collect();
        mail.blind = (0..blind).map(|index| address("blind", index)).collect();
        if rng.u8(..25) == 0 {
            mail.from = format!("sender{REFUSED_DOMAIN}");
        }
        mail.priority = rng.choice(Priority::ALL).unwrap();
        mail.user = rng.bool().then(|| format!("user-{}", rng.u8(..2)));
        mail.client = Some([10, 0, 0, rng.u8(..3)].into());
        mail.refused_header = rng.u8(..15) == 0;
        mail.identity = match rng.u8(..6) {
            0 => Identity::Key,
            1 => Identity::None,
            _ => Identity::MessageId,
        };
        mail
    }

    pub fn recipients(&self) -> impl Iterator<Item = &String> {
        self.visible.iter().chain(&self.blind)
    }

    pub fn is_refused_for(&self, recipient: &str) -> bool {
        self.from.ends_with(REFUSED_DOMAIN) || recipient.starts_with(REFUSED_RECIPIENT)
    }

    pub fn text(&self) -> String {
        format!("the text of {}", self.subject)
    }

    fn prepare(&self, config: &Config) -> (NewMessage, Rulings) {
        let Self { subject, from, .. } = self;
        // The header also names somebody who is not in the envelope.
        let to =
            self.visible.iter().fold("stranger@mail.org".to_owned(), |to, a| to + ",\r\n " + a);
        let mut data = format!("From: {from}\r\nTo: {to}\r\nSubject: {subject}\r\n");
        let name = subject.replace(' ', "-");
        data += &match self.identity {
            Identity::MessageId => {
                format!("Message-ID: <{name}@verified.org>\r\nDate: 2 Mar 2026 10:00:00 +0000\r\n")
            }
            Identity::Key => format!("X-Bird-Idempotency-Key: {name}\r\n"),
            Identity::None => String::new(),
        };
        data += match self.priority {
            Priority::Urgent => "X-Urgent: yes\r\n",
            Priority::Normal => "",
            Priority::Bulk => "Precedence: bulk\r\n",
        };
        if self.refused_header {
            data += &format!("{REFUSED_HEADER}: yes\r\n");
        }
        data += &format!("\r\n{}\r\n", self.text());
        let envelope = Envelope::new(from.clone(), self.recipients().cloned().collect());
        let converted = convert(&envelope, data.as_bytes(), &config.rules(None, None)).unwrap();
        let origin = Origin { user: self.user.clone(), client: self.client, listener: None };
        let rulings = converted.rulings.clone();
        (upstream::prepare(converted, envelope.mail_from, origin), rulings)
    }
}

/// One DATA.
#[derive(Clone, Debug)]
pub struct Try {
    pub at: Duration,
    /// `None` if the relay died first.
    pub verdict: Option<Verdict>,
    /// Whether the client got the reply.
    pub heard: bool,
}

/// `None` if the relay is down.
pub async fn submit(site: &Site, mail: &Mail, mode: OnExhausted) -> Option<Try> {
    let (relay, at) = (site.relay()?, site.bird.now());
    let (message, rulings) = mail.prepare(&relay.config.load());
    let (limiter, now) = (site.limiter.lock().clone(), relay.clock.now().running.since(Moment(0)));
    let brake = Some(limiter.brake(&rulings, &message.summary.origin, &mail.from, now));
    let verdict =
        relay.submit(message, Admission { mode, brake, ..Admission::default() }).await.ok();
    Some(Try { at, heard: verdict.is_some(), verdict })
}

/// Sends one mail, as often as this client's habits have it.
pub async fn run(
    site: Arc<Site>,
    mail: Mail,
    mode: OnExhausted,
    mut rng: fastrand::Rng,
) -> Vec<Try> {
    let mut tries = Vec::new();
    let (patience, hangs_up) = (rng.choice([1, 3, 12, 12]).unwrap(), rng.u8(..10) == 0);
    for _ in 0..patience {
        if let Some(mut this) = submit(&site, &mail, mode).await {
            this.heard &= !(hangs_up && rng.bool());
            let code = this.verdict.as_ref().filter(|_| this.heard).map(|v| v.reply().code);
            tries.push(this);
            if matches!(code, Some(250 | 554)) {
                break;
            }
        }
        sleep(if rng.bool() { 5 * MINUTE } else { any_span(&mut rng, HOUR) }).await;
    }
    tries
}
