//! A model of Bird's API. It writes real header fields and bodies, which the relay's own code reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bird_relay::quota::{Endpoint, Report};
use bird_relay::upstream::bird::{Api, ReadError, Response, Search};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::limiter::{Limiter, Windows};
use crate::{MINUTE, any_span};

pub const EPOCH: u64 = 1_800_000_000_000;
pub const REFUSED_DOMAIN: &str = "@unverified.org";
pub const REFUSED_RECIPIENT: &str = "refused-";
pub const REFUSED_HEADER: &str = "X-Refused";
const KEY_LIFE: Duration = Duration::from_secs(3 * 3600);
const KEY_LOCK: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a slow request runs, unless the mood says otherwise.
const SLOW: Duration = KEY_LOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Unreachable,
    /// The request is lost on its way there.
    Swallowed,
    /// It takes effect, and its reply is lost.
    ReplyLost,
    /// It takes effect, and a proxy says 502.
    Garbled,
    /// It takes effect, but its reply is stored only after the relay has stopped waiting.
    Slow,
    Status(u16, &'static str),
    /// A proxy refuses it, so it never meets Bird's memory of its key.
    Foreign(u16),
    /// 429, with quota left.
    Abuse,
    /// A cap's 429, which comes before Bird looks at the key. `Status(429, ..)` is one that is cached.
    Cap,
    /// 422 about `ip_pool_id`.
    NoPool,
}

