//! What every API request goes through: faults, the key, the rate limit and the request log.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};

use super::auth::authorise;
use super::connection::Hangup;
use super::endpoint::Endpoint;
use super::faults::Kind;
use super::limiter::Policy;
use super::problem::Problem;
use super::request_log;
use super::settings::Settings;
use super::state::Sandbox;

pub const MAX_KEY_CHARACTERS: usize = 255;

/// One API request, with the settings as they were when it came.
pub struct Exchange {
    pub sandbox: Sandbox,
    pub settings: Arc<Settings>,
    pub headers: HeaderMap,
    /// The key lacks the scope for this route.
    pub forbidden: bool,
    /// How long after a send has taken effect its reply is stored under its key.
    pub store_delay: Duration,
    hangup: Option<Hangup>,
}

/// What an endpoint made of a request.
pub struct Answer {
    pub reply: Response,
    pub replay: bool,
    pub accepted: usize,
}

impl Answer {
    pub fn of(reply: impl IntoResponse) -> Self {
        Self { reply: reply.into_response(), replay: false, accepted: 0 }
    }
}

impl FromRequestParts<Sandbox> for Exchange {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, sandbox: &Sandbox) -> Result<Self, Infallible> {
        Ok(Self {
            sandbox: sandbox.clone(),
            settings: sandbox.state.lock().settings.clone(),
            headers: parts.headers.clone(),
            forbidden: false,
            store_delay: Duration::ZERO,
            hangup: parts.extensions.remove::<ConnectInfo<Hangup>>().map(|info| info.0),
        })
    }
}

impl Exchange {
    /// Runs `work` if the key and the rate limit let the request through, and logs the answer.
    /// `work` is given the time for which it must delay.
    ///
    /// If a fault applies, its reply replaces the true one. `work` then runs only if the fault says
    /// so: before that reply (`accept`, and the kinds that only delay) or after it (`runs_on_ms`).
    pub async fn run<Work>(
        mut self,
        policy: Policy,
        work: impl FnOnce(Arc<Self>, Duration) -> Work + Send + 'static,
    ) -> Response
    where
        Work: Future<Output = Answer> + Send,
    {
        let endpoint = policy.endpoint();
        let fault = self.sandbox.state.lock().faults.draw(endpoint);
        if let Some(fault) = fault.as_ref().filter(|fault| fault.kind == Kind::SlowStore) {
            self.store_delay = Duration::from_millis(fault.ms.unwrap_or(0));
        }
        let exchange = Arc::new(self);
        let Some(fault) = fault else {
            let (answer, window) = exchange.admit(policy, Duration::ZERO, work).await;
            exchange.record(endpoint, &answer, window, true, None);
            return answer.reply;
        };
        let kind = fault.kind;
        let delay = Duration::from_millis(fault.ms.filter(|_| kind == Kind::Delay).unwrap_or(0));
        let (before, after) =
            if fault.accept { (Duration::ZERO, delay) } else { (delay, Duration::ZERO) };
        let hangup = exchange.hangup.clone();
        // In a task of its own, because Bird goes on with a request whose client has given up.
        let reply = tokio::spawn(async move {
            if let Some(time) = fault.runs_on_ms.map(Duration::from_millis) {
                let reply = fault.reply().unwrap_or_default();
                tokio::spawn(async move {
                    let (answer, window) = exchange.admit(policy, time, work).await;
                    exchange.record(endpoint, &answer, window, false, Some(fault.name()));
                });
                return reply;
            }
            let (mut answer, mut window) = (Answer::of(StatusCode::NO_CONTENT), None);
            if fault.accept || matches!(kind, Kind::Delay | Kind::SlowStore) {
                let ran = exchange.admit(policy, before, work).await;
                (answer, window) = (ran.0, Some(ran.1));
            }
            let settings = &exchange.settings;
            let (_, reading) = exchange.sandbox.state.lock().limiter.spend(policy, 0, settings);
            if let Some(mut reply) = fault.reply() {
                if fault.comes_from_bird() {
                    reading.report(settings, reply.headers_mut());
                }
                answer.reply = reply;
            }
            let window = window.unwrap_or(reading.window);
            let replied = !matches!(kind, Kind::Hang | Kind::Drop);
            exchange.record(endpoint, &answer, window, replied, Some(fault.name()));
            answer.reply
        })
        .await;
        match kind {
            Kind::Hang => std::future::pending().await,
            Kind::Drop => hangup.iter().for_each(Hangup::trigger),
            _ => pause(after).await,
        }
        reply.unwrap_or_else(|_| Problem::of_status(500).into_response())
    }

    /// Gives the answer and the number of the window in which it was counted.
    async fn admit<Work: Future<Output = Answer>>(
        self: &Arc<Self>,
        policy: Policy,
        delay: Duration,
        work: impl FnOnce(Arc<Self>, Duration) -> Work,
    ) -> (Answer, u64) {
        let settings = &self.settings;
        let allowed = authorise(settings, &self.headers).and_then(|()| match policy.endpoint() {
            Endpoint::Read if settings.reads_forbidden || self.forbidden => {
                Err(Problem::of_status(403))
            }
            Endpoint::Batch if settings.batch_unavailable => Err(Problem::of_status(404)),
            _ => Ok(()),
        });
        let cost = if allowed.is_ok() { 1 } else { 0 };
        let (granted, reading) = self.sandbox.state.lock().limiter.spend(policy, cost, settings);
        let mut answer = match allowed {
            Err(problem) => Answer::of(problem),
            Ok(()) if granted == 0 => Answer::of(Problem::rate_limited(&reading, settings.window)),
            Ok(()) => work(self.clone(), delay).await,
        };
        reading.report(settings, answer.reply.headers_mut());
        if answer.replay {
            let yes = axum::http::HeaderValue::from_static("true");
            answer.reply.headers_mut().insert("idempotency-replay", yes);
        }
        (answer, reading.window)
    }

    pub fn idempotency_key(&self) -> Option<&[u8]> {
        self.headers.get("idempotency-key").map(|key| key.as_bytes())
    }

    fn record(
        &self,
        endpoint: Endpoint,
        answer: &Answer,
        window: u64,
        replied: bool,
        fault: Option<&'static str>,
    ) {
        let key = self.idempotency_key().map(|key| &key[..key.len().min(MAX_KEY_CHARACTERS)]);
        let entry = request_log::Entry {
            time: jiff::Timestamp::now(),
            endpoint,
            status: if replied { answer.reply.status().as_u16() } else { 0 },
            key: key.map(|key| String::from_utf8_lossy(key).into_owned()),
            replay: answer.replay,
            window,
            accepted: answer.accepted,
            fault,
        };
        self.sandbox.state.lock().request_log.record(entry, self.settings.remember);
    }
}

/// With no delay this never yields, so a client that hangs up cannot cancel a request half done.
pub async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
