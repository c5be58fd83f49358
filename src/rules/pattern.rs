//! Patterns of addresses, in which `*` stands for any text: matching them, and refusing those that
//! are written in another mail server's notation and so could never match.

use crate::mail::address;

/// Whether `address` fits `pattern`. Case does not count, nor does the spelling of an international
/// domain.
pub fn matches(pattern: &str, address: &str) -> bool {
    fits(&key(pattern), &address::key(address))
}

/// A pattern as it is compared with the [`address::key`] of an address.
pub fn key(pattern: &str) -> String {
    let mut pattern = pattern.trim().to_lowercase();
    if let Some((local, domain)) = pattern.rsplit_once('@').filter(|(_, d)| !d.is_ascii())
        && let Ok(domain) = idna::domain_to_ascii(domain)
    {
        pattern = format!("{local}@{domain}");
    }
    pattern
}

/// Whether `text` is `pattern` with some text in place of each `*`. Case counts.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let found = between.and_then(|between| {
        middle.split('*').try_fold(between, |rest, text| Some(rest.split_once(text)?.1))
    });
    found.is_some()
}

/// Checks a pattern for the sender that a client claims. That need not be a valid address: `root`,
/// `root@(none)`, `Backup Job` and the empty sender are what rules are for.
pub fn check_sender_pattern(pattern: &str) -> Result<(), &'static str> {
    let pattern = pattern.trim();
    let has_domain = pattern.contains('@');
    let (_, after_first_at) = pattern.split_once('@').unwrap_or_default();
    Err(if is_regex(pattern) {
        r#"regular expressions are not read; only `*` stands for any text, as in "*@example.com""#
    } else if pattern.starts_with(['@', '.']) || !has_domain && is_domain(pattern) {
        r#"a domain alone matches nothing; write "*@example.com", or "*@*.example.com" for its hosts"#
    } else if pattern.ends_with('@') {
        r#"the domain is missing; write "root@*" for a name at any domain"#
    } else if pattern.starts_with('!') {
        "`!` does not negate; name the addresses that should match"
    } else if pattern.contains(['<', '>']) {
        r#"only the address is compared; leave out the name and brackets. "" is the null sender"#
    } else if after_first_at.contains([',', ';', '|', ' ']) {
        "a pattern is one address; give each its own entry"
    } else if has_domain && pattern.ends_with('.') {
        "leave out the dot at the end"
    } else {
        return Ok(());
    })
}

/// Checks a pattern for a sender or a recipient as it goes to Bird, which is always a full address.
pub fn check_address_pattern(pattern: &str) -> Result<(), &'static str> {
    let pattern = pattern.trim();
    if !pattern.contains('*') && !address::is_address(pattern) {
        return Err(r#"expected an address, or a pattern such as "*@example.com""#);
    }
    check_sender_pattern(pattern)?;
    match address::split(pattern).1 {
        Some(domain) if !domain.contains('*') && address::public_domain(domain).is_none() => {
            Err("this is compared with the address that Bird is given, so it needs a full domain")
        }
        _ => Ok(()),
    }
}

/// Whether the text has the marks of a regular expression or of a shell's wildcards.
pub fn is_regex(text: &str) -> bool {
    let (local, domain) = address::split(text);
    // An X.400 name has slashes too: /G=Ann/S=Lee/@example.com.
    text.starts_with('/') && !text.contains('=')
        || text.starts_with('^')
        || text.starts_with(".*")
        || text.starts_with(".+")
        || text.contains(r"\.")
        || text.contains('(') && text.contains('|')
        || domain.is_some_and(|domain| {
            let is_ip_address = domain.starts_with('[');
            local.contains(['[', '?'])
                || domain.starts_with('.')
                || domain.contains(['$', '?', '+', '{'])
                || domain.contains('[') && !is_ip_address
        })
}

/// Whether the text looks like a domain, rather than a login name with a dot, such as `ann.lee`.
fn is_domain(text: &str) -> bool {
    const ENDINGS: &str =
        "com org net edu gov info biz example test local lan internal localdomain";
    let is_ending = |last: &str| {
        last.len() == 2 || ENDINGS.split(' ').any(|end| end.eq_ignore_ascii_case(last))
    };
    !text.contains(['*', ' ']) && text.rsplit_once('.').is_some_and(|(_, last)| is_ending(last))
}