/// How Bird behaves just now.
#[derive(Clone, Debug, Default)]
pub struct Mood {
    /// Each with its chance.
    pub mishaps: Vec<(Mishap, f64)>,
    /// Always befalls a request whose body has this text. `{"messages"` stands for every batch.
    pub poisoned: Option<(&'static str, Mishap)>,
    /// The longest trip in each direction.
    pub latency: Duration,
    pub slow: Option<Duration>,
    pub no_headers: bool,
    pub no_batches: bool,
    /// A refused batch says which item.
    pub names_item: bool,
    /// A refusal says which recipient.
    pub names_recipient: bool,
    pub no_reads: bool,
    /// Look-ups fail, though sends do not.
    pub reads_down: bool,
    /// Every domain and recipient is taken.
    pub lenient: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub at: Duration,
    pub key: String,
    pub batched: bool,
    pub request: Value,
}

struct Stored {
    body: Vec<u8>,
    reply: (u16, Value),
    at: Duration,
    locked_until: Duration,
    /// Until then there is no reply to replay.
    running_until: Duration,
}

pub struct State {
    pub mood: Mood,
    /// By endpoint.
    pub limiters: [Limiter; 2],
    pub deliveries: Vec<Delivery>,
    /// Requests that reached the limiter, by endpoint.
    pub requests: [usize; 2],
    pub throttled: usize,
    pub conflicts: usize,
    /// Keys whose use the relay had no way to find out: Bird forgot them early, or hid the mail.
    pub unknowable: BTreeSet<String>,
    keys: BTreeMap<String, Stored>,
    rng: fastrand::Rng,
}

#[derive(Clone)]
pub struct Bird {
    state: Arc<Mutex<State>>,
    started: Instant,
}

impl Bird {
    pub fn new(quotas: [u64; 2], windows: Windows, rng: fastrand::Rng) -> Self {
        let state = State {
            mood: Mood { latency: Duration::from_millis(150), ..Mood::default() },
            limiters: [
                Limiter::new("email_send", quotas[0], windows),
                Limiter::new("email_batch", quotas[1], windows),
            ],
            deliveries: Vec::new(),
            requests: [0; 2],
            throttled: 0,
            conflicts: 0,
            unknowable: BTreeSet::new(),
            keys: BTreeMap::new(),
            rng,
        };
        Self { state: Arc::new(Mutex::new(state)), started: Instant::now() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn trip(&self) -> tokio::time::Sleep {
        let State { rng, mood, .. } = &mut *self.state();
        sleep(mood.latency.mul_f64(rng.f64()))
    }

    async fn exchange(self, endpoint: Endpoint, key: String, body: Vec<u8>) -> Response {
        let poisoned = self.state().mood.poisoned;
        let poisoned = poisoned.filter(|(text, _)| String::from_utf8_lossy(&body).contains(text));
        let mishap = poisoned.map(|(_, mishap)| mishap).or_else(|| self.state().mishap());
        self.trip().await;
        let response = self.state().serve(endpoint, key, body, mishap, self.now());
        self.trip().await;
        match mishap {
            Some(Mishap::Swallowed | Mishap::ReplyLost | Mishap::Slow) => {
                let wait = any_span(&mut self.state().rng, TIMEOUT);
                sleep(wait).await;
                Response::lost("timed out")
            }
            Some(Mishap::Garbled) => {
                Response::read(endpoint, 502, false, Report::default(), b"<p>")
            }
            _ => response,
        }
    }
}

impl Api for Bird {
    async fn send(&self, endpoint: Endpoint, key: String, body: Vec<u8>) -> Response {
        // A task of its own: a request that has left goes on though the relay dies.
        tokio::spawn(self.clone().exchange(endpoint, key, body)).await.unwrap()
    }

    async fn find(&self, search: Search) -> Result<Option<String>, ReadError> {
        self.trip().await;
        let state = &mut *self.state();
        let fault = match state.mishap() {
            Some(Mishap::Status(401, _)) => Some(ReadError::BadKey("revoked".into())),
            Some(_) => Some(ReadError::Unavailable("down".into())),
            None if state.mood.reads_down => Some(ReadError::Unavailable("down".into())),
            None => state.mood.no_reads.then_some(ReadError::Forbidden),
        };
        let wanted = serde_json::to_value(&search.metadata).unwrap();
        let mut found = None;
        for delivery in state.deliveries.iter().filter(|d| d.request["metadata"] == wanted) {
            let listed = self.now() > delivery.at + MINUTE
                && EPOCH + delivery.at.as_millis() as u64 > search.created_after;
            assert!(addresses(&delivery.request, "to").contains(&search.to.as_str()));
            // A miss is no excuse while the key of a single send still guards it.
            let guarded = !delivery.batched && self.now() < delivery.at + KEY_LIFE - 30 * MINUTE;
            if fault.is_none() && listed {
                found = Some("em_found".to_owned());
            } else if !guarded {
                state.unknowable.insert(delivery.key.clone());
            }
        }
        fault.map_or(Ok(found), Err)
    }
}

pub fn addresses<'a>(request: &'a Value, field: &str) -> Vec<&'a str> {
    request[field].as_array().into_iter().flatten().map(|a| a["email"].as_str().unwrap()).collect()
}

fn error(code: &str, param: Option<String>) -> Value {
    json!({"error": {"code": code, "message": "no", "param": param}})
}

impl State {
    pub fn forget_keys(&mut self) {
        self.unknowable.extend(std::mem::take(&mut self.keys).into_keys());
    }

    fn mishap(&mut self) -> Option<Mishap> {
        self.mood.mishaps.iter().find(|(_, chance)| self.rng.f64() < *chance).map(|found| found.0)
    }

    fn serve(
        &mut self,
        endpoint: Endpoint,
        key: String,
        body: Vec<u8>,
        mishap: Option<Mishap>,
        now: Duration,
    ) -> Response {
        let unmetered = |status, code| {
            let body = error(code, None).to_string();
            Response::read(endpoint, status, false, Report::default(), body.as_bytes())
        };
        match mishap {
            Some(Mishap::Unreachable | Mishap::Swallowed) => return Response::unreached("refused"),
            Some(Mishap::Foreign(status)) => {
                return Response::read(endpoint, status, false, Report::default(), b"<p>");
            }
            Some(Mishap::Status(status @ (401 | 500..), code)) => return unmetered(status, code),
            _ if endpoint == Endpoint::Batch && self.mood.no_batches => return unmetered(404, ""),
            _ => {}
        }
        self.requests[endpoint as usize] += 1;
        let limiter = &mut self.limiters[endpoint as usize];
        let allowed = limiter.spend(now);
        let (policy, state) = limiter.fields(now);
        let retry_after = match allowed {
            false => Some(limiter.retry_after(now)),
            true => (mishap == Some(Mishap::Abuse)).then(|| self.rng.u64(..200)),
        };
        self.throttled += usize::from(!allowed);
        let (replay, (status, reply)) = match retry_after {
            Some(_) => (false, (429, error("E01003", None))),
            None if mishap == Some(Mishap::Cap) => (false, (429, error("E04010", None))),
            None => self.once(endpoint, key, body, mishap, now),
        };
        let shown = |field: &'_ String| (!self.mood.no_headers).then(|| field.clone().into_bytes());
        let report = Report::parse(
            shown(&policy).as_deref(),
            shown(&state).as_deref(),
            retry_after.map(|seconds| seconds.to_string()).as_deref(),
            SystemTime::UNIX_EPOCH,
        );
        Response::read(endpoint, status, replay, report, reply.to_string().as_bytes())
    }

