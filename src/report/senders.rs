//! Who is told of a failure on behalf of a message's sender.

use crate::config::Config;
use crate::convert::resolve_recipient;
use crate::queue::Summary;
use crate::rules::Fate;
use crate::upstream::present_rules;

/// The envelope's sender, after aliases. A client must not reach an address that is closed to it by
/// naming that as its sender, so such a one is left out.
pub fn open_addresses(summary: &Summary, config: &Config) -> Vec<String> {
    if summary.mail_from.is_empty() {
        return Vec::new();
    }
    let mut addresses = resolve_recipient(&summary.mail_from, &config.mail).unwrap_or_default();
    addresses.retain(|it| matches!(present_rules(summary, it, config).1.fate(it), Fate::Allowed));
    addresses
}
