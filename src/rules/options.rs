//! The settings that a rule can give, and that other tables of the configuration give too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Bird's limit for one request.
pub const MAX_TAGS: usize = 20;

/// Bird's options for a send. Set globally, per listener, per user and by rules.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    #[default]
    Transactional,
    Marketing,
}

/// What happens to a message when the quota is exhausted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnExhausted {
    /// 452, but kept and drained.
    #[default]
    Hold,
    /// 250, kept and drained.
    Queue,
    /// 452, and nothing kept.
    Refuse,
}

impl SendOptions {
    /// Fails with a dotted key within the table, and what is wrong with it.
    pub fn validate(&self) -> Result<(), (String, String)> {
        let is_word = |text: &str, longest| {
            (1..=longest).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        // The id is a ULID in lower case.
        let is_digit = |byte: u8| b"0123456789abcdefghjkmnpqrstvwxyz".contains(&byte);
        let is_pool = |id: &str| id == "shared" || id.len() == 26 && id.bytes().all(is_digit);
        if let Some(pool) = &self.ip_pool_id
            && !pool.strip_prefix("ipp_").is_some_and(is_pool)
        {
            let complaint = "a pool is ipp_shared, or ipp_ and the 26 characters of its id";
            return Err(("ip_pool_id".into(), complaint.into()));
        }
        if self.tags.len() > MAX_TAGS {
            return Err(("tags".into(), format!("Bird takes at most {MAX_TAGS} tags")));
        }
        for (name, value) in &self.tags {
            for (what, text, longest) in [("name", name, 32), ("value", value, 64)] {
                if !is_word(text, longest) {
                    let complaint = format!("a tag's {what} is 1 to {longest} of A-Z a-z 0-9 _ -");
                    return Err((format!("tags.{name}"), complaint));
                }
            }
        }
        Ok(())
    }
}
