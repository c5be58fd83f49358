//! Polls one account for mail that has failed after its 202.
//!
//! A round reads five lists: the messages in each failed status, and the suppressions, which alone show
//! a bounce that came after delivery. So its cost does not depend on how much was sent.
//!
//! A list is in the order of creation, and an old message that fails late appears far down in it. Each
//! round therefore reads the list's head, which is the last quarter of an hour, and one further page of
//! its tail. When the tail ends, at the oldest mail that is followed, its pass begins again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use tracing::{info, warn};

use super::account::{Account, Urgency};
use crate::history::{self, FOLLOWED_FOR, History};
use crate::mail::Status;
use crate::upstream::bird::ReadError;
use crate::upstream::bird::delivery::{
    FAILED_STATUSES, ListedMessage, Read, Suppression, created_at, recipient_news,
};

/// By which Bird's clock may differ from ours. Like the next, in milliseconds.
const CLOCK_MARGIN: u64 = 2 * 3_600_000;
const HEAD: u64 = 15 * 60_000;
/// How soon a reload's `poll_every` takes effect.
const TICK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the history cannot be used: {0}")]
    History(#[from] history::Error),
}

#[derive(Default)]
struct List {
    /// Where the pass through its tail stands: the read that it began with, the cursor, and when it began.
    tail: Option<(Read, String, u64)>,
    /// When the last pass that got to its end began.
    passed: u64,
}

/// The recipients are read again after half as long as the lag has lasted, so one that never ends
/// costs little.
struct Lag {
    since: Instant,
    next_read: Instant,
}

pub struct Poller {
    history: Arc<History>,
    /// The four failed statuses, and then the suppressions.
    lists: [List; 5],
    /// By Bird's id, the messages whose recipients show fewer failures than their row in the list.
    lagging: HashMap<String, Lag>,
}

/// The history blocks on the disk.
pub async fn with_history<T: Send + 'static>(
    history: &Arc<History>,
    work: impl FnOnce(&History) -> Result<T, history::Error> + Send + 'static,
) -> Result<T, history::Error> {
    let history = history.clone();
    let done = tokio::task::spawn_blocking(move || work(&history)).await;
    done.unwrap_or_else(|_| Err(history::Error::Other("a change to it did not finish".into())))
}

