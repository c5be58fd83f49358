//! Puts mail that was kept earlier through the rules as they are now, so that mending the
//! configuration mends the mail, and a retry is no way round a new restriction.

use serde_json::json;

use super::payload::{Edits, Headers, parts};
use crate::config::Config;
use crate::convert::{Address, Choice, Claims, check_allowed_from};
use crate::mail::line::quoted;
use crate::mail::{Recipient, Role, address};
use crate::queue::{Manifest, Request, Summary};
use crate::rules::{Fate, RuleSet};
use crate::upstream::contract::{Item, Renewed};

/// The rules that would match a kept message now, whoever its recipients are.
pub(super) struct PresentRules<'a> {
    summary: &'a Summary,
    config: &'a Config,
    rules: RuleSet,
}

impl<'a> PresentRules<'a> {
    /// `headers` are those of its payload.
    pub fn new(summary: &'a Summary, headers: &Headers, config: &'a Config) -> Self {
        let kept = |wanted: &str| {
            let all = headers.iter().map(|(name, value)| (name.as_str(), value));
            let all = all.chain([("Subject", &summary.subject)]);
            let named = all.filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named.map(|(_, value)| value.clone()).collect()
        };
        let rules = config.rules_for_kept(&summary.origin).set;
        Self { summary, config, rules: rules.for_header(kept, &summary.header_matches) }
    }

    /// The sender that the message would get on its way to `to`, and the rules that would match.
    pub fn towards(&self, to: &str) -> (Option<Choice>, RuleSet) {
        let Summary { from, original_from, mail_from, .. } = self.summary;
        let claims = Claims { from: original_from.as_ref().unwrap_or(from), mail_from };
        claims.choose(&self.rules.for_recipient(to), &self.config.mail)
    }

    /// A request's recipients cannot change. So each must be allowed, or still be named by a rule.
    fn check_recipient(&self, recipient: &Recipient, manifest: &Manifest) -> Result<(), String> {
        let email = &recipient.mailbox.email;
        let is_it = |other: &str| address::key(other) == address::key(email);
        let is_named = match &recipient.role {
            Role::Addressed => false,
            Role::StandIn(replaced) => {
                let (_, rules) = self.towards(replaced);
                matches!(rules.fate(replaced), Fate::Redirected { to, .. } if is_it(to))
            }
            Role::Copy => manifest.recipients.iter().filter(|it| !it.is_copy()).any(|original| {
                let (_, rules) = self.towards(original.intended());
                rules.iter().any(|rule| rule.bcc.iter().any(|bcc| is_it(bcc)))
            }),
        };
        match self.towards(email).1.fate(email) {
            Fate::Forbidden(rule) | Fate::Redirected { by: rule, .. } if !is_named => {
                let cure = match recipient.role {
                    Role::Addressed => "",
                    _ => ", whom a rule had added; allow that address, or name it in a rule again",
                };
                Err(format!("{rule} allows no mail to {}{cure}", quoted(email)))
            }
            _ => Ok(()),
        }
    }
}

/// The sender that this message would get now on its way to `to`, and the rules that would match.
pub fn present_rules(summary: &Summary, to: &str, config: &Config) -> (Option<Choice>, RuleSet) {
    PresentRules::new(summary, &Headers::new(), config).towards(to)
}

/// The recipient whose rules give a request its sender and settings. A copy follows the recipients
/// of its payload.
pub(super) fn judged_by<'a>(request: &Request, manifest: &'a Manifest) -> Option<&'a str> {
    let payloads =
        manifest.groups.iter().flat_map(|it| std::iter::repeat_n(it.payload, it.recipients.into()));
    let others = manifest.recipients.iter().zip(payloads).filter(|(_, at)| *at == request.payload);
    let mut candidates =
        manifest.recipients_of(request).into_iter().chain(others.map(|(it, _)| it));
    let any = || manifest.recipients_of(request).into_iter().next();
    candidates.find(|it| !it.is_copy()).or_else(any).map(Recipient::intended)
}

/// `None` if the request can go as it is. Fails with the reason if a rule forbids it.
pub fn under_present_rules(item: &Item, config: &Config) -> Result<Option<Renewed>, String> {
    let Item { request, manifest, payload } = item;
    let summary = &manifest.summary;
    // The relay's own mail has no client, and its addresses are the operator's.
    let Some(first) = judged_by(request, manifest).filter(|_| !summary.is_notice) else {
        return Ok(None);
    };
    let ((headers, content), mut edits) = (parts(payload), Edits::of(request));
    let present = PresentRules::new(summary, &headers, config);
    let old = edits.field(content, "from");
    let old_email = old["email"].as_str().unwrap_or_default();
    let (choice, rules) = present.towards(first);
    // Mail that may have been sent keeps its bytes, or its key would guard nothing.
    let choice = choice.filter(|_| request.ambiguity().is_none());
    let email = choice.as_ref().map_or(old_email, |choice| &choice.from.email);
    let check_sender = |rules| check_allowed_from(email, &rules).map_err(|refusal| refusal.reason);
    check_sender(rules)?;
    for recipient in manifest.recipients_of(request) {
        present.check_recipient(recipient, manifest)?;
        if !recipient.is_copy() {
            check_sender(present.towards(recipient.intended()).1)?;
        }
    }

    let Some(Choice { from, replaced }) = choice else { return Ok(None) };
    let name = from.name.or_else(|| old["name"].as_str().map(Into::into));
    let new = json!(Address { email: from.email.clone(), name });
    if new == old {
        return Ok(None);
    }
    edits.fields.insert("from".into(), new);
    if let Some(email) = replaced.filter(|_| edits.field(content, "reply_to").is_null()) {
        let name = old["name"].as_str().filter(|_| email == old_email).map(Into::into);
        edits.fields.insert("reply_to".into(), json!([Address { email, name }]));
    }
    Ok(Some(Renewed { edits: edits.encode(), from: from.email }))
}
