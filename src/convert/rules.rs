//! The settings that steer conversion: the `[mail]` and `[send]` tables.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::changes::Changes;
use super::content::Category;

/// Bird's limit for one request.
pub const MAX_TAGS: usize = 20;

/// Bird's options for a send. Set globally, per listener and per user; the narrowest wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SendOptions {
    pub category: Option<Category>,
    pub track_opens: Option<bool>,
    pub track_clicks: Option<bool>,
    pub ip_pool_id: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SignedMail {
    #[default]
    Refuse,
    /// Send the content without its signature.
    Strip,
}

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
    pub sender_rule: Vec<SenderRule>,
    /// From `notices.postmaster`: who gets mail for a bare `postmaster` if nothing else says.
    #[serde(skip)]
    pub postmaster: Option<String>,
}

/// Everything from the config that bears on one submission.
#[derive(Clone, Debug)]
pub struct Rules<'a> {
    pub mail: &'a MailRules,
    /// Global, then listener, then user.
    pub send: [Option<&'a SendOptions>; 3],
    /// The charset of text that names none.
    pub charset: Option<&'static encoding_rs::Encoding>,
    /// Patterns, as in [`SenderRule`], of the From addresses that the user may use. Empty: any.
    pub allowed_from: &'a [String],
}

impl Rules<'_> {
    /// The options that new mail would get.
    pub fn present_send_options(&self) -> SendOptions {
        self.send_options(&mut Changes::default())
    }

    /// Merges the options: the user's win over the listener's, and those over the global ones.
    /// Tags add up, and past Bird's limit the global ones are dropped first.
    pub(super) fn send_options(&self, changes: &mut Changes) -> SendOptions {
        let mut merged = SendOptions::default();
        for options in self.send.iter().rev().flatten() {
            merged.category = merged.category.or(options.category);
            merged.track_opens = merged.track_opens.or(options.track_opens);
            merged.track_clicks = merged.track_clicks.or(options.track_clicks);
            merged.ip_pool_id = merged.ip_pool_id.or_else(|| options.ip_pool_id.clone());
            for (name, value) in &options.tags {
                if merged.tags.len() < MAX_TAGS {
                    merged.tags.entry(name.clone()).or_insert_with(|| value.clone());
                } else if !merged.tags.contains_key(name) {
                    changes.note(format!("the tag {name} is left out: Bird takes {MAX_TAGS}"));
                }
            }
        }
        merged
    }
}
