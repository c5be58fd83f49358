//! Finds the address in the argument of MAIL or RCPT. Whether it can be used is judged elsewhere.

/// RFC 5321 allows 256 bytes; an international domain may be longer before it is encoded.
const MAX_PATH: usize = 512;
const ONE_ADDRESS: &str = "only one address may be given";

/// Splits what follows `FROM:` or `TO:` into the address and the parameters.
///
/// Printers, UPS cards and shell scripts send a space after the colon, no brackets, a display
/// name, or brackets around the whole of `Name <address>`.
pub(super) fn split(argument: &[u8]) -> Result<(&str, &[u8]), &'static str> {
    let argument = argument.trim_ascii();
    let (address, parameters) = match opening_bracket(argument) {
        Some(at) if is_list(&argument[..at]) => return Err(ONE_ADDRESS),
        Some(at) => bracketed(&argument[at..])?,
        None => {
            let space = unquoted(argument).find(|(_, byte)| byte.is_ascii_whitespace());
            argument.split_at(space.map_or(argument.len(), |(at, _)| at))
        }
    };
    let address = std::str::from_utf8(without_route(address.trim_ascii()))
        .map_err(|_| "the address is neither ASCII nor UTF-8")?;
    if address.len() > MAX_PATH {
        return Err("the address is too long");
    }
    if address.contains(char::is_control) {
        return Err("the address has a control character");
    }
    Ok((address, parameters))
}

/// The bytes outside quoted strings, with their places.
fn unquoted(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut quoted, mut escaped) = (false, false);
    text.iter().copied().enumerate().filter(move |&(_, byte)| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            _ => return !quoted,
        }
        false
    })
}

fn opening_bracket(argument: &[u8]) -> Option<usize> {
    let (at, _) = unquoted(argument).find(|&(_, byte)| byte == b'<')?;
    // The bracket of `a@b AUTH=<>` belongs to a parameter.
    let is_parameter = at >= 6 && argument[at - 6..at].eq_ignore_ascii_case(b" AUTH=");
    (!is_parameter).then_some(at)
}

/// Whether a display name is really an earlier address, whose mail would be lost unnoticed.
fn is_list(name: &[u8]) -> bool {
    let mut rest = unquoted(name).map(|(_, byte)| byte).skip_while(|&byte| byte != b'@');
    rest.any(|byte| byte == b',' || byte == b';')
}

/// The innermost of the brackets that open `text`, and what follows the outermost.
fn bracketed(text: &[u8]) -> Result<(&[u8], &[u8]), &'static str> {
    let (mut depth, mut start, mut address) = (0, 0, None);
    for (at, byte) in unquoted(text) {
        match byte {
            b'>' => {
                let address = *address.get_or_insert(&text[start..at]);
                depth -= 1;
                if depth == 0 {
                    return Ok((address, &text[at + 1..]));
                }
            }
            _ if byte.is_ascii_whitespace() => {}
            _ if address.is_some() => return Err(ONE_ADDRESS),
            b'<' if is_list(&text[start..at]) => return Err(ONE_ADDRESS),
            b'<' => (depth, start) = (depth + 1, at + 1),
            _ => {}
        }
    }
    Err("a closing bracket or quote is missing")
}

/// RFC 5321 4.1.1.3: a source route is accepted and ignored.
fn without_route(address: &[u8]) -> &[u8] {
    match memchr::memchr(b':', address) {
        Some(colon) if address.starts_with(b"@") => &address[colon + 1..],
        _ => address,
    }
}
