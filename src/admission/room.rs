//! The limits of the spool and its disk.

use crate::config;
use crate::queue::{Principal, Tally};

/// Why one more message of `size` bytes would pass the free-space floor.
pub fn below_floor(limits: &config::Spool, free_bytes: u64, size: u64) -> Option<String> {
    (free_bytes.saturating_sub(size) < limits.min_free.as_u64())
        .then(|| "the spool's disk is nearly full (spool.min_free)".into())
}

/// Why one more message of `size` bytes would pass a limit of the spool's.
pub fn over_limit(
    limits: &config::Spool,
    tally: &Tally,
    principal: Principal,
    size: u64,
) -> Option<String> {
    let (all, own) = (tally.load, tally.load_of(principal));
    let bytes = |limit: bytesize::ByteSize| limit.as_u64();
    let checks = [
        ("max_messages", all.messages + 1, Some(limits.max_messages)),
        (
            "max_bytes",
            all.counted_bytes().saturating_add(size.max(1)),
            Some(bytes(limits.max_bytes)),
        ),
        ("max_messages_per_principal", own.messages + 1, limits.max_messages_per_principal),
        (
            "max_bytes_per_principal",
            own.counted_bytes().saturating_add(size.max(1)),
            limits.max_bytes_per_principal.map(bytes),
        ),
    ];
    let passed =
        checks.into_iter().find(|(_, load, limit)| limit.is_some_and(|limit| *load > limit));
    passed.map(|(key, ..)| format!("the spool is full (spool.{key})"))
}