impl Poller {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, lists: Default::default(), lagging: HashMap::new() }
    }

    /// Until the account leaves the configuration.
    pub async fn run(mut self, account: Weak<Account>) {
        let mut last_round = Instant::now();
        while let Some(account) = account.upgrade() {
            let every = account.engine.config.load().delivery.poll_every;
            let wait =
                if every.is_zero() { TICK } else { every.saturating_sub(last_round.elapsed()) };
            if !wait.is_zero() {
                tokio::time::sleep(wait.min(TICK)).await;
                continue;
            }
            last_round = Instant::now();
            if !account.standing.lock().messages_forbidden {
                let result = self.round(&account).await;
                note_result(&account, result);
            }
        }
    }

    /// Gives whether any mail is followed.
    async fn round(&mut self, account: &Account) -> Result<bool, Error> {
        let route = account.route.clone();
        let oldest = with_history(&self.history, move |it| {
            it.record().and_then(|_| it.oldest_followed(&route))
        });
        let Some(oldest) = oldest.await? else { return Ok(false) };
        let since = oldest.saturating_sub(CLOCK_MARGIN);
        for (list, status) in FAILED_STATUSES.into_iter().enumerate() {
            self.read_list(account, list, Read::Messages { status, created_after: since }, since)
                .await?;
        }
        let (mut lists, mut result) = (FAILED_STATUSES.len(), Ok(true));
        if !account.standing.lock().suppressions_forbidden {
            match self.read_list(account, lists, Read::Suppressions, since).await {
                Ok(()) => lists += 1,
                // What may not be read, or is not there, must not keep mail followed for ever.
                Err(Error::Read(ReadError::Forbidden)) => {}
                Err(error @ Error::Read(ReadError::Refused(_))) => result = Err(error),
                Err(error) => return Err(error),
            }
        }
        // Counted from the passes, so that a relay which was stopped for long still looks once.
        let passed = self.lists[..lists].iter().map(|list| list.passed).min().unwrap_or_default();
        let (before, route) = (passed.saturating_sub(FOLLOWED_FOR), account.route.clone());
        if before > oldest {
            with_history(&self.history, move |it| it.stop_following(&route, before)).await?;
        }
        self.lagging.retain(|_, lag| lag.since.elapsed().as_millis() < FOLLOWED_FOR.into());
        result
    }

    async fn read_list(
        &mut self,
        account: &Account,
        list: usize,
        read: Read,
        since: u64,
    ) -> Result<(), Error> {
        let began = account.engine.clock.now().wall;
        let mut cursor = None;
        loop {
            let (next, reached) = self.read_page(account, &read, cursor.as_deref(), since).await?;
            // A cursor that stays the same would never end.
            cursor = next.filter(|next| Some(next) != cursor.as_ref());
            if cursor.is_none() || reached < began.saturating_sub(HEAD) {
                break;
            }
        }
        let Some(below_head) = cursor else {
            self.lists[list] = List { tail: None, passed: began };
            return Ok(());
        };
        let (read, cursor, began) =
            self.lists[list].tail.get_or_insert((read, below_head, began)).clone();
        match self.read_page(account, &read, Some(&cursor), since).await {
            Ok((Some(next), _)) => self.lists[list].tail = Some((read, next, began)),
            Ok((None, _)) => self.lists[list] = List { tail: None, passed: began },
            // The cursor has expired, so the pass begins again.
            Err(Error::Read(ReadError::Refused(_))) => self.lists[list].tail = None,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Gives the cursor, if rows from `since` on may follow, and when the page's last row was created.
    async fn read_page(
        &mut self,
        account: &Account,
        read: &Read,
        cursor: Option<&str>,
        since: u64,
    ) -> Result<(Option<String>, u64), Error> {
        let page = account.page(read, cursor, Urgency::Poll).await?;
        for row in &page.rows {
            match read {
                Read::Suppressions => self.take_suppression(account, row).await?,
                _ => self.take_message(account, row).await?,
            }
        }
        let reached = page.rows.last().and_then(created_at);
        Ok((
            page.next_cursor.filter(|_| reached.is_none_or(|it| it >= since)),
            reached.unwrap_or_default(),
        ))
    }

    async fn take_message(&mut self, account: &Account, row: &Value) -> Result<(), Error> {
        let Some(ListedMessage { id, label, standing, failures }) = ListedMessage::read(row) else {
            return Ok(());
        };
        let (route, sought) = (account.route.clone(), id.clone());
        let sent =
            with_history(&self.history, move |it| it.sent_as(&route, &sought, label)).await?;
        let Some(sent) = sent.filter(|sent| sent.listed_as.as_ref() != Some(&standing)) else {
            return Ok(());
        };
        if self.lagging.get(&id).is_some_and(|lag| Instant::now() < lag.next_read) {
            return Ok(());
        }
        let rows = match account.rows(&Read::Recipients(id.clone()), Urgency::Poll).await {
            // One message that Bird cannot show must not hide those after it.
            Err(ReadError::Unavailable(_)) => Vec::new(),
            rows => rows?,
        };
        let news = Vec::from_iter(rows.iter().filter_map(recipient_news));
        let shown = news.iter().filter(|it| it.status >= Status::Complained).count() as u64;
        let (lags, now) = (shown < failures, Instant::now());
        let since = self.lagging.remove(&id).map_or(now, |lag| lag.since);
        if lags {
            self.lagging.insert(id, Lag { since, next_read: now + since.elapsed() / 2 });
        }
        let standing = Some(standing).filter(|_| !lags);
        Ok(with_history(&self.history, move |it| it.learn(sent.label, &news, standing.as_deref()))
            .await?)
    }

    async fn take_suppression(&self, account: &Account, row: &Value) -> Result<(), Error> {
        let Some(mut suppression) = Suppression::read(row) else { return Ok(()) };
        let (route, sought) = (account.route.clone(), suppression.message.clone());
        let sent = with_history(&self.history, move |it| it.sent_as(&route, &sought, None)).await?;
        let news = &suppression.news;
        let is_news = |it: &history::Record| {
            news.is_about(&it.recipient) && it.status.gives_way_to(news.status)
        };
        let Some(sent) = sent.filter(|sent| sent.records.iter().any(is_news)) else {
            return Ok(());
        };
        if news.status == Status::Bounced {
            // The bounce is known without them. They only add the remote server's words.
            let events =
                account.rows(&Read::Events(suppression.message.clone()), Urgency::Poll).await;
            suppression.explain(&events.unwrap_or_default());
        }
        Ok(with_history(&self.history, move |it| it.learn(sent.label, &[suppression.news], None))
            .await?)
    }
}

fn note_result(account: &Account, result: Result<bool, Error>) {
    let (mut standing, upstream) = (account.standing.lock(), &account.route);
    if matches!(result, Ok(true)) {
        standing.last_poll = Some(jiff::Timestamp::now());
    }
    let fault = result
        .err()
        .filter(|it| !matches!(it, Error::Read(ReadError::Forbidden)))
        .map(|it| it.to_string());
    match (&standing.fault, &fault) {
        (None, Some(reason)) => {
            warn!(%upstream, reason, "cannot poll for failed deliveries; sending is not affected")
        }
        (Some(_), None) => info!(%upstream, "polling for failed deliveries works again"),
        _ => {}
    }
    standing.fault = fault;
}
