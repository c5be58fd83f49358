//! Finds the principals whose share of the spool is used up, while others still have room.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::format::counted;
use crate::config::Config;
use crate::queue::{Principal, Tally};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FullPrincipal {
    /// Absent for the clients that do not log in, which are one principal together.
    pub user: Option<String>,
    /// The key under `[spool]` whose limit is reached.
    pub limit: String,
    pub messages: u64,
    /// With the receipts'.
    pub bytes: u64,
    #[serde(default)]
    pub receipts: u64,
}

pub fn full(config: &Config, tally: &Tally) -> Vec<FullPrincipal> {
    let limits = &config.spool;
    let judge = |user: Option<&str>| {
        let load = tally.load_of(Principal::of(user));
        // Refusals keep the bytes short of their limit, so ask whether a usual message would fit.
        let with_one_more = load.counted_bytes() + (load.bytes / load.messages.max(1)).max(1);
        let limit = if limits.max_messages_per_principal.is_some_and(|max| load.messages >= max) {
            "max_messages_per_principal"
        } else if limits.max_bytes_per_principal.is_some_and(|max| with_one_more > max.as_u64()) {
            "max_bytes_per_principal"
        } else {
            return None;
        };
        let (user, limit) = (user.map(Into::into), limit.into());
        Some(FullPrincipal {
            user,
            limit,
            messages: load.messages,
            bytes: load.counted_bytes(),
            receipts: load.receipts,
        })
    };
    let users = config.user.iter().map(|user| Some(user.name.as_str()));
    std::iter::once(None).chain(users).filter_map(judge).collect()
}

/// Such as "3 messages and 40 receipts".
pub(super) fn contents(messages: u64, receipts: u64) -> String {
    match receipts {
        0 => counted(messages, "message"),
        _ => format!("{} and {}", counted(messages, "message"), counted(receipts, "receipt")),
    }
}

impl FullPrincipal {
    pub fn describe(&self) -> String {
        let who = match &self.user {
            Some(name) => format!("the user \"{name}\""),
            None => "clients that do not log in".into(),
        };
        format!(
            "New mail from {who} is refused: spool.{} is reached, with {} of {}.",
            self.limit,
            contents(self.messages, self.receipts),
            ByteSize(self.bytes)
        )
    }
}
