//! Puts mail that was kept earlier through the rules as they are now, so that mending the
//! configuration mends the mail, and a retry is no way round a new restriction.

use crate::config::Config;
use crate::convert::{Choice, Claims, check_allowed_from};
use crate::mail::line::quoted;
use crate::mail::{Recipient, Role, address};
use crate::queue::{Manifest, Request, Summary};
use crate::rules::{Fate, RuleSet};

/// The rules that would match a kept message now, whoever its recipients are.
pub(super) struct PresentRules<'a> {
    summary: &'a Summary,
    config: &'a Config,
    rules: RuleSet,
}

impl<'a> PresentRules<'a> {
    /// `headers` are those of its payload.
    pub fn new(summary: &'a Summary, headers: &[(String, String)], config: &'a Config) -> Self {
        let kept = |wanted: &str| {
            let all = headers.iter().map(|(name, value)| (name.as_str(), value));
            let all = all.chain([("Subject", &summary.subject)]);
            let named = all.filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named.map(|(_, value)| value.clone()).collect()
        };
        let rules =
            config.rules_for_kept(&summary.origin).set.for_content(summary.is_unconvertible);
        Self { summary, config, rules: rules.for_header(kept, &summary.header_matches) }
    }

    /// The sender that the message would get on its way to `to`, and the rules that would match.
    pub fn towards(&self, to: &str) -> (Option<Choice>, RuleSet) {
        self.claims().choose(&self.rules.for_recipient(to), &self.config.mail)
    }

    pub fn claims(&self) -> Claims<'_> {
        let Summary { from, original_from, mail_from, .. } = self.summary;
        Claims { from: original_from.as_ref().unwrap_or(from), mail_from }
    }

    /// The sender that a request is to have in place of `from`, if any, and the rules that give it.
    /// Fails with the reason if a rule forbids the request.
    pub fn judge(
        &self,
        request: &Request,
        manifest: &Manifest,
        from: &str,
    ) -> Result<Option<(Choice, RuleSet)>, String> {
        let Some(first) = judged_by(request, manifest) else { return Ok(None) };
        let (choice, rules) = self.towards(first);
        // Mail that may have been sent keeps its bytes, or its key would guard nothing.
        let choice = choice.filter(|_| request.ambiguity().is_none());
        let from = choice.as_ref().map_or(from, |choice| &choice.from.email);
        let check_sender =
            |rules: &RuleSet| check_allowed_from(from, rules).map_err(|it| it.reason);
        check_sender(&rules)?;
        for recipient in manifest.recipients_of(request) {
            self.check_recipient(recipient, manifest)?;
            if !recipient.is_copy() {
                check_sender(&self.towards(recipient.intended()).1)?;
            }
        }
        Ok(choice.map(|choice| (choice, rules)))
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
    PresentRules::new(summary, &[], config).towards(to)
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
