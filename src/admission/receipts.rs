//! Finds the recipients for whom a submission is the retry of a message that was kept already.

use crate::mail::{Refusal, Route};
use crate::queue::{Fate, NewMessage, Queue, QueueId, Receipt, ReceiptKey};

const ASK_PEER: &str = "the relay that kept it has the reason";

/// What the cluster knows of one recipient's receipt, having claimed it for this submission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// Nothing that this relay does not know better.
    #[default]
    Local,
    /// Some relay has sent the copy.
    Sent(QueueId),
    /// Some relay's copy was refused.
    Refused { recipient_only: bool },
    /// Some relay has absorbed a retry with it.
    Spent(QueueId),
}

#[derive(Default)]
pub struct Matches {
    /// To be spent, if the reply is 250.
    pub receipts: Vec<(ReceiptKey, Receipt)>,
    /// A copy that is waiting or sent.
    pub kept_as: Option<QueueId>,
    /// For each recipient whose copy was refused: its upstream, and why.
    pub refusals: Vec<(Route, Refusal)>,
}

/// Takes the recipients that have a receipt out of `message`. `claims` is empty without a cluster.
pub fn take_matches(queue: &mut Queue, message: &mut NewMessage, claims: &[Claim]) -> Matches {
    let (mut matches, mut claims) = (Matches::default(), claims.iter());
    let Some(fingerprint) = message.summary.fingerprint else { return matches };
    for payload in &mut message.payloads {
        payload.recipients.retain(|recipient| {
            let (key, claim) = (fingerprint.key(recipient), claims.next());
            let mut receipt = queue.receipt(key, fingerprint.date).cloned();
            if let Some(spent) = receipt.take_if(|it| claim == Some(&Claim::Spent(it.id))) {
                queue.set_receipt(key, spent.id, None);
            }
            let mut refused = |refusal| matches.refusals.push((payload.upstream.clone(), refusal));
            match (receipt, claim) {
                // What became of a rule's blind copy is nothing that the client is told.
                (None, None | Some(Claim::Local | Claim::Spent(_))) => return true,
                (receipt, _) if recipient.is_copy() => {
                    matches.receipts.extend(receipt.map(|receipt| (key, receipt)))
                }
                (Some(Receipt { fate: Fate::Refused(refusal), .. }), _) => refused(refusal),
                (None, Some(Claim::Refused { recipient_only })) => {
                    refused(Refusal::vague(*recipient_only, ASK_PEER.into()))
                }
                (Some(receipt), _) => {
                    matches.kept_as = Some(receipt.id);
                    matches.receipts.push((key, receipt));
                }
                (None, Some(Claim::Sent(id))) => matches.kept_as = Some(*id),
            }
            false
        });
    }
    matches
}
