//! Addresses: which ones can be sent to, and how they compare.

use std::borrow::Cow;

use super::line;

/// RFC 5321, 4.5.3.1.3. Its 64 for the local part is not applied: SRS and VERP exceed it.
const MAX_ADDRESS_BYTES: usize = 254;

/// Whether this is a bare address at a domain on the internet, and needs no mending.
pub fn is_address(text: &str) -> bool {
    let local = split(text).0;
    text.trim() == text && usable(text).is_some() && (is_dot_atom(local) || local.starts_with('"'))
}

/// The local part, and the domain if there is one.
pub fn split(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once('@') {
        Some((local, domain)) if !domain.contains('"') => (local, Some(domain)),
        _ => (address, None),
    }
}

/// The address as it is sent, with no needless quotes and its domain in ASCII.
pub fn usable(address: &str) -> Option<String> {
    let (local, domain) = split(address.trim());
    let address = format!("{}@{}", local_part(local)?, public_domain(domain?)?);
    (address.len() <= MAX_ADDRESS_BYTES).then_some(address)
}

/// Without the comments, and the separator after it, that programs copy from a header into the envelope.
pub fn without_remarks(address: &str) -> String {
    let (mut kept, mut depth, mut is_quoted, mut is_escaped) = (String::new(), 0, false, false);
    for c in address.chars() {
        let is_special = !std::mem::replace(&mut is_escaped, false);
        is_escaped = is_special && c == '\\';
        is_quoted ^= is_special && c == '"' && depth == 0;
        match c {
            '(' if is_special && !is_quoted => depth += 1,
            ')' if is_special && depth > 0 => depth -= 1,
            _ => kept.extend((depth == 0).then_some(c)),
        }
    }
    // An address in a comment would be dropped unnoticed, and an open comment may hide anything.
    let is_safe = depth == 0 && kept.matches('@').count() == address.matches('@').count();
    if is_safe { kept.trim_end_matches([';', ',', ' ']).trim().into() } else { address.into() }
}

/// Equal for two spellings of one address, usable or not.
pub fn key(address: &str) -> String {
    usable(address).as_deref().unwrap_or(address.trim()).to_lowercase()
}

pub fn local_part(local: &str) -> Option<Cow<'_, str>> {
    if is_dot_atom(local) {
        return Some(local.into());
    }
    // Japanese mobile carriers gave out addresses with dots at the end or in pairs, which need quotes.
    if is_dot_atom(&local.replace('.', "")) {
        return Some(format!("\"{local}\"").into());
    }
    let mut inside = local.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut plain = String::new();
    while let Some(c) = inside.next() {
        plain.push(match c {
            '"' => return None,
            '\\' => inside.next()?,
            _ => c,
        });
    }
    if plain.is_empty() || line::one_line(&plain) != plain {
        return None;
    }
    Some(match is_dot_atom(&plain) {
        true => plain.into(),
        false => format!("\"{}\"", plain.replace('\\', "\\\\").replace('"', "\\\"")).into(),
    })
}

/// RFC 5322, 3.2.3, with RFC 6532's characters.
fn is_dot_atom(text: &str) -> bool {
    let allowed = |c: char| match c.is_ascii() {
        true => c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c),
        false => !c.is_control() && !c.is_whitespace() && c != char::REPLACEMENT_CHARACTER,
    };
    text.split('.').all(|atom| !atom.is_empty() && atom.chars().all(allowed))
}

/// The domain in ASCII, unless it is malformed or names only a local host.
pub fn public_domain(domain: &str) -> Option<Cow<'_, str>> {
    let domain = match domain.strip_suffix('.').unwrap_or(domain) {
        // Punycode takes quadratic time.
        long if long.len() > 4 * MAX_ADDRESS_BYTES => return None,
        ascii if ascii.is_ascii() => Cow::from(ascii),
        other => idna::domain_to_ascii(other).ok()?.into(),
    };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let is_number = domain.rsplit('.').next()?.bytes().all(|byte| byte.is_ascii_digit());
    (domain.split('.').all(is_label) && !is_number && !is_host_name(&domain)).then_some(domain)
}

/// Whether this is what a machine with no domain calls itself: `nas` or `nas.localdomain`.
pub fn is_host_name(domain: &str) -> bool {
    domain.rsplit_once('.').is_none_or(|(_, top)| top.eq_ignore_ascii_case("localdomain"))
}

/// Whether the address is at a name that only a private network knows, such as `nas.local`.
pub fn is_private(address: &str) -> bool {
    const ENDINGS: [&str; 5] = [".local", ".lan", ".home", ".home.arpa", ".internal"];
    let address = key(address);
    split(&address).1.is_some_and(|domain| ENDINGS.iter().any(|end| domain.ends_with(end)))
}

/// Whether the local part names a further destination, as in `ann%other.example@corp.example`,
/// to which the server of the domain may pass the mail on.
pub fn names_a_route(address: &str) -> bool {
    split(address).0.contains(['@', '%', '!'])
}
