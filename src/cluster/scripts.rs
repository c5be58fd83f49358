//! Calls the scripts that publish, claim and merge receipts. `copies.lua` says what they store.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use super::link::{Link, lease_name, millis};
use crate::clock::Moment;
use crate::queue::{DATE_TOLERANCE, LIFE_KEYED, QueueId, ReceiptKey};

fn on_copies(script: &str) -> Script {
    Script::new(&[include_str!("copies.lua"), script].concat())
}

static PUBLISH: LazyLock<Script> = LazyLock::new(|| on_copies(include_str!("publish.lua")));
static CLAIM: LazyLock<Script> = LazyLock::new(|| on_copies(include_str!("claim.lua")));
static MERGE: LazyLock<Script> = LazyLock::new(|| on_copies(include_str!("merge.lua")));

/// How long a reply is remembered, which is longer than any copy is withheld.
pub(super) const REPLY_LIFE: Duration = Duration::from_secs(60);

/// What a client was told for one recipient: a 250, or a 452 that said "kept".
#[derive(Clone, Copy)]
pub(super) struct Reply {
    /// The copy that has the recipient's mail.
    pub id: QueueId,
    pub is_250: bool,
    /// When the submission began.
    pub at: Moment,
    pub date: Option<i64>,
    /// It has an idempotency key.
    pub keyed: bool,
    /// The copy is withheld at this relay.
    pub withheld: bool,
}

/// News about one recipient of one message.
#[derive(Clone)]
pub(super) struct Update {
    pub key: ReceiptKey,
    pub change: Change,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    /// A copy's receipt is in a state that `claim.lua` knows, for this long.
    Stands {
        id: QueueId,
        state: &'static str,
        life: Duration,
        date: Option<i64>,
    },
    /// It is spent or void.
    Gone(QueueId),
    /// It was claimed under this lease, and no 250 followed.
    Unclaimed {
        id: QueueId,
        lease: u64,
    },
    /// This claim, if Redis ran it, brought about no 250.
    Abandoned {
        claim: u64,
        lease: u64,
    },
    Replied(Reply),
}

/// For one receipt: its state, the id of the copy that is in it, and the copies that were claimed.
pub(super) type Found = (String, String, Vec<String>);

pub(super) enum Claimed {
    /// For each receipt.
    Found(Vec<Found>),
    /// A peer has yet to send one of the copies.
    Wait,
    /// Redis may have lost receipts too.
    NoLease,
}

impl Update {
    pub fn replied_at(&self) -> Option<Moment> {
        match self.change {
            Change::Replied(reply) => Some(reply.at),
            _ => None,
        }
    }
}

fn as_text(date: Option<i64>) -> String {
    date.map(|seconds| seconds.to_string()).unwrap_or_default()
}

/// The milliseconds for which a receipt absorbs repeats after a 250.
fn grace(keyed: bool) -> u64 {
    if keyed { millis(LIFE_KEYED) } else { 0 }
}

impl Link {
    fn call(
        &self,
        script: &'static Script,
        keys: impl Iterator<Item = ReceiptKey>,
    ) -> ScriptInvocation<'static> {
        let mut call = script.arg(self.key("lease:"));
        call.arg(self.lease_name()).arg(DATE_TOLERANCE.as_secs()).arg(millis(REPLY_LIFE));
        for key in keys {
            let hex: String = key.0.iter().map(|byte| format!("{byte:02x}")).collect();
            for kind in ["receipt:", "date:", "reply:"] {
                call.key(self.key(kind) + &hex);
            }
        }
        call
    }

    /// The queue id, code, time and Date.
    fn reply_arguments(&self, reply: &Reply) -> (String, u16, i64, String) {
        let code = if reply.is_250 { 250 } else { 452 };
        (reply.id.to_string(), code, self.on_redis_clock(reply.at).0, as_text(reply.date))
    }

    pub async fn publish(&self, updates: &[Update]) -> anyhow::Result<()> {
        for updates in updates.chunks(500) {
            let mut call = self.call(&PUBLISH, updates.iter().map(|update| update.key));
            for update in updates {
                match update.change {
                    Change::Stands { id, state, life, date } => {
                        call.arg(("stands", id.to_string(), state, millis(life), as_text(date), ""))
                    }
                    Change::Gone(id) => call.arg(("gone", id.to_string(), "", "", "", "")),
                    Change::Unclaimed { id, lease } => {
                        call.arg(("unclaimed", id.to_string(), lease_name(lease), "", "", ""))
                    }
                    Change::Abandoned { claim, lease } => {
                        call.arg(("abandoned", claim, lease_name(lease), "", "", ""))
                    }
                    Change::Replied(reply) => {
                        let stage = if reply.withheld { "withheld" } else { "firm" };
                        call.arg("replied").arg(self.reply_arguments(&reply)).arg(stage)
                    }
                };
            }
            self.run::<()>(&call).await?;
        }
        Ok(())
    }

    /// Takes a random name for the claim, and each receipt's key with the id that it has in this
    /// relay's spool.
    pub async fn claim(
        &self,
        claim: u64,
        receipts: &[(ReceiptKey, Option<QueueId>)],
        keyed: bool,
        date: Option<i64>,
    ) -> anyhow::Result<Claimed> {
        let mut call = self.call(&CLAIM, receipts.iter().map(|(key, _)| *key));
        call.arg((claim, grace(keyed), as_text(date)));
        for (_, own) in receipts {
            call.arg(own.map(|id| id.to_string()).unwrap_or_default());
        }
        let (answer, found): (String, Vec<Found>) = self.run(&call).await?;
        Ok(match answer.as_str() {
            "found" => Claimed::Found(found),
            "wait" => Claimed::Wait,
            _ => Claimed::NoLease,
        })
    }

    /// Takes the latest replies for withheld copies, and the leases whose pending receipts are true.
    /// Gives for each the copy that makes it needless.
    pub async fn merge(
        &self,
        withheld: &[(ReceiptKey, Reply)],
        trusted: &[String],
    ) -> anyhow::Result<Vec<Option<QueueId>>> {
        let mut call = self.call(&MERGE, withheld.iter().map(|(key, _)| *key));
        call.arg(trusted.join(" "));
        for (_, reply) in withheld {
            call.arg(grace(reply.keyed)).arg(self.reply_arguments(reply));
        }
        let twins: Vec<String> = self.run(&call).await?;
        Ok(twins.iter().map(|id| id.parse().ok()).collect())
    }

    /// Runs each script on a made-up receipt, so that a missing right shows before mail needs it.
    /// Leaves no receipt behind.
    pub async fn try_scripts(&self) -> anyhow::Result<()> {
        let mut key = ReceiptKey::default();
        getrandom::fill(&mut key.0)?;
        let (id, date) = (ulid::Ulid::nil().to_string().parse()?, Some(0));
        let stands = Change::Stands { id, state: "pending", life: REPLY_LIFE, date };
        self.publish(&[stands, Change::Gone(id)].map(|change| Update { key, change })).await?;
        self.claim(0, &[(key, None)], false, date).await?;
        self.merge(&[], &[]).await.map(drop)
    }
}
