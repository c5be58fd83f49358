//! Finds the recipients for whom a submission is the retry of a message that was kept already.

use crate::clock::Stamp;
use crate::spool::{Fate, NewMessage, QueueId, Receipt, ReceiptKey, Recognition, Result, Spool};

/// What the cluster knows of one recipient's receipt, having claimed it for this submission.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// Nothing that this spool does not know better.
    #[default]
    Local,
    /// Some relay has sent the copy.
    Sent(QueueId),
    Refused {
        recipient_only: bool,
    },
    /// Some relay has absorbed a retry with it.
    Spent(QueueId),
}

/// The receipt key of each recipient.
pub fn receipt_keys(message: &NewMessage) -> Vec<ReceiptKey> {
    let Some(Recognition { fingerprint, .. }) = message.fingerprint else { return Vec::new() };
    message.recipients.iter().map(|recipient| fingerprint.key(&recipient.mailbox.email)).collect()
}

#[derive(Default)]
pub(super) struct Matches {
    /// To be spent, if the reply is 250.
    pub receipts: Vec<(ReceiptKey, Receipt)>,
    /// A copy that is waiting or sent.
    pub kept_as: Option<QueueId>,
    /// Why Bird refused the copy as a whole.
    pub refusal: Option<String>,
    /// How many recipients Bird refused, and why.
    pub refused_recipients: Option<(usize, String)>,
}

/// Takes the recipients that have a receipt out of `message`. `claims` is empty without a cluster.
pub(super) fn take_matches(
    spool: &mut Spool,
    message: &mut NewMessage,
    claims: &[Claim],
    now: Stamp,
) -> Result<Matches> {
    let mut matches = Matches::default();
    let mut fresh = Vec::new();
    let dating = message.fingerprint.map(|known| known.dating).unwrap_or_default();
    for (index, key) in receipt_keys(message).into_iter().enumerate() {
        let claim = claims.get(index).unwrap_or(&Claim::Local);
        let mut receipt = spool.receipt(key, dating, now)?;
        if let Some(spent) = receipt.take_if(|receipt| *claim == Claim::Spent(receipt.id)) {
            spool.void_receipt(key, &spent);
        }
        let (recipient_only, reason) = match (receipt, claim) {
            (Some(Receipt { fate: Fate::Refused { recipient_only, reason }, .. }), _) => {
                (recipient_only, reason)
            }
            (None, Claim::Refused { recipient_only }) => {
                (*recipient_only, "the relay that kept it has the reason".to_owned())
            }
            (Some(receipt), _) => {
                matches.kept_as = Some(receipt.id);
                matches.receipts.push((key, receipt));
                continue;
            }
            (None, Claim::Sent(id)) => {
                matches.kept_as = Some(*id);
                continue;
            }
            (None, Claim::Local | Claim::Spent(_)) => {
                fresh.push(index);
                continue;
            }
        };
        match recipient_only {
            true => matches.refused_recipients.get_or_insert((0, reason)).0 += 1,
            false => matches.refusal = Some(reason),
        }
    }
    if message.fingerprint.is_some() && fresh.len() < message.recipients.len() {
        message.recipients =
            fresh.into_iter().map(|index| message.recipients[index].clone()).collect();
    }
    Ok(matches)
}