    /// Gives whether the reply is a replay, and the reply.
    fn once(
        &mut self,
        endpoint: Endpoint,
        key: String,
        body: Vec<u8>,
        mishap: Option<Mishap>,
        now: Duration,
    ) -> (bool, (u16, Value)) {
        match self.keys.get(&key).filter(|stored| now < stored.at + KEY_LIFE) {
            Some(stored) if stored.body != body => {
                self.conflicts += 1;
                return (false, (409, error("E01005", None)));
            }
            Some(stored) if now < stored.locked_until => {
                return (false, (409, error("E01004", None)));
            }
            Some(stored) if now >= stored.running_until => return (true, stored.reply.clone()),
            _ => {}
        }
        let reply = match mishap {
            Some(Mishap::Status(status, code)) => (status, error(code, None)),
            Some(Mishap::NoPool) => (422, error("E01001", Some("ip_pool_id".into()))),
            _ => self.take(endpoint, &key, serde_json::from_slice(&body).unwrap(), now),
        };
        let running_until = now
            + if mishap == Some(Mishap::Slow) {
                self.mood.slow.unwrap_or(SLOW)
            } else {
                Duration::ZERO
            };
        let locked_until = running_until.min(now + KEY_LOCK);
        let stored = Stored { body, reply: reply.clone(), at: now, locked_until, running_until };
        self.keys.insert(key, stored);
        (false, reply)
    }

    fn take(&mut self, endpoint: Endpoint, key: &str, body: Value, at: Duration) -> (u16, Value) {
        let batched = endpoint == Endpoint::Batch;
        let requests =
            if batched { body["messages"].as_array().unwrap().clone() } else { vec![body] };
        assert!((1..=100).contains(&requests.len()));
        for (index, request) in requests.iter().enumerate() {
            if let Some((code, param)) = self.objection(request) {
                let param = match batched && self.mood.names_item {
                    true => Some(format!("messages[{index}].{}", param.unwrap_or_default())),
                    false => param,
                };
                return (422, error(code, param));
            }
        }
        let ids: Vec<Value> = requests.iter().map(|_| json!({"id": "em_new"})).collect();
        let deliver = |request| Delivery { at, key: key.to_owned(), batched, request };
        self.deliveries.extend(requests.into_iter().map(deliver));
        (202, if batched { json!({ "data": ids }) } else { ids[0].clone() })
    }

    fn objection(&self, request: &Value) -> Option<(&'static str, Option<String>)> {
        assert!(!addresses(request, "to").is_empty(), "no `to` in {request}");
        if request["headers"].get(REFUSED_HEADER).is_some() {
            return Some(("E01001", Some(format!("headers.{REFUSED_HEADER}"))));
        }
        if self.mood.lenient {
            return None;
        }
        if request["from"]["email"].as_str().unwrap().ends_with(REFUSED_DOMAIN) {
            return Some(("E04006", None));
        }
        ["to", "cc", "bcc"].into_iter().find_map(|field| {
            let index =
                addresses(request, field).iter().position(|a| a.starts_with(REFUSED_RECIPIENT))?;
            let named = self.mood.names_recipient.then(|| format!("{field}[{index}].email"));
            Some(("E04011", named.or(Some("to".into()))))
        })
    }
}
