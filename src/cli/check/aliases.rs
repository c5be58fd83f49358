//! Finds what the relay cannot follow in `mail.aliases_file`.

use super::findings::Report;
use crate::admin::format::counted;
use crate::config::Config;
use crate::convert::resolve_recipient;

const SUBJECT: &str = "aliases";
/// Debian's file has a dozen names that all lead to `root`, and fail for the same reason.
const MAX_SHOWN: usize = 5;

pub fn check(Config { mail, left_out, .. }: &Config, report: &mut Report) {
    if !mail.has_files() {
        return;
    }
    for line in left_out {
        report.warn(SUBJECT, line, "Replace it with an address, or remove it.");
    }
    let refusal = |name: &String| Some((name.clone(), resolve_recipient(name, mail).err()?.reason));
    let refused = Vec::from_iter(mail.aliases.keys().filter_map(refusal));
    if let Some((_, reason)) = refused.first() {
        let names = Vec::from_iter(refused.iter().take(MAX_SHOWN).map(|(name, _)| name.as_str()));
        let more = if refused.len() > MAX_SHOWN { " and others" } else { "" };
        let message = format!("mail for {}{more} is refused: {reason}", names.join(", "));
        report.warn(SUBJECT, message, "Let each of these aliases lead to a full address.");
    } else if let Some(path) = mail.aliases_file.as_ref().filter(|_| left_out.is_empty()) {
        let count = counted(mail.aliases.len() as u64, "name");
        report.ok(SUBJECT, format_args!("{}: {count}", path.display()));
    }
}
