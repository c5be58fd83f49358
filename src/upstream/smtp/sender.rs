//! An SMTP host as the core sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::payload::Transaction;
use crate::config::SmtpHost;
use crate::queue::AccountId;
use crate::quota::Usage;
use crate::upstream::contract::{
    Answer, Call, CallResult, Decision, Item, LookUpError, Outcome, Profile, Upstream,
};

/// The other end of a transaction. A simulation, or the sandbox, answers for it.
pub trait Host: Send + Sync + 'static {
    /// An outcome for each recipient, or else an answer about the host as a whole.
    fn deliver(
        &self,
        transaction: Transaction,
    ) -> impl Future<Output = Result<Vec<Outcome>, Answer>> + Send;
}

pub struct Smtp<H> {
    host: H,
    hostname: String,
    profile: Profile,
}

impl<H: Host> Smtp<H> {
    pub fn new(host: H, settings: &SmtpHost) -> Arc<Self> {
        let profile = Profile {
            route: settings.route.clone(),
            // No host knows of an earlier attempt, so it is no matter which one had it.
            account: AccountId::of(&[]),
            concurrency: settings.concurrency,
            timeout: settings.timeout,
            verdict_wait: settings.verdict_wait,
            gap: settings.rate.map(|rate| rate.every / rate.messages.get()).unwrap_or_default(),
            quota_reserve: None,
            batch: None,
            key_trusted_for: Duration::ZERO,
            key_lock: Duration::ZERO,
            list_lag: Duration::ZERO,
        };
        Arc::new(Self { host, hostname: settings.hostname.clone(), profile })
    }
}

impl<H: Host> Upstream for Smtp<H> {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn send(&self, call: Call) -> BoxFuture<'_, CallResult> {
        Box::pin(async move {
            let mut transaction = Transaction::of(&call.items[0]);
            let Item { request, manifest, .. } = &call.items[0];
            transaction.add_received(manifest, &self.hostname);
            let answer = match self.host.deliver(transaction).await {
                Ok(outcomes) => Answer::Decided(vec![Some(decision(request.indexes(), outcomes))]),
                Err(answer) => answer,
            };
            CallResult { answer, usage: Usage::Unused, may_still_run: false }
        })
    }

    fn find<'a>(&'a self, _: &'a Item) -> BoxFuture<'a, Result<Option<String>, LookUpError>> {
        let reason = "the host's reply was lost, and SMTP has no way to ask".into();
        Box::pin(std::future::ready(Err(LookUpError { reason, is_temporary: false })))
    }
}

/// Recipients with the same outcome stay together. Stand-ins have one outcome for them all.
fn decision(indexes: impl Iterator<Item = u16>, outcomes: Vec<Outcome>) -> Decision {
    let mut shares: Vec<(Vec<u16>, Outcome)> = Vec::new();
    for (index, outcome) in indexes.zip(outcomes.into_iter().cycle()) {
        match shares.iter_mut().find(|(_, known)| *known == outcome) {
            Some((share, _)) => share.push(index),
            None => shares.push((vec![index], outcome)),
        }
    }
    Decision { shares, ..Decision::default() }
}
