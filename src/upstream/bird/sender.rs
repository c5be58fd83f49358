//! Bird as the core sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::answer::{Kind, Response};
use super::api::{Api, ReadError, Search};
use super::payload::{metadata, request_bytes, without_bodies};
use super::{refusal, wire};
use crate::config::{self, Config};
use crate::convert::MAX_REQUEST_BYTES;
use crate::queue::{AccountId, Ending};
use crate::quota::Endpoint;
use crate::upstream::contract::{
    Answer, Call, CallResult, Decision, Item, LookUpError, Outcome, Profile, Upstream,
};

/// Bird keeps a key for about 3 hours. Near that, the key alone no longer prevents a duplicate.
const KEY_TRUSTED_FOR: Duration = Duration::from_secs(150 * 60);
/// The longest that Bird locks a key. The lock then lapses, even if its request still runs.
const KEY_LOCK: Duration = Duration::from_secs(30);
const LIST_LAG: Duration = Duration::from_secs(600);
/// How far our clock may be ahead of Bird's, in milliseconds.
const CLOCK_SKEW: u64 = 3_600_000;

pub struct Bird<A> {
    api: A,
    config: Arc<Config>,
    profile: Profile,
}

impl<A: Api> Bird<A> {
    pub fn new(
        api: A,
        account: AccountId,
        settings: &config::Api,
        config: Arc<Config>,
    ) -> Arc<Self> {
        let profile = Profile {
            route: settings.route.clone(),
            account,
            concurrency: settings.concurrency,
            timeout: settings.timeout,
            verdict_wait: settings.verdict_wait,
            gap: Duration::ZERO,
            quota_reserve: Some(settings.quota_reserve),
            batch: settings.batch.then_some((wire::MAX_BATCH_ITEMS, MAX_REQUEST_BYTES as u64)),
            key_trusted_for: KEY_TRUSTED_FOR,
            key_lock: KEY_LOCK,
            list_lag: LIST_LAG,
        };
        Arc::new(Self { api, config, profile })
    }

    fn answer(&self, call: &Call, Response { kind, stale_refusal, .. }: Response) -> Answer {
        match kind {
            // For a batch's bad item a replayed refusal is close enough, and saves a scarce unit.
            Kind::Objected(_) if stale_refusal && call.items.len() == 1 => Answer::KeySpent,
            Kind::Other(_) if stale_refusal => Answer::KeySpent,
            Kind::Other(answer) => answer,
            // A proxy's never met Bird's memory of the key, so it cannot say how the earlier attempt ended.
            Kind::Objected(objection) if objection.code.is_empty() && call.repeats_key => {
                Answer::Ambiguous(objection.reason)
            }
            Kind::Objected(objection) => refusal::decide(
                &objection,
                &call.items,
                call.endpoint == Endpoint::Batch,
                &self.config,
            ),
            Kind::Accepted(ids) => {
                let mut ids = ids.into_iter();
                let sent = |item: &Item| {
                    let id =
                        ids.next().filter(|id| !id.is_empty()).unwrap_or(Ending::UNKNOWN_ID.into());
                    Some(Decision::whole(&item.request, Outcome::Sent(id)))
                };
                Answer::Decided(call.items.iter().map(sent).collect())
            }
        }
    }
}

impl<A: Api> Upstream for Bird<A> {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn send(&self, mut call: Call) -> BoxFuture<'_, CallResult> {
        Box::pin(async move {
            let body = match call.endpoint {
                Endpoint::Send => request_bytes(&call.items[0]),
                Endpoint::Batch => wire::batch(call.items.iter().map(request_bytes)),
            };
            // A large message must not be in memory twice for as long as its upload takes.
            call.items.iter_mut().for_each(|item| item.payload = without_bodies(&item.payload));
            let response = self.api.send(call.endpoint, call.key.to_string(), body).await;
            let (usage, may_still_run) = (response.usage.clone(), response.may_still_run);
            CallResult { answer: self.answer(&call, response), usage, may_still_run }
        })
    }

    fn find<'a>(&'a self, item: &'a Item) -> BoxFuture<'a, Result<Option<String>, LookUpError>> {
        let recipients = item.manifest.recipients_of(&item.request);
        let fields = wire::fields(&recipients);
        let to = recipients.iter().zip(&fields).min_by_key(|(_, field)| **field);
        let search = Search {
            metadata: metadata(&item.request),
            to: to.map(|(recipient, _)| recipient.mailbox.email.clone()).unwrap_or_default(),
            created_after: item.request.message.accepted().saturating_sub(CLOCK_SKEW),
        };
        Box::pin(async move {
            self.api.find(search).await.map_err(|error| LookUpError {
                is_temporary: matches!(error, ReadError::Unavailable(_) | ReadError::BadKey(_)),
                reason: format!("look-up failed: {error}"),
            })
        })
    }
}
