//! Reads the value of an `X-Sender` or `X-Receiver` line. A wrong guess here would send the mail to
//! somebody else, so a line that leaves a doubt is refused.

use crate::convert::addresses_in;
use crate::smtp::declines_failure_reports;

/// Some writers copy these from MAIL or RCPT, after the address.
const PARAMETERS: [&str; 7] = ["NOTIFY=", "ORCPT=", "RET=", "ENVID=", "SIZE=", "BODY=", "AUTH="];

pub struct EnvelopeLine {
    pub addresses: Vec<String>,
    /// Its `NOTIFY` asks for no bounce.
    pub is_unreported: bool,
}

impl EnvelopeLine {
    /// Fails with the reason.
    pub fn parse(name: &str, mut value: &str) -> Result<Self, String> {
        // A line that is no field is taken to continue the one before it.
        let is_whole = |line: &str| line.contains('@') && !line.trim_end().ends_with(',');
        let mut pairs = value.lines().zip(value.lines().skip(1));
        if pairs.any(|(line, next)| is_whole(line) || next.contains(':')) {
            return Err(format!("the line after {name} is not a header field"));
        }
        let mut is_unreported = false;
        while let Some((before, last)) = value.trim_end().rsplit_once([' ', '\t']) {
            let last = last.to_uppercase();
            if last.contains('"') || !PARAMETERS.iter().any(|it| last.starts_with(it)) {
                break;
            }
            is_unreported |= last
                .strip_prefix("NOTIFY=")
                .is_some_and(|it| declines_failure_reports(it.as_bytes()));
            value = before;
        }
        let addresses = addresses_in(value).map_err(|rejection| rejection.reason)?;
        // `root, Ann <ann@example.org>` may be two recipients, or one name that lacks its quotes.
        if addresses.len() > 1 && !addresses.iter().all(|address| address.contains('@')) {
            return Err(format!(
                "a list in {name} needs full addresses, and a name with a comma quotes"
            ));
        }
        Ok(Self { addresses, is_unreported })
    }
}
