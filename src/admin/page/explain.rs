//! What a status means, and what can be done about a failure, for somebody who has no manual at hand.

use maud::{Markup, html};

use super::markup::advice;
use crate::admin::status::Status as RelayStatus;
use crate::mail::Status;

pub fn meaning(status: Status) -> &'static str {
    match status {
        Status::Waiting => "It is in line, and goes by itself.",
        Status::Held => {
            "It is in line, and goes by itself. Its client was told that the quota is used up."
        }
        Status::Sending => "It is being handed over now.",
        Status::Ambiguous => "An attempt got no clear answer, so it goes again by itself.",
        Status::Failed => "It was not sent, and is not tried again by itself.",
        Status::Parked => "It may or may not have been sent, and is not tried again by itself.",
        Status::Quarantined => "It was stopped, and waits until somebody releases it.",
        Status::Unknown => "It has left the queue, and the history missed how.",
        Status::Deleted => "The operator deleted it.",
        Status::Withdrawn => "The relay did not keep it, and told its client so.",
        Status::Discarded => "It had failed, and nobody retried it in time. It is gone.",
        Status::Sent => "It was handed over. Whether it was delivered is not known.",
        Status::Deferred => "The recipient's server wants it later, and Bird keeps trying.",
        Status::Delivered => "The recipient's server has taken it.",
        Status::Complained => "It was delivered, and the recipient marked it as spam.",
        Status::Bounced => "The recipient's server has refused it.",
        Status::Rejected => "Bird took it, and then did not try to deliver it.",
    }
}

pub fn is_in_line(status: Status) -> bool {
    matches!(status, Status::Waiting | Status::Held | Status::Sending | Status::Ambiguous)
}

pub fn tag(status: Status) -> Markup {
    html! { span class={ "tag " (status.name()) } title=(meaning(status)) { (status.name()) } }
}

/// For the mail with this `id`, whose failure has the status `code` of RFC 3463. Empty if nothing is to be done.
pub fn remedy(status: Status, code: Option<&str>, id: &str, relay: &RelayStatus) -> Markup {
    let command = |verb: &str| relay.command(&format!("queue {verb} {id}"));
    let is_queued = status == Status::Failed;
    let text = match (status, code.unwrap_or_default()) {
        (Status::Parked, _) => {
            format!("Ask the recipient whether it came. If not, run {}.", command("retry"))
        }
        (Status::Quarantined, _) => format!("If it is wanted, run {}.", command("release")),
        (_, "5.1.7" | "5.1.8") if is_queued => format!(
            "Verify the sender's domain at Bird, or give the mail another sender with a rule. Then run {}.",
            command("retry")
        ),
        (_, "5.1.7" | "5.1.8") => "Verify the sender's domain at Bird, and have it sent again.".into(),
        (_, "4.4.7") if is_queued => {
            format!("It waited too long. Once mail flows again, run {}.", command("retry"))
        }
        (_, "5.3.0") if is_queued => {
            "The relay's copy is damaged. Have it sent again from its source.".into()
        }
        (_, "5.3.4") => "It is too large. Have it sent again with smaller attachments.".into(),
        (_, code) if code.starts_with("5.1.") => {
            "Check the recipient's address, and have it sent again.".into()
        }
        (Status::Failed, _) => format!("Mend what the reason names, and run {}.", command("retry")),
        (Status::Withdrawn | Status::Discarded, _) => {
            "Unless a later try is listed in the search, mend what the reason names, and have it sent again.".into()
        }
        (Status::Rejected, _) => {
            "Mend what the reason names in the Bird account, and have it sent again.".into()
        }
        (Status::Bounced, code) if code.starts_with('4') => {
            "The fault may pass. Have it sent again later.".into()
        }
        (Status::Bounced, _) => "Give the reason to the recipient's mail administrator.".into(),
        _ => return html! {},
    };
    html! { div.remedy { (advice(&text)) } }
}
