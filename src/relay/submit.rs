//! Takes a converted message through admission, the commit and the wait for Bird's verdict.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Core, Halted, Relay};
use crate::admission::{self, Circumstances, Claim, Verdict};
use crate::bird::Api;
use crate::clock::Stamp;
use crate::config::{self, OnExhausted};
use crate::drain::Heard;
use crate::spool::{self, NewMessage, Principal, QueueId, Spool};

/// The circumstances of a submission that are known before the lock is taken.
#[derive(Clone, Copy)]
struct Given<'a> {
    mode: OnExhausted,
    limits: &'a config::Spool,
    free_bytes: u64,
    claims: &'a [Claim],
}

impl Core {
    fn judge<T>(
        &mut self,
        given: Given,
        now: Stamp,
        step: impl FnOnce(&mut Spool, &Circumstances) -> T,
    ) -> T {
        let Given { mode, limits, free_bytes, claims } = given;
        let stalled = self.drain.stalled(&self.spool, &self.quota, now.running);
        let ledger = &self.quota.ledger;
        let peers = self.cluster.iter().flat_map(|view| &view.peers).filter(|peer| !peer.is_self);
        let peers_admitted = peers.clone().map(|peer| peer.admitted).sum();
        let peer_backlogs = peers.map(|peer| peer.waiting).collect();
        step(
            &mut self.spool,
            &Circumstances {
                mode,
                limits,
                ledger,
                stalled,
                free_bytes,
                peer_backlogs,
                peers_admitted,
                claims,
                now,
            },
        )
    }

    /// A refusal of one request is no verdict while the message has others.
    pub(super) fn tell_client(&mut self, id: QueueId, heard: Heard) -> spool::Result<()> {
        let Some(client) = self.waiting_clients.get_mut(&id.serial()) else { return Ok(()) };
        if heard != Heard::Refusal || !admission::is_open(&self.spool, id)? {
            client.take().map(|client| client.send(heard));
        }
        Ok(())
    }
}

impl<A: Api> Relay<A> {
    /// Why a message of `size` bytes would not be kept, as far as can be told before DATA.
    pub fn lacks_room(&self, user: Option<&str>, size: u64) -> Result<Option<String>, Halted> {
        let limits = &self.config.load().spool;
        if let Some(reason) = admission::below_floor(limits, self.free_bytes(), size) {
            return Ok(Some(reason));
        }
        self.inspect(|core, _| {
            match admission::over_limit(limits, core.spool.tally(), Principal::of(user), size) {
                // It may be a retry, which needs no room. Its receipt may be a peer's.
                Some(_) if core.quota.is_shared() || core.spool.has_receipts()? => Ok(None),
                reason => Ok(reason),
            }
        })
    }

    /// The verdict is durable when this returns.
    pub async fn submit(
        self: &Arc<Self>,
        message: NewMessage,
        mode: OnExhausted,
        claims: &[Claim],
    ) -> Result<Verdict, Halted> {
        let config = self.config.load_full();
        let (wait, recipients) = (config.api.verdict_wait, message.recipients.len());
        let given = Given { mode, limits: &config.spool, free_bytes: self.free_bytes(), claims };
        let ((verdict, answer), commit) = self.change(|core, now| {
            let decision =
                core.judge(given, now, |spool, given| admission::decide(spool, message, given))?;
            let waiting =
                decision.verdict.id().filter(|_| decision.worth_waiting && !wait.is_zero());
            let answer = waiting.map(|id| {
                let (client, answer) = oneshot::channel();
                core.waiting_clients.insert(id.serial(), Some(client));
                (id, answer)
            });
            Ok((decision.verdict, answer))
        })?;
        self.synced(commit).await?;
        let Some((id, answer)) = answer else { return Ok(verdict) };
        let heard = tokio::time::timeout(wait, answer).await.ok().and_then(Result::ok);
        let (verdict, commit) = self.change(|core, now| {
            core.waiting_clients.remove(&id.serial());
            core.judge(given, now, |spool, given| {
                admission::review(spool, id, recipients, heard, given)
            })
        })?;
        if !verdict.is_250() {
            self.synced(commit).await?;
        }
        Ok(verdict)
    }
}
