//! The refusals that depend on the account. An idempotent replay skips these checks.

use std::collections::BTreeMap;

use super::endpoint::Endpoint;
use super::inbox::Mail;
use super::problem::Problem;
use super::schema::Findings;
use super::settings::{Settings, listed};

/// Refuses a request at its first message that the account may not send.
pub fn check<'a>(
    mails: impl Iterator<Item = &'a Mail>,
    endpoint: Endpoint,
    settings: &Settings,
) -> Result<(), Problem> {
    for (index, mail) in mails.enumerate() {
        let mut findings = Findings::default();
        findings.enter(endpoint, index, settings);
        for (name, _) in mail.headers.iter().filter(|h| listed(&settings.refused_headers, &h.0)) {
            findings.add(format_args!("headers.{name}"), "is reserved");
        }
        for (place, (name, _)) in mail.tags.iter().enumerate() {
            if listed(&settings.refused_tags, name) {
                findings.add(format_args!("tags[{place}].name"), "is not allowed");
            }
        }
        if mail.ip_pool_id.as_ref().is_some_and(|pool| !settings.has_pool(pool)) {
            findings.add("ip_pool_id", "is not a pool of this account");
        }
        if !findings.details.is_empty() {
            return Err(Problem::of_status(422).with_details(findings.details));
        }
        if settings.sending_status(mail.from.domain()) == "pending" {
            let names_item = endpoint == Endpoint::Batch && settings.batch_index;
            let param = names_item.then(|| findings.path("from.email"));
            return Err(Problem::unverified(mail.from.domain()).with_param(param));
        }
        for (field, place, address) in mail.recipients() {
            if (settings.strict && address.is_reserved())
                || listed(&settings.refused_recipients, &address.email)
            {
                findings.add(format_args!("{field}[{place}].email"), "cannot be sent to");
            }
        }
        if !findings.details.is_empty() {
            return Err(if settings.recipient_index {
                Problem::undeliverable().with_details(findings.details)
            } else {
                // Also when the recipient is in `cc` or `bcc`.
                Problem::undeliverable().with_param(Some(findings.path("to")))
            });
        }
    }
    Ok(())
}

/// How many messages each sender with a cap has sent.
#[derive(Default)]
pub struct Caps(BTreeMap<String, u64>);

impl Caps {
    /// Counts all of a request's messages, or none if that would pass a cap.
    pub fn spend<'a>(
        &mut self,
        mails: impl Iterator<Item = &'a Mail> + Clone,
        settings: &Settings,
    ) -> Result<(), Problem> {
        let mut totals = BTreeMap::new();
        for (sender, cap) in &settings.sender_caps {
            let own = mails.clone().filter(|mail| mail.from.email.eq_ignore_ascii_case(sender));
            let more = own.count() as u64;
            let total = self.0.get(sender).unwrap_or(&0) + more;
            if more > 0 && total > *cap {
                return Err(Problem::capped(settings));
            }
            totals.insert(sender.clone(), total);
        }
        self.0 = totals;
        Ok(())
    }
}
