//! The Bird accounts whose mail is followed, and the questions that a trace asks them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::account::{Account, Standing, Urgency};
use super::poll::{Poller, with_history};
use crate::engine::Engine;
use crate::history::{History, Record};
use crate::mail::Route;
use crate::queue::Label;
use crate::upstream::bird::delivery::{Read, recipient_news};
use crate::upstream::bird::{Client, ReadError};

/// A trace asks about so many requests at most, and for no longer than this.
const MAX_ASKED: usize = 20;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Follower {
    engine: Arc<Engine>,
    history: Arc<History>,
    accounts: Mutex<BTreeMap<Route, Arc<Account>>>,
}

impl Follower {
    pub fn new(engine: Arc<Engine>, history: Arc<History>) -> Self {
        Self { engine, history, accounts: Mutex::default() }
    }

    /// These are the accounts from now on. Each new one is polled, if `polls`.
    pub fn connect(&self, clients: BTreeMap<Route, Client>, polls: bool) {
        let mut accounts = self.accounts.lock();
        accounts.retain(|route, _| clients.contains_key(route));
        for (route, client) in clients {
            if let Some(account) = accounts.get(&route) {
                account.renew(client);
                continue;
            }
            let account = Arc::new(Account::new(route.clone(), client, self.engine.clone()));
            if polls {
                tokio::spawn(Poller::new(self.history.clone()).run(Arc::downgrade(&account)));
            }
            accounts.insert(route, account);
        }
    }

    pub fn standings(&self) -> Vec<Standing> {
        self.accounts.lock().values().map(|account| account.standing.lock().clone()).collect()
    }

    /// Brings the first of the `records` that are open up to date. Says why, if it leaves any out.
    pub async fn ask_about(&self, records: &mut [Record]) -> Option<String> {
        let request = |it: &Record| {
            Some((
                Label { id: it.id, part: it.part },
                it.upstream.clone(),
                it.open_at_bird()?.to_owned(),
            ))
        };
        let mut open = Vec::from_iter(records.iter().filter_map(request));
        let mut seen = std::collections::HashSet::new();
        open.retain(|(_, _, id)| seen.insert(id.clone()));
        let mut why = (open.len() > MAX_ASKED)
            .then(|| format!("it is asked about the newest {MAX_ASKED} requests only"));
        let (deadline, mut failed) = (tokio::time::Instant::now() + PATIENCE, Vec::new());
        for (label, route, id) in open.into_iter().take(MAX_ASKED) {
            if !failed.contains(&route) {
                let asked =
                    tokio::time::timeout_at(deadline, self.ask(label, &route, id, records)).await;
                if let Err(reason) =
                    asked.unwrap_or_else(|_| Err("it did not answer in time".into()))
                {
                    why = Some(reason);
                    failed.push(route);
                }
            }
        }
        why
    }

    async fn ask(
        &self,
        label: Label,
        route: &Route,
        id: String,
        records: &mut [Record],
    ) -> Result<(), String> {
        let account = self.accounts.lock().get(route).cloned();
        let account =
            account.ok_or_else(|| format!("there is no key here for {}", route.title()))?;
        if account.standing.lock().messages_forbidden {
            return Err(ReadError::Forbidden.to_string());
        }
        let rows = account
            .rows(&Read::Recipients(id), Urgency::Trace)
            .await
            .map_err(|it| it.to_string())?;
        let (news, now) =
            (Vec::from_iter(rows.iter().filter_map(recipient_news)), self.engine.clock.now().wall);
        for record in records.iter_mut().filter(|it| (it.id, it.part) == (label.id, label.part)) {
            news.iter().for_each(|news| _ = record.learn(news, now));
        }
        // If the history cannot take it now, a poll finds any failure again.
        let _ = with_history(&self.history, move |it| it.learn(label, &news, None)).await;
        Ok(())
    }
}
