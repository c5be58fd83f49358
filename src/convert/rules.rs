//! The settings that steer conversion: the `[mail]` table and the rules.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::mail::Route;
use crate::rules::{RuleSet, SignedMail};

/// Replaces a sender that Bird would refuse.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SenderRule {
    /// An address, compared without case, in which `*` stands for any text.
    #[serde(rename = "match")]
    pub pattern: String,
    /// A `*` before its `@` stands for the local part of the sender that matched.
    pub from: String,
}

/// The `[mail]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MailRules {
    /// The sender of mail that names none that can be used.
    pub default_from: Option<String>,
    /// Completes a recipient that has no domain.
    pub default_domain: Option<String>,
    pub signed: SignedMail,
    pub aliases: BTreeMap<String, Vec<String>>,
    /// More aliases, in the format of aliases(5).
    pub aliases_file: Option<PathBuf>,
    /// A file with the domain of this machine's own mail.
    pub mailname_file: Option<PathBuf>,
    /// That domain. With no `default_from`, it completes a sender such as `root@myhost`.
    #[serde(skip)]
    pub mailname: Option<String>,
    pub sender_rule: Vec<SenderRule>,
    /// From `notices.postmaster`: who gets mail for a bare `postmaster` if nothing else says.
    #[serde(skip)]
    pub postmaster: Option<String>,
}

/// Everything from the config that bears on one submission.
#[derive(Clone, Debug)]
pub struct Rules<'a> {
    pub mail: &'a MailRules,
    /// The charset of text that names none.
    pub charset: Option<super::Charset>,
    /// The rules for its user, listener and client, with those that other keys are short for.
    pub set: RuleSet,
    /// Those of all upstreams.
    pub routes: Vec<Route>,
}

impl Rules<'_> {
    /// The way that the `matched` rules choose.
    pub(super) fn route(&self, matched: &RuleSet) -> Route {
        let name = matched.last(|rule| rule.upstream.as_deref()).unwrap_or(Route::DEFAULT_NAME);
        let route = self.routes.iter().find(|route| route.name() == name);
        route.cloned().expect("the configuration has every upstream that a rule names")
    }
}
