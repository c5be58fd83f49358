//! Reads from one Bird account, and remembers what its key may not read.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::info;

use super::pace::Pace;
use crate::engine::Engine;
use crate::mail::Route;
use crate::upstream::bird::delivery::{Page, Read};
use crate::upstream::bird::{Client, ReadError};

/// Of one message's recipients or events. A request has at most 50 recipients.
const MAX_PAGES: usize = 20;

/// How following fares at one account.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub upstream: String,
    pub last_poll: Option<jiff::Timestamp>,
    /// Why the last poll did not get through.
    pub fault: Option<String>,
    /// Bird has said 403 to these. A reload tries again.
    pub messages_forbidden: bool,
    pub suppressions_forbidden: bool,
    /// Bird has said 401 to the last read.
    #[serde(skip)]
    pub key_refused: bool,
}

impl Standing {
    /// What is unknown to a key that may not read the one or the other.
    pub const WITHOUT_MESSAGES: &str =
        "it is unknown whether sent mail is delivered, and no bounce at Bird is reported.";
    pub const WITHOUT_SUPPRESSIONS: &str =
        "bounces that come after delivery are unknown. The scope email_management:read allows it.";
}

/// Who a read is for, which decides how it meets the rate limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Waits for its turn in the polls' share.
    Poll,
    /// Somebody is waiting. It goes at once, unless Bird would refuse it.
    Trace,
}

pub struct Account {
    pub route: Route,
    pub engine: Arc<Engine>,
    client: ArcSwap<Client>,
    pace: Mutex<Pace>,
    pub standing: Mutex<Standing>,
}

impl Account {
    pub fn new(route: Route, client: Client, engine: Arc<Engine>) -> Self {
        let standing =
            Mutex::new(Standing { upstream: route.name().into(), ..Standing::default() });
        Self {
            route,
            engine,
            client: ArcSwap::from_pointee(client),
            pace: Mutex::default(),
            standing,
        }
    }

    /// After a reload, which may have brought another key.
    pub fn renew(&self, client: Client) {
        self.client.store(client.into());
        let mut standing = self.standing.lock();
        (standing.messages_forbidden, standing.suppressions_forbidden) = (false, false);
        standing.key_refused = false;
    }

    pub async fn page(
        &self,
        read: &Read,
        cursor: Option<&str>,
        urgency: Urgency,
    ) -> Result<Page, ReadError> {
        let (kind, clock) = (read.name(), &self.engine.clock);
        if urgency == Urgency::Trace && self.pace.lock().refused_until(kind) > clock.now().running {
            return Err(ReadError::Unavailable("the quota for reads is used up".into()));
        }
        while urgency == Urgency::Poll
            && let Some(wait) = self.wait_for_turn(kind)
        {
            tokio::time::sleep(wait).await;
        }
        let (page, report) = self.client.load_full().read_page(read, cursor).await;
        self.pace.lock().note(kind, &report, clock.now().running);
        self.standing.lock().key_refused = matches!(page, Err(ReadError::BadKey(_)));
        if matches!(page, Err(ReadError::Forbidden)) {
            self.note_forbidden(read);
        }
        page
    }

    fn wait_for_turn(&self, kind: &str) -> Option<Duration> {
        let wait = self.pace.lock().next_turn(kind).since(self.engine.clock.now().running);
        Some(wait).filter(|wait| !wait.is_zero())
    }

    /// The recipients or the events of one message. None if Bird does not show it, or not yet.
    pub async fn rows(&self, read: &Read, urgency: Urgency) -> Result<Vec<Value>, ReadError> {
        let (mut rows, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let page = match self.page(read, cursor.as_deref(), urgency).await {
                Err(ReadError::Refused(_)) => break,
                page => page?,
            };
            rows.extend(page.rows);
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        Ok(rows)
    }

    fn note_forbidden(&self, read: &Read) {
        let mut standing = self.standing.lock();
        let forbidden = match read {
            Read::Messages { .. } | Read::Recipients(_) => &mut standing.messages_forbidden,
            Read::Suppressions => &mut standing.suppressions_forbidden,
            Read::Events(_) => return,
        };
        if !std::mem::replace(forbidden, true) {
            info!(upstream = %self.route, "the key may not read {}; they are not polled", read.name());
        }
    }
}
