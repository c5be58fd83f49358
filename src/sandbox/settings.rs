//! What the sandbox's account is like. All of it can be changed while the sandbox runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Single sends in a window: the `email_send` policy.
    pub quota: u64,
    /// Batches in a window: the `email_batch` policy.
    pub batch_quota: u64,
    /// Reads in a window, under each of the three policies on reads.
    pub read_quota: u64,
    /// In seconds.
    pub window: u64,
    /// Windows follow the clock, instead of starting at the first request.
    pub aligned: bool,
    pub shape: Shape,
    pub headers: HeaderMode,
    /// The only key that is taken. Unset: any well-formed key.
    pub key: Option<String>,
    /// Every request gets this status: 401, 402, 403 or 421.
    pub revoked: Option<u16>,
    /// The key may only send.
    pub reads_forbidden: bool,
    /// The key may send and read messages, but may not read the workspace, its domains or its suppressions.
    pub management_forbidden: bool,
    /// Seconds before a message shows in reads.
    pub read_lag: u32,
    /// Seconds by which a message's recipients lag behind its own status and counts.
    pub recipients_lag: u32,
    /// Seconds from a message's acceptance to its recipients' outcomes.
    pub delivery_after: u32,
    /// Addresses that somebody has put on the list of suppressions.
    pub suppressed: Vec<String>,
    /// Seconds after which the lock on an idempotency key lapses, though its request still runs.
    pub key_lock: u32,
    pub batch_unavailable: bool,
    /// A refused batch says which of its items is at fault.
    pub batch_index: bool,
    /// A refusal of recipients says which they are.
    pub recipient_index: bool,
    /// Recipients at reserved domains are refused, as Bird refuses them.
    pub strict: bool,
    /// The verified sender domains. Empty: all that do not start with `unverified.`.
    pub domains: Vec<String>,
    /// Domains in the state `warning`, which can still send.
    pub warning_domains: Vec<String>,
    /// The IP pools that exist, besides `ipp_shared`. Empty: all that are well-formed.
    pub ip_pools: Vec<String>,
    /// How many messages each of these From addresses may send, counted from when it is listed.
    pub sender_caps: BTreeMap<String, u64>,
    /// The error code of a cap's 429.
    pub cap_code: String,
    /// Its `Retry-After`, in seconds. Unset: it has none.
    pub cap_retry_after: Option<u64>,
    pub refused_tags: Vec<String>,
    pub refused_headers: Vec<String>,
    pub refused_recipients: Vec<String>,
    /// How many messages, and how many requests, are remembered.
    pub remember: usize,
    pub remember_bytes: u64,
    pub remember_keys: usize,
    /// Show each message on standard output as it arrives.
    pub print: bool,
}

/// How a spent unit of quota comes back. Which of these Bird does is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// When its window ends
    Fixed,
    /// One window's length after it was spent
    Log,
    /// Evenly, over the next window
    Weighted,
}

/// How replies carry `RateLimit` and `RateLimit-Policy`. The quota is enforced in every mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderMode {
    Normal,
    Missing,
    Malformed,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            quota: 100,
            batch_quota: 30,
            read_quota: 150,
            window: 60,
            aligned: false,
            shape: Shape::Fixed,
            headers: HeaderMode::Normal,
            key: None,
            revoked: None,
            reads_forbidden: false,
            management_forbidden: false,
            read_lag: 0,
            recipients_lag: 0,
            delivery_after: 2,
            suppressed: Vec::new(),
            key_lock: 30,
            batch_unavailable: false,
            batch_index: false,
            recipient_index: false,
            strict: false,
            domains: Vec::new(),
            warning_domains: Vec::new(),
            ip_pools: Vec::new(),
            sender_caps: BTreeMap::new(),
            cap_code: "E04010".into(),
            cap_retry_after: None,
            refused_tags: Vec::new(),
            refused_headers: Vec::new(),
            refused_recipients: Vec::new(),
            remember: 10_000,
            remember_bytes: 128 << 20,
            remember_keys: 1_000_000,
            print: false,
        }
    }
}

impl Settings {
    /// Names the first value that is out of range.
    pub fn check(&self) -> Result<(), &'static str> {
        // RFC 9651 3.3.1: an integer has at most 15 digits.
        if self.quota.max(self.batch_quota).max(self.read_quota) > 999_999_999_999_999 {
            Err("a quota must have at most 15 digits")
        } else if !(1..=86_400).contains(&self.window) {
            Err("window must be from 1 to 86400 seconds")
        } else if self.revoked.is_some_and(|status| ![401, 402, 403, 421].contains(&status)) {
            Err("revoked must be 401, 402, 403, 421 or null")
        } else {
            Ok(())
        }
    }

    /// A domain's `capabilities.sending.status`. It can send unless that is `pending`.
    pub(super) fn sending_status(&self, domain: &str) -> &'static str {
        let verified = if self.domains.is_empty() {
            !domain.to_ascii_lowercase().starts_with("unverified.")
        } else {
            listed(&self.domains, domain)
        };
        if listed(&self.warning_domains, domain) {
            "warning"
        } else if verified {
            "verified"
        } else {
            "pending"
        }
    }

    pub(super) fn has_pool(&self, pool: &str) -> bool {
        pool == "ipp_shared" || self.ip_pools.is_empty() || listed(&self.ip_pools, pool)
    }
}

pub(super) fn listed(list: &[String], item: &str) -> bool {
    list.iter().any(|other| other.eq_ignore_ascii_case(item))
}
