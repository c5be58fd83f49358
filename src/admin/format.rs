//! Formats durations, numbers and users' text for people to read.

/// The two largest units, as in `3h 20m`.
pub fn span(seconds: u64) -> String {
    let units = [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];
    let first = units.iter().position(|(_, size)| seconds >= *size).unwrap_or(3);
    let (name, size) = units[first];
    match units.get(first + 1).map(|(name, smaller)| (name, seconds % size / smaller)) {
        Some((smaller, rest @ 1..)) => format!("{}{name} {rest}{smaller}", seconds / size),
        _ => format!("{}{name}", seconds / size),
    }
}

/// With commas between the thousands.
pub fn figure(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", figure(number), if number == 1 { "" } else { "s" })
}

/// Whether `c` would steer a terminal, or reverse the text around it.
pub fn is_terminal_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that [`is_terminal_control`] names, but for tabs.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_terminal_control(c) && c != '\t' {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}
