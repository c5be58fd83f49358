//! A model of an SMTP host.

use std::sync::Arc;
use std::time::Duration;

use bird_relay::mail::Refusal;
use bird_relay::upstream::smtp::{Host, Transaction};
use bird_relay::upstream::{Answer, Outcome};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::any_span;
use crate::bird::{REFUSED_DOMAIN, REFUSED_RECIPIENT};

/// The longest trip in each direction.
pub const LATENCY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Down,
    RefusesLogin,
    /// Each recipient by itself.
    Defers,
    /// It takes the message, and its reply is lost.
    LosesReply,
    /// The connection breaks at the final dot, which it never gets.
    LosesMessage,
}

#[derive(Clone, Debug)]
pub struct Taken {
    pub at: Duration,
    pub text: String,
    pub recipients: Vec<String>,
    pub is_reply_lost: bool,
}

#[derive(Default)]
pub struct State {
    /// With its chance.
    pub trouble: Option<(Trouble, f64)>,
    /// Every sender and recipient is taken.
    pub lenient: bool,
    pub taken: Vec<Taken>,
    rng: fastrand::Rng,
}

#[derive(Clone)]
pub struct Office(Arc<Mutex<State>>, Instant);

impl Office {
    pub fn new(rng: fastrand::Rng) -> Self {
        Self(Arc::new(Mutex::new(State { rng, ..State::default() })), Instant::now())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn trip(&self) -> tokio::time::Sleep {
        sleep(any_span(&mut self.state().rng, LATENCY))
    }
}

impl State {
    fn meets(&mut self, wanted: Trouble) -> bool {
        self.trouble.is_some_and(|(trouble, chance)| trouble == wanted && self.rng.f64() < chance)
    }

    fn serve(&mut self, transaction: Transaction, at: Duration) -> Result<Vec<Outcome>, Answer> {
        let Transaction { mail_from, rcpt_to, added, message, .. } = transaction;
        if self.meets(Trouble::Down) {
            return Err(Answer::Unreached("down".into()));
        } else if self.meets(Trouble::RefusesLogin) {
            return Err(Answer::Denied("535".into()));
        } else if self.meets(Trouble::LosesMessage) {
            return Err(Answer::Ambiguous("no reply".into()));
        }
        let (mut outcomes, mut recipients) = (Vec::new(), Vec::new());
        for to in rcpt_to {
            let is_sender = mail_from.ends_with(REFUSED_DOMAIN);
            outcomes.push(if !self.lenient && (is_sender || to.starts_with(REFUSED_RECIPIENT)) {
                Outcome::Refused(Refusal::vague(!is_sender, "550".into()))
            } else if self.meets(Trouble::Defers) {
                Outcome::Postponed("450".into())
            } else {
                recipients.push(to);
                Outcome::Sent("250".into())
            });
        }
        let is_reply_lost = !recipients.is_empty() && self.meets(Trouble::LosesReply);
        let text = added + str::from_utf8(&message).unwrap();
        self.taken.push(Taken { at, text, recipients, is_reply_lost });
        if is_reply_lost { Err(Answer::Ambiguous("no reply".into())) } else { Ok(outcomes) }
    }
}

impl Host for Office {
    async fn deliver(&self, transaction: Transaction) -> Result<Vec<Outcome>, Answer> {
        self.trip().await;
        let answer = self.state().serve(transaction, self.1.elapsed());
        self.trip().await;
        answer
    }
}
